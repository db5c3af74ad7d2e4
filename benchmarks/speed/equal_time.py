"""Wall time to hold a mean gap, with each method at the least budget that holds it."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tvopt import costs, sets, solvers

import tvjax as tv
from benchmarks import real_data
from benchmarks.gaps import Judge
from benchmarks.peers import first_order
from benchmarks.peers.program import Program
from benchmarks.problems import everyday, video
from benchmarks.speed import ladders
from benchmarks.speed.contest import COLUMNS, Contest, draw
from benchmarks.speed.ladders import Ladder
from benchmarks.tables import Rows
from tvjax.problems import Problem

BUDGETS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 1024, 2048)
FIGURE = Path("equal-time.png")
_DENSE = 1000
"""The most variables for `Newton`, since none of these Hessians is sparse."""


def works(folder: Path) -> dict[str, Callable[[], Contest]]:
    return {
        "Dispatch": lambda: _acting(tv.problems.dispatch(0), (1e-3, 1e-7)),
        "Portfolio": lambda: _acting(everyday.portfolio(folder), (1e-4, 1e-8)),
        "MPC": lambda: _acting(everyday.mpc_on_a_box(), (1e-2, 1e-6)),
        "Quartic": lambda: _forecasting(tv.problems.quartic(0), (1e-6, 1e-9)),
        "Traffic": lambda: _forecasting(
            real_data.short_autoregression(folder, "traffic"), (3e-4, 1e-4)
        ),
        "Film": lambda: _restoring(video.deblurring(), (1e-2, 1e-4)),
    }


def rows(data: Path, only: tuple[str, ...] = ()) -> Rows:
    """It also draws equal-time.png in the current folder.

    Args:
        data: The folder of real data.
        only: The problems to run, such as Dispatch.
    """
    yield COLUMNS
    contests = {}
    for work, hold in works(data).items():
        if not only or work in only:
            contests[work] = contest = hold()
            yield from contest.rows(work)
            draw(contests, FIGURE)
            jax.clear_caches()  # Thousands of programs would use up the process's memory maps.


def _forecasting(problem: Problem, targets: tuple[float, ...]) -> Contest:
    """The gap is that of x_k. A peer plays the best extrapolation of its answers, for free."""
    judge = Judge(problem, every=4)
    problem = problem.replace(data=jax.device_put(problem.data))
    ours = _trackers(problem, jax.jit(lambda problem, tracker: problem.track(tracker).x))

    def extrapolated(answers: Any) -> float:
        return min(
            judge.gaps_a_round_later(answers, w).mean() for w in first_order.EXTRAPOLATION.values()
        )

    theirs = [*_jaxopt(problem), *_box_peers(problem)]
    sides = (ours, lambda x: judge.gaps(x).mean()), (theirs, extrapolated)
    return Contest.held(len(problem.rounds), targets, *sides)


def _restoring(problem: Problem, targets: tuple[float, ...]) -> Contest:
    """The gap is that of the answer to the round just seen, and only gradients can be had."""
    judge = Judge(problem, every=8, tolerance=1e-6)
    problem = problem.replace(data=jax.device_put(problem.data))
    sides = _trackers(problem, _solutions, look_ahead=0), [*_jaxopt(problem), *_box_peers(problem)]
    scored = ((side, lambda answers: judge.gaps(answers).mean()) for side in sides)
    return Contest.held(len(problem.rounds), targets, *scored, patience=3)


def _acting(posed: Problem, targets: tuple[float, ...]) -> Contest:
    """The same for a quadratic program."""
    program = Program.of("", posed)
    problem = jax.device_put(program.open_loop())
    judge, theirs = Judge(problem, tolerance=1e-11), list(ladders.of_solvers(program))
    if not judge.error < 1e-10:
        raise RuntimeError(f"the optima are certified to {judge.error:.1e} only")
    options = {"shift": problem.shift} if problem.shift else {}
    # A moving g reaches jaxopt as a prox. Its first g has the diameter that TVAPG needs.
    free = bounded = problem
    if problem.moving_g:
        free = problem.replace(g=tv.Reals())
        bounded = problem.replace(g=problem.moving_g(None, program.data[0]))
    else:
        theirs += _box_peers(problem, **options)
    theirs += [x for prox in ladders.proxes(problem) for x in _jaxopt(free, prox=prox, **options)]
    sides = _trackers(bounded, _solutions), theirs
    scored = ((side, lambda answers: judge.gaps(answers).mean()) for side in sides)
    return Contest.held(len(problem.rounds), targets, *scored)


@jax.jit
def _solutions(problem: Problem, tracker: tv.Tracker[Any]) -> jax.Array:
    return problem.track(tracker).solution


def _trackers(problem: Problem, run: Callable[..., Any], **adaptive: Any) -> Iterator[Ladder]:
    def ladder(name: str, kind: Any, *constants: Any, **settings: Any) -> Ladder:
        for steps in BUDGETS[BUDGETS.index(kind.least_steps) :]:
            tracker = kind(problem.g, *constants, steps=steps, **settings)
            yield f"{name} at {steps}", functools.partial(run, problem, tracker)

    if problem.x0.size <= _DENSE:
        yield iter([("Newton", functools.partial(run, problem, tv.Newton(problem.g)))])
    for memory in (10, 3, 60):
        yield ladder(f"Adaptive (memory {memory})", tv.Adaptive, memory=memory, **adaptive)
    for kind in (tv.TVAPGr, tv.TVAPG, tv.PredictionCorrection):
        yield ladder(kind.__name__, kind, problem.smoothness)


def _ladder(name: str, peer: Callable[..., Any], problem: Problem, **settings: Any) -> Ladder:
    for steps in BUDGETS:
        yield f"{name} at {steps}", functools.partial(peer, problem, steps, **settings)


def _starts(name: str, peer: Any, problem: Problem, **settings: Any) -> Iterator[Ladder]:
    for order, weights in first_order.EXTRAPOLATION.items():
        warm = None if order == 1 else np.array(weights)
        yield _ladder(f"{name}, start {order},", peer, problem, warm=warm, **settings)


def _jaxopt(problem: Problem, **options: Any) -> Iterator[Ladder]:
    for name, settings in first_order.JAXOPT_SETTINGS.items():
        yield from _starts(
            f"jaxopt ({name})", first_order.jaxopt_pg, problem, **settings, **options
        )


def _box_peers(problem: Problem, **options: Any) -> Iterator[Ladder]:
    for unit in (0.01, 1.0):
        yield from _starts("L-BFGS-B", first_order.lbfgsb, problem, unit=unit, **options)
    yield from _starts("tvopt", _tvopt, problem, **options)


def _tvopt(problem: Problem, steps: int, warm: Any, shift: Any = np.asarray) -> np.ndarray:
    """Its forward-backward method, with the gradient that JAX compiles."""
    g, size, gradient = problem.g, problem.x0.size, first_order.value_and_grad
    if isinstance(g, tv.Ball):
        domain = sets.Ball(np.zeros((size, 1)), float(g.radius))
    else:
        domain = sets.Box(float(np.min(g.lower)), float(np.max(g.upper)), size)
    cost, past, answers = costs.Cost(sets.R(size, 1)), [problem.x0] * 3, []
    for f in map(first_order.objectives_of(problem), problem.rounds):
        cost.gradient = lambda x, f=f: np.asarray(gradient(f, x[:, 0])[1])[:, None]
        parts = {"f": cost, "g": costs.Indicator(domain)}
        x = first_order.start_from(g, past, warm)[:, None]
        x = solvers.fbs(parts, 1.9 / float(problem.smoothness), x_0=x, num_iter=steps)
        answers.append(x[:, 0])
        past = list(map(shift, [answers[-1], *past[:2]]))
    return np.array(answers)
