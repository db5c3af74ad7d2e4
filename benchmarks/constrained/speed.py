"""Microseconds a round for Newton in a jitted `track`, and for its peers called from Python.

All play round 0 untimed, and are then timed on the rest, in turns. A mean is the least over the
turns, and includes the cost of calls: one for Newton, and two or three a round for a peer. The
worst round is the slowest, once each round is given its least time over the turns. Rounds inside a
scan cannot be timed, so Newton's come from calls of one round each, less the cost of such a call,
which is their mean less the scan's. A round is unsolved if it misses 1e-6 in value or violation.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from benchmarks.constrained import tuning
from benchmarks.constrained.peers import PEERS
from benchmarks.constrained.programs import Program

COLUMNS = (
    "Sequence | Solver | Mean, µs | Worst round, µs | Unsolved rounds | Newton's time over this"
)
TURNS = 9
PATIENCE = 1.5
"""A solver takes no more turns once it has had this many seconds."""

Turn = Callable[[], tuple[float, np.ndarray, list[np.ndarray]]]
"""Plays a sequence, and returns the mean seconds, each round's seconds, and the answers."""


def newton(program: Program) -> Turn:
    def whole(start, rounds):
        return None, program.track(start, rounds).solution

    def single(start, rounds):
        run = program.track(start, rounds)
        return run.state, run.solution

    def part(start, stop):
        return jax.device_put({name: rows[start:stop] for name, rows in program.moving.items()})

    cold, rest = program.cold_state(), part(1, None)
    rounds = [part(k, k + 1) for k in range(len(program))]
    lowered = jax.jit(whole).lower(cold, rest), jax.jit(single).lower(cold, rounds[0])
    with ThreadPoolExecutor() as pool:
        scan, step = pool.map(lambda function: function.compile(), lowered)
    warm, first = step(cold, rounds[0])

    def turn():
        state, seconds = warm, []
        for _ in range(5):  # These bring the code into the caches, as a peer's round 0 does.
            _timed(step, warm, rounds[1])
        for data in rounds[1:]:
            taken, (state, _) = _timed(step, state, data)
            seconds.append(taken)
        _timed(scan, warm, rest)
        total, (_, answers) = _timed(scan, warm, rest)
        return total / len(seconds), np.array(seconds), np.vstack([first, answers])

    return turn


def peer(program: Program, name: str) -> Turn:
    settings = tuning.stored()[f"{program.name}: {name}"]

    def turn():
        solve, seconds = PEERS[name].set_up(program, **settings), []
        answers = [np.array(solve(0))]
        for k in range(1, len(program)):
            began = time.perf_counter()
            x = solve(k)
            seconds.append(time.perf_counter() - began)
            answers.append(np.array(x))
        return np.mean(seconds), np.array(seconds), answers

    return turn


def rows(programs: list[Program]) -> Iterator[list[object]]:
    for program in programs:
        solvers = {"Newton": newton(program)} | {name: peer(program, name) for name in PEERS}
        turns = {name: [] for name in solvers}
        for _ in range(TURNS):
            for name, turn in solvers.items():
                if sum(mean for mean, *_ in turns[name]) * len(program) < PATIENCE:
                    turns[name].append(turn())
        ours = min(mean for mean, *_ in turns["Newton"])
        for name, played in turns.items():
            means, seconds, answers = zip(*played, strict=True)
            mean, least = min(means), np.min(seconds, axis=0)
            worst = least.max() - (least.mean() - mean if name == "Newton" else 0)
            unsolved = sum(not tuning.is_solved(program, k, x) for k, x in enumerate(answers[0]))
            times = f"{1e6 * mean:,.1f}", f"{1e6 * worst:,.0f}"
            yield [
                program.label,
                name,
                *times,
                f"{unsolved} of {len(program)}",
                f"{ours / mean:.3g}",
            ]


def _timed(call, state, rounds):
    """The seconds of a call that returns a state and solutions, and its result."""
    began = time.perf_counter()
    state, solutions = call(state, rounds)
    solutions.block_until_ready()
    return time.perf_counter() - began, (state, solutions)
