"""Extrapolation whose weights are fitted to how the answer has moved."""

from typing import Self

import jax
import jax.numpy as jnp

from tvjax._module import Module
from tvjax._points import Scalar, divide, matmul
from tvjax._reductions import norms

_FORGETTING = 0.95


class Predictor(Module):
    """Least squares for the next move, with each weight in [0, 1].

    The weights go to 1 on smooth drift, and to 0 on noise.

    Attributes:
        features: Three rows: the last move, its change from the move before, and the quasi-Newton
            step that there was no evaluation left to try.
        moments: The fading sums of `features @ [features, next move].T`.
        weights: The fit.
        pace: The length of the last move.
    """

    features: jax.Array
    moments: jax.Array
    weights: jax.Array
    pace: Scalar

    @classmethod
    def start(cls, x: jax.Array) -> Self:
        return cls(jnp.zeros((3, x.size)), jnp.zeros((3, 4)), jnp.zeros(3), 0.0)

    @property
    def next_move(self) -> jax.Array:
        return matmul(self.weights, self.features)

    def after(self, move: jax.Array, untried: jax.Array) -> "Predictor":
        """Refit with the move that came, and take the features for the next."""
        *sizes, pace, reach = norms(*self.features, move, untried)
        # Each round counts alike, whatever its size, so one jump cannot rule the fit.
        rows = divide(jnp.vstack([self.features, move]), jnp.max(jnp.stack([*sizes, pace])))
        moments = _FORGETTING * self.moments + jnp.sum(rows[:3, None] * rows, axis=-1)

        def improve(j: jax.Array, weights: jax.Array) -> jax.Array:
            row = moments[j % 3]
            best = weights + divide(row[3] - jnp.sum(row[:3] * weights), row[j % 3])
            return jnp.where(jnp.arange(3) == j % 3, jnp.clip(best, 0, 1), weights)

        # Two sweeps of coordinate descent, from the last round's fit.
        weights = jax.lax.fori_loop(0, 6, improve, self.weights)

        # A jump is not a trend: nothing is extrapolated beyond twice the pace before it.
        limit = jnp.minimum(pace, 2 * self.pace)
        move *= divide(limit, pace)
        untried *= jnp.minimum(divide(limit, reach), 1)
        features = jnp.stack([move, move - self.features[0], untried])
        return Predictor(features, moments, weights, pace)
