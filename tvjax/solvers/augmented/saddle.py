"""The derivative of a constrained minimizer and of its multipliers, without a matrix."""

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.lax import stop_gradient

from tvjax._core.points import Point
from tvjax.convex.base import Convex
from tvjax.objective import Objective
from tvjax.program.derivative import as_stationary
from tvjax.program.rows import FlatConstraints
from tvjax.solvers.augmented.measures import Measures


def as_saddle_point(
    x: jax.Array,
    y: jax.Array,
    measures: Measures,
    f: Objective,
    g: Convex,
    constraints: FlatConstraints,
    like: Point,
) -> tuple[jax.Array, jax.Array]:
    """The flat x and multipliers y, with the derivatives that they have if they are optimal.

    A row whose multiplier is strictly between 0 and its price stays on its limit, as an equality.
    Any other keeps its multiplier at 0 or at its price. `measures` are those at x.
    """
    unflatten, (x, y, (rows, norms, _)) = ravel_pytree(like)[1], stop_gradient((x, y, measures))
    side = jnp.where(
        y != 0, jnp.sign(y), jnp.sign(rows.value - jnp.clip(rows.value, rows.lower, rows.upper))
    )
    paid = jnp.abs(y) >= rows.price
    binding = ~paid & ((y != 0) | (rows.lower == rows.upper))

    def lagrangian(z: jax.Array) -> jax.Array:
        x, y = jnp.split(z, [z.size - constraints.count])
        rows = constraints.at(x)
        error = rows.value - jnp.where(binding, jnp.where(side > 0, rows.upper, rows.lower), 0)
        # A penalty changes no derivative, but gives a curvature to entries in which f is linear.
        moved = jnp.where(binding, error - stop_gradient(error), 0) / norms
        return f(unflatten(x)) + jnp.sum(multipliers(y, rows.price) * error + moved**2 / 2)

    def multipliers(y: jax.Array, price: jax.Array) -> jax.Array:
        return jnp.where(binding, y, side * jnp.where(paid, price, 0))

    z = as_stationary(jnp.concatenate([x, y]), jax.grad(lagrangian), g, like)
    return z[: x.size], multipliers(z[x.size :], constraints.at(x).price)
