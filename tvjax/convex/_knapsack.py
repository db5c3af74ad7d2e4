"""Exact solutions of problems over a box with one sum constraint.

Each has a single multiplier, and is piecewise linear in it. A search over the knots finds the
piece that holds the answer, where a formula gives it. Nothing is sorted, which is slow in XLA,
and nothing stops at a tolerance.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from tvjax._core.points import epsilon, nan_unless, select
from tvjax._core.reductions import reduce_together, sums
from tvjax.convex.boxes import best_corner, box_gap, clip

Bracket = tuple[jax.Array, jax.Array]


@jax.jit
def project_on_sum(v: jax.Array, lower: Any, upper: Any, total: Any) -> jax.Array:
    """`clip(v - tau, lower, upper)` for the `tau` at which the entries sum to `total`."""

    def solve(v: jax.Array, a: Any, b: Any) -> tuple[jax.Array, jax.Array, Bracket]:
        u, low, high, target = stop_gradient((v, lower, upper, total))
        leaves_upper, meets_lower = u - high, u - low
        knots = [leaves_upper, meets_lower]
        a, b = _narrow(lambda tau: jnp.clip(u - tau, low, high), target, knots, a, b)
        free = (leaves_upper <= a) & (meets_lower >= b)
        x = jnp.where(free, v, jnp.where(leaves_upper >= b, upper, lower))
        level, count, undefined = sums(x, free.astype(v.dtype), jnp.isnan(v).astype(v.dtype))
        excess = level - total
        # With no free entry the sum jumps at one end of the bracket.
        end = jnp.where(excess > 0, b, a)
        tau = jnp.where(count > 0, excess / jnp.maximum(count, 1), end)
        return nan_unless(undefined == 0, jnp.where(free, v - tau, x)), tau, (a, b)

    # A large offset in v rounds the knots together. The first answer removes the offset, and a
    # second search between its neighbouring knots recovers the lost digits.
    _, rough, (a, b) = solve(v, -jnp.inf, jnp.inf)
    rough = stop_gradient(jnp.clip(rough, a, b))
    rough = jnp.where(jnp.isfinite(rough), rough, jnp.where(jnp.isfinite(a), a, b))
    slack = 4 * epsilon(v) * jnp.abs(rough) + jnp.finfo(v.dtype).tiny
    x, _, _ = solve(v - rough, a - rough - slack, b - rough + slack)
    return clip(x, lower, upper)


@jax.jit
def gap_on_sum(x: jax.Array, slope: jax.Array, lower: Any, upper: Any) -> jax.Array:
    """`<slope, x>` less its minimum over the points of the box that have the sum of x."""
    u, tilt, low, high = stop_gradient((x, slope, lower, upper))
    # Adding a constant to the slope changes nothing on the set, so each gives a valid bound.
    ends = _narrow(
        lambda tau: best_corner(u, tilt + tau, low, high) - u, 0, [-tilt], -jnp.inf, jnp.inf
    )
    bounds = [box_gap(x, slope + jnp.where(jnp.isinf(tau), 0, tau), lower, upper) for tau in ends]
    return jnp.minimum(*bounds)


def _narrow(
    terms: Callable[[jax.Array], jax.Array], total: Any, knots: list[jax.Array], a: Any, b: Any
) -> Bracket:
    """Shrink `[a, b]` around where the falling `sum(terms)` is `total`, until no knot is inside."""

    def inner_knots(a: Any, b: Any) -> list[jax.Array]:
        above = functools.reduce(jnp.minimum, [jnp.where(k > a, k, jnp.inf) for k in knots])
        below = functools.reduce(jnp.maximum, [jnp.where(k < b, k, -jnp.inf) for k in knots])
        return [above, below]

    def halve(ends: jax.Array) -> jax.Array:
        a, b, first, last = ends
        middle = jnp.clip(first / 2 + last / 2, first, last)
        vectors = [terms(middle), *inner_knots(middle, middle)]
        level, after, before = reduce_together(["sum", "min", "max"], vectors)
        to_the_right, to_the_left = [middle, b, after, last], [a, middle, first, before]
        return jnp.stack(select(level > total, to_the_right, to_the_left))

    start = jnp.stack([a, b, *reduce_together(["min", "max"], inner_knots(a, b))])
    a, b, _, _ = jax.lax.while_loop(lambda ends: ends[2] <= ends[3], halve, start)
    return a, b
