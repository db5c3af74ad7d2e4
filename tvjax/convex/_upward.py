"""Arithmetic that rounds up, for bounds that round-off must not break.

XLA cannot change the rounding mode. Each operation here finds what its rounding lost, and raises
the result if that is positive, so an exact result stays exact. Zero times infinity is zero.
Derivatives are those of the plain operations. The exact products are from Dekker, "A
Floating-Point Technique for Extending the Available Precision".
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from tvjax._core.points import divide, norm
from tvjax._core.reductions import two_sum
from tvjax._core.types import Numeric


@jax.jit
def exact_sum(a: Numeric, b: Numeric) -> tuple[jax.Array, jax.Array]:
    """`a + b` as it is rounded, and what the rounding lost."""
    a, b = _opaque(a), _opaque(b)
    total = _opaque(a + b)
    part = total - a
    lost = (a - (total - part)) + (b - part)
    return total, stop_gradient(jnp.where(jnp.isfinite(total), lost, 0))


@jax.jit
def exact_product(a: Numeric, b: Numeric) -> tuple[jax.Array, jax.Array]:
    """`a * b` as it is rounded, and what the rounding lost, or more where that underflows."""
    zero = (a == 0) | (b == 0)
    a, b = (jnp.where(zero & jnp.isinf(each), 0, each) for each in (a, b))
    product = _opaque(a * b)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    lost = (a_high * b_high - product) + a_high * b_low + a_low * b_high + a_low * b_low
    info = jnp.finfo(product.dtype)
    # Each of the four partial products may have been flushed to zero, as may a small half.
    small = jnp.minimum(jnp.minimum(jnp.abs(a), jnp.abs(b)), jnp.abs(product))
    unsure = ~zero & ((small < info.tiny / info.eps**2) | ~jnp.isfinite(lost))
    lost = jnp.where(unsure, jnp.abs(product) * info.eps + 4 * info.tiny, lost)
    return product, stop_gradient(jnp.where(jnp.isfinite(product), lost, 0))


@jax.jit
def add_up(a: Numeric, b: Numeric) -> jax.Array:
    total, lost = exact_sum(a, b)
    return _raise(total, lost > 0)


@jax.jit
def multiply_up(a: Numeric, b: Numeric) -> jax.Array:
    product, lost = exact_product(a, b)
    return _raise(product, lost > 0)


@jax.jit
def divide_up(a: jax.Array, b: Numeric) -> jax.Array:
    """`a / b` for a non-negative b, where `0 / 0` is 0."""
    quotient = jnp.where((b == 0) & (a > 0), jnp.inf, divide(a, b))
    # The compiler may multiply by a reciprocal, which rounds twice.
    return _raise(_raise(quotient, a != 0), a != 0)


@jax.custom_jvp
@jax.jit
def sum_up(terms: jax.Array) -> jax.Array:
    """The sum in twice the precision, rounded up. It is infinite if it overflows either way."""

    def merge(left: Sequence[jax.Array], right: Sequence[jax.Array]) -> list[jax.Array]:
        total, lost = two_sum(left[0], right[0])
        partial, first = two_sum(left[1], right[1])
        low, second = two_sum(partial, lost)
        return [total, low, left[2] + right[2] + (jnp.abs(first) + jnp.abs(second))]

    zeros, zero = jnp.zeros_like(terms), jnp.zeros((), terms.dtype)
    high, low, doubt = jax.lax.reduce([_opaque(terms), zeros, zeros], [zero] * 3, merge, [0])
    total = add_up(high, add_up(low, 2 * doubt))  # Doubling covers the round-off of `doubt`.
    return jnp.where(jnp.isfinite(total) | jnp.isnan(terms).any(), total, jnp.inf)


@sum_up.defjvp
def _sum_up_jvp(
    primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    return sum_up(*primals), jnp.sum(*tangents)


def dot_up(*pairs: tuple[Numeric, Numeric]) -> jax.Array:
    """The sum of `a * b` over all entries of all pairs, in twice the precision, rounded up."""
    columns = zip(*(jnp.broadcast_arrays(*pair) for pair in pairs), strict=True)
    a, b = (jnp.concatenate(column, axis=None) for column in columns)
    return sum_up(jnp.concatenate(exact_product(a, b)))


def norm_up(vector: jax.Array) -> jax.Array:
    """Two numbers whose sum is the Euclidean norm in twice the precision, rounded up."""
    length = norm(vector)
    _, exponent = jnp.frexp(stop_gradient(length))
    unit = jnp.ldexp(jnp.ones_like(length), exponent - 1)  # A power of two scales exactly.
    scaled, guess = stop_gradient((vector / unit, length / unit))
    # The square root lies below its tangent.
    correction = divide_up(dot_up((scaled, scaled), (guess, -guess)), 2 * guess)
    return jnp.stack([length, multiply_up(correction, unit)])


def _raise(value: jax.Array, inexact: jax.Array) -> jax.Array:
    """Go up by one or two units in the last place."""
    info, size = jnp.finfo(value.dtype), stop_gradient(jnp.abs(value))
    rise = jnp.maximum(size * info.eps, 4 * info.tiny)
    return jnp.where(inexact & (size < jnp.inf), value + rise, value)


def _halves(value: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Two numbers with half of the digits each, which add up to `value`."""
    value, info = stop_gradient(value), jnp.finfo(value.dtype)
    bits = jax.lax.bitcast_convert_type(value, jnp.dtype(f"int{info.bits}"))
    dropped = (info.nmant + 2) // 2
    rounded = (bits + (1 << (dropped - 1))) & -(1 << dropped)
    high = jax.lax.bitcast_convert_type(rounded, value.dtype)
    return high, value - high


def _opaque(value: Numeric) -> jax.Array:
    """The same value. The compiler may not fuse or reorder the arithmetic on its two sides."""
    return jnp.where(jnp.isnan(value), jnp.nan, value)
