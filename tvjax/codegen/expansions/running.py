"""Cumulative operations, and reductions by a user's function."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tvjax._core.reductions import two_sum


def cumulative(
    merge: Callable[..., jax.Array], first: float, x: jax.Array, *, axis: int, reverse: bool
) -> jax.Array:
    rows = jnp.moveaxis(x, axis, 0)
    if x.dtype.kind != "f" and math.isinf(first):
        first = np.iinfo(x.dtype).max if first > 0 else np.iinfo(x.dtype).min
    start = jnp.full(rows.shape[1:], first, x.dtype)
    totals = lax.scan(lambda total, row: (merge(total, row),) * 2, start, rows, reverse=reverse)[1]
    return jnp.moveaxis(totals, 0, axis)


def cumsum(x: jax.Array, *, axis: int, reverse: bool) -> jax.Array:
    """What rounding loses is added back, or it would grow with the length as XLA's does not."""
    if x.dtype.kind != "f":
        return cumulative(lax.add, 0, x, axis=axis, reverse=reverse)

    def add(carry: tuple[jax.Array, jax.Array], row: jax.Array) -> tuple[Any, Any]:
        total, lost = two_sum(carry[0], row)
        return ((total, carry[1] + lost),) * 2

    rows = jnp.moveaxis(x, axis, 0)
    zero = jnp.zeros(rows.shape[1:], x.dtype)
    totals, lost = lax.scan(add, (zero, zero), rows, reverse=reverse)[1]
    return jnp.moveaxis(jnp.where(jnp.isfinite(lost), totals + lost, totals), 0, axis)


def reduce(*inputs: jax.Array, dimensions: Sequence[int], **params: Any) -> list[jax.Array]:
    operands, starts = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    kept = [n for axis, n in enumerate(operands[0].shape) if axis not in dimensions]
    length, merge = math.prod(operands[0].shape[axis] for axis in dimensions), params["jaxpr"]
    for _ in kept:
        merge = jax.vmap(merge)
    front = range(len(dimensions))
    rows = [jnp.moveaxis(x, dimensions, front).reshape(length, *kept) for x in operands]
    totals = [jnp.broadcast_to(start, kept) for start in starts]
    return lax.scan(lambda totals, row: (merge(*totals, *row), None), totals, rows)[0]


EXPANSIONS: dict[str, Callable[..., Any]] = {
    "cumlogsumexp": functools.partial(cumulative, jnp.logaddexp, -math.inf),
    "cummax": functools.partial(cumulative, lax.max, -math.inf),
    "cummin": functools.partial(cumulative, lax.min, math.inf),
    "cumprod": functools.partial(cumulative, lax.mul, 1),
    "cumsum": cumsum,
    "reduce": reduce,
}
