"""Proximal quasi-Newton descent that needs no constants, one evaluation at a time.

`descend` compares a trial with the best point (`secant`), revises the scale or the step (`scaling`,
`step_control`), learns a pair (`curvature`), and proposes the next trial (`direction`).
"""

import jax
import jax.numpy as jnp

from tvjax._core.points import RESOLUTION, epsilon, flatten, select
from tvjax._core.types import Integer, Scalar
from tvjax.program.composite import Composite
from tvjax.program.proximal import Proximal
from tvjax.solvers.quasi_newton.direction import find_direction, propose
from tvjax.solvers.quasi_newton.scaling import Probe, Scaling
from tvjax.solvers.quasi_newton.search import Model, Search
from tvjax.solvers.quasi_newton.secant import Evaluation, Secant
from tvjax.solvers.quasi_newton.step_control import StepControl


def evaluate(search: Search, problem: Composite) -> Evaluation:
    """The value and gradient at the proposed point."""
    point = problem.unflatten(search.proposal.trial)
    (value, gradient), penalty = problem.f.value_and_grad(point), problem.g.penalty(point)
    return Evaluation(search.proposal.trial, value + penalty, penalty, flatten(gradient))


def descend(
    search: Search, new: Evaluation, problem: Composite, tolerance: Scalar, budget: Integer
) -> Search:
    """Keep the evaluated trial if it is better, and propose the next.

    Args:
        tolerance: The residual within which the search counts as converged.
        budget: The most evaluations that the search may make.
    """
    # A search that ends before it could run out of patience must learn across objectives.
    is_short = jnp.asarray(budget <= search.model.control.patience)
    was_probe, last_place = search.proposal.is_probe, RESOLUTION * epsilon(new.x)
    search, secant = _compare(search, new, problem, is_short)
    scaling, control = search.model.scaling, search.model.control
    g = Proximal(problem.g, problem.like, search.scale, search.best.x, control.to_boundary)
    search, direction = find_direction(search, secant, g)
    residual = jnp.where(search.defined, direction.residual, jnp.inf)

    # A rest is either the answer or a scale that is far off, and a probe tells which. A short
    # search can spare no step for that while the step would still move x.
    rests = search.stalled | (residual <= jnp.where(is_short, last_place, tolerance))
    is_probe = scaling.due | (rests & ~(search.probed & scaling.is_quiet))
    # No probe follows another at once, and the last proposal is for the predictor.
    is_probe &= search.defined & ~was_probe & (search.steps < budget)
    return search.replace(
        proposal=propose(search, direction, is_probe, g),
        residual=residual,
        converged=(jnp.maximum(residual, search.residual) <= tolerance) & scaling.is_quiet,
    )


def _compare(
    search: Search, new: Evaluation, problem: Composite, is_short: jax.Array
) -> tuple[Search, Secant]:
    """Keep the better point, and revise the scale or the step by the two."""
    model, proposal, scale, old = search.model, search.proposal, search.scale, search.best
    probed, stepped = proposal.is_probe, ~proposal.is_probe & search.defined
    first, second = old.scaled(scale), new.scaled(scale)
    secant = Secant.between(first, second, proposal.mapping * scale, proposal.subgradient * scale)

    def after_probe() -> tuple[Scaling, StepControl, jax.Array]:
        move, change = second.x - first.x, second.gradient - first.gradient
        probe = Probe(first, move, change, proposal.size, secant.finite)
        barrier = model.control.near_barrier
        scaling, reading = model.scaling.after_probe(probe, problem.admissible, barrier)
        return scaling, *model.control.after_probe(reading, proposal.step, secant.finite)

    def after_step() -> tuple[Scaling, StepControl, jax.Array]:
        control, outdated = model.control.after_step(
            secant, proposal.step, search.gained, proposal.subgradient.any(), is_short
        )
        walled = secant.wall & control.is_failing
        return model.scaling.after_step(stepped, walled), control, outdated | walled

    scaling, control, outdated = jax.lax.cond(probed, after_probe, after_step)
    accepted = secant.accepted & ~(probed & secant.tied)
    return search.replace(
        model=Model(scaling, model.curvature.forget(outdated), control),
        best=select(accepted, new.replace(value=jnp.minimum(new.value, old.value)), old),
        sloped=search.sloped | (new.gradient != 0),
        stalled=jnp.where(stepped, secant.stalled, search.stalled),
        probed=search.probed | probed,
        gained=jnp.where(stepped & accepted & (secant.length > 0), secant.length, search.gained),
        steps=search.steps + 1,
    ), secant._replace(curved=secant.curved & stepped)
