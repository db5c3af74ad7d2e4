"""`f + g` and the constraints as one smooth program: minimize a smooth loss subject to rows.

The rows come in this order: a bound for each entry, a priced row for each kink of an L1 term, the
other rows of g, and the user's. An L1 ball takes a slack for each of its entries, which follows x
in the vector z of unknowns.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from tvjax._core.points import Point, cast, divide, dtype_of, inner, matmul, size_of
from tvjax._core.types import Numeric
from tvjax.convex.balls import Ball, L1Ball
from tvjax.convex.base import Convex
from tvjax.convex.boxes import Box, Reals
from tvjax.convex.l1 import L1, ElasticNet
from tvjax.convex.linear import Affine, HalfSpace
from tvjax.convex.product import Product
from tvjax.convex.sums import BoxSum, FixedSum, Simplex
from tvjax.objective import Objective
from tvjax.program.rows import FlatConstraints, Rows

MOST_UNKNOWNS, MOST_ROWS = 1000, 10_000
"""At these sizes the matrices take 200 MB."""
_KINDS = Reals, Box, Ball, L1Ball, Simplex, BoxSum, HalfSpace, Affine, L1, ElasticNet


class _Part(NamedTuple):
    """A g that is not a `Product`, with its entries of z and those of its slacks."""

    g: Convex
    domain: Convex
    entries: slice
    slacks: slice


class Formulation:
    """The program of one round. Its methods take and return the dtype of `like`.

    Attributes:
        constraints: The user's rows.
        size: The number of unknowns.
        own_rows: The number of rows that describe g.
        row_count: The number of all rows.
    """

    def __init__(self, f: Objective, g: Convex, like: Point) -> None:
        self._f, self._g, self._entries = f, g, size_of(like)
        self.dtype, self.unflatten = dtype_of(like), ravel_pytree(like)[1]
        self.constraints = FlatConstraints(f, like)
        self._parts, start, self.size = [], 0, self._entries
        for part, x in _leaves(g, like):
            part, size = cast(part._bind(x), like), size_of(x)
            domain, slacks = getattr(part, "domain", part), size * isinstance(part, L1Ball)
            where = slice(start, start + size), slice(self.size, self.size + slacks)
            self._parts.append(_Part(part, domain, *where))
            start, self.size = start + size, self.size + slacks
        self._bounded = any(isinstance(p.domain, (Box, Ball, FixedSum)) for p in self._parts)
        self._kinked = any(isinstance(p.g, (L1, ElasticNet)) for p in self._parts)
        z = jax.ShapeDtypeStruct((self.size,), self.dtype)
        self.own_rows = sum(len(rows.value) for rows in jax.eval_shape(self._rows_of_g, z))
        self.row_count = self.own_rows + self.constraints.count

    def lift(self, x: jax.Array) -> jax.Array:
        """The unknowns z for a flat x."""
        offsets = (x[p.entries] - p.g.center for p in self._parts if isinstance(p.g, L1Ball))
        return jnp.concatenate([x, *map(jnp.abs, offsets)])

    def x_of(self, z: jax.Array) -> jax.Array:
        return z[: self._entries]

    def loss(self, z: jax.Array) -> jax.Array:
        """f, with the smooth terms of g."""
        nets = ((g, z[entries]) for g, _, entries, _ in self._parts if isinstance(g, ElasticNet))
        ridge = sum(g.l2 / 2 * inner(x, x) for g, x in nets)
        return cast(self._f(self.unflatten(self.x_of(z))), z) + ridge

    def rows(self, z: jax.Array) -> Rows:
        return Rows.joined([*self._rows_of_g(z), self.constraints.at(self.x_of(z))], self.dtype)

    def stationarity(self, z: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The gradient of the Lagrangian with the multipliers y, and the rows' values."""
        value, pull_back = jax.vjp(lambda z: self.rows(z).value, z)
        return jax.grad(self.loss)(z) + pull_back(y)[0], value

    def restore(self, z: jax.Array) -> jax.Array:
        """z with its x in g."""
        x = ravel_pytree(self._g.restore(self.unflatten(self.x_of(z))))[0]
        return jnp.concatenate([x, z[self._entries :]])

    def snapped(self, z: jax.Array, holds: jax.Array, limits: jax.Array) -> jax.Array:
        """z with each entry exactly on its bound or kink, where that row `holds`."""
        for block in range(self._bounded + self._kinked):
            rows = slice(block * self.size, (block + 1) * self.size)
            z = jnp.where(holds[rows], limits[rows], z)
        return z

    def _rows_of_g(self, z: jax.Array) -> list[Rows]:
        def entrywise(values: Iterable[Numeric], of_slacks: float) -> jax.Array:
            pieces = (
                jnp.full_like(z[p.entries], v) for p, v in zip(self._parts, values, strict=True)
            )
            return jnp.concatenate([*pieces, jnp.full_like(z[self._entries :], of_slacks)])

        blocks = []
        if self._bounded:
            lower, upper = zip(*(_bounds(p.domain) for p in self._parts), strict=True)
            blocks.append(Rows.of(z, entrywise(lower, -np.inf), entrywise(upper, np.inf)))
        if self._kinked:
            center, weight = (entrywise(v, 0) for v in zip(*map(_kink, self._parts), strict=True))
            blocks.append(Rows.of(z, center, center, weight))
        for part in self._parts:
            blocks += _other_rows(part.domain, z[part.entries], z[part.slacks])
        # A row without limits spares the solver empty arrays.
        return blocks or [Rows.of(z[:1], -np.inf, np.inf)] * (self.constraints.count == 0)


def refusal(g: Convex, f: Objective, like: Point) -> str | None:
    """Why dense matrices cannot serve for this problem, or `None` if they can."""
    parts = list(_leaves(g, like))
    for part, _ in parts:
        # A subclass may mean anything, so the class itself is asked for.
        for kind in (type(part), type(getattr(part, "domain", part))):
            if kind not in _KINDS:
                return f"has no rows for {kind.__name__}"
    unknowns = sum(size_of(x) * (1 + isinstance(part, L1Ball)) for part, x in parts)
    if unknowns > MOST_UNKNOWNS:
        return f"takes at most {MOST_UNKNOWNS} unknowns, not {unknowns}"
    if (rows := Formulation(f, g, like).row_count) > MOST_ROWS:
        return f"takes at most {MOST_ROWS} rows, not {rows}"
    return None


def _leaves(g: Convex, like: Point) -> Iterator[tuple[Any, Point]]:
    if type(g) is Product:
        for part, x in g._parts(like):
            yield from _leaves(part, x)
    else:
        yield g, like


def _bounds(domain: Convex) -> tuple[Numeric, Numeric]:
    if isinstance(domain, Box):
        return domain.lower, domain.upper
    if isinstance(domain, FixedSum):
        return domain._limits()[:2]
    if isinstance(domain, Ball):  # These keep a step finite, and hold a ball of radius 0.
        return domain.center - domain.radius, domain.center + domain.radius
    return -np.inf, np.inf


def _kink(part: _Part) -> tuple[Numeric, Numeric]:
    """The centre and the weight of the L1 term."""
    if isinstance(part.g, L1):
        return part.g.center, part.g.weight
    return 0.0, part.g.l1 if isinstance(part.g, ElasticNet) else 0.0


def _other_rows(domain: Convex, x: jax.Array, slack: jax.Array) -> list[Rows]:
    if isinstance(domain, FixedSum):
        return [Rows.of(jnp.sum(x), *[domain._limits()[2]] * 2)]
    if isinstance(domain, HalfSpace):
        return [Rows.of(jnp.sum(domain.normal * x), -np.inf, domain.offset)]
    if isinstance(domain, Affine):
        return [Rows.of(matmul(domain.matrix, x), domain.vector, domain.vector)]
    if isinstance(domain, Ball):
        offset = divide(x - domain.center, domain.radius)
        return [Rows.of(inner(offset, offset), -np.inf, 1.0)]
    if isinstance(domain, L1Ball):
        limits = jnp.concatenate([sign * jnp.full_like(x, domain.center) for sign in (1, -1)])
        below_slack = Rows.of(jnp.concatenate([x - slack, -x - slack]), -np.inf, limits)
        return [below_slack, Rows.of(jnp.sum(slack), -np.inf, domain.radius)]
    return []
