"""Cholesky and LU factors, and triangular solves.

Each step works on whole rows under a mask. That takes more arithmetic than a triangle needs, but
all sizes are constant and all loops vectorize.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tvjax._core.loops import row, with_row


def _each(function: Callable[..., Any], rank: int = 2) -> Callable[..., Any]:
    """The function for stacks of arrays of this rank."""

    def of_stacks(*arrays: jax.Array, **params: Any) -> Any:
        if arrays[0].ndim == rank:
            return function(*arrays, **params)
        return lax.map(lambda rows: of_stacks(*rows, **params), arrays)

    return of_stacks


def _steps(step: Callable[[Any, jax.Array], Any], start: Any, count: int, **order: bool) -> Any:
    if not count:
        return start
    places = jnp.arange(count, dtype=np.int32)
    return lax.scan(lambda carry, k: (step(carry, k), None), start, places, **order)[0]


def cholesky(a: jax.Array) -> jax.Array:
    """The lower triangle is read. If it is not positive definite, the factor is all NaN."""
    places = jnp.arange(len(a), dtype=np.int32)

    def step(upper: jax.Array, k: jax.Array) -> jax.Array:
        rest = row(a.T, k) - row(upper.T, k) @ upper
        return with_row(upper, jnp.where(places >= k, rest / jnp.sqrt(row(rest, k)), 0), k)

    lower = _steps(step, jnp.zeros_like(a), len(a)).T
    is_definite = jnp.all(jnp.where(places[:, None] == places, lower > 0, True))
    return jnp.where(is_definite | (places[:, None] < places), lower, np.nan)


def triangular_solve(a: jax.Array, b: jax.Array, **params: bool) -> jax.Array:
    is_left, places = params["left_side"], jnp.arange(len(a), dtype=np.int32)
    is_flipped = params["transpose_a"] == is_left
    a, is_lower = a.T if is_flipped else a, params["lower"] != is_flipped
    b = b if is_left else b.T

    def step(x: jax.Array, k: jax.Array) -> jax.Array:
        own = row(a, k)
        rest = row(b, k) - jnp.where(places < k if is_lower else places > k, own, 0) @ x
        return with_row(x, rest if params["unit_diagonal"] else rest / row(own, k), k)

    x = _steps(step, jnp.zeros_like(b), len(a), reverse=not is_lower)
    return x if is_left else x.T


def lu(a: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """With partial pivoting: both factors in one matrix, the pivots, and the rows' order."""
    rows, columns = (jnp.arange(n, dtype=np.int32) for n in a.shape)

    def step(carry: tuple[jax.Array, jax.Array], k: jax.Array) -> tuple[jax.Array, jax.Array]:
        a, pivots = carry
        best = lax.argmax(jnp.where(rows >= k, jnp.abs(row(a.T, k)), -1), 0, np.int32)
        a = _swapped(a, k, best)
        top, column = row(a, k), row(a.T, k)
        multiples = column / jnp.where(row(top, k) == 0, 1, row(top, k))
        below = jnp.where(columns > k, a - multiples[:, None] * top, a)
        below = jnp.where(columns == k, multiples[:, None], below)
        return jnp.where(rows[:, None] > k, below, a), with_row(pivots, best, k)

    a, pivots = _steps(step, (a, jnp.zeros(min(a.shape), np.int32)), min(a.shape))
    return a, pivots, permutation(pivots, permutation_size=len(a))


def permutation(pivots: jax.Array, *, permutation_size: int) -> jax.Array:
    order = jnp.arange(permutation_size, dtype=np.int32)
    return _steps(lambda order, k: _swapped(order, k, row(pivots, k)), order, len(pivots))


def _swapped(x: jax.Array, i: jax.Array, j: jax.Array) -> jax.Array:
    return with_row(with_row(x, row(x, j), i), row(x, i), j)


EXPANSIONS = {
    "cholesky": _each(cholesky),
    "lu": _each(lu),
    "lu_pivots_to_permutation": _each(permutation, rank=1),
    "triangular_solve": _each(triangular_solve),
}
