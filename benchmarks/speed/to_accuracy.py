"""Wall time to hold a mean gap, with each method at the least budget that holds it."""

import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from tvopt import costs, sets, solvers

import tvjax as tv
from benchmarks import peers, real_data
from benchmarks.constrained.peers import PEERS
from benchmarks.gaps import Judge
from benchmarks.speed import programs, qp_peers
from benchmarks.speed.qp_peers import Ladder
from benchmarks.speed.timing import once, race, show
from tvjax.problems import Problem

COLUMNS = "Work | tvjax | A round | Fastest peer but DAQP | A round | Times faster | DAQP"
BUDGETS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 1024, 2048)
_PATIENCE = 10
Score = Callable[[Any], float]


class Entry(NamedTuple):
    name: str
    run: Callable[[], Any]
    seconds: float


def rows(folder: Path) -> Iterator[str]:
    yield from _forecasting("Quartic", tv.problems.quartic(0), (1e-6, 1e-9))
    traffic = real_data.short_autoregression(folder, "traffic")
    yield from _forecasting("Traffic", traffic, (3e-4, 1e-4))
    yield from _acting("Dispatch", programs.dispatch(), (1e-3, 1e-7))
    yield from _acting("Portfolio", programs.portfolio(folder), (1e-4, 1e-8))
    yield from _acting("MPC", programs.mpc(), (1e-2, 1e-6))


def _forecasting(work: str, problem: Problem, targets: tuple[float, ...]) -> Iterator[str]:
    """The gap is that of x_k. A peer plays the best extrapolation of its answers, for free."""
    judge = Judge(problem, every=4)
    problem = problem.replace(data=jax.device_put(problem.data))
    ours = _trackers(problem, jax.jit(lambda problem, tracker: problem.track(tracker).x))

    def extrapolated(answers: Any) -> float:
        return min(
            judge.gaps_a_round_later(answers, w).mean() for w in peers.EXTRAPOLATION.values()
        )

    theirs = [*_jaxopt(problem), *_box_peers(problem)]
    sides = [(ours, lambda x: judge.gaps(x).mean()), (theirs, extrapolated)]
    yield from _contest(work, len(problem.rounds), targets, sides)


def _acting(work: str, program: programs.Program, targets: tuple[float, ...]) -> Iterator[str]:
    """The gap is that of the answer to the round just seen."""
    problem, gaps = program.problem(), program.gaps()
    # A plan on a box has a fixed g, which every method may know.
    problem = problem.replace(g=program.g(None, program.fixed)) if program.shift else problem

    @jax.jit
    def solutions(problem: Problem, tracker: tv.Tracker[Any]) -> jax.Array:
        g = None if program.shift else program.g
        return problem.replace(shift=program.shift).track(tracker, g=g).solution

    newton = iter([("Newton", functools.partial(solutions, problem, tv.Newton(problem.g)))])
    theirs = list(qp_peers.ladders(program, [name for name in PEERS if name != "DAQP"]))
    shift = {"shift": program.shift} if program.shift else {}
    theirs += [x for prox in qp_peers.proxes(program) for x in _jaxopt(problem, prox=prox, **shift)]
    theirs += _box_peers(problem, **shift) if program.shift else []
    sides = [newton, *_trackers(problem, solutions)], theirs, qp_peers.ladders(program, ["DAQP"])
    scored = [(side, lambda answers: gaps(answers).mean()) for side in sides]
    yield from _contest(work, len(problem.rounds), targets, scored)


def _trackers(problem: Problem, run: Callable[..., Any]) -> list[Ladder]:
    def ladder(name: str, kind: Any, *constants: Any, **settings: Any) -> Ladder:
        for steps in BUDGETS[BUDGETS.index(kind.least_steps) :]:
            tracker = kind(problem.g, *constants, steps=steps, **settings)
            yield f"{name} at {steps}", functools.partial(run, problem, tracker)

    return [
        ladder("Adaptive (memory 10)", tv.Adaptive, memory=10),
        ladder("Adaptive", tv.Adaptive),
        ladder("TVAPGr", tv.TVAPGr, problem.smoothness),
        ladder("PredictionCorrection", tv.PredictionCorrection, problem.smoothness),
    ]


def _ladder(name: str, peer: Callable[..., Any], problem: Problem, **settings: Any) -> Ladder:
    for steps in BUDGETS:
        yield f"{name} at {steps}", functools.partial(peer, problem, steps, **settings)


def _starts(name: str, peer: Any, problem: Problem, **settings: Any) -> Iterator[Ladder]:
    for order, weights in peers.EXTRAPOLATION.items():
        warm = None if order == 1 else np.array(weights)
        yield _ladder(f"{name}, start {order},", peer, problem, warm=warm, **settings)


def _jaxopt(problem: Problem, **options: Any) -> Iterator[Ladder]:
    for name, settings in peers.JAXOPT_SETTINGS.items():
        yield from _starts(f"jaxopt ({name})", peers.jaxopt_pg, problem, **settings, **options)


def _box_peers(problem: Problem, **options: Any) -> Iterator[Ladder]:
    for unit in (0.01, 1.0):
        yield from _starts("L-BFGS-B", peers.lbfgsb, problem, unit=unit, **options)
    yield from _starts("tvopt", _tvopt, problem, **options)


def _tvopt(problem: Problem, steps: int, warm: Any, shift: Any = np.asarray) -> np.ndarray:
    """Its forward-backward method, with the gradient that JAX compiles."""
    g, size, gradient = problem.g, problem.x0.size, peers.value_and_grad
    if isinstance(g, tv.Ball):
        domain = sets.Ball(np.zeros((size, 1)), float(g.radius))
    else:
        domain = sets.Box(float(np.min(g.lower)), float(np.max(g.upper)), size)
    cost, past, answers = costs.Cost(sets.R(size, 1)), [problem.x0] * 3, []
    for f in map(peers.objectives_of(problem), problem.rounds):
        cost.gradient = lambda x, f=f: np.asarray(gradient(f, x[:, 0])[1])[:, None]
        parts = {"f": cost, "g": costs.Indicator(domain)}
        x = peers.start_from(g, past, warm)[:, None]
        x = solvers.fbs(parts, 1.9 / float(problem.smoothness), x_0=x, num_iter=steps)
        answers.append(x[:, 0])
        past = list(map(shift, [answers[-1], *past[:2]]))
    return np.array(answers)


def _contest(work: str, rounds: int, targets: Any, sides: Any) -> Iterator[str]:
    """`sides` has the ladders and score of tvjax, of its peers, and perhaps of DAQP."""
    ours = _fastest(*sides[0], dict.fromkeys(targets, np.inf))
    limits = {target: _PATIENCE * ours[target].seconds for target in targets}
    found = [ours, *(_fastest(*side, dict(limits)) for side in sides[1:])]
    for target in targets:
        entries = {side: best[target] for side, best in enumerate(found) if target in best}
        times = race({side: entry.run for side, entry in entries.items()})
        each = {side: timing.seconds / rounds for side, timing in times.items()}
        cells = [f"{work} to {target:.0e}", entries[0].name, show(each[0])]
        if 1 in entries:
            cells += [entries[1].name, show(each[1]), f"{each[1] / each[0]:.2g}"]
        else:
            cells += ["None", "", f"Over {_PATIENCE}"]
        yield f"| {' | '.join(cells)} | {show(each[2]) if 2 in each else ''} |"


def _fastest(
    ladders: Iterable[Ladder], score: Score, limits: dict[float, float]
) -> dict[float, Entry]:
    """Climb each ladder until it holds every target, or is too slow to win any.

    `limits` gives the seconds to beat for each target.
    """
    best: dict[float, Entry] = {}
    for ladder in ladders:
        left = set(limits)
        for name, run in ladder:
            first, points = once(run)
            gap, limit = score(points), 1.2 * max(limits[target] for target in left)
            held = {target for target in left if gap <= target}
            is_close = held or first > limit
            seconds = (
                min(once(run)[0] for _ in range(2 if first < 0.2 else 1)) if is_close else first
            )
            for target in held:
                if seconds < limits[target]:
                    best[target], limits[target] = Entry(name, run, seconds), seconds
            if not (left := left - held) or seconds > limit:
                break
    return best
