"""A sparse symmetric matrix as `L D L'`, in an order that is fixed when it is compiled.

There is no pivoting, which suits the quasi-definite matrices of Vanderbei, "Symmetric Quasidefinite
Matrices". When only the diagonal changes, only the columns that feel it are made again.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.loops import when
from tvjax.linalg.elimination import Elimination
from tvjax.linalg.sparse import take

Carry = TypeVar("Carry")

_row = functools.partial(jax.lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
_with_row = functools.partial(
    jax.lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False
)


class Factor(NamedTuple):
    """The last two have a row for each column of blocks.

    Attributes:
        blocks: Those of L, each transposed. A diagonal one holds the identity less its inverse.
        pivots: D.
        diagonal: What was added to the matrix's own.
    """

    blocks: jax.Array
    pivots: jax.Array
    diagonal: jax.Array


class Solver:
    """Products, factors and solves for one pattern. Vectors are in the order of its unknowns.

    Args:
        rows: Those of the entries. Of two that mirror each other, only one is given.
        columns: Likewise.
    """

    def __init__(self, plan: Elimination, rows: np.ndarray, columns: np.ndarray) -> None:
        self._plan, width, count = plan, plan.width, len(plan.starts) - 1
        self._unknown_at = np.full(count * width, len(plan.places))
        self._unknown_at[plan.places] = np.arange(len(plan.places))
        first, last = np.sort(plan.places[[rows, columns]], axis=0)
        # A diagonal block is stored too if it is empty, since it starts a column of the factor.
        blocks = np.append(plan.block_at(last // width, first // width), plan.starts[:-1])
        self._filled, numbers = np.unique(blocks, return_inverse=True)
        self._entry_at = np.full((len(self._filled), width, width), len(rows))
        self._entry_at[numbers[: len(rows)], first % width, last % width] = np.arange(len(rows))
        self._filled_starts = np.searchsorted(self._filled, plan.starts)
        self._updates, self._update_starts = plan.updates()

    def blank(self) -> Factor:
        """A factor of which every column is yet to be made."""
        width, count = self._plan.width, len(self._plan.starts) - 1
        blocks = jnp.zeros((len(self._plan.rows), width, width))
        return Factor(blocks, jnp.ones((count, width)), jnp.full((count, width), jnp.nan))

    def matrix(self, entries: jax.Array) -> jax.Array:
        """The blocks of the lower triangle that are not empty, with half of the diagonal."""
        blocks = take(jnp.append(entries, 0), self._entry_at.ravel()).reshape(self._entry_at.shape)
        is_diagonal = (self._plan.rows == self._plan.columns)[self._filled, None, None]
        return jnp.where(is_diagonal & jnp.eye(self._plan.width, dtype=bool), blocks / 2, blocks)

    def times(self, matrix: jax.Array, vector: jax.Array) -> jax.Array:
        x, plan = self._in_blocks(vector), self._plan

        def add(total: jax.Array, block: jax.Array, i: jax.Array, j: jax.Array) -> jax.Array:
            total = _with_row(total, _row(total, i) + _row(x, j) @ block, i)
            return _with_row(total, _row(total, j) + block @ _row(x, i), j)

        places = plan.rows[self._filled], plan.columns[self._filled]
        return self._flat(_over(add, jnp.zeros_like(x), matrix, *map(_indices, places)))

    def solve(self, factor: Factor, vector: jax.Array) -> jax.Array:
        def forward(x: jax.Array, block: jax.Array, i: jax.Array, j: jax.Array) -> jax.Array:
            return _with_row(x, _row(x, i) - _row(x, j) @ block, i)

        def backward(x: jax.Array, block: jax.Array, i: jax.Array, j: jax.Array) -> jax.Array:
            return _with_row(x, _row(x, j) - block @ _row(x, i), j)

        blocks = factor.blocks, _indices(self._plan.rows), _indices(self._plan.columns)
        x = _over(forward, self._in_blocks(vector), *blocks) / factor.pivots
        return self._flat(_over(backward, x, *blocks, reverse=True))

    def pivots(self, factor: Factor) -> jax.Array:
        return self._flat(factor.pivots)

    def factor(
        self, old: Factor, matrix: jax.Array, diagonal: jax.Array, least: jax.Array
    ) -> Factor:
        """That of the matrix plus a diagonal. `old` is blank, or of the same matrix and `least`.

        Args:
            least: For each unknown, the pivot to take if round-off leaves 0.
        """
        plan, width = self._plan, self._plan.width
        diagonal, least = self._in_blocks(diagonal, 1), self._in_blocks(least, 1)
        starts, filled, columns = map(_indices, (plan.starts, self._filled, plan.columns))
        updates, parents = list(map(_indices, self._updates)), _indices(plan.parents)

        def remade(blocks: jax.Array, pivots: jax.Array, j: jax.Array) -> tuple:
            def update(k: jax.Array, blocks: jax.Array) -> jax.Array:
                target, left, right = (_row(part, k) for part in updates)
                weighted = _row(blocks, right) * _row(pivots, _row(columns, right))[:, None]
                product = weighted.T @ _row(blocks, left)
                return _with_row(blocks, _row(blocks, target) - product, target)

            def cleared(k: jax.Array, blocks: jax.Array) -> jax.Array:
                return _with_row(blocks, jnp.zeros((width, width)), k)

            def copied(k: jax.Array, blocks: jax.Array) -> jax.Array:
                return _with_row(blocks, _row(matrix, k), _row(filled, k))

            first, end = _row(starts, j), _row(starts, j + 1)
            blocks = jax.lax.fori_loop(first, end, cleared, blocks)
            blocks = jax.lax.fori_loop(*_span(self._filled_starts, j), copied, blocks)
            own = _row(blocks, first)
            own += own.T + jnp.eye(width) * _row(diagonal, j)
            blocks = _with_row(blocks, own, first)
            blocks = jax.lax.fori_loop(*_span(self._update_starts, j), update, blocks)
            inverse, d = _dense(_row(blocks, first), _row(least, j))
            scaled = inverse / d[:, None]

            def divided(k: jax.Array, blocks: jax.Array) -> jax.Array:
                return _with_row(blocks, scaled @ _row(blocks, k), k)

            blocks = _with_row(blocks, jnp.eye(width) - inverse.T, first)
            return jax.lax.fori_loop(first + 1, end, divided, blocks), _with_row(pivots, d, j)

        def column(carry: tuple, j: jax.Array) -> tuple:
            def anew(carry: tuple) -> tuple:
                return *remade(carry[0], carry[1], j), _with_row(carry[2], True, _row(parents, j))

            return when(_row(carry[2], j), anew, carry)

        start = old.blocks, old.pivots, jnp.any(diagonal != old.diagonal, axis=1)
        blocks, pivots, _ = _over(column, start, jnp.arange(len(diagonal), dtype=np.int32))
        return Factor(blocks, pivots, diagonal)

    def _in_blocks(self, vector: jax.Array, padding: float = 0) -> jax.Array:
        return take(jnp.append(vector, padding), self._unknown_at).reshape(-1, self._plan.width)

    def _flat(self, blocks: jax.Array) -> jax.Array:
        return take(blocks.ravel(), self._plan.places)


def _dense(block: jax.Array, least: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The inverse of L, and D, for a diagonal block."""
    places, inverse, pivots = np.arange(len(block)), jnp.eye(len(block)), []
    for k in places:
        pivots.append(jnp.where(block[k, k] == 0, least[k], block[k, k]))
        shares = jnp.where(places > k, block[k] / pivots[-1], 0)[:, None]
        block, inverse = block - shares * block[k], inverse - shares * inverse[k]
    return inverse, jnp.stack(pivots)


def _over(step: Callable[..., Carry], start: Carry, *tables: Any, reverse: bool = False) -> Carry:
    scan = functools.partial(jax.lax.scan, reverse=reverse)
    return scan(lambda carry, rows: (step(carry, *rows), None), start, tables)[0]


def _span(starts: np.ndarray, j: jax.Array) -> tuple[jax.Array, jax.Array]:
    return _row(_indices(starts), j), _row(_indices(starts), j + 1)


def _indices(places: np.ndarray) -> np.ndarray:
    """An empty table gets a row that nothing reads, since a loop over it must still be traced."""
    return places.astype(np.int32) if len(places) else np.zeros(1, np.int32)
