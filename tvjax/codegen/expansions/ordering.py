"""Sorts, extremes and their places."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def sort(*operands: jax.Array, dimension: int, num_keys: int, **_: Any) -> list[jax.Array]:
    """It is always stable. Zeros of either sign are equal, and every NaN comes last."""
    keys = [_as_integers(_canonical(key)) for key in operands[:num_keys]]
    order = _argsort(keys, dimension)
    return [_taken(operand, order, dimension) for operand in operands]


def top_k(x: jax.Array, *, k: int, axis: int, **_: Any) -> tuple[jax.Array, jax.Array]:
    order = lax.slice_in_dim(_argsort([~_as_integers(x)], axis), 0, k, axis=axis)
    return _taken(x, order, axis), order


def place_of(best: Callable[..., jax.Array], x: jax.Array, **params: Any) -> jax.Array:
    """That of the first NaN, or else of the first extreme."""
    (axis,) = params["axes"]
    is_found = (x == best(x, axis, keepdims=True)) | (x != x)
    places = lax.broadcasted_iota(np.int32, x.shape, axis)
    return jnp.min(jnp.where(is_found, places, np.int32(x.shape[axis])), axis).astype(
        params["index_dtype"]
    )


def extreme(is_max: bool, x: jax.Array, *, axes: Sequence[int], **_: Any) -> jax.Array:
    """Of floats, by way of integers. A compiler may join those in any order, and NaN is no case."""
    ends, infinity = np.iinfo(f"i{x.dtype.itemsize}"), x.dtype.type(np.inf)
    if not all(x.shape[axis] for axis in axes):
        return jnp.full(np.delete(x.shape, axes).tolist(), -infinity if is_max else infinity)
    keys = jnp.where(x != x, ends.max if is_max else ends.min, _as_integers(x))
    found = (lax.reduce_max if is_max else lax.reduce_min)(keys, axes)
    return lax.bitcast_convert_type(_mirrored(found), x.dtype)


def in_total_order(compare: Callable[..., jax.Array], a: jax.Array, b: jax.Array) -> jax.Array:
    return compare(_as_integers(a), _as_integers(b))


def _argsort(keys: Sequence[jax.Array], axis: int) -> jax.Array:
    """By the bitonic network of Batcher, "Sorting networks and their applications".

    Every comparison puts the lesser entry first, so those past the end can be left out.
    """
    keys = [jnp.moveaxis(key, axis, -1) for key in keys]
    length = keys[0].shape[-1]
    places = lax.broadcasted_iota(np.int32, keys[0].shape, keys[0].ndim - 1)
    masks = [
        2 ** (shift + 1) - 1 if shift == level else 2**shift
        for level in range(max(length - 1, 0).bit_length())
        for shift in range(level, -1, -1)
    ]

    def exchange(rows: list[jax.Array], mask: jax.Array) -> tuple[list[jax.Array], None]:
        own = jnp.arange(length, dtype=np.int32)
        partner = jnp.where(own ^ mask < length, own ^ mask, own)
        others = [
            row.at[..., partner].get(mode="clip", wrap_negative_indices=False) for row in rows
        ]
        is_less = others[-1] < rows[-1]
        for row, other in zip(rows[-2::-1], others[-2::-1], strict=True):
            is_less = (other < row) | ((other == row) & is_less)
        swaps = is_less == (own < partner)
        return [jnp.where(swaps, *pair) for pair in zip(others, rows, strict=True)], None

    rows, _ = lax.scan(exchange, [*keys, places], jnp.array(masks, np.int32))
    return jnp.moveaxis(rows[-1], -1, axis)


def _taken(x: jax.Array, order: jax.Array, axis: int) -> jax.Array:
    return jnp.take_along_axis(x, order, axis, mode="clip")


def _canonical(x: jax.Array) -> jax.Array:
    if x.dtype.kind != "f":
        return x
    return jnp.where(x != x, x.dtype.type(np.nan), jnp.where(x == 0, x.dtype.type(0), x))


def _as_integers(x: jax.Array) -> jax.Array:
    """Integers in the order that IEEE 754 gives to all floats, from -NaN to NaN."""
    if x.dtype.kind != "f":
        return x
    return _mirrored(lax.bitcast_convert_type(x, np.dtype(f"i{x.dtype.itemsize}")))


def _mirrored(bits: jax.Array) -> jax.Array:
    """With the order of the negative ones reversed."""
    return jnp.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


EXPANSIONS: dict[str, Callable[..., Any]] = {
    "argmax": functools.partial(place_of, jnp.max),
    "argmin": functools.partial(place_of, jnp.min),
    "eq_to": functools.partial(in_total_order, jnp.equal),
    "le_to": functools.partial(in_total_order, jnp.less_equal),
    "lt_to": functools.partial(in_total_order, jnp.less),
    "reduce_max": functools.partial(extreme, True),
    "reduce_min": functools.partial(extreme, False),
    "sort": sort,
    "top_k": top_k,
}
