"""Entries that should be exactly 0. An error in one is never small beside the entry itself."""

import jax
import jax.numpy as jnp

_VANISHED = 1e-6
"""An entry that shrinks to this share of its extent is tried at 0."""
_STRAY = 1e-5
"""An entry that moves by less than this share of the furthest is no part of a ray."""


def flushed(z: jax.Array, extent: jax.Array) -> tuple[jax.Array, jax.Array]:
    """z with such entries at 0, and the extents, which start anew for them.

    If 0 was wrong, the next step finds the entry again, and then it stays. Entries at 0 catch the
    round-off of the others, so they stay there when all of those vanish.
    """
    vanished = jnp.abs(z) < _VANISHED * extent
    vanished |= jnp.all(vanished | (extent == 0)) & extent.any()
    return jnp.where(vanished, 0, z), jnp.where(vanished, 0, extent)


def without_strays(ray: jax.Array, lengths: jax.Array | float) -> jax.Array:
    """A ray less the entries that only its errors move."""
    moves = jnp.abs(ray) / lengths
    return jnp.where(moves > _STRAY * jnp.max(moves), ray, 0)
