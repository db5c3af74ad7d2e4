"""How firmly a KKT system holds each row: its multiplier is `weights * change + offset`.

The rows of a cone pull on each other. So its head stands for the *cut* `head + tilt' tail`, whose
multiplier also acts on the tail. And the tail may *slip* along the tilt, which is a further unknown
with a curvature of its own. That keeps the system as sparse as the rows, for a cone of any length.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax.program.cones import Cones

REGULARIZATION = 1e-9
"""What the unknowns' and the rows' diagonals get, so that any order of elimination works.

It is relative to their `Balance`.
"""


class Balance(NamedTuple):
    """The size of the forces over that of the point, for each unknown and for each row."""

    unknowns: jax.Array
    rows: jax.Array

    @classmethod
    def even(cls, ratio: jax.Array | float, shape: tuple[int, int]) -> Self:
        """One ratio for a whole matrix of rows."""
        return cls(jnp.full(shape[1], ratio), jnp.full(shape[0], ratio))

    @property
    def firmest(self) -> jax.Array:
        """The weight of a row that is held at its limit."""
        return self.rows / REGULARIZATION


class Weights(NamedTuple):
    """No weight may exceed `Balance.firmest`.

    Attributes:
        rows: That of each row. Those of a tail are equal.
        tilt: An entry for each row of a tail.
        slip: The curvature of each cone's slip.
    """

    rows: jax.Array
    tilt: jax.Array
    slip: jax.Array

    @classmethod
    def plain(cls, rows: jax.Array, cones: Cones) -> Self:
        """With each row on its own."""
        return cls(rows, jnp.zeros(len(cones.tails)), jnp.ones(len(cones.heads)))

    @classmethod
    def of(cls, cones: Cones, rows: jax.Array, *of_cones: jax.Array) -> Self:
        """From those of the other rows, and the cones' tails, heads, tilts and slips."""
        tail, head, tilt, slip = of_cones
        slip = jnp.where(tail > 0, jnp.maximum(slip, REGULARIZATION * tail), 1)
        return cls(cones.merged(rows, cones.each(tail), head), tilt, slip)

    def beside(self, cones: Cones, rows: jax.Array) -> "Weights":
        """With these for the rows that are in no cone."""
        return self._replace(rows=cones.merged(rows, *cones.split(self.rows)))

    def offset(self, cones: Cones, change: jax.Array) -> jax.Array:
        """That with which the rows act as if the tails had also changed so."""
        weight, of_cut = cones.split(self.rows)
        pull, along = weight * self.tilt, cones.dot(self.tilt, change)
        slipped = cones.dot(pull, change) / (self.slip + cones.dot(pull, self.tilt))
        own = weight * change - pull * cones.each(slipped)
        return cones.merged(jnp.zeros_like(self.rows), own, of_cut * along)
