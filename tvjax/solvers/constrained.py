"""Solve one fixed problem with constraints, by whichever method suits it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from tvjax._core.points import Point, cast, divide, epsilon, flatten, inner, norm
from tvjax._core.tracing.derivatives import without_derivative
from tvjax._core.types import PyTree
from tvjax.convex.base import Convex
from tvjax.objective import Objective
from tvjax.program.formulation import Formulation, refusal
from tvjax.program.rows import FlatConstraints
from tvjax.solvers.augmented.solve import minimize_augmented
from tvjax.solvers.quasi_newton.secant import ROUND_OFF
from tvjax.solvers.sqp.solve import WarmStart, solve

_MOST_NEWTON_STEPS = 500
"""Each may take a factorization, and a problem that needs more is not smooth."""


class Found(NamedTuple):
    """The fields of a `Minimum`, and whether the problem was finite anywhere."""

    x: Point
    dual: PyTree
    value: jax.Array
    gap: jax.Array
    mapping: jax.Array
    violation: jax.Array
    converged: jax.Array
    steps: jax.Array
    defined: jax.Array


def minimize_within_limits(f: Objective, g: Convex, x0: Point, max_steps: int) -> Found:
    """Solve by `Newton`'s method if it takes the problem, and otherwise by `Adaptive`'s."""
    constraints, unflatten = FlatConstraints(f, x0), ravel_pytree(x0)[1]
    if refusal(g, f, x0):
        flat, y, residual, converged, steps = minimize_augmented(f, g, x0, max_steps)
        x, dual = unflatten(flat), constraints.unflatten(y)
    else:
        program, budget = Formulation(f, g, x0), min(max_steps, _MOST_NEWTON_STEPS)
        x, dual, _, _, info, _ = solve(
            program, x0, constraints.zeros(), WarmStart.cold(program), None, budget
        )
        residual, converged, steps = info.residual, info.converged, info.steps
    rows = constraints.at(flatten(x))
    gap, mapping = without_derivative(lambda: _certificates(f, g, constraints, x, dual))
    value = cast(f(x) + g.penalty(x), x) + rows.charge
    violation = jax.lax.stop_gradient(rows.worst_violation)
    return Found(x, dual, value, gap, mapping, violation, converged, steps, residual < jnp.inf)


def _certificates(
    f: Objective, g: Convex, constraints: FlatConstraints, point: Point, dual: PyTree
) -> tuple[jax.Array, jax.Array]:
    """The gap bound and the gradient mapping, which are those of the Lagrangian.

    Its minimum over g is below that of F, for any multipliers that are within the prices.
    """
    (x, unflatten), y = ravel_pytree(point), constraints.flatten(dual)

    def lagrangian(x: jax.Array) -> jax.Array:
        return f(unflatten(x)) + inner(y, constraints.at(x).value)

    gradient, hessian = jax.linearize(jax.grad(lagrangian), x)
    rows = constraints.at(x)
    limit = jnp.where(y > 0, rows.upper, jnp.where(y < 0, rows.lower, 0))
    rounding = ROUND_OFF * epsilon(x) * inner(jnp.abs(y), jnp.abs(rows.value) + jnp.abs(limit))
    slackness = rows.charge - inner(y, rows.value - limit) + rounding
    gap = jnp.maximum(g.linear_gap(point, unflatten(gradient)) + slackness, 0)

    slope = norm(gradient)
    curvature = jnp.fmax(norm(hessian(divide(gradient, slope))), divide(slope, norm(x)))
    step = divide(1, curvature, 1)
    v = x - step * gradient
    moved = flatten(g.prox(unflatten(v), step))
    return gap, norm(jnp.where(moved == v, gradient, (x - moved) / step))
