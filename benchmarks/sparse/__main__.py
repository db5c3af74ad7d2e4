"""Newton on large sparse problems, beside its peers: python -m benchmarks.sparse DATA_FOLDER

Newton runs in a `Live`. In a sequence, all play the first round untimed. Each round has its least
time over a few turns. It is solved if its value is within 1e-6 of Newton's checked one, relative to
the largest in the sequence, and no limit is missed by more than 1e-6 of the largest row.
"""

import argparse
import functools
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np
from threadpoolctl import threadpool_limits

import tvjax as tv
from benchmarks.constrained.__main__ import show
from benchmarks.sparse import conic, problems
from benchmarks.sparse.peers import PEERS, TOLERANCES, Solve

COLUMNS = (
    "Problem | Unknowns | Newton, ms | Slowest round | Factorizations | Not OK "
    "| Fastest peer | Its time | Slowest round | Newton / peer"
)
TURNS, PATIENCE = 2, 1.5
"""A peer's setting is dropped once it has taken `PATIENCE` times as long as the best so far."""
CONTROL = "PIQP, multistage", "PIQP", "OSQP", "Clarabel", "ProxQP"
CONIC = "QOCO", "Clarabel"


def cases(folder: Path) -> Iterator[tuple[str, str, Callable[[], problems.Sequence], tuple]]:
    """The part, name, maker and peers of each."""
    for name in ("crazyflie", "masses10"):
        for stages in (20, 100, 1000):
            make = functools.partial(problems.control, folder / f"models/{name}.npz", stages)
            # At 1,000 stages, ProxQP's first round alone takes longer than all of the others.
            peers = CONTROL if stages < 1000 else CONTROL[:-1]
            yield "control", f"{name}-{stages}", make, peers
    for stages in (50, 99):  # With 20 the rocket brakes too late, and most rounds are impossible.
        make = functools.partial(conic.rocket, folder / "models/rocket.npz", stages)
        yield "cones", f"rocket-{stages}", make, CONIC
    for stages in (1, 10, 40):
        yield "cones", f"quadruped-{stages}", functools.partial(conic.quadruped, stages), CONIC
    yield "energy", "battery", problems.battery, ("PIQP", "HiGHS")
    for path in sorted(folder.glob("grid/*.npz")):
        make = functools.partial(problems.stored, path, problems.ROUNDS)
        yield "energy", path.stem, make, ("PIQP", "HiGHS")
    for kind in ("mpc", "maros_meszaros", "grid"):
        for path in sorted(folder.glob(f"{kind}/*.npz")):
            yield "cold", path.stem, functools.partial(problems.stored, path), ("PIQP",)


def row(name: str, sequence: problems.Sequence, peers: tuple[str, ...]) -> list[object]:
    first = int(len(sequence.rounds) > 1)

    def newton() -> Callable[[int], tv.Tick]:
        live = sequence.live()
        return lambda k: live.update(sequence.data[k])

    turns = [_played(newton(), len(sequence.rounds)) for _ in range(TURNS)]
    ours, ticks = np.min([seconds for seconds, _ in turns], axis=0)[first:], turns[0][1]
    best, theirs = _fastest(sequence, peers, [problems.flat(tick.solution) for tick in ticks])
    return [
        f"`{name}`",
        f"{sequence.P.shape[0]:,}",
        *_times(ours),
        f"{np.mean([tick.info.iterations for tick in ticks[first:]]):.1f}",
        sum(tick.status != tv.Status.OK for tick in ticks),
        best,
        *_times(theirs),
        f"{ours.mean() / theirs.mean():.2g}",
    ]


def _fastest(
    sequence: problems.Sequence, peers: tuple[str, ...], answers: list[np.ndarray]
) -> tuple[str, np.ndarray]:
    (P, A, rounds), best, least = sequence[:3], "none", np.array([np.inf])

    def values(points: list[np.ndarray]) -> np.ndarray:
        return np.array([x @ (P @ x / 2 + now.q) for x, now in zip(points, rounds, strict=True)])

    def is_solved(points: list[np.ndarray]) -> bool:
        rows = np.array([np.append(A @ x, x) for x in points])
        missed = np.abs(rows - rows.clip([r.lower for r in rounds], [r.upper for r in rounds]))
        vectors, slopes = np.array(points)[:, sequence.cones[0]], sequence.cones[1]
        beyond = np.linalg.norm(vectors[..., :-1], axis=-1) - slopes * vectors[..., -1]
        missed = np.append(missed, beyond)
        gap, size = np.abs(values(points) - values(answers)), np.abs(values(answers)).max()
        return gap.max() <= 1e-6 * max(size, 1) and missed.max() <= 1e-6 * np.abs(rows).max()

    for peer in peers:
        set_up, settings = PEERS[peer]
        for setting in settings:
            for tolerance in TOLERANCES:
                make = functools.partial(set_up, sequence, tolerance, **setting)
                seconds, points = _played(make(), len(rounds), PATIENCE * least.sum())
                if len(points) < len(rounds):
                    break
                if is_solved(list(map(np.asarray, points))):
                    turns = [seconds, *(_played(make(), len(rounds))[0] for _ in range(TURNS - 1))]
                    seconds = np.min(turns, axis=0)[int(len(rounds) > 1) :]
                    if seconds.mean() < least.mean():
                        best, least = peer, seconds
                    break
    return best, least


def _played(solve: Solve, rounds: int, limit: float = np.inf) -> tuple[np.ndarray, list]:
    seconds, answers = [], []
    while len(answers) < rounds and sum(seconds[1:]) <= limit:
        began = time.perf_counter()
        answer = solve(len(answers))
        seconds.append(time.perf_counter() - began)
        answers.append(answer if isinstance(answer, tv.Tick) else np.array(answer))
    return np.array(seconds), answers


def _times(seconds: np.ndarray) -> list[str]:
    return [f"{1e3 * seconds.mean():.3g}", f"{1e3 * seconds.max():.3g}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds the folder sparse")
    parser.add_argument("--only", nargs="+", default=["control", "cones", "energy", "cold"])
    parser.add_argument("--names", nargs="+", help="the problems to run, such as masses10-100")
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    threadpool_limits(1)
    for part in args.only:
        chosen = [case[1:] for case in cases(args.data / "sparse") if case[0] == part]
        chosen = [case for case in chosen if case[0] in (args.names or case[:1])]
        show(part.title(), COLUMNS, (row(name, make(), peers) for name, make, peers in chosen))


if __name__ == "__main__":
    main()
