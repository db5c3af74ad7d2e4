"""The derivative of a constrained minimizer and of its multipliers, without a matrix."""

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from tvjax._core.points import divide
from tvjax._core.tracing.derivatives import with_derivative_of
from tvjax._core.types import Point, PyTree
from tvjax.program.check import Verdict
from tvjax.program.composite import Composite
from tvjax.program.derivative import as_stationary
from tvjax.program.flat_constraints import charge_of
from tvjax.program.rows import Rows
from tvjax.status import Info, Status


def as_solution(
    problem: Composite, verdict: Verdict, y: jax.Array, norms: jax.Array, steps: jax.Array
) -> tuple[Point, PyTree, Info]:
    """A checked point, the user's multipliers and the info, with the exact ones' derivatives.

    Args:
        verdict: The check's, in the user's dtype, with x for its point.
        y: The multipliers of the user's rows.
        norms: Roughly those of their gradients, in units in which f has a curvature of 1.
        steps: The gradients that were taken.
    """
    f, g = problem.f, problem.g
    flat, y = _as_saddle_point(problem, *stop_gradient((verdict.z, y, norms)))
    x = problem.unflatten(flat)
    value = with_derivative_of(lambda: f(x) + g.penalty(x) + charge_of(f, x), verdict.value)
    converged = verdict.says(Status.OK)
    info = Info(steps, verdict.residual, value, verdict.violation, converged)
    return x, problem.constraints.unflatten(y), info


def _as_saddle_point(
    problem: Composite, x: jax.Array, y: jax.Array, norms: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The flat x and multipliers y, with the derivatives that they have if they are optimal.

    A row whose multiplier is strictly between 0 and its price stays on its limit, as an equality.
    Any other keeps its multiplier at 0 or at its price. A cone is as its `Face` says.
    """
    f, unflatten, constraints = problem.f, problem.unflatten, problem.constraints
    rows, norms = stop_gradient(constraints.at(x)), jnp.where(norms > 0, norms, 1)
    side = jnp.where(
        y != 0, jnp.sign(y), jnp.sign(rows.value - jnp.clip(rows.value, rows.lower, rows.upper))
    )
    paid = jnp.abs(y) >= rows.price
    binding = ~paid & ((y != 0) | (rows.lower == rows.upper))
    cones, sticks = rows.cones, rows.face(y, 1 / norms**2).sticks
    presses = cones.split(y)[1] != 0
    paid = cones.merged(paid, False, cones.split(paid)[1])
    binding = cones.merged(binding, cones.each(presses & sticks), cones.split(binding)[1])

    def sliding(rows: Rows) -> jax.Array:
        """The tails of the cones that are smooth rows here."""
        return jnp.where(cones.each(presses & ~sticks), cones.split(rows.value)[0], 0)

    def lagrangian(z: jax.Array) -> jax.Array:
        x, y = jnp.split(z, [z.size - constraints.count])
        rows = constraints.at(x)
        limit = jnp.where(side > 0, rows.upper, rows.lower)
        error = rows.value - jnp.where(binding & jnp.isfinite(limit), limit, 0)
        error += cones.merged(jnp.zeros_like(y), 0, cones.norm(sliding(rows)))
        # A penalty changes no derivative, but gives a curvature to entries in which f is linear.
        moved = jnp.where(binding, error - stop_gradient(error), 0) / norms
        return f(unflatten(x)) + jnp.sum(multipliers(y, rows.price) * error + moved**2 / 2)

    def multipliers(y: jax.Array, price: jax.Array) -> jax.Array:
        return jnp.where(binding, y, side * jnp.where(paid, price, 0))

    z = as_stationary(jnp.concatenate([x, y]), jax.grad(lagrangian), problem.g, problem.like)

    def exact() -> jax.Array:
        found = multipliers(z[x.size :], constraints.at(x).price)
        (tail, head), value = cones.split(found), sliding(constraints.at(z[: x.size]))
        return cones.merged(found, tail + value * cones.each(divide(head, cones.norm(value))), head)

    return z[: x.size], with_derivative_of(exact, y)
