"""Newton in a `Live` on large sparse problems, beside its peers.

In a sequence, all play the first round untimed. Each round has its least time over a few turns.
A peer has its fastest setting, at the loosest tolerance that solves every round. A round is solved
if its value is within 1e-6 of Newton's checked one, relative to the largest in the sequence, and no
limit is missed by more than 1e-6 of the largest row.
"""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import tvjax as tv
from benchmarks.peers.program import Program, Terms
from benchmarks.peers.tuning import SPARSE
from benchmarks.problems import staged, stored
from benchmarks.tables import Rows
from benchmarks.timing import played
from tvjax.problems import Problem

TOLERANCES = [1e-4, 1e-5, 1e-6, 1e-7, 1e-9]
TURNS, PATIENCE = 2, 1.5
"""A peer's setting is dropped once it has taken `PATIENCE` times as long as the best so far."""
CONTROL = "PIQP, multistage", "PIQP", "OSQP", "Clarabel", "ProxQP"
CONIC, ENERGY = ("QOCO", "Clarabel"), ("PIQP", "HiGHS")


def rows(data: Path, only: tuple[str, ...] = ()) -> Rows:
    """Each time is the mean and the slowest round, in ms.

    Args:
        data: The folder with sparse.
        only: The problems whose names start so, such as masses10 or cold.
    """
    yield "Problem | Unknowns | Newton | Not `OK` | Fastest peer | Its time | Newton / peer"
    with threadpool_limits(1):
        for name, pose, peers in _cases(data / "sparse"):
            if name.startswith(only or ""):
                yield _row(Program.of(name, pose()), peers)


def _cases(folder: Path) -> Iterator[tuple[str, Callable[[], Problem], tuple[str, ...]]]:
    for name in ("crazyflie", "masses10"):
        for stages in (20, 100, 1000):
            pose = functools.partial(staged.control, folder / f"models/{name}.npz", stages)
            # At 1,000 stages, ProxQP's first round alone takes longer than all of the others.
            yield f"{name}-{stages}", pose, CONTROL if stages < 1000 else CONTROL[:-1]
    for stages in (50, 99):  # With 20 the rocket brakes too late, and most rounds are impossible.
        pose = functools.partial(staged.rocket, folder / "models/rocket.npz", stages)
        yield f"rocket-{stages}", pose, CONIC
    for stages in (1, 10, 40):
        yield f"quadruped-{stages}", functools.partial(staged.quadruped, stages), CONIC
    yield "battery", staged.battery, ENERGY
    for path in sorted(folder.glob("grid/*.npz")):
        yield path.stem, functools.partial(stored.from_triplets, path, staged.ROUNDS), ENERGY
    for kind in ("mpc", "maros_meszaros", "grid"):
        for path in sorted(folder.glob(f"{kind}/*.npz")):
            yield f"cold-{path.stem}", functools.partial(stored.from_triplets, path), ("PIQP",)


def _row(program: Program, peers: tuple[str, ...]) -> list[object]:
    def turn() -> tuple[np.ndarray, list[np.ndarray]]:
        live = program.live()
        return played(lambda k: live.update(program.data[k]).status, range(len(program)))

    seconds, statuses = zip(*(turn() for _ in range(TURNS)), strict=True)
    ours, failed = _least(seconds), np.count_nonzero(np.array(statuses[0]) != tv.Status.OK)
    peer, theirs = _fastest(program, peers)
    both = [f"{1e3 * each.mean():.3g} / {1e3 * each.max():.3g}" for each in (ours, theirs)]
    names, ratio = [f"`{program.name}`", f"{program.x.shape[1]:,}"], ours.mean() / theirs.mean()
    return [*names, both[0], failed, peer, both[1], f"{ratio:.2g}"]


def _least(turns: list[np.ndarray]) -> np.ndarray:
    seconds = np.min(turns, axis=0)
    return seconds[1:] if len(seconds) > 1 else seconds


def _fastest(program: Program, peers: tuple[str, ...]) -> tuple[str, np.ndarray]:
    best, least, rounds = "none", np.array([np.inf]), range(len(program))
    for peer in peers:
        for settings in SPARSE[peer].settings():
            for tolerance in TOLERANCES:
                set_up = functools.partial(SPARSE[peer].set_up, program, tolerance, **settings)
                seconds, points = played(set_up(), rounds, PATIENCE * least.sum())
                if len(points) < len(rounds):
                    break
                if _is_solved(program, points):
                    more = [played(set_up(), rounds)[0] for _ in range(TURNS - 1)]
                    if (seconds := _least([seconds, *more])).mean() < least.mean():
                        best, least = peer, seconds
                    break
    return best, least


def _is_solved(program: Program, points: list[np.ndarray]) -> bool:
    missed, largest, heads = 0.0, 0.0, np.cumsum([0, *program.cones])[:-1]
    for terms, x in zip(program.rounds, points, strict=True):
        (rows, lower, upper), cones = terms.with_bounds(), terms.C @ x + terms.c
        value, squares = rows @ x, cones**2
        squares[heads] = 0
        beyond = np.sqrt(np.add.reduceat(squares, heads)) - cones[heads]
        missed = np.max([missed, *beyond, np.abs(value - value.clip(lower, upper)).max()])
        largest = max(largest, np.abs(value).max(), np.abs(x).max())
    gaps = np.abs(list(map(Terms.value, program.rounds, points)) - program.values)
    return gaps.max() <= 1e-6 * max(program.value_size, 1) and missed <= 1e-6 * largest
