"""Extrapolation whose weights are fitted to how the answer has moved."""

from typing import Self

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from tvjax._core.module import Module
from tvjax._core.points import Scalar, divide, epsilon, select
from tvjax._core.reductions import norms, sums

_FORGETTING = 0.95
_LEAK = 0.998
"""Along a direction where f is flat, a prediction confirms itself. This lets it die out."""


class Predictor(Module):
    """The next move as `a * move + b * untried`, by least squares with both weights in [0, 1].

    `a` goes to 1 on smooth drift and to 0 on noise. A second difference would fit smooth drift
    better, but it makes the point accelerate along flat directions.

    Attributes:
        move: The last move.
        untried: The quasi-Newton step that there was no evaluation left to try.
        moments: Fading sums of the products of those two, with each other and with the next move.
        weights: `a` and `b`.
        pace: The length of the last move, before it was limited.
    """

    move: jax.Array
    untried: jax.Array
    moments: jax.Array
    weights: jax.Array
    pace: Scalar

    @classmethod
    def start(cls, x: jax.Array) -> Self:
        return cls(jnp.zeros_like(x), jnp.zeros_like(x), jnp.zeros(5), jnp.zeros(2), 0.0)

    @property
    def next_move(self) -> jax.Array:
        return self.weights[0] * self.move + self.weights[1] * self.untried

    def after(self, move: jax.Array, untried: jax.Array, x: jax.Array) -> "Predictor":
        """Refit with the move that came to x, and take the features for the next."""
        pace, reach, size = norms(move, untried, x)
        # Each round counts alike, whatever its size, so one jump cannot rule the fit.
        terms = jnp.maximum(pace, self.pace), self.move, self.untried, move
        # The direction of a move that is round-off has no derivative worth following.
        resting = terms[0] <= epsilon(x) ** 0.75 * size
        scale, *vectors = select(resting, stop_gradient(terms), terms)
        m, u, t = (divide(vector, scale) for vector in vectors)
        moments = _FORGETTING * self.moments + jnp.stack(sums(m * m, m * u, u * u, m * t, u * t))
        mm, mu, uu, mt, ut = moments
        # One sweep of coordinate descent, from the last round's fit.
        a = jnp.clip(_LEAK * (mt - self.weights[1] * mu) / (mm + epsilon(x)), 0, 1)
        b = stop_gradient(jnp.clip(divide(ut - a * mu, uu), 0, 1))

        # A jump is not a trend: nothing is extrapolated beyond twice the pace before it.
        limit = jnp.minimum(pace, 2 * self.pace)
        move *= stop_gradient(divide(limit, pace))
        untried *= stop_gradient(jnp.minimum(divide(limit, reach), 1))
        return Predictor(move, untried, moments, jnp.stack([a, b]), pace)
