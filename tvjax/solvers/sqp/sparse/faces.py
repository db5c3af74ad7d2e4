"""Newton's step for the cones, on the faces that a guess of the multipliers points to.

See Kanzow, Ferenczi and Fukushima, "On the Local Convergence of Semismooth Newton Methods for
Linear and Nonlinear Second-Order Cone Programs Without Strict Complementarity".
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax.program.cones import Cones
from tvjax.solvers.sqp.sparse.weights import Balance, Weights
from tvjax.solvers.sqp.subproblem import Limits

_DRIFT = 1e-3
"""A factor is kept until the weights change by this share. It then gains three digits a turn."""


class Aim(NamedTuple):
    """What the cones ask of a turn: `y_new = y + weights * (change + missed)`.

    Other rows keep their multipliers, and have no weight.
    """

    y: jax.Array
    missed: jax.Array
    weights: Weights

    @classmethod
    def of(cls, limits: Limits, y: jax.Array, value: jax.Array, balance: Balance) -> Self:
        """The multipliers become admissible, and the rows aim for the face of those."""
        cones, none = limits.cones, jnp.zeros_like(y)
        face = cones.face(y, value, limits.upper, limits.cap, balance.rows)
        penalty, firmness = (cones.split(part)[1] for part in (balance.rows, balance.firmest))
        tail, head = cones.split(cones.excess(value, limits.upper))
        along = cones.dot(face.direction, tail)
        across = jnp.where(cones.each(face.head > 0), tail - cones.each(along) * face.direction, 0)
        of_tails = jnp.where(face.sticks, firmness, jnp.minimum(penalty * face.bend, firmness))
        of_heads = jnp.where(face.holds, firmness, 0)
        return cls(
            face.among(y),
            cones.merged(none, across, jnp.where(face.holds, head + along, 0)),
            Weights.of(cones, none, of_tails, of_heads, face.direction, 0 * along),
        )

    def has_left(self, old: Weights, cones: Cones) -> jax.Array:
        """Whether the weights of any cone are too far from these for their factor to serve."""
        before, now = (jnp.concatenate(cones.split(one.rows)) for one in (old, self.weights))
        turned = jnp.abs(self.weights.tilt - old.tilt) > _DRIFT
        return turned.any() | jnp.any(jnp.abs(now - before) > _DRIFT * (now + before))

    def offset(self, y: jax.Array, weights: Weights, cones: Cones) -> tuple[jax.Array, jax.Array]:
        """The tails' and the heads' for `SparseModel.solve`, in a step from the multipliers y."""
        (tail, head), of_cut = cones.split(weights.rows * self.missed), cones.split(self.y - y)[1]
        return tail + cones.split(self.y - y)[0] - weights.tilt * cones.each(of_cut), head + of_cut
