"""Matrices whose pattern is known when a program is compiled."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.loops import entries_at
from tvjax._core.module import Module, static
from tvjax._core.types import Numeric


@dataclasses.dataclass(frozen=True, eq=False)
class Pattern:
    """The row and the column of each entry."""

    shape: tuple[int, int]
    rows: np.ndarray
    columns: np.ndarray

    @classmethod
    def of(cls, array: Any) -> Self:
        """That of a SciPy array, in its order."""
        return cls(array.shape, *array.tocoo().coords)


class SparseMatrix(Module):
    """The entries of a pattern."""

    entries: jax.Array
    pattern: Pattern = static()

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.shape

    def map(self, function: Callable[[jax.Array], jax.Array]) -> Self:
        """With a function of each entry, which must keep 0."""
        return self.replace(entries=function(self.entries))

    def __abs__(self) -> Self:
        return self.map(jnp.abs)

    def first(self, count: int) -> Self:
        """Its first rows, if its entries are in the order of their rows."""
        rows, columns = self.pattern.rows, self.pattern.columns
        end = np.searchsorted(rows, count)
        pattern = Pattern((count, self.shape[1]), rows[:end], columns[:end])
        return type(self)(self.entries[:end], pattern)

    def scaled(self, of_rows: jax.Array, of_columns: jax.Array) -> Self:
        factors = take(of_rows, self.pattern.rows) * take(of_columns, self.pattern.columns)
        return self.replace(entries=self.entries * factors)

    def __matmul__(self, v: jax.Array) -> jax.Array:
        pattern = self.pattern
        return sums_at(pattern.rows, self.entries * take(v, pattern.columns), pattern.shape[0])

    def __rmatmul__(self, y: jax.Array) -> jax.Array:
        pattern = self.pattern
        return sums_at(pattern.columns, self.entries * take(y, pattern.rows), pattern.shape[1])


def take(vector: jax.Array, places: np.ndarray) -> jax.Array:
    if (run := _as_run(places)) is not None:
        return vector[run]
    return entries_at(vector, places.astype(np.int32))


def put(vector: jax.Array, places: np.ndarray, entries: Numeric) -> jax.Array:
    entries = jnp.broadcast_to(jnp.asarray(entries, vector.dtype), places.shape)
    if (run := _as_run(places)) is not None:
        return jnp.concatenate([vector[: run.start], entries, vector[run.stop :]])
    at = jnp.asarray(vector).at[places.astype(np.int32)]
    return at.set(entries, mode="clip", wrap_negative_indices=False, unique_indices=True)


def sums_at(places: np.ndarray, terms: jax.Array, size: int) -> jax.Array:
    """For each of `size` places, the sum of the terms that go there."""
    if (run := _as_run(places)) is not None:
        return jnp.pad(terms, (run.start, size - run.stop))
    at = jnp.zeros(size, terms.dtype).at[places.astype(np.int32)]
    return at.add(terms, mode="clip", wrap_negative_indices=False)


def _as_run(places: np.ndarray) -> slice | None:
    first = int(places[0]) if len(places) else 0
    return slice(first, first + len(places)) if np.all(np.diff(places) == 1) else None
