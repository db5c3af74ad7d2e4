"""Where a search without a matrix stands, with or without rows, and how far it is to go."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax._core.types import Scalar
from tvjax.solvers.augmented.penalties import Augmentation
from tvjax.solvers.quasi_newton.search import Search


class Standing(NamedTuple):
    """The search, and what it believes. None of that is a claim.

    Attributes:
        y: The multipliers that go with its best point.
        augmentation: The memory for the rows, or `None` without any.
        residual: Its estimate of the relative error.
        is_hopeless: Whether the multipliers have grown as far as they can, against each other.
        seems_impossible: Whether they are on their way there.
    """

    search: Search
    y: jax.Array
    augmentation: Augmentation | None
    residual: jax.Array
    is_hopeless: jax.Array
    seems_impossible: jax.Array

    @classmethod
    def start(cls, search: Search, y: jax.Array, augmentation: Augmentation | None) -> Self:
        return cls(search, y, augmentation, search.residual, jnp.asarray(False), jnp.asarray(False))

    @property
    def norms(self) -> jax.Array:
        """Those of the rows' gradients, of which there may be none."""
        return self.y if self.augmentation is None else self.augmentation.norms


class Goal(NamedTuple):
    """Go on `until` the round has so many gradients of its `budget`.

    From `least`, stop at a residual within the `aim`.
    """

    aim: Scalar
    least: jax.Array
    until: jax.Array
    budget: int

    def is_met(self, search: Search, is_near: jax.Array, first: jax.Array) -> jax.Array:
        """A start is given up if the trial after the `first` gradient is not finite either."""
        is_lost = (search.steps > first) & ~search.defined
        return (search.steps >= self.until) | ((search.steps >= self.least) & is_near) | is_lost
