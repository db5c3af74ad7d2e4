"""Exact solutions of problems over a box with one sum constraint.

Each has a single multiplier, and is piecewise linear in it. A search over the knots finds the
piece that holds the answer, where a formula gives it. Nothing is sorted, which is slow in XLA,
and nothing stops at a tolerance.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from tvjax._points import epsilon, nan_unless
from tvjax.convex.boxes import best_corner, box_gap, clip

Bracket = tuple[jax.Array, jax.Array]


@jax.jit
def project_on_sum(v: jax.Array, lower: Any, upper: Any, total: Any) -> jax.Array:
    """`clip(v - tau, lower, upper)` for the `tau` at which the entries sum to `total`."""

    def solve(v: jax.Array, a: Any, b: Any) -> tuple[jax.Array, jax.Array, Bracket]:
        u, low, high, target = stop_gradient((v, lower, upper, total))
        leaves_upper, meets_lower = u - high, u - low
        knots = jnp.concatenate([leaves_upper, meets_lower])
        a, b = _narrow(lambda tau: jnp.sum(jnp.clip(u - tau, low, high)) - target, knots, a, b)
        free = (leaves_upper <= a) & (meets_lower >= b)
        x = jnp.where(free, v, jnp.where(leaves_upper >= b, upper, lower))
        excess, count = jnp.sum(x) - total, jnp.sum(free, dtype=v.dtype)
        # With no free entry the sum jumps at one end of the bracket.
        end = jnp.where(excess > 0, b, a)
        tau = jnp.where(count > 0, excess / jnp.maximum(count, 1), end)
        return jnp.where(free, v - tau, x), tau, (a, b)

    # A large offset in v rounds the knots together. The first answer removes the offset, and a
    # second search between its neighbouring knots recovers the lost digits.
    _, rough, (a, b) = solve(v, -jnp.inf, jnp.inf)
    rough = stop_gradient(jnp.clip(rough, a, b))
    rough = jnp.where(jnp.isfinite(rough), rough, jnp.where(jnp.isfinite(a), a, b))
    slack = 4 * epsilon(v) * jnp.abs(rough) + jnp.finfo(v.dtype).tiny
    x, _, _ = solve(v - rough, a - rough - slack, b - rough + slack)
    return nan_unless(~jnp.any(jnp.isnan(v)), clip(x, lower, upper))


@jax.jit
def gap_on_sum(x: jax.Array, slope: jax.Array, lower: Any, upper: Any) -> jax.Array:
    """`<slope, x>` less its minimum over the points of the box that have the sum of x."""

    def excess(tau: jax.Array) -> jax.Array:
        return jnp.sum(best_corner(x, slope + tau, lower, upper) - x)

    # Adding a constant to the slope changes nothing on the set, so each gives a valid bound.
    ends = _narrow(lambda tau: stop_gradient(excess(tau)), stop_gradient(-slope), -jnp.inf, jnp.inf)
    bounds = [box_gap(x, slope + jnp.where(jnp.isinf(tau), 0, tau), lower, upper) for tau in ends]
    return jnp.minimum(*bounds)


def _narrow(excess: Callable[[jax.Array], jax.Array], knots: jax.Array, a: Any, b: Any) -> Bracket:
    """Shrink `[a, b]` around the root of the decreasing `excess` until no knot is inside."""

    def with_inner_knots(a: jax.Array, b: jax.Array) -> tuple[jax.Array, ...]:
        first = jnp.min(jnp.where(knots > a, knots, jnp.inf))
        last = jnp.max(jnp.where(knots < b, knots, -jnp.inf))
        return a, b, first, last

    def halve(carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        a, b, first, last = carry
        middle = jnp.clip(first / 2 + last / 2, first, last)
        above = excess(middle) > 0
        return with_inner_knots(jnp.where(above, middle, a), jnp.where(above, b, middle))

    start = with_inner_knots(jnp.asarray(a, knots.dtype), jnp.asarray(b, knots.dtype))
    a, b, _, _ = jax.lax.while_loop(lambda carry: carry[2] <= carry[3], halve, start)
    return a, b
