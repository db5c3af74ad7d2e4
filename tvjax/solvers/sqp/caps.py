"""The caps on the multipliers of hard rows, which decide what is violated when rows conflict."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax._core.points import divide
from tvjax.program.rows import INFINITE, Rows
from tvjax.solvers.sqp.model import Model

_DOMINANCE = 1e9
"""How many times the pull of the loss a multiplier must be before its row is given up."""


class Caps(NamedTuple):
    """Each hard row has the same huge price for a unit of distance from its limit.

    So where the rows conflict, the answer has the least sum of those distances, and among such
    points the least loss.

    Attributes:
        norms: The Euclidean norm of each row's gradient at the round's first point.
        price: The price. It never falls within a round.
    """

    norms: jax.Array
    price: jax.Array

    @property
    def values(self) -> jax.Array:
        return self.price / self.norms

    def revised(self, first: jax.Array, model: Model, gradient: jax.Array, rows: Rows) -> Self:
        """The caps at a new point, which may be the round's `first`."""
        shortest = jnp.min(model.lengths)
        way = divide(jnp.where(rows.violation < INFINITE, rows.violation, 0), model.row_lengths)
        prices = jnp.max(jnp.where(rows.is_hard, 0, rows.price) * model.row_lengths)
        pull = jnp.maximum(jnp.max(jnp.abs(gradient) * model.lengths), prices)
        # Later models hold the curvature of the rows, which grows with the caps themselves.
        pull += jnp.where(first, model.energy * (1 + jnp.max(way)), 0)
        flat = jnp.where(rows.leaf_size > 0, rows.leaf_size, 1) / shortest
        norms = jnp.where(model.euclidean_norms > 0, model.euclidean_norms, flat)
        price = _DOMINANCE * pull / shortest
        # A price that crept up would keep a conflict from ever being settled.
        outgrown = first | (price > _DOMINANCE**0.5 * self.price)
        return type(self)(
            jnp.where(first, norms, self.norms), jnp.where(outgrown, price, self.price)
        )
