"""The entries of a sparse matrix, from a few products with it.

Columns that share no row get one colour, and one product gives them all. See Curtis, Powell and
Reid, "On the Estimation of Sparse Jacobian Matrices". A long row would need a colour for each of
its entries, so it takes a product with the transpose instead.
"""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tvjax.linalg.sparse import take

Product = Callable[[jax.Array], jax.Array]


class Colouring:
    """For the pattern of a SciPy array in the format CSR.

    Attributes:
        products: How many the entries take.
    """

    def __init__(self, pattern: Any) -> None:
        (self._height, width), lengths = pattern.shape, np.diff(pattern.indptr)
        longest_first = np.pad(np.sort(lengths)[::-1], (0, 1))
        is_long = lengths > longest_first[np.argmin(longest_first + np.arange(self._height + 1))]
        self._long = np.flatnonzero(is_long).astype(np.int32)
        self._colours = _greedy(pattern[~is_long].tocsc())
        self._count = int(self._colours.max(initial=0)) + 1
        self.products = self._count + len(self._long)
        rows, columns = pattern.tocoo().coords
        self._places = np.where(
            is_long[rows],
            self._count * self._height + (np.cumsum(is_long)[rows] - 1) * width + columns,
            self._colours[columns].astype(int) * self._height + rows,
        )

    def entries(self, product: Product, transposed: Product) -> jax.Array:
        """In the order of the pattern, from products with the matrix and with its transpose."""

        def of_colour(colour: jax.Array) -> jax.Array:
            return product(jnp.where(self._colours == colour, 1.0, 0.0))

        def of_row(row: jax.Array) -> jax.Array:
            return transposed(jnp.where(jnp.arange(self._height, dtype=np.int32) == row, 1.0, 0.0))

        found = [jax.lax.map(of_colour, jnp.arange(self._count, dtype=np.int32))]
        found += [jax.lax.map(of_row, self._long)] if len(self._long) else []
        return take(jnp.concatenate([part.ravel() for part in found]), self._places)


def _greedy(pattern: Any) -> np.ndarray:
    """Each column takes the least colour that its rows lack. A row's colours are its bits."""
    taken, colours = [0] * pattern.shape[0], []
    rows, starts = pattern.indices.tolist(), pattern.indptr.tolist()
    for start, end in itertools.pairwise(starts):
        used = functools.reduce(operator.or_, map(taken.__getitem__, rows[start:end]), 0)
        free = ~used & (used + 1)
        for row in rows[start:end]:
            taken[row] |= free
        colours.append(free.bit_length() - 1)
    return np.array(colours, np.int32)
