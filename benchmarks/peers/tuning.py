"""The settings of each solver that are worth trying, and the best ones on the dense sequences."""

import itertools
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.peers import solvers
from benchmarks.peers.program import Program
from benchmarks.peers.solvers import Arguments, Solve

FILE = Path(__file__).with_name("settings.json")
"""The search takes long, so its results are kept, under keys such as `"afti16: OSQP"`."""
_TOLERANCES = [1e-6, 1e-4, 1e-5, 1e-3, 1e-7, 1e-9, 1e-12]


class Peer(NamedTuple):
    """A solver, and the values of each setting besides its tolerance."""

    set_up: Callable[..., Solve]
    choices: dict[str, list[Any]]

    def settings(self) -> list[Arguments]:
        rows = itertools.product(*self.choices.values())
        return [dict(zip(self.choices, row, strict=True)) for row in rows]


_OSQP = {"polishing": [True, False], "check_termination": [25, 5]}
_REUSE = {"preconditioner_reuse_on_update": [True, False]}
_LDLT = {"kkt_solver": ["sparse_ldlt", "sparse_ldlt_cond"]}
_WARM = "WARM_START_WITH_PREVIOUS_RESULT"
DENSE = {
    "DAQP": Peer(solvers.with_daqp, {"eps_prox": [-1e-6, 1e-4, 1e-2], "presolve": [1, 0]}),
    "OSQP": Peer(solvers.with_osqp, _OSQP | {"scaling": [10, 0], "start": ["last", "predicted"]}),
    "PIQP, dense": Peer(solvers.with_piqp, {"kkt_solver": ["dense_cholesky"]} | _REUSE),
    "PIQP, sparse": Peer(solvers.with_piqp, _LDLT | _REUSE),
    "ProxQP": Peer(
        solvers.with_proxqp,
        {
            "backend": ["PrimalDualLDLT", "PrimalLDLT"],
            "start": [_WARM, "COLD_START_WITH_PREVIOUS_RESULT"],
            "check_duality_gap": [False, True],
        },
    ),
}
SPARSE = {
    "PIQP": Peer(solvers.with_piqp, _LDLT),
    "PIQP, multistage": Peer(solvers.with_piqp, {"kkt_solver": ["sparse_multistage"]}),
    "OSQP": Peer(solvers.with_osqp, _OSQP | {"start": ["predicted"]}),
    "ProxQP": Peer(
        solvers.with_proxqp,
        {"backend": ["sparse"], "start": ["EQUALITY_CONSTRAINED_INITIAL_GUESS", _WARM]},
    ),
    "Clarabel": Peer(solvers.with_clarabel, {"refines": [False, True]}),
    "QOCO": Peer(solvers.with_qoco, {"ruiz_iters": [0, 2], "max_ir_iters": [0, 1, 5]}),
    "HiGHS": Peer(solvers.with_highs, {"shifts": [True, False]}),
}


def is_solved(program: Program, k: int, x: np.ndarray) -> bool:
    return max(program.errors(k, x)) <= 1e-6


def tuned(name: str, program: Program, **options: Any) -> Solve:
    """One of `DENSE`, set up with its stored settings."""
    settings = json.loads(FILE.read_text())[f"{program.name}: {name}"]
    return DENSE[name].set_up(program, **settings, **options)


def tune(name: str, program: Program) -> tuple[Arguments, int]:
    """Store the fastest settings that leave the fewest rounds unsolved, and return both."""
    peer, chosen, record = DENSE[name], {}, (len(program), np.inf)
    for tolerance, settings in itertools.product(_TOLERANCES, peer.settings()):
        solve, unsolved, seconds = peer.set_up(program, tolerance, **settings), 0, 0.0
        for k in range(len(program)):
            began = time.thread_time()
            x = solve(k)
            seconds += (time.thread_time() - began) * (k > 0)
            unsolved += not is_solved(program, k, x)
            if (unsolved, seconds) > record:
                break
        else:
            chosen, record = {"tolerance": tolerance} | settings, (unsolved, seconds)
    table = json.loads(FILE.read_text()) | {f"{program.name}: {name}": chosen}
    lines = [f"  {json.dumps(key)}: {json.dumps(table[key])}" for key in sorted(table)]
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return chosen, record[0]
