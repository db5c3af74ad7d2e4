"""Proximal quasi-Newton descent that needs no constants, one evaluation at a time.

`descend` composes the parts beside this file. It compares a trial with the best point (`secant`),
revises the scale or the step (`scaling`, `step_control`), judges how much of a move is left
(`curvature`, `stop_rule`), and proposes the next trial (`direction`).
"""

import functools

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from tvjax._core.points import Point, Scalar, flatten, select
from tvjax._core.types import Integer
from tvjax.convex.base import Convex
from tvjax.objective import Objective
from tvjax.program.proximal import admissible_steps
from tvjax.solvers.quasi_newton.direction import find_direction, longest_probe, propose
from tvjax.solvers.quasi_newton.scaling import Probe, Scaling
from tvjax.solvers.quasi_newton.search import PROBE, STEP, Model, Search
from tvjax.solvers.quasi_newton.secant import Evaluation, Secant
from tvjax.solvers.quasi_newton.step_control import StepControl

_ILL_CONDITIONED = 5e3
"""Past this condition number, the first step on a new objective is a plain one.

The steepest directions have turned a little since the pairs were taken, and the pairs would answer
the gradient along them with a long move along the flattest. A plain step learns them anew.
"""
_SPARE = 4
"""A search with a smaller budget is short. It can spare no evaluation for that plain step."""


def evaluate(search: Search, f: Objective, g: Convex, like: Point) -> Evaluation:
    """The value and gradient at the proposed point. `like` gives its pytree."""
    point = ravel_pytree(like)[1](search.proposal.trial)
    (value, gradient), penalty = f.value_and_grad(point), g.penalty(point)
    return Evaluation(search.proposal.trial, value + penalty, penalty, flatten(gradient))


def descend(
    search: Search,
    new: Evaluation,
    g: Convex,
    like: Point,
    tolerance: Scalar,
    budget: Integer,
    stops_early: bool,
) -> Search:
    """Keep the evaluated trial if it is better, and propose the next.

    Args:
        like: A point that gives the pytree.
        tolerance: The residual within which the search counts as converged.
        budget: The most evaluations that the search may make.
        stops_early: Whether it ends once it has converged. If not, confirming that can wait.
    """
    stepped, left = search.proposal.kind != PROBE, budget - 1 - search.steps
    is_short = jnp.asarray(budget < _SPARE)
    search, secant = _compare(search, new, g, like, is_short)
    operators = search.proximal(g, like, search.best.x)
    search, direction = find_direction(search, secant, operators)

    stop_rule = search.model.stop_rule.after_point(search.residual <= tolerance, stepped)
    may_confirm = stops_early | (left == 1)
    # A stall is either the answer or a scale that is far off. A probe tells which.
    in_question = direction.invisible | search.stalled | (stop_rule.holds & may_confirm)
    probing = search.model.scaling.due | (in_question & ~search.confirmed)
    probing &= (left > 0) & search.defined & (stepped | stop_rule.holds)
    wary = ~is_short & (search.steps == 0) & (stop_rule.condition > _ILL_CONDITIONED)
    search = propose(search, direction, probing, wary, is_short, operators)
    return search.replace(model=search.model.replace(stop_rule=stop_rule), steps=search.steps + 1)


def _compare(
    search: Search, new: Evaluation, g: Convex, like: Point, is_short: jax.Array
) -> tuple[Search, Secant]:
    """Keep the better point, and revise the step and the scale by the two."""
    model, proposal, scale, old = search.model, search.proposal, search.scale, search.best
    first, second = old.scaled(scale), new.scaled(scale)
    secant = Secant.between(first, second, proposal.mapping * scale, proposal.subgradient * scale)
    stepped, probed = (proposal.kind == STEP) & search.defined, proposal.kind == PROBE
    accepted = secant.accepted & ((proposal.kind == STEP) | ~secant.tied)
    move, change = second.x - first.x, second.gradient - first.gradient

    on_edge = jnp.max(jnp.abs(proposal.subgradient)) > 0
    control, surprised = model.control.after_trial(
        secant, proposal.step, search.gained, on_edge, is_short
    )
    # A probe is no test of the step.
    control = select(probed, model.control, control)
    scaling = model.scaling.after_step(stepped)

    def rescale() -> tuple[Scaling, StepControl, jax.Array, jax.Array]:
        pressing = (proposal.mapping == old.gradient) & (old.gradient != 0)
        probe = Probe(move, change, first.gradient, proposal.size, secant.finite, pressing)
        admissible = functools.partial(admissible_steps, g, like)
        after, reading = scaling.after_probe(probe, admissible, control.near_barrier)
        revised, rescaled = control.after_probe(reading, proposal.step, secant.finite)
        in_full = proposal.size < longest_probe(control)
        return after, revised, rescaled, reading.confirmed & in_full

    def keep() -> tuple[Scaling, StepControl, jax.Array, jax.Array]:
        walled = secant.wall & control.is_failing
        return scaling.narrowed(walled), control, walled, search.confirmed & ~surprised

    scaling, control, rescaled, confirmed = jax.lax.cond(probed, rescale, keep)

    secant = secant._replace(curved=secant.curved & stepped)
    # A short search has no time to mend its pairs.
    is_late = is_short & secant.failed & (control.failures > 1)
    curvature = model.curvature.forget(((surprised | is_late) & ~probed) | rescaled)
    stop_rule = model.stop_rule.after_secant(secant, control.step, rescaled)
    return search.replace(
        model=Model(scaling, curvature, control, stop_rule),
        best=select(accepted, new.replace(value=jnp.minimum(new.value, old.value)), old),
        confirmed=confirmed,
        stalled=jnp.where(stepped, secant.stalled, search.stalled),
        gained=jnp.where(stepped & accepted & secant.resolved, secant.length, search.gained),
    ), secant
