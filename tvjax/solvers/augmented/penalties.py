"""The penalty of each row in the augmented Lagrangian.

A higher penalty makes the multipliers converge in fewer updates, and each update take more steps.
So penalties rise while errors fall slowly and updates come cheaply, and fall when updates do not
come. The rule for single rows is like that of "QPALM: A Proximal Augmented Lagrangian Method for
Nonconvex Quadratic Programs".
"""

from typing import Self

import jax
import jax.numpy as jnp

from tvjax._core.module import Module
from tvjax._core.points import epsilon

_FIRST = 4.0
"""The level at the start, at which an update cuts the error of a lone row fivefold."""
_LOWEST = 0.01
"""The least level. Where f is ill-conditioned, it is about this much softer than its diagonal."""
_FACTOR = 2.0
"""How much a penalty changes at a time. The secant pairs survive that."""
_CHANCE = 2.0
"""Estimates from random products often differ by this factor."""
_SLOW, _STUCK = 0.5, 0.9
"""The shares of an error that an update leaves if it is slow, and if it does next to nothing."""
_NEW = 1.5
"""An error that has grown by this factor comes from new data, and says nothing of the penalty."""
_CHEAP, _FAIR, _PATIENCE = 4, 10, 40
"""The steps between updates up to which all penalties may rise, or single ones, and none falls."""
_LAGGING = 0.3
"""A row is raised alone only if its relative error is at least this share of the worst."""
_FADING = 0.75
"""The power to which boosts fall with the level, so that no row keeps one that it does not need."""
_STRAINED = 5
"""The rises in a row after which errors should have moved. They make up to a thousandfold."""


class Penalties(Module):
    """Each row's penalty is `level * boost / norm**2`, which is free of all units.

    Attributes:
        norms: Those of the rows' gradients, in the units of `Stiffness`, or 0 before any is known.
        level: The factor that all rows share.
        boosts: Each row's own factor, from 1.
        errors: The rows' errors at the last update of the multipliers.
        effort: The steps since then, or since the penalties last fell.
        strain: The rises that have left the errors as they were.
    """

    norms: jax.Array
    level: jax.Array
    boosts: jax.Array
    errors: jax.Array
    effort: jax.Array
    strain: jax.Array

    @classmethod
    def start(cls, multipliers: jax.Array) -> Self:
        zeros, never = jnp.zeros_like(multipliers), jnp.int32(0)
        return cls(zeros, jnp.full((), _FIRST, zeros.dtype), zeros + 1, zeros, never, never)

    @property
    def values(self) -> jax.Array:
        return self.level * self.boosts / self.norms / self.norms

    @property
    def are_too_high(self) -> jax.Array:
        return self.effort >= _PATIENCE

    @property
    def are_strained(self) -> jax.Array:
        return self.strain >= _STRAINED

    def with_norms(self, norms: jax.Array) -> Self:
        return self.replace(norms=steadied(self.norms, norms))

    def after_update(self, errors: jax.Array, excess: jax.Array) -> Self:
        """Revise by an update. `excess` holds the relative errors, and 0 for those that pass."""
        now, before = errors / self.norms, self.errors / self.norms
        left = jnp.sum(self.boosts * now * before) / jnp.sum(self.boosts * before * before)
        slow = (left > _SLOW) & (left < _NEW) & excess.any()
        lagging = (now / before > _SLOW) & (now / before < _NEW)
        lagging &= (excess > _LAGGING * excess.max(initial=0)) & (self.effort <= _FAIR)
        highest = epsilon(errors) ** -0.5
        level = self.level * jnp.where(slow & (self.effort <= _CHEAP), _FACTOR, 1)
        return self.replace(
            level=jnp.minimum(level, highest),
            boosts=jnp.minimum(self.boosts * jnp.where(lagging, _FACTOR, 1), highest**2),
            errors=errors,
            effort=jnp.int32(0),
            strain=jnp.where(slow, self.strain + ((left > _STUCK) & lagging.any()), 0),
        )

    def lowered(self) -> Self:
        level = jnp.maximum(self.level / _FACTOR, _LOWEST)
        return self.replace(level=level, boosts=self.boosts**_FADING, effort=jnp.int32(0))


def steadied(old: jax.Array, new: jax.Array) -> jax.Array:
    """The new estimates where they clearly differ. Each change outdates the pairs a little."""
    return jnp.where((jnp.maximum(new / old, old / new) > _CHANCE) & (new < jnp.inf), new, old)
