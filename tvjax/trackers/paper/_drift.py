"""A running estimate of delta, the change in f from one round to the next."""

from typing import Self

import jax
import jax.numpy as jnp

from tvjax._core.module import Module
from tvjax._core.points import cast
from tvjax._core.types import Integer, Point, Scalar
from tvjax.objective import Objective


class Drift(Module):
    """The largest change seen so far in `(f(x) - f(center)) / 2`.

    A state holds no data, so each round leaves its own value of the difference for the next. The
    two points are kept here and never projected, so that a moving g is not taken for drift.

    Attributes:
        due: The round that may be compared with `difference`. After a skip it has passed.
    """

    delta: Scalar
    x: Point
    center: Point
    difference: Scalar
    due: Integer

    @classmethod
    def start(cls, x: Point, delta: Scalar) -> Self:
        return cls(delta, x, x, 0.0, jnp.int32(-1))

    @classmethod
    def note(cls, f: Objective, x: Point, center: Point, delta: Scalar, round: Integer) -> Self:
        """What the round after `round` needs of `f`."""
        difference = cast(f(x) - f(center), x)
        usable = jnp.isfinite(difference)
        due = jnp.where(usable, round + 1, -1)
        return cls(delta, x, center, jnp.where(usable, difference, 0), due)

    def estimate(self, f: Objective, round: Integer) -> jax.Array:
        """The estimate after seeing `f` in `round`."""
        change = jnp.abs(cast(f(self.x) - f(self.center), self.x) - self.difference) / 2
        counts = (round == self.due) & jnp.isfinite(change) & (change > self.delta)
        return jnp.where(counts, change, self.delta)

    def interrupted(self) -> Self:
        """Leave out the comparison with the coming round."""
        return self.replace(due=jnp.full_like(self.due, -1))
