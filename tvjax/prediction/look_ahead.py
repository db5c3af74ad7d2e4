"""Solving the next round before it is seen, where the path of the minimizers has kinks.

When one entry meets or leaves a limit, every entry that f couples to it turns, which no
extrapolation of x foresees. The drift of the gradient has no such kink. So the next objective is
taken to be this one plus a linear term, the extrapolated drift, and the last few gradients of a
round go to minimizing that. This is the optimism of "Online Learning with Predictable Sequences".

Where f is flat, any error in that term would send x far. So a proximal term holds it back.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.module import Module
from tvjax._core.points import divide
from tvjax._core.reductions import norms, sums
from tvjax.prediction.extrapolation import Extrapolator
from tvjax.prediction.predictor import Predictor
from tvjax.solvers.quasi_newton.secant import Evaluation

LEAST_BUDGET = 5
"""With fewer gradients a round, all are needed for the round itself."""
_SHARE = 0.5
"""The share of a round's gradients that may go to the next. More would cost `solution` too much."""
_NOISE = 0.5
"""A path whose extrapolation misses by more than this is mostly noise, as its drift would be."""
_KINKED = 1e-4
"""One whose extrapolation misses by more than this had kinks lately, even if it is free now."""
_READY = 3
"""The rounds in a row that must be measured before a drift can be predicted."""
_EASIER = 3
"""The drift must be this many times easier to predict than the path, to be worth the gradients."""
_SOONEST, _TRIAL = 3, 8
"""It is used after this many predictions if it is, and given up after this many if it is not."""
_FORGIVEN = 1.5
"""The first two come before the rules have been judged, so their misses do not count."""
_FIRST_REST, _LONGEST_REST = 25, 400
"""The rounds for which it is then not measured. They double each time, as one trial may mislead."""
_STIFFNESS = 0.2
"""The drift's usual error moves x along a flat direction by the path's usual error over this."""


class Tilt(NamedTuple):
    """What the next objective is expected to add to this one.

    That is `slope' d + stiffness' d^2 / 2`, for the way d from `center`.
    """

    slope: jax.Array
    stiffness: jax.Array
    center: jax.Array

    @classmethod
    def none(cls, x: jax.Array) -> Self:
        return cls(jnp.zeros_like(x), jnp.zeros_like(x), x)

    def gradient(self, x: jax.Array) -> jax.Array:
        return self.slope + self.stiffness * (x - self.center)

    def added_to(self, at: Evaluation) -> Evaluation:
        gradient = self.gradient(at.x)
        (rise,) = sums((self.slope + gradient) / 2 * (at.x - self.center))
        return at.replace(value=at.value + rise, gradient=at.gradient + gradient)


class LookAhead(Module):
    """The drift of the gradient from one objective to the next.

    It is known if a round's last search ends with an evaluation at the next round's first point.

    Attributes:
        drift: The drifts so far.
        gradient: That of the last objective at the prediction.
        streak: The rounds in a row in which it was taken, up to `_READY`.
        rest: The rounds that are to pass before it is taken again.
        next_rest: Those of the next rest.
    """

    drift: Extrapolator
    gradient: jax.Array
    streak: jax.Array
    rest: jax.Array
    next_rest: jax.Array

    @classmethod
    def start(cls, x: jax.Array) -> Self:
        zero = jnp.int32(0)
        return cls(Extrapolator.start(x), jnp.zeros_like(x), zero, zero, zero + _FIRST_REST)

    def barred(self) -> Self:
        """For a round with new coordinates or its own g. The next will have them too."""
        return self.replace(streak=0 * self.streak, rest=jnp.maximum(self.rest, 1))

    def plan(self, predictor: Predictor, budget: int) -> jax.Array:
        """How many of a round's gradients go to the next: none, one to measure, or their share."""
        is_ready = (self.streak == _READY) & (self.drift.predictions > _SOONEST)
        miss, pays = predictor.path.miss, is_ready & self._pays(predictor)
        has_kinks = jnp.any(predictor.subgradient != 0) | ((self.streak > 0) & (miss > _KINKED))
        is_wanted = has_kinks & (miss < _NOISE) & (self.rest == 0)
        return jnp.where(is_wanted, jnp.where(pays, jnp.int32(_SHARE * budget), 1), 0)

    def after(self, gradient: jax.Array, predictor: Predictor, last_scale: jax.Array) -> Self:
        """Take in this round's gradient at its first point."""
        change, unit = gradient - self.gradient, 1 / predictor.scale
        old = self.drift.rescaled(1 / last_scale, unit)
        drift = jax.lax.cond(
            (self.streak > 0) & jnp.all(jnp.isfinite(change)),
            lambda: old.after(change, unit, gradient),
            old.interrupted,
        )
        gives_up = (old.predictions > _TRIAL) & ~self._pays(predictor)
        record = jnp.where(self.streak == _READY, drift.record, old.record)
        record = jnp.where(old.predictions < _FORGIVEN, record * np.array([0, 1], np.int32), record)
        return self.replace(
            drift=drift.replace(record=jnp.where(gives_up, 0, record)),
            rest=jnp.where(gives_up, self.next_rest, jnp.maximum(self.rest - 1, 0)),
            next_rest=jnp.minimum((1 + gives_up) * self.next_rest, _LONGEST_REST),
        )

    def tilt(self, predictor: Predictor, x: jax.Array) -> Tilt:
        """The extrapolated drift, with a proximal term at the prediction x."""
        drift, pace = self.pace(predictor)
        curvature = divide(drift, pace) * jnp.sqrt(divide(self.drift.miss, predictor.path.miss))
        stiffness = _STIFFNESS * curvature / predictor.scale / predictor.scale
        return Tilt(self.drift.next_change, stiffness, x)

    def pace(self, predictor: Predictor) -> tuple[jax.Array, jax.Array]:
        """The scaled length of the next drift, and that of a move which would be no surprise.

        x may be at rest in a corner of g, and then leave it as fast as the drift pushes.
        """
        scale = predictor.scale
        drift, moved = norms(self.drift.next_change * scale, predictor.last_move / scale)
        return drift, jnp.maximum(moved, predictor.step * drift)

    def measured(self, gradient: jax.Array, is_measured: jax.Array) -> Self:
        streak = jnp.where(is_measured, jnp.minimum(self.streak + 1, _READY), 0)
        return self.replace(gradient=gradient, streak=streak)

    def _pays(self, predictor: Predictor) -> jax.Array:
        return _EASIER * self.drift.miss < predictor.path.miss
