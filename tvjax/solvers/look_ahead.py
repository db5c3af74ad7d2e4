"""Solving the next round before it is seen, where the path of the minimizers has kinks.

When one entry meets or leaves a limit, every entry that f couples to it turns, which no
extrapolation of x foresees. The drift of the gradient has no such kink. So the next objective is
taken to be this one plus a linear term, the extrapolated drift, and the last few gradients of a
round go to minimizing that. This is the optimism of "Online Learning with Predictable Sequences".
"""

from typing import Self

import jax
import jax.numpy as jnp

from tvjax._core.module import Module
from tvjax.solvers.extrapolation import Extrapolator
from tvjax.solvers.predictor import Predictor

LEAST_BUDGET = 5
"""With fewer gradients a round, all are needed for the round itself."""
_SHARE = 0.4
"""The share of a round's gradients that may go to the next. More would cost `solution` too much."""
_NOISE = 0.5
"""A path whose extrapolation misses by more than this is mostly noise, as its drift would be."""
_KINKED = 1e-4
"""One whose extrapolation misses by more than this had kinks lately, even if it is free now."""
_READY = 3
"""The rounds in a row that must be measured before a drift can be predicted."""
_EASIER = 3
"""The drift must be this many times easier to predict than the path, to be worth the gradients."""
_TRIAL, _REST = 8, 400
"""If it is not after this many predictions, it is not measured again for this many rounds."""


class LookAhead(Module):
    """The drift of the gradient from one objective to the next.

    It is known if a round's last search ends with an evaluation at the next round's first point.

    Attributes:
        drift: The drifts so far.
        gradient: That of the last objective at the prediction.
        streak: The rounds in a row in which it was taken, up to `_READY`.
        rest: The rounds that are to pass before it is taken again.
    """

    drift: Extrapolator
    gradient: jax.Array
    streak: jax.Array
    rest: jax.Array

    @classmethod
    def start(cls, x: jax.Array) -> Self:
        return cls(Extrapolator.start(x), jnp.zeros_like(x), jnp.int32(0), jnp.int32(0))

    def barred(self) -> Self:
        """For a round with new coordinates or its own g. The next will have them too."""
        return self.replace(streak=0 * self.streak, rest=jnp.maximum(self.rest, 1))

    def plan(self, predictor: Predictor, budget: int) -> jax.Array:
        """How many of a round's gradients go to the next: none, one to measure, or their share."""
        is_ready = (self.streak == _READY) & (self.drift.predictions > _TRIAL)
        miss, pays = predictor.path.miss, is_ready & self._pays(predictor)
        has_kinks = jnp.any(predictor.subgradient != 0) | (pays & (miss > _KINKED))
        is_wanted = has_kinks & (miss < _NOISE) & (self.rest == 0)
        return jnp.where(is_wanted, jnp.where(pays, jnp.int32(_SHARE * budget), 1), 0)

    def after(self, gradient: jax.Array, predictor: Predictor) -> Self:
        """Take in this round's gradient at its first point."""
        change, old = gradient - self.gradient, self.drift
        drift = jax.lax.cond(
            (self.streak > 0) & jnp.all(jnp.isfinite(change)),
            lambda: old.after(change, 1 / predictor.scale, gradient),
            old.interrupted,
        )
        gives_up = (old.predictions > _TRIAL) & ~self._pays(predictor)
        record = jnp.where(self.streak == _READY, drift.record, old.record)
        return self.replace(
            drift=drift.replace(record=jnp.where(gives_up, 0, record)),
            rest=jnp.where(gives_up, _REST, jnp.maximum(self.rest - 1, 0)),
        )

    def measured(self, gradient: jax.Array, is_measured: jax.Array) -> Self:
        streak = jnp.where(is_measured, jnp.minimum(self.streak + 1, _READY), 0)
        return self.replace(gradient=gradient, streak=streak)

    def _pays(self, predictor: Predictor) -> jax.Array:
        return _EASIER * self.drift.miss < predictor.path.miss
