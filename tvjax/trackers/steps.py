"""Single steps of the paper's methods, for use in any tracker. Each takes one gradient."""

import jax
import jax.numpy as jnp

from tvjax._core.points import (
    Point,
    Scalar,
    add_scaled,
    divide,
    full_like,
    inner,
    lerp,
    sqrt,
    subtract,
)
from tvjax.convex.base import Convex
from tvjax.objective import Objective


def reference_point(g: Convex, center: Point | None, like: Point) -> Point:
    """The point of g's domain nearest to `center`, or to 0."""
    return g.restore(full_like(0.0 if center is None else center, like, "center"))


def prox_step(g: Convex, x: Point, direction: Point, step: Scalar) -> Point:
    """`prox_{step g}(x - step * direction)`, with NaN wherever the argument is not finite.

    The NaN reaches the end of the round even through a user's prox that would swallow it.
    """
    v = add_scaled(x, -step, direction)
    return jax.tree.map(lambda a, b: jnp.where(jnp.isfinite(a), b, jnp.nan), v, g.prox(v, step))


def pg_step(f: Objective, g: Convex, x: Point, smoothness: Scalar) -> Point:
    """The proximal gradient operator (3.1): `prox_{g/L}(x - grad f(x) / L)`."""
    return prox_step(g, x, f.grad(x), 1 / smoothness)


def apg1_step(
    f: Objective, g: Convex, x: Point, z: Point, gamma: Scalar, smoothness: Scalar
) -> tuple[Point, Point, jax.Array]:
    """One iteration of Algorithm 1, whose momentum follows the counter `gamma`.

    Returns:
        The next `x`, `z` and `gamma`.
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
    """One iteration of Algorithm 2, whose momentum follows the distance from x to z.

    `weight` is the share of the new z in the new x. With `weight=1` and `x == z` the iteration
    is a PG step, which lets TV-APG start without a branch and its second gradient under `vmap`.

    Returns:
        The next `x` and `z`.
    """
    apart = jax.tree.map(lambda leaf: divide(leaf, diameter), subtract(z, x))
    beta = 1 / (1 + 2 * sqrt(inner(apart, apart)))
    y = lerp(x, z, beta)
    z = prox_step(g, add_scaled(y, 1, subtract(y, x)), f.grad(y), 1 / (weight * smoothness))
    return lerp(x, z, weight), z
