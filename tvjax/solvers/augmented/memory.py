"""The working memory of the method of multipliers."""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp

from tvjax._core.memory import WorkingMemory
from tvjax._core.points import norm
from tvjax.program.rows import Rows
from tvjax.solvers.augmented.lagrangian import Terms
from tvjax.solvers.augmented.penalties import Penalties
from tvjax.solvers.augmented.stiffness import Stiffness

_WOUND_UP = 10
"""Multipliers whose force is this many times that of f have mostly pushed against each other."""


class Augmentation(WorkingMemory):
    """What the method carries from one objective to the next, besides the multipliers.

    Attributes:
        units: Those of the entries, as `stiffness` last gave them, or 0 at the start.
        feasible: Whether the point that all this led to met the hard rows.
    """

    stiffness: Stiffness
    units: jax.Array
    penalties: Penalties
    feasible: jax.Array

    version: ClassVar[int] = 1

    @classmethod
    def start(cls, x: jax.Array, multipliers: jax.Array) -> Self:
        no = jnp.asarray(False)
        return cls(Stiffness.start(x), jnp.zeros_like(x), Penalties.start(multipliers), no)

    def was_wound_up(self, multipliers: jax.Array, rows: Rows, gradient: jax.Array) -> jax.Array:
        """Whether new rows let go of multipliers that grew far beyond what f calls for.

        That ends a spell of impossible objectives which was too brief to be recognized.
        """
        estimate = Terms.of(rows, multipliers, self.penalties.values).estimate
        released = jnp.where(estimate * jnp.sign(multipliers) > 0, 0, multipliers)
        force = norm(released * self.penalties.norms)
        return ~self.feasible & (force > _WOUND_UP * norm(self.units * gradient))
