"""The rows of a program at one point: their values, limits and prices."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.points import divide, inner
from tvjax._core.types import Numeric
from tvjax.program.cones import Cones, Face

INFINITE = 1e19
"""A limit of this size or more is no limit, since other solvers write 1e20 for infinity."""


class Rows(NamedTuple):
    """`lower <= value <= upper` at one point. Only `value` changes with the point.

    Attributes:
        price: The cost of a unit of violation: infinite for a hard row, and NaN for a bad price.
        within: The violation that the user allows: negative if not given, and NaN for a bad one.
        leaf_size: The largest value among the rows of the same `Limit`.
        cones: The rows whose limit applies to a norm.
    """

    value: jax.Array
    lower: jax.Array
    upper: jax.Array
    price: jax.Array
    within: jax.Array
    leaf_size: jax.Array
    cones: Cones = Cones()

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
        cones, start = Cones(), 0
        for block in blocks:
            cones, start = cones.followed_by(block.cones, start), start + len(block.value)
        arrays = zip([jnp.zeros(0, dtype)] * 6, *(block[:-1] for block in blocks), strict=True)
        return cls._make([*map(jnp.concatenate, arrays), cones])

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
        level = self.cones.levels(self.value)
        below, above = self.lower - level, level - self.upper
        return jnp.where(below > 0, below, 0) + jnp.where(above > 0, above, 0)

    def worst_violation(self, first: int = 0) -> jax.Array:
        """That of the hard rows from the `first` on, in their own units, which `Info` reports."""
        return jnp.max(jnp.where(self.is_hard, self.violation, 0)[first:], initial=0)

    @property
    def charge(self) -> jax.Array:
        """What the soft rows add to F."""
        return jnp.sum(jnp.where(self.is_hard, 0, self.price) * self._soft_violation)

    def admissible(self, y: jax.Array) -> jax.Array:
        """The nearest multipliers that are within the prices, and 0 towards an infinite limit."""
        return self.cones.admissible(y, self.lower, self.upper, self.price)

    def ascended(self, y: jax.Array, step: Numeric) -> jax.Array:
        """The projected gradient step of the multipliers. A row that is not defined gets NaN."""
        shifted = self.value + y / step
        outside = shifted - jnp.clip(shifted, self.lower, self.upper)
        stepped = jnp.clip(step * outside, -self.price, self.price)
        stepped = self.face(y, step).among(stepped) if self.cones else stepped
        return jnp.where(self.is_defined, stepped, jnp.nan)

    def face(self, y: jax.Array, penalty: Numeric) -> Face:
        return self.cones.face(y, self.value, self.upper, self.price, penalty)

    def beyond(self, y: jax.Array) -> jax.Array:
        """Each value less the limit that its multiplier presses on, or 0 without a multiplier.

        A cone counts as the one row that its multipliers weigh it into.
        """
        cones, value = self.cones, self.value
        beyond = jnp.where(y == 0, 0, value - jnp.where(y > 0, self.upper, self.lower))
        if not cones:
            return beyond
        (y_tail, y_head), tail = cones.split(y), cones.split(value)[0]
        head = cones.split(beyond)[1] + divide(cones.dot(y_tail, tail), y_head)
        return cones.merged(beyond, 0, head)

    def slackness(self, y: jax.Array) -> jax.Array:
        """How far F is above the Lagrangian with these multipliers."""
        return self.charge - inner(y, self.beyond(y))

    @property
    def _soft_violation(self) -> jax.Array:
        return jnp.where(self.is_hard | (self.price == 0), 0, self.violation)
