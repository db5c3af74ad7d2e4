"""What an error is compared with: the terms of the sum that it is an error in.

Sizes come from products with fixed vectors that look random, so they need no matrix. They are free
of units, and none is taken from a limit.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax._core.points import divide
from tvjax.linalg.probes import probes
from tvjax.program.evaluation import Evaluation, Evaluator
from tvjax.program.rows import Rows

_UNLIKE = 1e6
"""No length is believed to exceed the point's largest entry by more than this factor."""
_PROBES = 4
"""A mean of this many is ten times too low in about one sum of ten thousand."""


class Sizes(NamedTuple):
    """The sizes of a problem's conditions at a point z, with the multipliers y.

    Attributes:
        terms: Those of each entry of the Lagrangian's gradient: `|grad f| + |H| |z| + |J'| |y|`.
        row_terms: Those of each row: `|value| + |J| |z|`.
        reach: For each unknown, its own size and a typical one.
        turn: `|H| reach`.
        swing: `|J| reach`.
        value: F, with the prices of soft rows.
        linear: The first-order terms of F in z.
        quadratic: The second-order ones.
        eps: The user's precision.
    """

    terms: jax.Array
    row_terms: jax.Array
    reach: jax.Array
    turn: jax.Array
    swing: jax.Array
    value: jax.Array
    linear: jax.Array
    quadratic: jax.Array
    eps: float

    @classmethod
    def at(
        cls, problem: Evaluator, at: Evaluation, rows: Rows, y: jax.Array, lengths: jax.Array
    ) -> Self:
        """`lengths` has a typical size for each unknown, which only round-off is judged by."""
        own = jnp.abs(at.z)
        # Some entry is as large as its length, or the lengths are those of another point.
        fitted = lengths * jnp.minimum(jnp.max(divide(own, lengths)), 1)
        reach = own + jnp.where(own.any(), jnp.minimum(fitted, _UNLIKE * jnp.max(own)), lengths)
        moves = jnp.vstack([size * probes(_PROBES, own) for size in (own, reach)])
        products = jax.vmap(lambda v: problem.products(at, y, v))(moves)
        moves, curved, moved = (
            both.reshape(2, _PROBES, both.shape[1]) for both in (moves, *products)
        )

        def pulls() -> jax.Array:
            forces = jax.vmap(lambda u: problem.forces(at, u))(y * probes(_PROBES, y))
            return jnp.abs(forces).mean(0)

        (bend, turn), (change, swing) = jnp.abs(curved).mean(1), jnp.abs(moved).mean(1)
        row_terms, swing = map(rows.cones.pooled, (jnp.abs(at.value) + change, swing))
        penalty = problem.penalty(at.z)
        paid = jnp.where(rows.is_hard, 0, jnp.abs(y)) @ row_terms + jnp.abs(penalty)
        return cls(
            jnp.abs(at.gradient) + bend + jax.lax.cond(y.any(), pulls, lambda: jnp.zeros_like(own)),
            row_terms,
            reach,
            turn,
            swing,
            value=at.loss + penalty + rows.charge,
            linear=jnp.abs(at.gradient) @ own + paid,
            quadratic=jnp.abs(jnp.sum(moves[0] * curved[0], axis=1)).mean(),
            eps=problem.eps,
        )

    @property
    def energy(self) -> jax.Array:
        """The size of F. A constant in F makes its value too large, and an offset its terms."""
        return jnp.minimum(jnp.abs(self.value), self.quadratic) + self.eps * jnp.abs(self.value)

    @property
    def spread(self) -> jax.Array:
        """The share of the point's size that is not an offset, going by the terms of F.

        An offset multiplies the linear terms by itself, and the quadratic ones by its square. A
        linear F has no size of its own, and gets 0.
        """
        terms = self.linear, self.quadratic
        return divide(jnp.minimum(*terms), jnp.maximum(*terms))


def share(errors: jax.Array, sizes: jax.Array | float) -> jax.Array:
    """The largest error over its size, from 0 to 1. It is 1 if any is NaN."""
    shares = jnp.where(errors <= 0, 0, errors / jnp.maximum(errors, sizes))
    return jnp.max(jnp.where(shares <= 1, shares, 1), initial=0)
