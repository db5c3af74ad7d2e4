"""Wall time to hold a mean gap, with each method at the least budget that holds it."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from tvopt import costs, sets, solvers

import tvjax as tv
from benchmarks import peers, real_data
from benchmarks.gaps import Judge
from benchmarks.speed import programs, qp_peers
from benchmarks.speed.timing import Row, once, race
from tvjax.problems import Problem

BUDGETS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 1024, 2048)
_PATIENCE = 30
Method: TypeAlias = Callable[[int], Callable[[], Any] | None]
"""From a budget to a run that returns the points to judge, or `None` if it takes no such budget."""


class Entry(NamedTuple):
    name: str
    run: Callable[[], Any]
    seconds: float
    compiling: float


def rows(folder: Path) -> Iterator[Row]:
    yield from _forecasting("Quartic", tv.problems.quartic(0), (1e-6, 1e-9))
    yield from _forecasting(
        "Traffic", real_data.short_autoregression(folder, "traffic"), (3e-4, 1e-4)
    )
    yield from _acting("Dispatch", programs.dispatch(), (1e-3, 1e-7))
    yield from _acting("Portfolio", programs.portfolio(folder), (1e-4, 1e-8))
    yield from _acting("MPC", programs.mpc(), (1e-2, 1e-6))


def _forecasting(work: str, problem: Problem, targets: tuple[float, ...]) -> Iterator[Row]:
    """The gap is that of x_k, chosen before f_k is seen."""
    judge = Judge(problem, every=4)
    problem = problem.replace(data=jax.device_put(problem.data))
    ours = _trackers(problem, jax.jit(lambda problem, tracker: problem.track(tracker).x))
    theirs = _jaxopt(problem) | _box_peers(problem)
    scores = judge.gaps, judge.gaps_a_round_later
    yield from _contest(work, len(problem.rounds), targets, (ours, theirs), scores)


def _acting(work: str, program: programs.Program, targets: tuple[float, ...]) -> Iterator[Row]:
    """The gap is that of the answer to the round just seen."""
    problem, gaps = program.problem(), program.gaps()

    @jax.jit
    def solutions(problem: Problem, tracker: tv.Tracker[Any]) -> jax.Array:
        if program.shift is None:
            return problem.track(tracker, g=program.g).solution
        fixed, moving = problem.data
        return tv.closed_loop(
            tracker.with_g(program.g(None, fixed)),
            lambda x, data: problem.loss(x, fixed | data[1]),
            problem.x0,
            moving,
            plant=(),
            dynamics=lambda *_: (),
            shift=program.shift,
        ).solution

    theirs: dict[str, Method] = {
        f"OSQP (rho {rho:g})": functools.partial(qp_peers.with_osqp, program, rho=rho)
        for rho in (1.0, 0.1, 10.0, 0.3, 3.0, 0.03, 30.0, 0.01)
    }
    theirs["cvxpy"] = lambda steps: qp_peers.with_cvxpy(program) if steps == 1 else None
    if "fee" not in program.fixed:  # The others have no prox for it.
        shift = {"shift": program.shift} if program.shift else {}
        theirs |= _jaxopt(problem, prox=qp_peers.jaxopt_projection, **shift)
    if "total" not in program.fixed | program.moving:
        theirs |= _box_peers(problem.replace(g=tv.Box(-0.5, 0.5)))
    sides = _trackers(problem, solutions), theirs
    yield from _contest(work, len(problem.rounds), targets, sides, (gaps, gaps))


def _trackers(problem: Problem, run: Callable[..., Any]) -> dict[str, Method]:
    def method(kind: Any, *constants: Any, **settings: Any) -> Method:
        def at(steps: int) -> Any:
            tracker = kind(problem.g, *constants, steps=max(steps, kind.least_steps), **settings)
            return functools.partial(run, problem, tracker) if tracker.steps == steps else None

        return at

    return {
        "Adaptive (memory 10)": method(tv.Adaptive, memory=10),
        "Adaptive": method(tv.Adaptive),
        "TVAPGr": method(tv.TVAPGr, problem.smoothness),
    }


def _method(peer: Callable[..., Any], problem: Problem, **settings: Any) -> Method:
    return lambda steps: functools.partial(peer, problem, steps, **settings)


def _jaxopt(problem: Problem, **options: Any) -> dict[str, Method]:
    return {
        f"jaxopt ({name})": _method(peers.jaxopt_pg, problem, **settings, **options)
        for name, settings in peers.JAXOPT_SETTINGS.items()
    }


def _box_peers(problem: Problem) -> dict[str, Method]:
    units = {f"L-BFGS-B (unit {u:g})": _method(peers.lbfgsb, problem, unit=u) for u in (0.01, 1.0)}
    return units | {"tvopt": _method(_tvopt, problem)}


def _tvopt(problem: Problem, steps: int) -> np.ndarray:
    """Its forward-backward method, with the gradient that JAX compiles."""
    g, size, gradient = problem.g, problem.x0.size, peers.value_and_grad
    if isinstance(g, tv.Ball):
        domain = sets.Ball(np.zeros((size, 1)), float(g.radius))
    else:
        domain = sets.Box(float(g.lower), float(g.upper), size)
    cost, x, answers = costs.Cost(sets.R(size, 1)), problem.x0[:, None], []
    for k in problem.rounds:
        f = problem.objective(k)
        cost.gradient = lambda x, f=f: np.asarray(gradient(f, x[:, 0])[1])[:, None]
        parts = {"f": cost, "g": costs.Indicator(domain)}
        x = solvers.fbs(parts, 1.9 / float(problem.smoothness), x_0=x, num_iter=steps)
        answers.append(x[:, 0])
    return np.array(answers)


def _contest(work: str, rounds: int, targets: Any, sides: Any, scores: Any) -> Iterator[Row]:
    ours = _fastest(sides[0], scores[0], dict.fromkeys(targets, np.inf))
    limits = {target: _PATIENCE * ours[target].seconds for target in targets}
    theirs = _fastest(sides[1], scores[1], limits)
    for target in targets:
        mine, peer = ours[target], theirs.get(target)
        label = f"{work} to {target:.0e}: {mine.name}"
        if peer is None:
            none = f"none holds it in {_PATIENCE} times as long"
            yield Row(label, mine.seconds / rounds, none, np.nan, mine.compiling)
            continue
        times = race({"ours": mine.run, "theirs": peer.run}, repeats=5)
        first, second = (timing.seconds / rounds for timing in times.values())
        yield Row(label, first, peer.name, second, mine.compiling)


def _fastest(
    methods: dict[str, Method], score: Any, limits: dict[float, float]
) -> dict[float, Entry]:
    """Raise each method's budget until it holds every target, or is too slow to win any.

    `limits` gives the seconds to beat for each target.
    """
    best: dict[float, Entry] = {}
    for name, method in methods.items():
        left = set(limits)
        for steps in BUDGETS:
            if (run := method(steps)) is None:
                continue
            first, points = once(run)
            gap, limit = score(points).mean(), 1.2 * max(limits[target] for target in left)
            held = {target for target in left if gap <= target}
            seconds = min(first, once(run)[0]) if held or first > limit else first
            for target in held:
                if seconds < limits[target]:
                    best[target] = Entry(f"{name} at {steps}", run, seconds, first - seconds)
                    limits[target] = seconds
            if not (left := left - held) or seconds > limit:
                break
    return best
