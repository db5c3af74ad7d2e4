"""Sums and norms that keep their precision."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from tvjax._core.types import Array, Numeric

SHORT = 256
"""Up to this length a vector's sum may be taken in sequence. Longer ones are summed in blocks."""


@jax.jit
def matmul(a: Array, b: Array) -> jax.Array:
    """`a @ b` in full precision. By default, a GPU's products keep about three digits of float32.

    The CPU's are exact, and asking for that can make them twenty times slower. The choice waits
    for the lowering, since an export may be for another device than the one that traces it.
    """
    exact = functools.partial(jnp.matmul, precision="highest")
    return jax.lax.platform_dependent(a, b, cpu=jnp.matmul, default=exact)


def two_sum(a: jax.Array, b: Numeric) -> tuple[jax.Array, jax.Array]:
    """`a + b` as it is rounded, and what the rounding lost (Knuth's error-free sum)."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def compensated_sum(terms: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The rounded sum of `terms`, and what the rounding lost.

    They add up to the sum in twice the precision, so large terms do not hide small ones. See
    Ogita, Rump and Oishi, "Accurate Sum and Dot Product". It has no derivative.
    """

    def merge(left: Sequence[jax.Array], right: Sequence[jax.Array]) -> list[jax.Array]:
        total, lost = two_sum(left[0], right[0])
        return [total, left[1] + (right[1] + lost)]

    operands, zero = [jax.lax.stop_gradient(terms), jnp.zeros_like(terms)], terms.dtype.type(0)
    total, lost = jax.lax.reduce(operands, [zero, zero], merge, range(terms.ndim))
    return total, jnp.where(jnp.isfinite(total), lost, 0)


def sums(*vectors: jax.Array) -> list[jax.Array]:
    return list(map(jnp.sum, vectors))


def is_size(value: jax.Array) -> jax.Array:
    """Whether each entry is positive and finite."""
    return (value > 0) & (value < jnp.inf)


def typical(sizes: jax.Array, default: Numeric = 0.0) -> jax.Array:
    """The geometric mean of those that are positive and finite."""
    known = is_size(sizes)
    total, count = sums(jnp.log(jnp.where(known, sizes, 1)), known.astype(sizes.dtype))
    return jnp.where(count > 0, jnp.exp(total / jnp.maximum(count, 1)), default)


@jax.custom_jvp
def norms(*vectors: jax.Array) -> list[jax.Array]:
    """Euclidean norms, safe from overflow and underflow, with derivative 0 at 0."""
    if len(vectors) == 1 or vectors[0].size > SHORT:
        return [_norm(vector, by_row=False) for vector in vectors]
    return list(_norm(jnp.stack(vectors), by_row=True))


def _norm(x: jax.Array, by_row: bool) -> jax.Array:
    """If a sum of squares leaves the range, it is taken again at another scale."""
    info, axes = jnp.finfo(x.dtype), tuple(range(by_row, x.ndim))
    big = 2.0 ** (info.maxexp * 5 // 8)
    if x.size > SHORT and not by_row:  # XLA takes this sum in one pass, and the other in two.
        plain, may_be_more = jnp.sum(x * x), jnp.asarray(True)
    else:  # No square vanishes, so only a vector of zeros has the sum 0.
        plain = jnp.sum(jnp.where(x == 0, 0, jnp.maximum(x * x, info.tiny)), axes)
        may_be_more = plain > 0
    under, over = may_be_more & (plain < info.tiny / info.eps**2), plain == jnp.inf

    def rescaled() -> jax.Array:
        scale = jnp.where(under, big, jnp.where(over, 1 / big, 1)).astype(x.dtype)
        # The `minimum` keeps the compiler from squaring first and scaling after.
        scaled = jnp.minimum(jnp.abs(x) * jnp.expand_dims(scale, axes), info.max)
        return jnp.sqrt(jnp.sum(scaled * scaled, axes)) / scale

    return jax.lax.cond(jnp.any(under | over), rescaled, lambda: jnp.sqrt(plain))


@norms.defjvp
def _norms_jvp(
    vectors: Sequence[jax.Array], tangents: Sequence[jax.Array]
) -> tuple[list[jax.Array], list[jax.Array]]:
    lengths = norms(*vectors)
    units = [
        v / jnp.where(length == 0, 1, length) for v, length in zip(vectors, lengths, strict=True)
    ]
    return lengths, [jnp.sum(unit * tangent) for unit, tangent in zip(units, tangents, strict=True)]


def place_of_largest(sizes: jax.Array) -> jax.Array:
    """The index of the largest of some float64 that are not negative, or -1 if all are 0.

    It takes one pass, where `argmax` takes two: each index stands in the last bits of its size.
    """
    mask = (1 << len(sizes).bit_length()) - 1
    bits = jax.lax.bitcast_convert_type(sizes, jnp.int64)
    keys = jnp.where(sizes > 0, (bits | mask) - jnp.arange(len(sizes), dtype=jnp.int64), -1)
    key = jnp.max(keys)
    return jnp.where(key < 0, -1, ~key & mask).astype(jnp.int32)
