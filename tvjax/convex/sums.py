"""Boxes with a fixed sum."""

from typing import Any

import jax
import jax.numpy as jnp

from tvjax._core.parameters import Conditions, parameter
from tvjax._core.points import epsilon, namespace, size_of
from tvjax._core.types import Array, Point, Scalar
from tvjax.convex._flat import Description, Entries, FlatSet, relative
from tvjax.convex._knapsack import gap_on_sum, project_on_sum
from tvjax.convex.base import round_off
from tvjax.convex.boxes import box_diameter, ordered


class FixedSum(FlatSet):
    """A box with `sum(x) == total`."""

    def _limits(self) -> tuple[Any, Any, Any]:
        """The lower bounds, the upper bounds and the total."""
        raise NotImplementedError

    def _project(self, v: jax.Array, steps: Scalar) -> jax.Array:
        return project_on_sum(v, relative(steps, v), *self._limits())

    def _contains(self, x: jax.Array) -> jax.Array:
        lower, upper, total = self._limits()
        adds_up = jnp.abs(jnp.sum(x) - total) - round_off(x) * jnp.sum(jnp.abs(x)) <= 0
        return adds_up & jnp.all((lower <= x) & (x <= upper))

    def _diameter(self, size: int) -> Scalar:
        lower, upper, total = self._limits()
        xp = namespace(self)
        if size == 1:
            return xp.zeros_like(total)
        # The set lies in the box, and in a simplex at each of the box's two extreme corners.
        room = xp.minimum(total - _sum(lower, size), _sum(upper, size) - total)
        return xp.minimum(box_diameter(lower, upper, size), 2**0.5 * xp.maximum(room, 0))

    def _linear_gap(self, x: jax.Array, gradient: jax.Array) -> jax.Array:
        return gap_on_sum(x, gradient, *self._limits())

    def _described(self) -> Description:
        lower, upper, total = self._limits()
        return Description((lower, upper), rows=lambda x, _: [(jnp.sum(x), total, total)])


class Simplex(FixedSum):
    """Shares of a total, such as probabilities: `x >= 0` with `sum(x) == total`.

    Args:
        total: What all entries of x add up to.

    Example:
        >>> tv.Simplex().project([1.0, 0.5, -1.0]).tolist()
        [0.75, 0.25, 0.0]
    """

    total: Scalar = parameter("non-negative", default=1.0)

    def _limits(self) -> tuple[Any, Any, Any]:
        xp = namespace(self.total)
        return xp.zeros_like(self.total), xp.full_like(self.total, xp.inf), self.total

    _described = FixedSum._described


class BoxSum(FixedSum):
    """Bounded shares of a total: `lower <= x <= upper` with `sum(x) == total`.

    Args:
        lower: The lower bounds. They broadcast over x and may be `-inf`.
        upper: The upper bounds. They broadcast over x and may be `inf`.
        total: What all entries of x add up to.

    Example:
        >>> tv.BoxSum(0.0, 2.0, total=3.0).project([9.0, 1.0, 1.0]).tolist()
        [2.0, 0.5, 0.5]
    """

    lower: Entries = parameter("a number", shape="point")
    upper: Entries = parameter("a number", shape="point")
    total: Scalar = parameter("finite")

    def conditions(self) -> Conditions:
        return ordered(self.lower, self.upper)

    def conditions_on(self, like: Point) -> Conditions:
        lower, upper, total = self._bind(like)._limits()
        size, slack = size_of(like), 8 * epsilon(like)
        least = _sum(lower, size) - slack * _sum(abs(lower), size)
        most = _sum(upper, size) + slack * _sum(abs(upper), size)
        yield total >= least, "total is below sum(lower), so the set is empty; raise total"
        yield total <= most, "total is above sum(upper), so the set is empty; lower total"

    def _limits(self) -> tuple[Any, Any, Any]:
        return self.lower, self.upper, self.total

    _described = FixedSum._described


def _sum(bound: Array, size: int) -> Scalar:
    return bound * size if bound.ndim == 0 else bound.sum()
