"""The paper's eight trackers, set up for a problem as in its experiments."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.points import as_point, flatten
from tvjax.estimates import estimate_delta
from tvjax.problems.optima import optima
from tvjax.problems.problem import Problem
from tvjax.trackers.base import Tracker
from tvjax.trackers.paper.apg1 import TVAPGn, TVAPGr
from tvjax.trackers.paper.orpg import ORPG
from tvjax.trackers.paper.sword import Sword
from tvjax.trackers.paper.swordpp import SwordPP
from tvjax.trackers.paper.tvapg import TVAPG
from tvjax.trackers.paper.tvapge import TVAPGe
from tvjax.trackers.paper.tvpg import TVPG

LABELS = ("TV-PG", "TV-APG", "TV-APGe", "TV-APGr", "TV-APGn", "ORPG", "SWORD", "SWORD++")
"""The names by which `paper_trackers` knows its trackers."""


def paper_trackers(
    problem: Problem, labels: Iterable[str] | None = None, *, steps: int = 10
) -> dict[str, Tracker[Any]]:
    """Trackers with their constants set for a problem, as in the experiments of the paper.

    The rules are those of appendix G of
    "Accelerated Proximal Gradient Method for Non-Strongly Convex Time-Varying Optimization".
    A constant is worked out only for a tracker that is wanted. That matters for ORPG, whose
    `minimizer_speed` can take hundreds of solves.

    Args:
        problem: A problem with a `smoothness`.
        labels: Some of `LABELS`, by default all whose trackers accept the problem's g.
        steps: The gradients a round.

    Returns:
        The trackers by label, as `compare` takes them.

    Raises:
        ValueError: If a label is unknown, or the problem lacks a constant that its tracker needs.
    """
    if labels is None:
        labels = [label for label in LABELS if problem.g.is_set or "SWORD" not in label]
    g, L = problem.g, _needed(problem, "smoothness", "the paper's trackers")

    def experts(method: Any) -> Any:
        bound = _needed(problem, "gradient_bound", "SWORD and SWORD++")
        horizon = max(len(problem.rounds) - 1, 1)
        tracker = method(g, L, steps=steps, gradient_bound=bound, horizon=horizon)
        return tracker.sized_for(as_point(problem.x0))

    makers: dict[str, Callable[[], Tracker[Any]]] = {
        "TV-PG": lambda: TVPG(g, L, steps=steps),
        "TV-APG": lambda: TVAPG(g, L, steps=steps),
        "TV-APGe": lambda: TVAPGe(g, L, steps=steps, delta0=_first_delta(problem)),
        "TV-APGr": lambda: TVAPGr(g, L, steps=steps),
        "TV-APGn": lambda: TVAPGn(g, L, steps=steps),
        "ORPG": lambda: ORPG(g, L, steps=steps, mu=L * _root_speed(problem)),
        "SWORD": lambda: experts(Sword),
        "SWORD++": lambda: experts(SwordPP),
    }
    labels = [labels] if isinstance(labels, str) else list(labels)
    if unknown := [label for label in labels if label not in makers]:
        raise ValueError(f"no tracker is called {unknown[0]!r}; choose from {', '.join(LABELS)}")
    return {label: makers[label]() for label in labels}


def minimizer_speed(problem: Problem) -> float:
    """How far the minimizer may move in a round, which sets ORPG's regularization.

    Args:
        problem: A problem with a `speed`, or with two or more rounds of `calibration`.

    Returns:
        Its `speed`, or else the longest move of the minimizer over its calibration.

    Raises:
        ValueError: If it has neither, or the minimizer never moves.
    """
    if problem.speed is not None or len(problem.calibration) < 2:
        return float(_needed(problem, "speed", "ORPG"))
    with jax.enable_x64(True):
        found = optima(problem, problem.calibration, tolerance=1e-7)
        moves = np.linalg.norm(np.diff(jax.vmap(flatten)(found.x), axis=0), axis=1)
        defined = np.isfinite(np.asarray(found.value))
    moves = moves[defined[1:] & defined[:-1]]
    if not moves.any():
        raise ValueError("the minimizer never moves in the calibration; give the problem a speed")
    return float(moves.max())


def _root_speed(problem: Problem) -> float:
    """ORPG's `mu / L`: the square root of the minimizer's speed over twice the diameter."""
    diameter = float(problem.g.diameter(problem.x0))
    if not 0 < diameter < math.inf:
        raise ValueError("ORPG's rule for mu needs a bounded g; leave ORPG out of labels")
    return math.sqrt(minimizer_speed(problem) / (2 * diameter))


def _first_delta(problem: Problem) -> Any:
    """`estimate_delta` from the round before the first, or 0 without one."""
    first = problem.rounds[0]
    if first - 1 not in problem.history:
        return 0.0
    before, after = problem.objective(first - 1), problem.objective(first)
    delta = estimate_delta(before, after, problem.g, problem.x0)
    return delta if jnp.isfinite(delta) else 0.0


def _needed(problem: Problem, field: str, users: str) -> Any:
    if getattr(problem, field) is None:
        raise ValueError(
            f"the problem has no {field}, which {users} cannot do without; "
            f"pass {field}= to Problem, or choose other trackers"
        )
    return getattr(problem, field)
