"""The caps on the multipliers of hard rows, which decide what is violated when rows conflict."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax._core.points import divide
from tvjax.program.rows import INFINITE, Rows
from tvjax.solvers.sqp.model import Model

_DOMINANCE = 1e9
"""How many times the pull of the loss a multiplier must be before its row is given up."""
_FIRMER = 1e6
"""How many times more an equality's must be, so that equalities give way last."""
EASED = 1e-5
"""If one does, all caps fall by this factor, or its multiplier would drown the loss."""


class Caps(NamedTuple):
    """Each inequality has the same huge price for a unit of distance, and each equality a higher.

    So where the rows conflict, the answer has the least sum of distances from the equalities, then
    the least from the inequalities, and among such points the least loss.

    Attributes:
        norms: The Euclidean norm of each row's gradient at the round's first point.
        lengths: The model's there. Later ones shrink as the caps themselves curve the rows.
        price: That of an inequality. It never falls within a round.
        is_eased: Whether an equality has given way.
    """

    norms: jax.Array
    lengths: jax.Array
    price: jax.Array
    is_eased: jax.Array

    def values(self, rows: Rows) -> jax.Array:
        firmness = jnp.where(rows.lower == rows.upper, _FIRMER, 1)
        return self.price * jnp.where(self.is_eased, EASED, 1) * firmness / self.norms

    def have_set(self, y: jax.Array, rows: Rows) -> jax.Array:
        """Which multipliers are of the caps' making, and not of the loss's."""
        return rows.cones.pooled(jnp.abs(y)) * self.norms > EASED / 10 * self.price

    def after(self, yielded: jax.Array, rows: Rows) -> Self:
        """The caps after a step in which these rows gave way."""
        return self._replace(is_eased=self.is_eased | jnp.any(yielded & (rows.lower == rows.upper)))

    def revised(self, first: jax.Array, model: Model, gradient: jax.Array, rows: Rows) -> Self:
        """The caps at a new point, which may be the round's `first`."""
        caps = jax.lax.cond(first, lambda: self._first(model, gradient, rows), lambda: self)
        price = _DOMINANCE * jnp.max(jnp.abs(gradient) * caps.lengths) / jnp.min(caps.lengths)
        # A price that crept up would keep a conflict from ever being settled.
        return caps._replace(
            price=jnp.where(price > _DOMINANCE**0.5 * caps.price, price, caps.price)
        )

    def _first(self, model: Model, gradient: jax.Array, rows: Rows) -> Self:
        lengths, swing, shortest = model.lengths, model.row_lengths, jnp.min(model.lengths)
        violation = jnp.where(rows.violation < INFINITE, rows.violation, 0)
        prices = jnp.max(jnp.where(rows.is_hard, 0, rows.price) * swing)
        pull = jnp.maximum(jnp.max(jnp.abs(gradient) * lengths), prices)
        pull += model.energy * (1 + jnp.max(divide(violation, swing)))
        size = rows.cones.pooled(jnp.abs(rows.value) + violation)
        flat = jnp.where(size > 0, size, 1) / shortest
        norms = jnp.where(model.euclidean_norms > 0, model.euclidean_norms, flat)
        return self._replace(norms=norms, lengths=lengths, price=_DOMINANCE * pull / shortest)
