"""`f + g` and the constraints as one smooth program: minimize a smooth loss subject to rows.

The rows come in this order: a bound for each entry, a priced row for each kink of an L1 term, the
other rows of g, and the user's. Any slacks that g needs follow x in the vector z of unknowns.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.points import cast, flatten, inner, size_of
from tvjax._core.types import Numeric, Point
from tvjax.convex._flat import Description
from tvjax.convex.base import Convex
from tvjax.convex.product import Product
from tvjax.objective import Objective
from tvjax.program.composite import Composite
from tvjax.program.rows import Rows


class _Part(NamedTuple):
    """A g that is not a `Product`, with its entries of z and those of its slacks."""

    g: Description
    entries: slice
    slacks: slice


class Formulation(Composite):
    """The problem with g as rows, so that it has no penalty and its prox does nothing.

    Attributes:
        identities: The blocks of rows, at the start, whose values are z itself.
    """

    def __init__(self, f: Objective, g: Convex, like: Point) -> None:
        super().__init__(f, g, like)
        self._parts, self._entries, start = [], self.size, 0
        for part, x in _leaves(g, like):
            described, size = cast(part._bind(x), like)._described(), size_of(x)
            slacks = len(jax.eval_shape(described.slacks, flatten(x)))
            where = slice(start, start + size), slice(self.size, self.size + slacks)
            self._parts.append(_Part(described, *where))
            start, self.size = start + size, self.size + slacks
        self._bounded = any(part.g.bounds for part in self._parts)
        self._kinked = any(part.g.kink for part in self._parts)
        self.identities = self._bounded + self._kinked
        z = jax.ShapeDtypeStruct((self.size,), self.dtype)
        self.own_rows = sum(len(rows.value) for rows in jax.eval_shape(self._rows_of_g, z))
        self.row_count = self.own_rows + self.constraints.count

    def lift(self, x: jax.Array) -> jax.Array:
        """The unknowns z for a flat x."""
        return jnp.concatenate([x, *(part.g.slacks(x[part.entries]) for part in self._parts)])

    def x_of(self, z: jax.Array) -> jax.Array:
        return z[: self._entries]

    def loss(self, z: jax.Array) -> jax.Array:
        """f, with the smooth terms of g."""
        ridges = ((g.ridge, z[entries]) for g, entries, _ in self._parts if g.ridge is not None)
        return super().loss(self.x_of(z)) + sum(weight / 2 * inner(x, x) for weight, x in ridges)

    def rows(self, z: jax.Array) -> Rows:
        return Rows.joined([*self._rows_of_g(z), self.constraints.at(self.x_of(z))], self.dtype)

    def penalty(self, z: jax.Array) -> jax.Array:
        return jnp.zeros((), z.dtype)

    def prox(self, v: jax.Array, steps: jax.Array) -> jax.Array:
        return v

    def project(self, v: jax.Array, steps: jax.Array) -> jax.Array:
        return v

    def admissible(self, steps: jax.Array) -> jax.Array:
        return steps

    def restore(self, z: jax.Array) -> jax.Array:
        return jnp.concatenate([super().restore(self.x_of(z)), z[self._entries :]])

    def snapped(self, z: jax.Array, holds: jax.Array, limits: jax.Array) -> jax.Array:
        """z with each entry exactly on its bound or kink, where that row `holds`."""
        for block in range(self.identities):
            rows = slice(block * self.size, (block + 1) * self.size)
            z = jnp.where(holds[rows], limits[rows], z)
        return z

    def _rows_of_g(self, z: jax.Array) -> list[Rows]:
        def entrywise(pairs: Iterable[Any], absent: tuple[Numeric, Numeric]) -> Iterator[jax.Array]:
            pieces = [*(z[part.entries] for part in self._parts), z[self._entries :]]
            for side in zip(*(pair or absent for pair in (*pairs, None)), strict=True):
                yield jnp.concatenate(list(map(jnp.full_like, pieces, side)))

        blocks, parts = [], self._parts
        if self._bounded:
            blocks.append(Rows.of(z, *entrywise((p.g.bounds for p in parts), (-np.inf, np.inf))))
        if self._kinked:
            center, weight = entrywise((part.g.kink for part in parts), (0, 0))
            blocks.append(Rows.of(z, center, center, weight))
        for g, entries, slacks in parts:
            blocks += [Rows.of(*block) for block in g.rows(z[entries], z[slacks])]
        # A row without limits spares the solver empty arrays.
        return blocks or [Rows.of(z[:1], -np.inf, np.inf)] * (self.constraints.count == 0)


def refusal(g: Convex, like: Point) -> str | None:
    """Why g cannot be written as rows, or `None` if it can."""
    for part, _ in _leaves(g, like):
        for kind in (type(part), type(getattr(part, "domain", part))):
            if "_described" not in vars(kind):
                return f"has no rows for {kind.__name__}"
    return None


def _leaves(g: Convex, like: Point) -> Iterator[tuple[Any, Point]]:
    if type(g) is Product:
        for part, x in g._parts(like):
            yield from _leaves(part, x)
    else:
        yield g, like
