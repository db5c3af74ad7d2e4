"""Where a search without a matrix stands, with or without rows."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax.solvers.augmented.memory import Augmentation
from tvjax.solvers.quasi_newton.search import Search


class Standing(NamedTuple):
    """The search, and what it believes. None of that is a claim.

    Attributes:
        y: The multipliers that go with its best point.
        augmentation: The memory for the rows, or `None` without any.
        flat: The entries in which f has shown no slope.
        residual: Its estimate of the relative error.
        is_near: Whether that has stayed within the tolerance.
        is_hopeless: Whether the multipliers have grown as far as they can, against each other.
        seems_impossible: Whether they are on their way there.
    """

    search: Search
    y: jax.Array
    augmentation: Augmentation | None
    flat: jax.Array
    residual: jax.Array
    is_near: jax.Array
    is_hopeless: jax.Array
    seems_impossible: jax.Array

    @classmethod
    def start(cls, search: Search, y: jax.Array, augmentation: Augmentation | None) -> Self:
        flat, no = jnp.zeros(search.scale.shape, bool), jnp.asarray(False)
        return cls(search, y, augmentation, flat, search.residual, no, no, no)
