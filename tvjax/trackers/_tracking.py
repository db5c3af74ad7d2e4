"""The parts of a round of `Adaptive`, in flat vectors: search, predict, and look ahead."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from tvjax._core.points import epsilon, select
from tvjax._core.reductions import norms
from tvjax._core.tracing.kernels import kernel
from tvjax._core.types import Integer
from tvjax.prediction.look_ahead import Tilt
from tvjax.prediction.predictor import Estimate
from tvjax.program.check import default_tolerance
from tvjax.program.composite import Composite
from tvjax.program.glance import Chord
from tvjax.solvers.quasi_newton.descent import descend, evaluate
from tvjax.solvers.quasi_newton.growth import Growth
from tvjax.solvers.quasi_newton.search import JUMP, PROBE, STEP, Search
from tvjax.solvers.quasi_newton.secant import Evaluation
from tvjax.solvers.quasi_newton.step_control import EXPANSION

_EXACT = 0.25
"""A search that expects to leave more than this share of the error cannot steady a high order."""


class Found(NamedTuple):
    """The search of a round's own objective.

    Attributes:
        first: Its evaluation at the prediction.
        sloped: The entries in which any gradient was not 0.
        probe: Its last probe.
    """

    search: Search
    growth: Growth
    first: Evaluation
    sloped: jax.Array
    probe: Chord


def search_at_fixed_cost(
    problem: Composite,
    search: Search,
    growth: Growth,
    budget: Integer,
) -> Found:
    """Take `budget` gradients. The first is at the prediction."""
    f, g, like = problem.f, problem.g, problem.like
    origin, last = problem.restore(growth.origin), search.best.x
    # With two steps the origin gets no turn, but a little of it leads off a barrier at 0.
    inside = jnp.where((last == 0) & (budget == 2), epsilon(last) ** 0.5 * origin, last)

    def step(old: Found) -> Found:
        search, best, is_first = old.search, old.search.best, old.search.steps == 0
        new = evaluate(search, f, g, like)
        growth = old.growth.after_evaluation(new, is_first, search.proposal.kind == JUMP)
        probe = Chord(best.x, best.gradient, new.x - best.x, new.gradient - best.gradient)
        probe = select(search.proposal.kind == PROBE, probe, old.probe)
        search = descend(search, new, g, like, default_tolerance(last), budget, False)
        search = search.redirected(is_first & growth.is_lost(search), origin, JUMP)
        # A start outside the domain of f is only a hint.
        search = search.redirected(is_first & ~search.defined, inside, STEP)
        search = search.redirected((search.steps == 2) & ~search.defined, origin, JUMP)
        first, sloped = select(is_first, new, old.first), old.sloped | (new.gradient != 0)
        return Found(search, growth, first, sloped, probe)

    start = Found(search, growth, search.best, jnp.zeros(last.shape, bool), Chord.none(last))
    return kernel(lambda: jax.lax.while_loop(lambda now: now.search.steps < budget, step, start))


def search_ahead(problem: Composite, search: Search, tilt: Tilt, budget: jax.Array) -> Search:
    """Take `budget` gradients of the objective plus its tilt."""
    f, g, like = problem.f, problem.g, problem.like

    def step(search: Search) -> Search:
        new = tilt.added_to(evaluate(search, f, g, like))
        return descend(search, new, g, like, default_tolerance(new.x), budget, False)

    return kernel(lambda: jax.lax.while_loop(lambda now: now.steps < budget, step, search))


def estimate(search: Search, predicted: jax.Array, last: jax.Array, flat: jax.Array) -> Estimate:
    """What a finished search says of the minimizer.

    Args:
        predicted: Where it was expected.
        last: The last estimate.
        flat: The entries in which f has no slope. They would confirm any trend.
    """
    best, proposal, scale, control = (
        search.best,
        search.proposal,
        search.scale,
        search.model.control,
    )
    # One more plain step costs no evaluation. It is unchecked, so only the prediction uses it.
    extra = proposal.plain - best.x
    unchecked, moved, corrected = norms(
        *(v / scale for v in (extra, best.x - last, best.x - predicted))
    )
    may_step = unchecked <= jnp.maximum(moved, EXPANSION * search.gained)
    # A search that fails at a wall or a corner only hands the prediction back.
    is_blocked = (control.failures > 0) & (control.radius < jnp.inf)
    is_solved = search.residual <= default_tolerance(scale)
    return Estimate(
        x=best.x + jnp.where(may_step, extra, 0),
        is_exact=is_solved | (proposal.length <= _EXACT * corrected),
        trusted=~flat & ~is_blocked,
        untried=jnp.where(proposal.kind == STEP, proposal.trial - proposal.plain, 0),
        subgradient=proposal.mapping - best.gradient,
        scale=scale,
        step=proposal.step,
        to_boundary=control.to_boundary,
    )
