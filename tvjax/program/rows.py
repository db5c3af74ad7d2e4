"""An objective's constraints as the solvers see them: flat rows of a flat x."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree

from tvjax._core.points import Point, dtype_of, size_of
from tvjax._core.tracing.affine import is_affine
from tvjax._core.tracing.widening import has_forward_derivative
from tvjax._core.types import Numeric, PyTree
from tvjax.constraints import Limit, limits_in
from tvjax.objective import Objective

INFINITE = 1e19
"""A limit of this size or more is no limit, since other solvers write 1e20 for infinity."""


class Rows(NamedTuple):
    """`lower <= value <= upper` at one point. Only `value` changes with the point.

    Attributes:
        price: The cost of a unit of violation: infinite for a hard row, and NaN for a bad price.
        within: The violation that the user allows: negative if not given, and NaN for a bad one.
        leaf_size: The largest value among the rows of the same `Limit`.
    """

    value: jax.Array
    lower: jax.Array
    upper: jax.Array
    price: jax.Array
    within: jax.Array
    leaf_size: jax.Array

    @classmethod
    def of(
        cls,
        value: jax.Array,
        lower: Numeric,
        upper: Numeric,
        price: Numeric | None = None,
        within: Numeric | None = None,
    ) -> Self:
        """The rows of one leaf. The other arguments broadcast over `value`."""
        price = np.inf if price is None else jnp.where(price >= 0, price, jnp.nan)
        within = -1 if within is None else jnp.where(within >= 0, within, jnp.nan)
        lower, upper, price, within = (
            jnp.broadcast_to(jnp.asarray(part, value.dtype), value.shape).ravel()
            for part in (lower, upper, price, within)
        )
        value = value.ravel()
        return cls(
            value,
            jnp.where(lower <= -INFINITE, -jnp.inf, lower),
            jnp.where(upper >= INFINITE, jnp.inf, upper),
            jnp.where(price >= INFINITE, jnp.inf, price),
            within,
            jnp.full_like(value, jnp.max(jnp.abs(jax.lax.stop_gradient(value)), initial=0)),
        )

    @classmethod
    def joined(cls, blocks: Sequence[Self], dtype: Any) -> Self:
        empty = cls(*[jnp.zeros(0, dtype)] * len(cls._fields))
        return cls(*map(jnp.concatenate, zip(empty, *blocks, strict=True)))

    def without_values(self) -> Self:
        return self._replace(value=jnp.zeros_like(self.value), leaf_size=jnp.zeros_like(self.value))

    @property
    def is_hard(self) -> jax.Array:
        return self.price == jnp.inf

    @property
    def is_defined(self) -> jax.Array:
        """For each row, whether its data holds no NaN and its value is finite."""
        gaps = jnp.isnan(self.lower) | jnp.isnan(self.upper) | jnp.isnan(self.price + self.within)
        return jnp.isfinite(self.value) & ~gaps

    @property
    def violation(self) -> jax.Array:
        below, above = self.lower - self.value, self.value - self.upper
        return jnp.where(below > 0, below, 0) + jnp.where(above > 0, above, 0)

    @property
    def worst_violation(self) -> jax.Array:
        """That of the hard rows, in their own units, which `Info` reports."""
        return jnp.max(jnp.where(self.is_hard, self.violation, 0), initial=0)

    @property
    def charge(self) -> jax.Array:
        """What the soft rows add to F."""
        return jnp.sum(jnp.where(self.is_hard, 0, self.price) * self._soft_violation)

    def admissible(self, y: jax.Array) -> jax.Array:
        """The nearest multipliers that are within the prices, and 0 towards an infinite limit."""
        least = jnp.where(self.lower > -jnp.inf, -self.price, 0)
        return jnp.clip(y, least, jnp.where(self.upper < jnp.inf, self.price, 0))

    def beyond(self, y: jax.Array) -> jax.Array:
        """Each value less the limit that its multiplier presses on, or 0 without a multiplier."""
        return jnp.where(y == 0, 0, self.value - jnp.where(y > 0, self.upper, self.lower))

    @property
    def _soft_violation(self) -> jax.Array:
        return jnp.where(self.is_hard | (self.price == 0), 0, self.violation)


class FlatConstraints:
    """The constraints of `f`, which may have none, for points shaped as `like`.

    A limit that depends on x is subtracted from its value, and a two-sided one then takes two
    rows. So the limits of all rows are the same at every point.

    Attributes:
        count: The number of rows.
    """

    def __init__(self, f: Objective, like: Point) -> None:
        self._f, self._unflatten, self._dtype = f, ravel_pytree(like)[1], dtype_of(like)
        self._moving: list[bool] = []
        self._shapes: list[tuple[int, ...]] = []
        self._split: list[bool] = []
        self._structure = jax.tree.structure(None)
        if f.constraints is not None:
            shapes, dependence = _dependence(f.limits, like)
            limits, self._structure = limits_in(shapes)
            for limit, depends in zip(limits, limits_in(dependence)[0], strict=True):
                if depends.price or depends.within:
                    name = "price" if depends.price else "`within`"
                    raise ValueError(f"the {name} of a limit must not depend on x")
                two_sided = limit.lower is not None and limit.upper is not None
                self._moving.append(bool(depends.lower or depends.upper))
                self._split.append(self._moving[-1] and two_sided and not limit.is_equality)
                self._shapes.append(limit.shape)
        sizes = [int(np.prod(shape)) for shape in self._shapes]
        self._counts = [size * (1 + split) for size, split in zip(sizes, self._split, strict=True)]
        self.count = sum(self._counts)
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
        for leaf, split in zip(jax.tree.leaves(dual), self._split, strict=True):
            parts += [jnp.minimum(leaf, 0), jnp.maximum(leaf, 0)] if split else [leaf]
        return jnp.concatenate([part.ravel() for part in parts]).astype(self._dtype)

    def unflatten(self, multipliers: jax.Array) -> PyTree:
        """The inverse of `flatten`."""
        parts = jnp.split(multipliers, np.cumsum(self._counts, dtype=int))
        leaves = [
            part.reshape(2, *shape).sum(axis=0) if split else part.reshape(shape)
            for part, shape, split in zip(parts, self._shapes, self._split, strict=False)
        ]
        return jax.tree.unflatten(self._structure, leaves)

    def _limits(self, x: jax.Array) -> list[Limit]:
        return limits_in(self._f.limits(self._unflatten(x)))[0] if self._shapes else []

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
        value = jnp.broadcast_to(jnp.asarray(limit.value, self._dtype), limit.shape)
        terms = limit.price, limit.within
        if not moving:
            lower = -np.inf if limit.lower is None else limit.lower
            return [Rows.of(value, lower, np.inf if limit.upper is None else limit.upper, *terms)]

        def less(bound: Numeric, probe: Any) -> tuple[jax.Array, jax.Array]:
            """The value less a bound, and what is left of the bound: 0, an infinity or NaN."""
            bound, probe = (jnp.asarray(part, self._dtype) for part in (bound, probe))
            finite = jnp.abs(probe) < INFINITE
            return value - jnp.where(finite, bound, 0), jnp.where(finite, 0, probe)

        blocks = []
        if limit.lower is not None:
            rest, bound = less(limit.lower, asked.lower)
            blocks.append(Rows.of(rest, bound, bound if limit.is_equality else np.inf, *terms))
        if limit.upper is not None and not limit.is_equality:
            rest, bound = less(limit.upper, asked.upper)
            blocks.append(Rows.of(rest, -np.inf, bound, *terms))
        return blocks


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
