"""Gathers and scatters, as loops over slices."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tvjax._core.tracing.walking import Kind, UnsupportedError

_MODES = lax.GatherScatterMode
_OF_ENTRIES = lax.GatherDimensionNumbers((), (0,), (0,))
_slice = functools.partial(lax.dynamic_slice, allow_negative_indices=False)
_update = functools.partial(lax.dynamic_update_slice, allow_negative_indices=False)


def gather(x: jax.Array, indices: jax.Array, **params: Any) -> jax.Array:
    offset_axes, collapsed, indexed, batched, their_batched = params["dimension_numbers"]
    sizes = params["slice_sizes"]
    starts = _starts(x, indices, indexed, batched, their_batched)

    def filled(part: jax.Array, start: list[Any]) -> jax.Array:
        if params["mode"] != _MODES.FILL_OR_DROP:
            return part
        return jnp.where(_fits(start, x, sizes), part, np.array(params["fill_value"], x.dtype))

    def one(start: list[Any]) -> jax.Array:
        return filled(_slice(x, _with_zeros(start, indices), sizes), start)

    count = math.prod(indices.shape[:-1])
    if math.prod(sizes) == 1:
        parts = filled(_entries(x, starts, count), starts)
    else:
        parts = lax.scan(lambda _, start: (None, one(start)), None, starts, count)[1]
    window = [n for axis, n in enumerate(sizes) if axis not in (*collapsed, *batched)]
    parts = parts.reshape((*indices.shape[:-1], *window))
    return jnp.moveaxis(parts, range(indices.ndim - 1, parts.ndim), offset_axes)


def is_of_entries(x: Kind, indices: Kind, **params: Any) -> bool:
    """Whether a gather takes single entries of a vector, at the nearest places within it."""
    is_flat = len(x.shape) == 1 and indices.shape[1:] == (1,) and indices.dtype == np.int32
    return is_flat and params["dimension_numbers"] == _OF_ENTRIES and params["mode"] == _MODES.CLIP


def _entries(x: jax.Array, starts: list[Any], count: int) -> jax.Array:
    places = jnp.zeros(count, np.int32)
    for at, length in zip(starts, x.shape, strict=True):
        places *= length
        if at is not None:
            places += jnp.clip(at, 0, min(length - 1, np.iinfo(at.dtype).max)).astype(np.int32)
    return lax.gather(x.ravel(), places[:, None], _OF_ENTRIES, (1,), mode=_MODES.CLIP)


def scatter(
    merge: Callable[[jax.Array, jax.Array], jax.Array] | None,
    x: jax.Array,
    indices: jax.Array,
    updates: jax.Array,
    **params: Any,
) -> jax.Array:
    window_axes, inserted, indexed, batched, their_batched = params["dimension_numbers"]
    if merge is None and params["update_jaxpr"] is not None:
        raise UnsupportedError("the operation scatter with a function")
    if not x.size:
        return x
    updates = jnp.moveaxis(updates, window_axes, range(indices.ndim - 1, updates.ndim))
    window = iter(updates.shape[indices.ndim - 1 :])
    sizes = [1 if axis in (*inserted, *batched) else next(window) for axis in range(x.ndim)]

    def one(x: jax.Array, row: tuple[list[Any], jax.Array]) -> tuple[jax.Array, None]:
        start, new = row
        old = _slice(x, _with_zeros(start, indices), sizes)
        new = merge(old, new) if merge else new
        if params["mode"] != _MODES.CLIP:
            new = jnp.where(_fits(start, x, sizes), new, old)
        return _update(x, new, _with_zeros(start, indices)), None

    parts = updates.reshape((math.prod(indices.shape[:-1]), *sizes))
    return lax.scan(one, x, (_starts(x, indices, indexed, batched, their_batched), parts))[0]


def tile(x: jax.Array, *, reps: Sequence[int]) -> jax.Array:
    pairs = np.array([reps, x.shape], int).reshape(2, -1).T
    spread = lax.broadcast_in_dim(x, pairs.ravel().tolist(), range(1, 2 * x.ndim, 2))
    return spread.reshape(pairs.prod(axis=1))


def _starts(
    x: jax.Array,
    indices: jax.Array,
    indexed: Sequence[int],
    batched: Sequence[int],
    their_batched: Sequence[int],
) -> list[Any]:
    """For each axis of x, the start of every slice, or `None` if that is 0."""
    starts = {axis: lax.index_in_dim(indices, i, -1, False) for i, axis in enumerate(indexed)}
    for axis, theirs in zip(batched, their_batched, strict=True):
        starts[axis] = lax.broadcasted_iota(np.int32, indices.shape[:-1], theirs)
    wide = np.promote_types(indices.dtype, np.int32) if batched else indices.dtype
    return [starts[axis].ravel().astype(wide) if axis in starts else None for axis in range(x.ndim)]


def _with_zeros(start: list[Any], indices: jax.Array) -> list[Any]:
    dtype = next((at.dtype for at in start if at is not None), indices.dtype)
    return [np.zeros((), dtype) if at is None else at for at in start]


def _fits(start: list[Any], x: jax.Array, sizes: Sequence[int]) -> Any:
    fits: Any = np.True_
    for at, whole, part in zip(start, x.shape, sizes, strict=True):
        if at is not None:
            fits &= (at >= 0) & (at <= min(whole - part, np.iinfo(at.dtype).max))
    return fits


_MERGES = {"": None, "-add": jnp.add, "-max": lax.max, "-min": lax.min}
_MERGES |= {"-mul": jnp.multiply, "-sub": lax.sub}
EXPANSIONS: dict[str, Callable[..., Any]] = {"gather": gather, "tile": tile}
EXPANSIONS |= {
    f"scatter{name}": functools.partial(scatter, merge) for name, merge in _MERGES.items()
}
