"""Newton through each driver, on random quadratic programs that nothing was tuned to."""

import functools

import numpy as np

import tvjax as tv
from benchmarks.peers.program import Program
from benchmarks.peers.solvers import with_daqp
from benchmarks.tables import Rows
from benchmarks.timing import race
from tvjax.problems import Problem

COLUMNS = (
    "Variables x rows | Runs as | DAQP | `Live` | `track` | `closed_loop` | `stream` | `update` "
    "| `minimize`"
)
SIZES, ROUNDS = (3, 10, 30, 100, 300), 400


def rows() -> Rows:
    """Microseconds a round. Only `minimize` starts each round cold."""
    yield COLUMNS
    for size in SIZES:
        yield _row(size)


def _row(size: int) -> str:
    rng, box, x0 = np.random.default_rng(size), tv.Box(-1, 1), np.zeros(size)
    root, A = rng.normal(size=(2, size, size)) / size**0.5
    P, ones = root.T @ root + 0.1 * np.eye(size), np.ones(size)
    phases, speeds = rng.uniform(0, 2 * np.pi, size), rng.uniform(0, 0.02, size)
    terms = np.sin(phases + speeds * np.arange(ROUNDS)[:, None])

    def loss(x, q):
        return x @ (P @ x / 2 + q)

    def limits(x, q):
        return tv.between(-ones, A @ x, ones)

    tracker, first = tv.Newton(box), tv.Objective(loss, terms[0], constraints=limits)
    warm = tracker.update(tracker.init(x0, first), first)
    live = tv.Live(tracker, loss, warm, like=x0, constraints=limits)
    # There and back, so that every turn of a solver that keeps its state starts warm.
    terms = np.vstack([terms[::2], terms[::-2]])
    program = Program.of("random", Problem(loss, x0, terms, box, constraints=limits))

    def each_round(solve):
        for k in range(ROUNDS):
            x = solve(k)
        return x

    by_daqp = functools.partial(each_round, with_daqp(program, tolerance=1e-6))
    by_live = functools.partial(each_round, lambda k: live.update(program.data[k]).solution)

    def by_update():
        state = warm
        for q in terms:
            state = tracker.update(state, tv.Objective(loss, q, constraints=limits))
        return state.solution

    def by_minimize():
        for q in terms[-ROUNDS // 20 :]:
            x = tv.minimize(tv.Objective(loss, q), box, x0, constraints=limits).x
        return x

    def in_loop(function):
        return lambda x, data: function(x, data[1])

    loop = {"plant": 0.0, "dynamics": lambda s, x, q: s + x[0], "constraints": in_loop(limits)}
    loop = functools.partial(tv.closed_loop, tracker, in_loop(loss), warm, terms, **loop)
    calls = [
        by_daqp,
        by_live,
        lambda: tv.track(tracker, loss, warm, terms, constraints=limits).solution[-1],
        lambda: loop().solution[-1],
        lambda: [*tv.stream(tracker, loss, warm, terms, constraints=limits)][-1].solution[-1],
        by_update,
        by_minimize,
    ]
    timings = race(dict(enumerate(calls)), repeats=5).values()
    for timing in timings:
        np.testing.assert_allclose(timing.result, by_daqp(), atol=1e-5)
    each = np.array([timing.seconds for timing in timings]) / ([ROUNDS] * 6 + [ROUNDS // 20])
    return f"{size} x {size} | {live.backend} | {' | '.join(f'{1e6 * s:,.1f}' for s in each)}"
