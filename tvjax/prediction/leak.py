"""The one rule for flat directions: the predictor leaks, and more so when x has gathered speed.

Where f is flat, no search corrects a prediction, so any motion confirms itself. If the flat
directions turn, x slides out along them ever faster, as a bead does on a spinning rod. A leak moves
each pole of the predictor inside the unit circle, as bandwidth expansion does in speech coding, and
so draws x back. Its rate is in proportion to that of x, so it costs a constant factor and no order.
"""

import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.module import Module, static
from tvjax._core.points import divide
from tvjax._core.reductions import matmul, norms
from tvjax.prediction.extrapolation import TERMS, Extrapolator

_LAGS = np.arange(TERMS + 1)
_DELAYS = np.array([[(-1) ** j * math.comb(lag, j) for j in _LAGS] for lag in _LAGS])
"""From a point and its backward differences to the last points. It is its own inverse."""


class Leak(Module):
    """The pull on the next prediction, and what it is measured against.

    The *rate* of x is its move over its distance from `home`.

    Attributes:
        home: Where x was once its path had settled.
        usual: The last move that was taken to be the minimizer's own.
        strain: The sum of the rates since x was last below thrice that speed.
        pull: What the leak adds to the next prediction.
        firmness: The leak's rate for each pole, over that of x, at the usual speed. It grows with
            the log of the speed, past the 0.64 that holds x against a direction that turns.
        fastest: The most times the usual speed that count.
        strongest: The longest pull, over the path's usual error.
        patience: The strain by which any speed along flat directions would have leaked away.
    """

    home: jax.Array
    usual: jax.Array
    strain: jax.Array
    pull: jax.Array
    firmness: float = static(default=0.2)
    fastest: float = static(default=30.0)
    strongest: float = static(default=30.0)
    patience: float = static(default=20.0)

    @classmethod
    def start(cls, x: jax.Array) -> Self:
        return cls(x, jnp.zeros_like(x), jnp.zeros((), x.dtype), jnp.zeros_like(x))

    def after(self, path: Extrapolator, x: jax.Array, scale: jax.Array) -> Self:
        """Take in the last move of a path that has reached x. Lengths are in units of `scale`."""
        is_new, move = path.age <= path.window, path.next_change
        home = jnp.where(is_new, x, self.home)
        usual = jnp.where(is_new | (self.strain > self.patience), move, self.usual)
        pace, before, away = norms(move / scale, usual / scale, (x - home) / scale)
        # A path that passes by its home has not grown fast.
        own = jnp.minimum(divide(pace, jnp.maximum(away, path.window / 2 * before)), 1 / TERMS)
        # A motion that confirms itself is easy to predict, unlike the way back from a jump.
        faster = jnp.where(path.miss < 1 / 3, divide(pace, before, jnp.inf), 1)
        faster = jnp.clip(faster, 1, self.fastest)
        # At the usual speed only a high order needs a leak, as it sums up round-off many times.
        need = jnp.maximum(path.weights[2], 0) + jnp.log(faster)
        rate = self.firmness * need * (1 + jnp.sum(path.weights)) * own

        pull = _pull(path, x - home, jnp.minimum(rate, 1 / 2))
        pull *= jnp.minimum(divide(self.strongest * path.usual[-1], norms(pull / scale)[0]), 1)
        strain = jnp.where(faster > 3, self.strain + own, 0)
        return self.replace(home=home, usual=usual, strain=strain, pull=pull)


def _pull(path: Extrapolator, away: jax.Array, rate: jax.Array) -> jax.Array:
    """The change in the prediction if the point of n rounds ago counts `(1 - rate)**n` as much."""
    delays, lags = jnp.asarray(_DELAYS, away.dtype), jnp.asarray(_LAGS + 1, away.dtype)
    of_points = matmul(jnp.append(1, path.weights), delays)
    weights = matmul(of_points * jnp.expm1(lags * jnp.log1p(-rate)), delays)
    return weights[0] * away + matmul(weights[1:], path.differences)
