"""A sparse symmetric matrix as `L D L'`, in an order that is fixed when it is compiled.

There is no pivoting, which suits the quasi-definite matrices of Vanderbei, "Symmetric Quasidefinite
Matrices". When only the diagonal and some loose entries change, only the columns that feel it are
made again.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.loops import row, when, with_row
from tvjax.linalg.elimination import Elimination
from tvjax.linalg.sparse import sums_at, take

Carry = TypeVar("Carry")
_SHIFT = 8 * float(np.finfo(np.float64).eps)
"""Each pivot gets this share of the terms that cancel in it, so that round-off cannot flip it."""


class Factor(NamedTuple):
    """The pivots and the diagonal have a row for each column of blocks.

    Attributes:
        blocks: Those of L, each transposed. A diagonal one holds the identity less its inverse.
        pivots: D.
        diagonal: What was added to the matrix's own.
        loose: What was added at the loose places.
    """

    blocks: jax.Array
    pivots: jax.Array
    diagonal: jax.Array
    loose: jax.Array


class Solver:
    """Products, factors and solves for one pattern. Vectors are in the order of its unknowns.

    Args:
        rows: Those of the entries. Of two that mirror each other, only one is given.
        columns: Likewise.
        loose: How many of those, at the end, get their entries only in `factor`. They are off the
            diagonal, and may repeat.
    """

    def __init__(
        self, plan: Elimination, rows: np.ndarray, columns: np.ndarray, loose: int = 0
    ) -> None:
        self._plan, width, count = plan, plan.width, len(plan.starts) - 1
        self._unknown_at = np.full(count * width, len(plan.places))
        self._unknown_at[plan.places] = np.arange(len(plan.places))
        first, last = np.sort(plan.places[[rows, columns]], axis=0)
        # A diagonal block is stored too if it is empty, since it starts a column of the factor.
        blocks = np.append(plan.block_at(last // width, first // width), plan.starts[:-1])
        self._filled, numbers = np.unique(blocks, return_inverse=True)
        places, fixed = (numbers[: len(rows)] * width + first % width) * width, len(rows) - loose
        places += last % width
        self._entry_at = np.full((len(self._filled), width, width), fixed)
        self._entry_at.flat[places[:fixed]] = np.arange(fixed)
        self._loose_places, self._loose_columns = places[fixed:], first[fixed:] // width
        self._filled_starts = np.searchsorted(self._filled, plan.starts)
        self._updates, self._update_starts = plan.updates()
        below = np.flatnonzero(plan.rows != plan.columns)
        self._by_rows = below[np.argsort(plan.rows[below], kind="stable")]
        self._row_starts = np.searchsorted(plan.rows[self._by_rows], np.arange(count + 1))

    def blank(self) -> Factor:
        """A factor of which every column is yet to be made."""
        width, count = self._plan.width, len(self._plan.starts) - 1
        blocks = jnp.zeros((len(self._plan.rows), width, width))
        diagonal, loose = jnp.full((count, width), jnp.nan), jnp.zeros(len(self._loose_places))
        return Factor(blocks, jnp.ones((count, width)), diagonal, loose)

    def matrix(self, entries: jax.Array) -> jax.Array:
        """The blocks of the lower triangle that are not empty, with half of the diagonal."""
        blocks = take(jnp.append(entries, 0), self._entry_at.ravel()).reshape(self._entry_at.shape)
        is_diagonal = (self._plan.rows == self._plan.columns)[self._filled, None, None]
        return jnp.where(is_diagonal & jnp.eye(self._plan.width, dtype=bool), blocks / 2, blocks)

    def times(self, matrix: jax.Array, vector: jax.Array) -> jax.Array:
        x, plan = self._in_blocks(vector), self._plan

        def add(total: jax.Array, block: jax.Array, i: jax.Array, j: jax.Array) -> jax.Array:
            total = with_row(total, row(total, i) + row(x, j) @ block, i)
            return with_row(total, row(total, j) + block @ row(x, i), j)

        places = plan.rows[self._filled], plan.columns[self._filled]
        return self._flat(_over(add, jnp.zeros_like(x), matrix, *map(_indices, places)))

    def solve(self, factor: Factor, vector: jax.Array) -> jax.Array:
        def forward(x: jax.Array, block: jax.Array, i: jax.Array, j: jax.Array) -> jax.Array:
            return with_row(x, row(x, i) - row(x, j) @ block, i)

        def backward(x: jax.Array, block: jax.Array, i: jax.Array, j: jax.Array) -> jax.Array:
            return with_row(x, row(x, j) - block @ row(x, i), j)

        blocks = factor.blocks, _indices(self._plan.rows), _indices(self._plan.columns)
        x = _over(forward, self._in_blocks(vector), *blocks) / factor.pivots
        return self._flat(_over(backward, x, *blocks, reverse=True))

    def pivots(self, factor: Factor) -> jax.Array:
        return self._flat(factor.pivots)

    def factor(
        self, old: Factor, matrix: jax.Array, diagonal: jax.Array, signs: Any, loose: Any = ()
    ) -> Factor:
        """That of the matrix plus a diagonal and the loose entries.

        Args:
            old: A blank one, or one of the same matrix.
            signs: That of each pivot, if the matrix is quasi-definite.
        """
        plan, width = self._plan, self._plan.width
        diagonal, signs = self._in_blocks(diagonal, 1), self._in_blocks(signs, 1)
        starts, filled, columns = map(_indices, (plan.starts, self._filled, plan.columns))
        updates, parents = list(map(_indices, self._updates)), _indices(plan.parents)
        by_rows = _indices(self._by_rows)
        is_new, loose = jnp.any(diagonal != old.diagonal, axis=1), jnp.asarray(loose, matrix.dtype)
        if len(loose):
            matrix += sums_at(self._loose_places, loose, matrix.size).reshape(matrix.shape)
            is_new |= sums_at(self._loose_columns, jnp.abs(loose - old.loose), len(is_new)) != 0

        def remade(blocks: jax.Array, pivots: jax.Array, j: jax.Array) -> tuple:
            def add_terms(k: jax.Array, terms: jax.Array) -> jax.Array:
                place = row(by_rows, k)
                return terms + jnp.abs(row(pivots, row(columns, place))) @ row(blocks, place) ** 2

            def update(k: jax.Array, blocks: jax.Array) -> jax.Array:
                target, left, right = (row(part, k) for part in updates)
                weighted = row(blocks, right) * row(pivots, row(columns, right))[:, None]
                product = weighted.T @ row(blocks, left)
                return with_row(blocks, row(blocks, target) - product, target)

            def cleared(k: jax.Array, blocks: jax.Array) -> jax.Array:
                return with_row(blocks, jnp.zeros((width, width)), k)

            def copied(k: jax.Array, blocks: jax.Array) -> jax.Array:
                return with_row(blocks, row(matrix, k), row(filled, k))

            first, end = row(starts, j), row(starts, j + 1)
            blocks = jax.lax.fori_loop(first, end, cleared, blocks)
            blocks = jax.lax.fori_loop(*_span(self._filled_starts, j), copied, blocks)
            own = row(blocks, first)
            own += own.T + jnp.eye(width) * row(diagonal, j)
            blocks = with_row(blocks, own, first)
            blocks = jax.lax.fori_loop(*_span(self._update_starts, j), update, blocks)
            terms = jax.lax.fori_loop(*_span(self._row_starts, j), add_terms, jnp.zeros(width))
            inverse, d = _dense(row(blocks, first), terms, row(signs, j))
            scaled = inverse / d[:, None]

            def divided(k: jax.Array, blocks: jax.Array) -> jax.Array:
                return with_row(blocks, scaled @ row(blocks, k), k)

            blocks = with_row(blocks, jnp.eye(width) - inverse.T, first)
            return jax.lax.fori_loop(first + 1, end, divided, blocks), with_row(pivots, d, j)

        def column(carry: tuple, j: jax.Array) -> tuple:
            def anew(carry: tuple) -> tuple:
                return *remade(carry[0], carry[1], j), with_row(carry[2], True, row(parents, j))

            return when(row(carry[2], j), anew, carry)

        start = old.blocks, old.pivots, is_new
        blocks, pivots, _ = _over(column, start, jnp.arange(len(diagonal), dtype=np.int32))
        return Factor(blocks, pivots, diagonal, loose)

    def _in_blocks(self, vector: jax.Array, padding: float = 0) -> jax.Array:
        return take(jnp.append(vector, padding), self._unknown_at).reshape(-1, self._plan.width)

    def _flat(self, blocks: jax.Array) -> jax.Array:
        return take(blocks.ravel(), self._plan.places)


def _dense(block: jax.Array, terms: jax.Array, signs: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The inverse of L, and D, for a diagonal block whose diagonal is a sum of such `terms`."""
    places, inverse, pivots = np.arange(len(block)), jnp.eye(len(block)), []
    for k in places:
        pivots.append(block[k, k] + signs[k] * _SHIFT * terms[k])
        shares = jnp.where(places > k, block[k] / pivots[-1], 0)[:, None]
        terms += abs(shares[:, 0] * block[k])
        block, inverse = block - shares * block[k], inverse - shares * inverse[k]
    return inverse, jnp.stack(pivots)


def _over(step: Callable[..., Carry], start: Carry, *tables: Any, reverse: bool = False) -> Carry:
    scan = functools.partial(jax.lax.scan, reverse=reverse)
    return scan(lambda carry, rows: (step(carry, *rows), None), start, tables)[0]


def _span(starts: np.ndarray, j: jax.Array) -> tuple[jax.Array, jax.Array]:
    return row(_indices(starts), j), row(_indices(starts), j + 1)


def _indices(places: np.ndarray) -> np.ndarray:
    """An empty table gets a row that nothing reads, since a loop over it must still be traced."""
    return places.astype(np.int32) if len(places) else np.zeros(1, np.int32)
