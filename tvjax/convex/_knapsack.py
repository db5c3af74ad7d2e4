"""Exact solutions of problems over a box with one sum constraint.

Each has a single multiplier, and is piecewise linear in it. A search over the knots finds the
piece that holds the answer, where a formula gives it. Nothing is sorted, which is slow in XLA,
and nothing stops at a tolerance.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from tvjax._core.points import divide, epsilon, nan_unless, select
from tvjax._core.reductions import compensated_sum, sums
from tvjax._core.types import Boolean, Numeric, Scalar
from tvjax.convex._upward import add_up, multiply_up, sum_up
from tvjax.convex.base import round_off
from tvjax.convex.boxes import best_corner, box_gap, clip

_MAX_PASSES = 40
"""Each pass removes a precision's worth of offset from v, and 40 span the range of float64."""


class _Pass(NamedTuple):
    """The projection so far. `shifted` is `v - steps * tau`, and x is that clipped."""

    x: jax.Array
    tau: jax.Array
    free: jax.Array
    at_upper: jax.Array
    shifted: jax.Array
    error: jax.Array
    done: jax.Array
    passes: jax.Array


@jax.jit
def project_on_sum(
    v: jax.Array, steps: Numeric, lower: Numeric, upper: Numeric, total: Numeric
) -> jax.Array:
    """`clip(v - steps * tau, lower, upper)` for the `tau` at which the entries sum to `total`.

    `total` may be a vector, and then stands for its exact sum. The result is NaN if v holds NaN,
    or infinities that leave no such `tau`.
    """
    return _project(v, *(jnp.asarray(each, v.dtype) for each in (steps, lower, upper, total)))[0]


@jax.custom_jvp
def _project(
    v: jax.Array, steps: Numeric, lower: Numeric, upper: Numeric, total: jax.Array
) -> tuple[jax.Array, ...]:
    """The projection, `tau`, and which entries are free and which on their upper bounds."""
    target, target_lost = compensated_sum(total) if total.ndim else (total, 0)

    def excess(terms: jax.Array) -> jax.Array:
        level, lost = compensated_sum(terms)
        return (level - target) + (lost - target_lost)

    def solve(last: _Pass) -> _Pass:
        u = last.shifted
        leaves_upper, meets_lower = (u - upper) / steps, (u - lower) / steps

        def entries(tau: Scalar) -> jax.Array:
            inside = jnp.clip(u - steps * tau, lower, upper)
            return jnp.where(
                tau >= meets_lower, lower, jnp.where(tau <= leaves_upper, upper, inside)
            )

        a, b = _narrow(
            lambda tau: excess(entries(tau)),
            [leaves_upper, meets_lower],
            near_zero=last.passes > 0,
        )
        free, at_upper = (leaves_upper <= a) & (meets_lower >= b), leaves_upper >= b
        held = jnp.where(at_upper, upper, lower)
        over, rate = excess(jnp.where(free, u, held)), jnp.sum(jnp.where(free, steps, 0))
        # With no free entry the sum jumps at one end of the bracket.
        tau = jnp.clip(divide(over, rate, jnp.where(over > 0, b, a)), a, b)
        tau = jnp.where(jnp.isfinite(tau), tau, 0)
        shifted = u - steps * tau
        x = jnp.where(free, clip(shifted, lower, upper), held)
        error, size = excess(x), jnp.sum(jnp.where(free, jnp.abs(x), 0))
        done = ~(jnp.abs(error) > epsilon(v) * size) | (tau == 0) | (last.passes >= _MAX_PASSES)
        return _Pass(x, last.tau + tau, free, at_upper, shifted, error, done, last.passes + 1)

    # A large offset in v rounds the knots together. Each pass removes the offset that it found,
    # and the next recovers the lost digits.
    zero, nowhere = jnp.zeros((), v.dtype), jnp.zeros(v.shape, bool)
    start = _Pass(v, zero, nowhere, nowhere, v, zero, jnp.asarray(False), jnp.int32(0))
    end = jax.lax.while_loop(lambda last: ~last.done, solve, start)
    size, infinite = sums(jnp.where(jnp.isnan(v), v, jnp.abs(end.x)), 0 * v)
    adds_up = (infinite == 0) | (jnp.abs(end.error) <= round_off(v) * size)
    return nan_unless(adds_up & (size < jnp.inf), end.x), end.tau, end.free, end.at_upper


@_project.defjvp
def _project_jvp(primals: Sequence[jax.Array], tangents: Sequence[jax.Array]) -> tuple[Any, Any]:
    """The free entries take up, in proportion to their steps, whatever would change the sum."""
    _, tau, free, at_upper = result = _project(*primals)
    dv, dsteps, dlower, dupper, dtotal = tangents
    steps = jnp.where(free, primals[1], 0)
    moved = jnp.where(free, dv - tau * dsteps, jnp.where(at_upper, dupper, dlower))
    over, rate = jnp.sum(moved) - jnp.sum(dtotal), jnp.sum(steps)
    fixed = jnp.zeros(free.shape, jax.dtypes.float0)
    return result, (moved - divide(steps, rate) * over, divide(1, rate) * over, fixed, fixed)


@jax.jit
def gap_on_sum(
    x: jax.Array, gradient: jax.Array, lower: Numeric, upper: Numeric, total: Numeric
) -> jax.Array:
    """`<gradient, x>` less its minimum over the points of the box that sum to `total`, rounded up.

    `total` may be a vector, and then stands for its exact sum.
    """
    u, costs, low, high = stop_gradient((x, gradient, lower, upper))

    def excess(tau: jax.Array) -> jax.Array:
        return jnp.sum(best_corner(u, costs + tau, low, high) - u)

    def bound(tau: Scalar) -> jax.Array:
        """Each multiplier gives a bound, by weak duality."""
        return add_up(box_gap(x, gradient, lower, upper, tau), shortfall(x, total, tau))

    ends = jnp.stack(_narrow(excess, [-costs]))
    return jnp.min(jax.vmap(bound)(jnp.where(jnp.isinf(ends), 0, ends)))


def shortfall(x: jax.Array, total: Numeric, tau: Scalar) -> jax.Array:
    """`tau * (total - sum(x))` rounded up, which is what x gains by missing the total."""
    return multiply_up(jnp.abs(tau), sum_up(jnp.sign(tau) * jnp.append(-x, total)))


def _narrow(
    excess: Callable[[jax.Array], jax.Array], knots: list[jax.Array], near_zero: Boolean = False
) -> tuple[jax.Array, jax.Array]:
    """The neighbouring knots, or infinities, between which a falling function passes 0.

    Args:
        excess: The function.
        knots: Vectors of the points where the function bends or jumps.
        near_zero: Whether to try 0 and the knot next to it first.
    """

    def inner_knots(a: Numeric, b: Numeric) -> list[jax.Array]:
        above = functools.reduce(jnp.minimum, [jnp.where(k > a, k, jnp.inf) for k in knots])
        below = functools.reduce(jnp.maximum, [jnp.where(k < b, k, -jnp.inf) for k in knots])
        return [jnp.min(above), jnp.max(below)]

    def halve(ends: jax.Array) -> jax.Array:
        a, b, first, last, guesses = ends
        middle = jnp.clip(jnp.where(guesses > 0, 0, first / 2 + last / 2), first, last)
        over, (after, before) = excess(middle), inner_knots(middle, middle)
        to_the_right, to_the_left = [middle, b, after, last], [a, middle, first, before]
        return jnp.stack([*select(over > 0, to_the_right, to_the_left), guesses - 1])

    outermost = inner_knots(-jnp.inf, jnp.inf)
    start = jnp.array([-jnp.inf, jnp.inf, *outermost, 2 * near_zero], knots[0].dtype)
    a, b, *_ = jax.lax.while_loop(lambda ends: ends[2] <= ends[3], halve, start)
    return a, b
