"""The rows that a quadratic program holds at their limits, in factored form."""

from typing import Self

import jax
import jax.numpy as jnp

from tvjax._core.loops import entries_at
from tvjax._core.module import Module
from tvjax._core.reductions import place_of_largest

NONE = -1


class WorkingSet(Module):
    """A basis of the space of steps, with one vector for each row in the set.

    The vector in a row's slot changes that row by 1 and no other row in the set, at the least
    cost `d' M d`. The vectors in the free slots change none, and are orthonormal in M. So every
    solve is a product with the basis, and a row enters or leaves by an update of low rank.

    This is the factorization of Goldfarb and Idnani, "A numerically stable dual method for solving
    strictly convex quadratic programs", multiplied out so that no update is a sequence of
    rotations. Its size does not depend on the number of rows.

    Attributes:
        basis: The vectors, one in each slot of the first axis.
        row_in: The row in each slot, or `NONE`.
        slot_of: The slot of each row, or `NONE`.
    """

    basis: jax.Array
    row_in: jax.Array
    slot_of: jax.Array

    @classmethod
    def empty(cls, basis: jax.Array, rows: int) -> Self:
        """The set with no rows, from a basis that is orthonormal in M."""
        return cls(basis, jnp.full(len(basis), NONE, jnp.int32), jnp.full(rows, NONE, jnp.int32))

    @property
    def used(self) -> jax.Array:
        return self.row_in != NONE

    @property
    def members(self) -> jax.Array:
        return self.slot_of != NONE

    def by_row(self, of_slots: jax.Array) -> jax.Array:
        """A value for each slot, laid out by row, with 0 for the rows outside the set."""
        return jnp.where(self.members, entries_at(of_slots, self.slot_of), 0)

    def by_slot(self, of_rows: jax.Array) -> jax.Array:
        """The inverse of `by_row`."""
        return jnp.where(self.used, entries_at(of_rows, self.row_in), 0)

    def adding(self, row: jax.Array, coordinates: jax.Array, direction: jax.Array) -> Self:
        """The set with one more row.

        Args:
            coordinates: The basis times the row's gradient.
            direction: The free vectors, combined by their coordinates.
        """
        free = jnp.where(self.used, 0, coordinates)
        square, slot = free @ free, place_of_largest(jnp.abs(free))
        length = jnp.sqrt(square)
        # A Householder reflection of the free vectors turns the one in `slot` along `direction`.
        pivot = coordinates[slot]
        mirror = direction + jnp.copysign(length, pivot) * self.basis[slot]
        mirror /= square + length * jnp.abs(pivot)
        vector = direction / square
        basis = self.basis - coordinates[:, None] * jnp.where(self.used[:, None], vector, mirror)
        return self._with(slot, vector, basis, row, slot)

    def without(self, row: jax.Array, metric: jax.Array) -> tuple[Self, jax.Array, jax.Array]:
        """The set less one of its rows. `metric` is M.

        Returns:
            That set. Then, for each unit by which the row's multiplier falls, how the minimizer
            moves, and by how much the multiplier in each slot falls.
        """
        slot = self.slot_of[row]
        vector = self.basis[slot]
        products = self.basis @ (vector @ metric)
        square = products[slot]
        shares = jnp.where(self.used, products / square, 0)
        basis = self.basis - shares[:, None] * vector
        rest = self._with(slot, vector / jnp.sqrt(square), basis, row, jnp.int32(NONE))
        return rest, vector / square, shares

    def _with(
        self, slot: jax.Array, vector: jax.Array, basis: jax.Array, row: jax.Array, held: jax.Array
    ) -> Self:
        """The set with `vector` in `slot`, and with `held` as the slot of `row`."""
        at_slot = jnp.arange(len(self.row_in), dtype=jnp.int32) == slot
        at_row = jnp.arange(len(self.slot_of), dtype=jnp.int32) == row
        return type(self)(
            jnp.where(at_slot[:, None], vector, basis),
            jnp.where(at_slot, jnp.where(held == NONE, held, row), self.row_in),
            jnp.where(at_row, held, self.slot_of),
        )
