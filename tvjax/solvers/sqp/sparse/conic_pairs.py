"""The slacks and multipliers of cones in the interior, where their product is Jordan's.

The scaling is that of Nesterov and Todd, in the form of Vandenberghe, "The CVXOPT linear and
quadratic cone program solvers".
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from tvjax._core.types import Scalar
from tvjax.program.cones import Cones
from tvjax.solvers.sqp.sparse.weights import Weights


class Vector(NamedTuple):
    """One vector for each cone. It is inside if the head is above the norm of the tail."""

    cones: Cones
    tail: jax.Array
    head: jax.Array

    @property
    def root(self) -> jax.Array:
        """That of the determinant."""
        length = self.cones.norm(self.tail)
        return jnp.sqrt((self.head - length) * (self.head + length))

    def dot(self, other: "Vector") -> jax.Array:
        return self.head * other.head + self.cones.dot(self.tail, other.tail)

    def times(self, factor: jax.Array) -> "Vector":
        return Vector(self.cones, self.tail * self.cones.each(factor), self.head * factor)

    def less(self, other: "Vector") -> "Vector":
        return Vector(self.cones, self.tail - other.tail, self.head - other.head)

    def mirrored(self) -> "Vector":
        return self._replace(tail=-self.tail)

    def product(self, other: "Vector") -> "Vector":
        tail = self.times(other.head).tail + other.times(self.head).tail
        return Vector(self.cones, tail, self.dot(other))

    def over(self, other: "Vector") -> "Vector":
        """The vector whose `product` with the other is this one."""
        head = self.dot(other.mirrored()) / other.root**2
        tail = (self.tail - other.times(head).tail) / self.cones.each(other.head)
        return Vector(self.cones, tail, head)

    def boosted(self, unit: "Vector") -> "Vector":
        """After the hyperbolic rotation that takes the axis to a vector whose `root` is 1."""
        head = self.dot(unit)
        tail = self.tail + unit.times((self.head + head) / (1 + unit.head)).tail
        return Vector(self.cones, tail, head)

    def pace(self, change: "Vector") -> jax.Array:
        """One over the share of a change at which the first of these leaves its cone."""
        scale = 1 / self.root
        seen = change.boosted(self.times(scale).mirrored())
        return jnp.max((self.cones.norm(seen.tail) - seen.head) * scale)


class ConicPairs:
    """The cones' pairs at one iterate, to first order.

    There is a symmetric map W for which `W dual = W^-1 slack`, and `W W` is their compliance.

    Args:
        is_on: Whether each cone limits anything. One that does not stays as it is.
        firmness: The largest weight of each.

    Attributes:
        of_cut: The compliance of each cut.
    """

    def __init__(self, slack: Vector, dual: Vector, is_on: jax.Array, firmness: jax.Array) -> None:
        self._cones, self._slack, self._is_on, self._firmness = slack.cones, slack, is_on, firmness
        roots = slack.root, dual.root
        one, other = slack.times(1 / roots[0]), dual.times(1 / roots[1])
        unit = Vector(slack.cones, one.tail - other.tail, one.head + other.head)
        self._unit = unit = unit.times(jax.lax.rsqrt(2 + 2 * one.dot(other)))
        self._of_tail, stretch = roots[0] / roots[1], 2 * unit.head**2 - 1
        self.of_cut, self._size = self._of_tail / stretch, jnp.sqrt(self._of_tail)
        self._tilt = unit.times(-2 * unit.head / stretch).tail
        self._slip = 2 * (unit.head / stretch) ** 2 / self._of_tail
        self._middle = self._forth(dual)

    def weights(self, of_rows: jax.Array) -> Weights:
        """From those of the cuts and of the other rows."""
        of_tails = jnp.where(self._is_on, 1 / (self._of_tail + 1 / self._firmness), 0)
        of_cuts = self._cones.split(of_rows)[1]
        return Weights.of(self._cones, of_rows, of_tails, of_cuts, self._tilt, self._slip)

    def lacking(self, target: Scalar, changes: tuple[Vector, Vector] | None) -> Vector:
        """What the slack lacks for this product with the dual, less the product of two changes."""
        slack = self._slack
        wanted = Vector(self._cones, 0 * slack.tail, jnp.full_like(slack.head, target))
        if changes:
            back = changes[0].boosted(self._unit.mirrored()).times(1 / self._size)
            wanted = wanted.less(back.product(self._forth(changes[1])))
        return self._forth(wanted.over(self._middle)).less(slack).times(self._is_on)

    def slack_after(self, y: jax.Array, change: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The change in the slack that offsets one in the rows, where the multipliers change by y.

        It is `lacking - W W y`, but W may be too large to multiply by.
        """
        cones, (own, of_cut), (tail, head) = self._cones, *map(self._cones.split, (y, change))
        given = (own - self._tilt * cones.each(of_cut)) / cones.each(self._firmness)
        head = of_cut / self._firmness - cones.dot(self._tilt, given) - head
        return Vector(cones, given - tail, head).times(self._is_on)[1:]

    def _forth(self, vector: Vector) -> Vector:
        return vector.boosted(self._unit).times(self._size)
