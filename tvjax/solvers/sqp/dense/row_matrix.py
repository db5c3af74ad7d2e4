"""The gradients of a program's rows, as a matrix that skips the rows which only pick an unknown."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp

from tvjax._core.module import Module, static


class RowMatrix(Module):
    """Some identity matrices, for bounds and kinks, above a dense one.

    Attributes:
        columns: The transpose of the dense part. Rows outnumber unknowns, so products with it run
            along the longer axis.
        identities: How many there are.
    """

    columns: jax.Array
    identities: int = static()

    @property
    def shape(self) -> tuple[int, int]:
        size, others = self.columns.shape
        return self.identities * size + others, size

    @property
    def dense(self) -> jax.Array:
        return jnp.vstack([*[jnp.eye(len(self.columns))] * self.identities, self.columns.T])

    def map(self, function: Callable[[jax.Array], jax.Array]) -> Self:
        """With a function of each entry, which must keep 0 and 1."""
        return self.replace(columns=function(self.columns))

    def first(self, count: int) -> Self:
        """Its first rows, which must take in the identities."""
        return self.replace(columns=self.columns[:, : count - self.identities * len(self.columns)])

    def __matmul__(self, v: jax.Array) -> jax.Array:
        return jnp.concatenate([*[v] * self.identities, v @ self.columns])

    def __rmatmul__(self, y: jax.Array) -> jax.Array:
        size = len(self.columns)
        *picked, others = jnp.split(y, [size * (i + 1) for i in range(self.identities)])
        return sum(picked, self.columns @ others)

    def norms(self, basis: jax.Array) -> jax.Array:
        """That of each row's products with the vectors of a basis."""
        blocks = *[basis] * self.identities, basis @ self.columns
        return jnp.concatenate([jnp.linalg.norm(block, axis=0) for block in blocks])

    def coordinates(self, basis: jax.Array, row: jax.Array) -> jax.Array:
        """One row's products with the vectors of a basis."""
        size, others = self.columns.shape
        first = self.identities * size

        def of_identity() -> jax.Array:
            return _column(basis, row % size)

        def of_other() -> jax.Array:
            return basis @ _column(self.columns, row - first)

        if first and others:
            return jax.lax.cond(row < first, of_identity, of_other)
        return of_other() if others else of_identity()


def _column(matrix: jax.Array, index: jax.Array) -> jax.Array:
    return jax.lax.dynamic_index_in_dim(matrix, index, 1, False, allow_negative_indices=False)
