"""Single proximal, accelerated and dual steps, from which a tracker can be built."""

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from tvjax._core.points import (
    add_scaled,
    as_point,
    divide,
    flatten,
    full_like,
    inner,
    lerp,
    sqrt,
    subtract,
)
from tvjax._core.types import Point, PyTree, Scalar
from tvjax.convex.base import Convex
from tvjax.objective import Objective
from tvjax.program.flat_constraints import FlatConstraints
from tvjax.solvers.augmented.jacobian import Jacobian
from tvjax.trackers.constrained import flat_dual


def reference_point(g: Convex, center: Point | None, like: Point) -> Point:
    """The point of g's domain nearest to `center`, or to 0."""
    return g.restore(full_like(0.0 if center is None else center, like, "center"))


def prox_step(g: Convex, x: Point, direction: Point, step: Scalar) -> Point:
    """A proximal step against any direction: `prox_{step g}(x - step * direction)`.

    Args:
        g: The set or penalty.
        x: The point to step from.
        direction: A gradient or a stand-in for one, shaped like x.
        step: The step size.

    Returns:
        The new point. It has NaN wherever the argument of the prox is not finite, so that the
        round is flagged even if the prox would have hidden that.

    Example:
        >>> print(tv.prox_step(tv.Box(0, 1), jnp.zeros(2), jnp.array([-1.0, -8.0]), 0.25))
        [0.25 1.  ]
    """
    v = add_scaled(x, -step, direction)
    return jax.tree.map(lambda a, b: jnp.where(jnp.isfinite(a), b, jnp.nan), v, g.prox(v, step))


def pg_step(f: Objective, g: Convex, x: Point, smoothness: Scalar) -> Point:
    """One proximal gradient step: `prox_{g/L}(x - grad f(x) / L)`.

    Args:
        f: The smooth function, of which one gradient is taken.
        g: The set or penalty.
        x: The point to step from.
        smoothness: L, a Lipschitz constant of the gradient.

    Returns:
        The new point, which is in the domain of g.

    Example:
        >>> f = tv.Objective(lambda x, target: (x - target) ** 2, 1.0)
        >>> print(tv.pg_step(f, tv.Box(0, 1), 0.0, smoothness=4.0))
        0.5
    """
    return prox_step(g, x, f.grad(x), 1 / smoothness)


def apg1_step(
    f: Objective, g: Convex, x: Point, z: Point, gamma: Scalar, smoothness: Scalar
) -> tuple[Point, Point, jax.Array]:
    """One accelerated proximal gradient step, whose momentum grows with the counter `gamma`.

        gamma = 1/2 + sqrt(1/4 + gamma^2)
        y = x + (z - x) / gamma
        z = prox_{gamma g/L}(z - gamma grad f(y) / L)
        x = x + (z - x) / gamma

    The source is Algorithm 1 of "Accelerated Proximal Gradient Method for Non-Strongly Convex
    Time-Varying Optimization".

    Args:
        f: The smooth function, of which one gradient is taken.
        g: The set or penalty.
        x: The answer so far.
        z: The leading point, which starts at x.
        gamma: The counter, which starts at 0.
        smoothness: L, a Lipschitz constant of the gradient.

    Returns:
        The next `x`, `z` and `gamma`.

    Example:
        >>> f = tv.Objective(lambda x, target: (x - target) ** 2, 1.0)
        >>> print(*tv.apg1_step(f, tv.Box(0, 1), 0.0, 0.0, gamma=0.0, smoothness=4.0))
        0.5 0.5 1.0
    """
    gamma = 0.5 + jnp.hypot(0.5, gamma)
    y = lerp(x, z, 1 / gamma)
    z = prox_step(g, z, f.grad(y), gamma / smoothness)
    return lerp(x, z, 1 / gamma), z, gamma


def apg2_step(
    f: Objective,
    g: Convex,
    x: Point,
    z: Point,
    smoothness: Scalar,
    diameter: Scalar,
    *,
    weight: Scalar = 0.5,
) -> tuple[Point, Point]:
    """One accelerated proximal gradient step, whose momentum follows the distance from x to z.

    It needs no counter, and so never needs a restart. `TVAPG` gives the rule.

    The source is Algorithm 2 of "Accelerated Proximal Gradient Method for Non-Strongly Convex
    Time-Varying Optimization".

    Args:
        f: The smooth function, of which one gradient is taken.
        g: The set or penalty.
        x: The answer so far.
        z: The leading point.
        smoothness: L, a Lipschitz constant of the gradient.
        diameter: D, that of the domain of g.
        weight: The share of the new z in the new x. With `weight=1` and `x == z` this is
            `pg_step`, so a method can start without a branch, which would cost a second gradient
            under `vmap`.

    Returns:
        The next `x` and `z`.

    Example:
        >>> f = tv.Objective(lambda x, target: (x - target) ** 2, 1.0)
        >>> print(*tv.apg2_step(f, tv.Box(0, 1), 0.0, 0.0, smoothness=8.0, diameter=1.0))
        0.25 0.5
    """
    apart = jax.tree.map(lambda leaf: divide(leaf, diameter), subtract(z, x))
    beta = 1 / (1 + 2 * sqrt(inner(apart, apart)))
    y = lerp(x, z, beta)
    z = prox_step(g, add_scaled(y, 1, subtract(y, x)), f.grad(y), 1 / (weight * smoothness))
    return lerp(x, z, weight), z


def constraint_gradient(f: Objective, x: Point, dual: PyTree) -> Point:
    """What the constraints add to the gradient of the Lagrangian: `J(x)' dual`.

    Args:
        f: The round's objective, with or without constraints. Its loss is not evaluated.
        x: A point.
        dual: Multipliers, as in `ConstrainedState`.

    Returns:
        A pytree like x, which is 0 without constraints.

    Example:
        >>> f = tv.Objective(lambda x, _: 0.0, 1.0, constraints=lambda x, c: tv.at_most(x**2, c))
        >>> print(tv.constraint_gradient(f, 3.0, dual=0.5))
        3.0
    """
    rows, (flat, unflatten) = FlatConstraints(f, x := as_point(x)), ravel_pytree(x)
    return unflatten(Jacobian.at(rows, flat).transposed_times(flat_dual(rows, dual)))


def dual_step(f: Objective, x: Point, dual: PyTree, step: Scalar) -> PyTree:
    """A projected step of the multipliers up the Lagrangian: `max(dual + step (c(x) - upper), 0)`.

    A lower limit has the other sign, an equality has both, and a price caps the size.

    Args:
        f: The round's objective, with or without constraints. Its loss is not evaluated.
        x: The point at which the constraints are read.
        dual: Multipliers, as in `ConstrainedState`.
        step: The step size, one positive number for all rows.

    Returns:
        The new multipliers.

    Example:
        >>> f = tv.Objective(lambda x, _: 0.0, 1.0, constraints=lambda x, c: tv.at_most(x**2, c))
        >>> print(tv.dual_step(f, 3.0, dual=0.5, step=0.25))
        2.5
    """
    rows = FlatConstraints(f, x := as_point(x))
    return rows.unflatten(rows.at(flatten(x)).ascended(flat_dual(rows, dual), step))
