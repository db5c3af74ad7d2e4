"""The multiplier of a Euclidean norm in a diagonal metric.

A ball and a group's norm both lead to the secular equation `|a / (b + c * mu)| = 1`. The
reciprocal of its left side is concave and nearly linear in `mu`, so Newton's method rises to the
root from below. See Moré and Sorensen, "Computing a Trust Region Step".
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from tvjax._core.points import divide, epsilon
from tvjax._core.types import Array

_MAX_STEPS = 100
"""At its slowest a step halves the error, so this is more than the digits of float64 need."""
_SOLVED = 4
"""A norm within this many roundings of 1 is as close as it can be computed."""

_Newton = tuple[jax.Array, jax.Array, jax.Array]
"""The root so far, whether to go on, and the steps taken."""


@jax.custom_jvp
@jax.jit
def secular_root(
    a: jax.Array, b: jax.Array, c: jax.Array, groups: Array | None = None
) -> jax.Array:
    """The least `mu >= 0` with `|a / (b + c * mu)| <= 1`.

    Args:
        a: A vector with entries of at most 1 in size.
        b: A non-negative vector.
        c: A positive vector.
        groups: Each entry's group, if each group has an equation of its own.

    Returns:
        A scalar, or with `groups` the root of each entry's group.
    """

    def newton(carry: _Newton) -> _Newton:
        mu, _, count = carry
        y, rates = _terms(a, b, c, mu)
        square, rate = _sum(y * y, groups), _sum(y * c * rates, groups)
        over = jnp.sqrt(square) - 1
        rise = jnp.where(over > 0, over * divide(square, rate), 0)
        return mu + rise, jnp.any((over > _SOLVED * epsilon(a)) & (mu + rise > mu)), count + 1

    # Two lower bounds: the root if b and c were at their largest, which is exact for equal steps,
    # and the root for the worst single entry, which keeps every square from overflow.
    square = _sum(a * a, groups)
    most_b, most_c, single = (_most(part, groups) for part in (b, c, (jnp.abs(a) - b) / c))
    mu = jnp.maximum(jnp.maximum((jnp.sqrt(square) - most_b) / most_c, single), 0)
    start = mu, jnp.asarray(True), jnp.int32(0)
    return jax.lax.while_loop(lambda carry: carry[1] & (carry[2] < _MAX_STEPS), newton, start)[0]


@secular_root.defjvp
def _secular_root_jvp(
    primals: Sequence[jax.Array], tangents: Sequence[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    (a, b, c, groups), (da, db, dc, _) = primals, tangents
    mu = secular_root(*primals)
    y, rates = _terms(a, b, c, mu)
    shares = jnp.where(mu > 0, divide(rates, _sum(y * c * rates, groups)), 0)
    return mu, _sum(shares * (da - y * (db + mu * dc)), groups)


def _terms(a: jax.Array, b: jax.Array, c: jax.Array, mu: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The vector whose norm is to be 1, and that vector over its denominators again."""
    y = divide(a, b + c * mu)
    return y, divide(y, b + c * mu)


def _sum(vector: jax.Array, groups: Array | None) -> jax.Array:
    if groups is None:
        return jnp.sum(vector)
    return jax.ops.segment_sum(vector, groups, vector.size)[groups]


def _most(vector: jax.Array, groups: Array | None) -> jax.Array:
    if groups is None:
        return jnp.max(vector)
    return jax.ops.segment_max(vector, groups, vector.size)[groups]
