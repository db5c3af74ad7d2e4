"""An objective's constraints as the solvers see them: flat rows of a flat x."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree

from tvjax._core.points import dtype_of, size_of
from tvjax._core.tracing.affine import is_affine
from tvjax._core.tracing.widening import has_forward_derivative
from tvjax._core.types import Numeric, Point, PyTree
from tvjax.constraints import Cone, Limit, limits_in
from tvjax.objective import Objective
from tvjax.program.cones import Cones
from tvjax.program.rows import INFINITE, Rows


class _Layout(NamedTuple):
    """How one limit's multipliers lie among the rows.

    Attributes:
        moves: Whether its bounds depend on x.
        is_split: Whether each side takes a row.
    """

    shape: tuple[int, ...]
    moves: bool
    is_split: bool
    is_cone: bool

    @property
    def rows(self) -> int:
        return math.prod(self.shape) * (1 + self.is_split)

    def parts(self, leaf: jax.Array) -> list[jax.Array]:
        if self.is_cone:
            return [leaf[..., :-1], leaf[..., -1]]
        return [jnp.minimum(leaf, 0), jnp.maximum(leaf, 0)] if self.is_split else [leaf]

    def leaf(self, rows: jax.Array) -> jax.Array:
        if self.is_cone:
            *shape, width = self.shape
            tails, heads = jnp.split(rows, [math.prod(shape) * (width - 1)])
            return jnp.concatenate([tails.reshape(*shape, width - 1), heads.reshape(*shape, 1)], -1)
        return rows.reshape(2, *self.shape).sum(0) if self.is_split else rows.reshape(self.shape)


class FlatConstraints:
    """The constraints of `f`, which may have none, for points shaped as `like`.

    A limit that depends on x is subtracted from its value, and a two-sided one then takes two
    rows. So the limits of all rows are the same at every point.

    Attributes:
        count: The number of rows.
        has_cones: Whether any limit is on a norm.
    """

    def __init__(self, f: Objective, like: Point) -> None:
        self._f, self._unflatten, self._dtype = f, ravel_pytree(like)[1], dtype_of(like)
        self._layouts: list[_Layout] = []
        self._structure = jax.tree.structure(None)
        if f.constraints is not None:
            shapes, dependence = _dependence(f.limits, like)
            limits, self._structure = limits_in(shapes)
            for limit, depends in zip(limits, limits_in(dependence)[0], strict=True):
                if depends.price or depends.within:
                    name = "price" if depends.price else "`within`"
                    raise ValueError(f"the {name} of a limit must not depend on x")
                two_sided = limit.lower is not None and limit.upper is not None
                moves = bool(depends.lower or depends.upper)
                is_split = moves and two_sided and not limit.is_equality
                self._layouts.append(_Layout(limit.shape, moves, is_split, isinstance(limit, Cone)))
        self._moving = [layout.moves for layout in self._layouts]
        self.count = sum(layout.rows for layout in self._layouts)
        self.has_cones = any(layout.is_cone for layout in self._layouts)
        self._size = size_of(like)

    def at(self, x: jax.Array) -> Rows:
        """The rows at the flat point x."""
        limits = self._limits(x)
        # An affine limit is infinite at every point or at none. To ask at x would hide that it is.
        asked = self._limits(jnp.zeros(x.shape, x.dtype)) if self._has_affine_limits else limits
        parts = zip(limits, asked, self._moving, strict=True)
        return Rows.joined([b for part in parts for b in self._blocks(*part)], self._dtype)

    def zeros(self) -> PyTree:
        """Multipliers of 0, in the tree that the constraints return."""
        return self.unflatten(jnp.zeros(self.count, self._dtype))

    def flatten(self, dual: PyTree) -> jax.Array:
        """A multiplier for each row, from those in the user's tree."""
        parts = [jnp.zeros(0, self._dtype)]
        for leaf, layout in zip(jax.tree.leaves(dual), self._layouts, strict=True):
            parts += layout.parts(leaf)
        return jnp.concatenate([part.ravel() for part in parts]).astype(self._dtype)

    def unflatten(self, multipliers: jax.Array) -> PyTree:
        """The inverse of `flatten`."""
        ends = np.cumsum([layout.rows for layout in self._layouts], dtype=int)
        leaves = map(_Layout.leaf, self._layouts, jnp.split(multipliers, ends))
        return jax.tree.unflatten(self._structure, leaves)

    def _limits(self, x: jax.Array) -> list[Limit]:
        return limits_in(self._f.limits(self._unflatten(x)))[0] if self._layouts else []

    @functools.cached_property
    def _has_affine_limits(self) -> bool:
        """Whether some limits depend on x, and all are affine in it."""

        def moving(x: jax.Array) -> list[Any]:
            limits = itertools.compress(self._limits(x), self._moving)
            return [(limit.lower, limit.upper) for limit in limits]

        origin = jnp.zeros(self._size, self._dtype)
        is_exact = any(self._moving) and has_forward_derivative(moving, origin)
        return is_exact and is_affine(moving, origin)

    def _blocks(self, limit: Limit, asked: Limit, moving: bool) -> list[Rows]:
        if isinstance(limit, Cone):
            return [self._cones(limit, asked, moving)]
        value = jnp.broadcast_to(jnp.asarray(limit.value, self._dtype), limit.shape)
        terms = limit.price, limit.within
        if not moving:
            lower = -np.inf if limit.lower is None else limit.lower
            return [Rows.of(value, lower, np.inf if limit.upper is None else limit.upper, *terms)]

        def less(bound: Numeric, probe: Any, outward: int) -> tuple[jax.Array, jax.Array]:
            """The value less a bound, and what is left of the bound: 0, an infinity or NaN."""
            bound, probe = (jnp.asarray(part, self._dtype) for part in (bound, probe))
            # A curved bound that no value could meet here may be met at another point.
            finite = (jnp.abs(probe) if self._has_affine_limits else outward * probe) < INFINITE
            return value - jnp.where(finite, bound, 0), jnp.where(finite, 0, probe)

        blocks = []
        if limit.lower is not None:
            rest, bound = less(limit.lower, asked.lower, 0 if limit.is_equality else -1)
            blocks.append(Rows.of(rest, bound, bound if limit.is_equality else np.inf, *terms))
        if limit.upper is not None and not limit.is_equality:
            rest, bound = less(limit.upper, asked.upper, 1)
            blocks.append(Rows.of(rest, -np.inf, bound, *terms))
        return blocks

    def _cones(self, limit: Cone, asked: Limit, moving: bool) -> Rows:
        *shape, length = (*limit.shape[:-1], limit.value.shape[-1])
        value = jnp.broadcast_to(jnp.asarray(limit.value, self._dtype), (*shape, length))
        terms = jax.tree.map(lambda part: part[..., None], (limit.price, limit.within))
        bound = Limit(jnp.zeros(shape), None, limit.upper, limit.price, within=limit.within)
        blocks = [Rows.of(value, -np.inf, np.inf, *terms), *self._blocks(bound, asked, moving)]
        cones = Cones(((0, math.prod(shape), length),) if value.size else ())
        return Rows.joined(blocks, self._dtype)._replace(cones=cones)


def charge_of(f: Objective, x: Point) -> jax.Array:
    """What the soft limits of f add to F at x."""
    if f.constraints is None or all(limit.price is None for limit in limits_in(f.limits(x))[0]):
        return jnp.zeros((), dtype_of(x))
    return FlatConstraints(f, x).at(ravel_pytree(x)[0]).charge


def _dependence(function: Callable[[Point], PyTree], x: Point) -> tuple[PyTree, PyTree]:
    """The types of `function(x)`, and for each leaf whether it has a derivative in x."""
    found = []

    def inspect(x: Point) -> PyTree:
        leaves, structure = jax.tree.flatten(function(x))
        found.append(jax.tree.unflatten(structure, [False] * len(leaves)))

        @jax.custom_jvp
        def watch(leaves: list[jax.Array]) -> jax.Array:
            return jnp.zeros(())

        def note(_: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
            moved = [not isinstance(tangent, SymbolicZero) for tangent in tangents[0]]
            found.append(jax.tree.unflatten(structure, moved))
            return jnp.zeros(()), jnp.zeros(())

        watch.defjvp(note, symbolic_zeros=True)
        watch(leaves)
        return jax.tree.unflatten(structure, leaves)

    return jax.eval_shape(lambda x: jax.jvp(inspect, (x,), (x,))[0], x), found[-1]
