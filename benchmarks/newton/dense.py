"""Microseconds a round for Newton and for dense QP solvers, all called from Python.

All play round 0 untimed, and are then timed on the rest, in turns. A mean is the least over the
turns. The worst round is the slowest, once each round is given its least time over the turns.
"""

import functools
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
from threadpoolctl import threadpool_limits

import tvjax as tv
from benchmarks.peers.program import Program, flat
from benchmarks.peers.tuning import DENSE, is_solved, tune, tuned
from benchmarks.problems import everyday, stored
from benchmarks.tables import Rows
from benchmarks.timing import once, played

TURNS = 15
PATIENCE = 1.5
"""A solver takes no more turns once it has had this many seconds."""
_POSED = {
    "mpc": functools.partial(tv.problems.mpc, 0),
    "power_flow": functools.partial(tv.problems.power_flow, 0),
    "battery": everyday.battery,
}


def rows(data: Path, only: tuple[str, ...] = ()) -> Rows:
    """Each time is the mean and the worst round, in µs.

    Args:
        data: The folder with constrained/sequences.
        only: The problems to run, such as afti16.
    """
    yield "Sequence | `track` | `Live` | DAQP | Next best peer | Its time | `Live` / DAQP | / next"
    with threadpool_limits(1):
        yield from map(_row, _programs(data, only))


def settings(data: Path, only: tuple[str, ...] = (), peers: tuple[str, ...] = (*DENSE,)) -> Rows:
    """Search for the peers' best settings, and store them.

    Args:
        data: The folder with constrained/sequences.
        only: The problems to run, such as afti16.
        peers: The solvers to tune.
    """
    yield "Sequence | Peer | Settings | Unsolved"
    with threadpool_limits(1):
        for program in _programs(data, only):
            yield from ((program.label, name, *tune(name, program)) for name in peers)


def _programs(data: Path, only: tuple[str, ...]) -> Iterator[Program]:
    yield from (stored.dense(*file) for file in stored.files(data / "constrained/sequences", only))
    yield from (
        Program.of(name, pose()) for name, pose in _POSED.items() if name in (only or _POSED)
    )


def _row(program: Program) -> list[object]:
    live, data, problem = program.live(), program.data, jax.device_put(program.open_loop())
    track = jax.jit(lambda rounds, start: rounds.track(tv.Newton(rounds.g), start=start).solution)
    warm = problem[:1].track(tv.Newton(problem.g)).state
    solvers = {"Newton": lambda: lambda k: live.update(data[k]).solution}
    solvers |= {name: functools.partial(tuned, name, program) for name in DENSE}
    turns, answers, scans, rest = {name: [] for name in solvers}, {}, [], problem[1:]
    for _ in range(TURNS):
        scans += [once(lambda: track(rest, warm))[0] / (len(program) - 1) for _ in range(2)]
        for name, set_up in solvers.items():
            if np.sum(turns[name]) < PATIENCE:
                seconds, answers[name] = played(set_up(), range(len(program)))
                turns[name].append(seconds[1:])
    means = {name: np.mean(seconds, axis=1).min() for name, seconds in turns.items()}
    unsolved = {
        name: sum(not is_solved(program, k, flat(x)) for k, x in enumerate(points))
        for name, points in answers.items()
    }

    def times(name: str) -> str:
        both = f"{1e6 * means[name]:,.1f} / {1e6 * np.min(turns[name], axis=0).max():,.0f}"
        return both + f", {unsolved[name]} unsolved" * bool(unsolved[name])

    other = min(DENSE.keys() - {"DAQP"}, key=lambda name: (unsolved[name], means[name]))
    cells = f"{1e6 * min(scans):.1f}", times("Newton"), times("DAQP"), other, times(other)
    return [program.label, *cells, *(f"{means['Newton'] / means[p]:.2g}" for p in ("DAQP", other))]
