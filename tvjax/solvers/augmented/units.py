"""A unit for each entry of x: one over the root of the curvature of f in it.

A penalty suits a row if it adds about as much curvature as f already has along that row. The
search's own scale cannot tell how much that is, since it includes the penalties.
"""

import jax
import jax.numpy as jnp

from tvjax._core.points import ROUND_OFF, divide, epsilon
from tvjax._core.reductions import is_size, typical
from tvjax.solvers.augmented.jacobian import Jacobian
from tvjax.solvers.quasi_newton.secant import Evaluation


def probed_curvature(
    before: jax.Array, old: Evaluation, new: Evaluation, scale: jax.Array
) -> jax.Array:
    """From a probe that was made in this scale. An entry that g all but held keeps its reading."""
    move, change = jnp.abs(new.x - old.x), jnp.abs(new.gradient - old.gradient)
    shows = change > ROUND_OFF * epsilon(move) * jnp.abs(old.gradient)
    measured = (move / scale > jnp.mean(move / scale) / 4) & jnp.isfinite(change)
    return jnp.where(measured, shows * divide(change, move), before)


def units_at(at: Evaluation, curvature: jax.Array, jacobian: Jacobian) -> jax.Array:
    """An entry without curvature takes its unit from the rows that it shares with others."""

    def linear() -> jax.Array:
        """As if f were curved just enough to turn within the distance to a typical limit."""
        per_cost, rows = divide(1, jnp.abs(at.gradient)), jacobian.rows
        terms, norms = jax.vmap(jacobian.row_norms)(jnp.stack([at.x, per_cost]))
        at_origin = rows.value - jacobian.times(at.x)
        gap = jnp.minimum(jnp.abs(rows.lower - at_origin), jnp.abs(rows.upper - at_origin))
        costs = divide(jnp.where(gap > epsilon(gap) ** 0.5 * terms, gap, 0), norms)
        return per_cost * jnp.sqrt(typical(costs, typical(jnp.abs(at.gradient * at.x), 1)))

    def shared(units: jax.Array) -> jax.Array:
        through = divide(1, jacobian.column_norms(divide(1, jacobian.row_norms(units))))
        units = jnp.where(units > 0, units, through)
        return jnp.where(is_size(units), units, typical(units, 1))

    units = jax.lax.cond(curvature.any(), lambda: divide(1, jnp.sqrt(curvature)), linear)
    return jax.lax.cond(jnp.all(is_size(units)), lambda same: same, shared, units)
