"""A limited-memory BFGS model of the inverse Hessian, in compact form."""

from typing import Self

import jax
import jax.numpy as jnp

from tvjax._core.module import Module
from tvjax._core.points import divide, epsilon, inner, norm
from tvjax._core.reductions import matmul
from tvjax._core.types import Boolean


class Curvature(Module):
    """A ring of secant pairs.

    The two-loop recursion is two triangular solves ("Representations of quasi-Newton matrices and
    their use in limited memory methods"). Keeping the triangle's inverse makes them products.
    Pairs are stored at unit length, so that no product depends on the units of f or x. They are
    given and used in scaled coordinates, but stored in those of x, so they outlast a new scale.

    Attributes:
        moves: The steps, one a row.
        changes: The changes in the gradient over those steps.
        inverse: The inverse of `moves @ changes.T` without the entries where the move is the
            newer.
        lengths: Each pair's `<s, y> / <y, y>`, the step length that it suggests, or 0 for an empty
            slot. What the matrices hold for such a slot is finite, and has no effect.
        newest: The slot of the last pair. The next is always empty, so it can be written in place.
    """

    moves: jax.Array
    changes: jax.Array
    inverse: jax.Array
    lengths: jax.Array
    newest: jax.Array

    @classmethod
    def empty(cls, pairs: int, like: jax.Array) -> Self:
        slots = pairs + 1
        rows = jnp.zeros((slots, like.size), like.dtype)
        square = jnp.zeros((slots, slots), like.dtype)
        return cls(rows, rows, square, square[0], jnp.int32(0))

    def forget(self, condition: Boolean) -> "Curvature":
        """Empty every slot if `condition` holds."""
        return self.replace(lengths=jnp.where(condition, 0, self.lengths))

    def learn(
        self, move: jax.Array, change: jax.Array, scale: jax.Array, condition: jax.Array
    ) -> "Curvature":
        """Add a move of unit length and its change, if `condition` holds and they agree."""
        curvature, bend = norm(change), inner(move, change)
        cosine = divide(bend, curvature)
        use = condition & (cosine > epsilon(move) ** 0.5)
        use &= curvature < jnp.inf
        move = jnp.where(use, move * scale, 0)
        change = jnp.where(use, divide(change, curvature) / scale, 0)
        slots = jnp.arange(len(self.lengths))
        slot = (self.newest + 1) % len(slots)
        written, put = use & (slots == slot), jax.lax.dynamic_update_index_in_dim
        moves, changes = put(self.moves, move, slot, 0), put(self.changes, change, slot, 0)
        column = (written - matmul(self.inverse, matmul(moves, change))) / jnp.where(use, cosine, 1)
        column = jnp.where((written | (self.lengths > 0)) & jnp.isfinite(column), column, 0)
        # Dropping the oldest pair, which has a row but no column, leaves the rest as it is.
        empty = (slot + use) % len(slots)
        inverse = put(put(self.inverse, column, slot, 1), jnp.zeros_like(column), empty, 0)
        lengths = jnp.where(written, divide(cosine, curvature), self.lengths * (slots != empty))
        return Curvature(moves, changes, inverse, lengths, jnp.where(use, slot, self.newest))

    def solve(self, v: jax.Array, scale: jax.Array, step: jax.Array) -> jax.Array:
        """The inverse Hessian times v. It builds on the newest pair's step, or a longer `step`."""
        length = jnp.maximum(self.lengths[self.newest], step)
        held = self.lengths > 0
        first = jnp.where(held, matmul(self.inverse, matmul(self.moves, v / scale)), 0)
        rest = length * (v - matmul(first, self.changes) * scale)
        second = jnp.where(held, self.lengths * first - matmul(self.changes, rest * scale), 0)
        return rest + matmul(matmul(second, self.inverse), self.moves) / scale
