"""Sums and norms, several in one pass.

On the CPU, XLA spends three kernels on each reduction. For a short vector the launches cost more
than the arithmetic, while a reduction with several results is one kernel. It adds in sequence,
so long vectors keep XLA's pairwise sums, which are vectorized and round less.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from tvjax._core.types import Array, Numeric

SHORT = 256

sums_as_products = jax.make_user_context(False)
"""Set while a program is traced that will be called once a round.

On every call, XLA's runtime allocates for each operand of each reduction, and for no product.
Inside a scan that is paid only once, and reductions are the faster.
"""

_KINDS: dict[str, tuple[Any, Any, float]] = {
    "sum": (jax.lax.add, jnp.sum, 0.0),
    "min": (jax.lax.min, jnp.min, jnp.inf),
    "max": (jax.lax.max, jnp.max, -jnp.inf),
}


@jax.jit
def matmul(a: Array, b: Array) -> jax.Array:
    """`a @ b` in full precision. By default, a GPU's products keep about three digits of float32.

    The CPU's are exact, and asking for that can make them twenty times slower. The choice waits
    for the lowering, since an export may be for another device than the one that traces it.
    """
    exact = functools.partial(jnp.matmul, precision="highest")
    return jax.lax.platform_dependent(a, b, cpu=jnp.matmul, default=exact)


def reduce_together(
    kinds: Sequence[str], vectors: Sequence[jax.Array], by_row: bool = False
) -> list[jax.Array]:
    """The "sum", "min" or "max" of each of `vectors`, which share a shape and dtype."""
    merges, wholes, starts = zip(*(_KINDS[kind] for kind in kinds), strict=True)
    shape = vectors[0].shape
    axes = tuple(range(by_row, len(shape)))
    if math.prod(shape[by_row:]) > SHORT:
        return [whole(vector, axes) for whole, vector in zip(wholes, vectors, strict=True)]
    if sums_as_products.value and set(kinds) == {"sum"} and len(vectors) > 1:
        kept = len(vectors), *shape[:by_row]
        rows = jnp.stack(vectors).reshape(math.prod(kept), math.prod(shape[by_row:]))
        totals = matmul(rows, jnp.ones(rows.shape[1], rows.dtype))
        return list(totals.reshape(kept))

    def merge(left: Sequence[jax.Array], right: Sequence[jax.Array]) -> list[jax.Array]:
        return [pair(a, b) for pair, a, b in zip(merges, left, right, strict=True)]

    initial = [jnp.asarray(start, vectors[0].dtype) for start in starts]
    return jax.lax.reduce(list(vectors), initial, merge, axes)


def two_sum(a: jax.Array, b: Numeric) -> tuple[jax.Array, jax.Array]:
    """`a + b` as it is rounded, and what the rounding lost (Knuth's error-free sum)."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def compensated_sum(
    terms: jax.Array, kinds: Sequence[str] = (), vectors: Sequence[jax.Array] = ()
) -> list[jax.Array]:
    """The rounded sum of `terms`, what the rounding lost, and `reduce_together(kinds, vectors)`.

    The first two add up to the sum in twice the precision, so large terms do not hide small
    ones. See Ogita, Rump and Oishi, "Accurate Sum and Dot Product". It has no derivative.
    """

    def merge(left: Sequence[jax.Array], right: Sequence[jax.Array]) -> list[jax.Array]:
        total, lost = two_sum(left[0], right[0])
        others = [
            _KINDS[kind][0](*ab) for kind, *ab in zip(kinds, left[2:], right[2:], strict=True)
        ]
        return [total, left[1] + (right[1] + lost), *others]

    operands = jax.lax.stop_gradient([terms, jnp.zeros_like(terms), *vectors])
    starts = [0.0, 0.0, *(_KINDS[kind][2] for kind in kinds)]
    initial = [jnp.asarray(start, terms.dtype) for start in starts]
    total, lost, *others = jax.lax.reduce(operands, initial, merge, range(terms.ndim))
    return [total, jnp.where(jnp.isfinite(total), lost, 0), *others]


@jax.custom_jvp
def sums(*vectors: jax.Array) -> list[jax.Array]:
    return reduce_together(["sum"] * len(vectors), vectors)


@sums.defjvp
def _sums_jvp(
    vectors: Sequence[jax.Array], tangents: Sequence[jax.Array]
) -> tuple[list[jax.Array], list[jax.Array]]:
    return sums(*vectors), [jnp.sum(tangent) for tangent in tangents]


@jax.custom_jvp
def norms(*vectors: jax.Array) -> list[jax.Array]:
    """Euclidean norms, safe from overflow and underflow, with derivative 0 at 0."""
    if len(vectors) == 1 or vectors[0].size > SHORT:
        return [_norm(vector, by_row=False) for vector in vectors]
    return list(_norm(jnp.stack(vectors), by_row=True))


def _norm(x: jax.Array, by_row: bool) -> jax.Array:
    """The squares are summed at three fixed scales, and the one that stayed in range is taken."""
    info = jnp.finfo(x.dtype)
    big = 2.0 ** (info.maxexp * 5 // 8)
    # The `minimum` keeps the compiler from squaring first and scaling after.
    scaled = [jnp.minimum(jnp.abs(x) * scale, info.max) for scale in (big, 1, 1 / big)]
    raised, plain, lowered = reduce_together(["sum"] * 3, [v * v for v in scaled], by_row)
    under, over = plain < info.tiny / info.eps**2, plain == jnp.inf
    total = jnp.where(under, raised, jnp.where(over, lowered, plain))
    return jnp.sqrt(total) * jnp.where(under, 1 / big, jnp.where(over, big, 1))


@norms.defjvp
def _norms_jvp(
    vectors: Sequence[jax.Array], tangents: Sequence[jax.Array]
) -> tuple[list[jax.Array], list[jax.Array]]:
    lengths = norms(*vectors)
    units = [
        v / jnp.where(length == 0, 1, length) for v, length in zip(vectors, lengths, strict=True)
    ]
    return lengths, [jnp.sum(unit * tangent) for unit, tangent in zip(units, tangents, strict=True)]


def largest(values: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The largest entry of a vector, and its first index, in one pass."""

    def merge(left: Sequence[jax.Array], right: Sequence[jax.Array]) -> list[jax.Array]:
        keep = (left[0] > right[0]) | ((left[0] == right[0]) & (left[1] < right[1]))
        return [jnp.where(keep, a, b) for a, b in zip(left, right, strict=True)]

    operands = [values, jnp.arange(values.size, dtype=jnp.int32)]
    value, index = jax.lax.reduce(
        operands, [jnp.asarray(-jnp.inf, values.dtype), jnp.int32(0)], merge, [0]
    )
    return value, index
