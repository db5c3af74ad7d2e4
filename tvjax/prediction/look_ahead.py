"""Solving the next round before it is seen, where the path of the minimizers has kinks.

When one entry meets or leaves a limit, every entry that f couples to it turns, which no
extrapolation of x foresees. The drift of the gradient has no such kink. So the next objective is
taken to be this one plus a linear term, the extrapolated drift, and a second search minimizes that.
This is the optimism of "Online Learning with Predictable Sequences".
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax._core.module import Module, static
from tvjax._core.points import all_finite, divide, select
from tvjax._core.reductions import norms
from tvjax.prediction.extrapolation import Extrapolator
from tvjax.prediction.predictor import Predictor
from tvjax.solvers.quasi_newton.secant import Evaluation


class Tilt(NamedTuple):
    """What the next objective is expected to add to this one.

    That is `slope' d + stiffness' d^2 / 2`, for the way d from `center`.
    """

    slope: jax.Array
    stiffness: jax.Array
    center: jax.Array

    def gradient(self, x: jax.Array) -> jax.Array:
        return self.slope + self.stiffness * (x - self.center)

    def added_to(self, at: Evaluation) -> Evaluation:
        gradient = self.gradient(at.x)
        rise = jnp.sum((self.slope + gradient) / 2 * (at.x - self.center))
        return at.replace(value=at.value + rise, gradient=at.gradient + gradient)


class LookAhead(Module):
    """The drift of the gradient from one objective to the next.

    It is known if a round's last search ends with an evaluation at the next round's first point.

    Attributes:
        drift: The drifts so far.
        gradient: That of the last objective at the prediction, if it `is_measured`.
        is_barred: Whether the round has new coordinates or its own g. The next will have them too.
        misses: A path that misses by more than the first had kinks lately, even if it is free now.
            Beyond the second it is mostly noise, as its drift would be.
        easier: The drift must be this many times easier to predict than the path.
        stiffness: That of the proximal term, over the ratio of the drift's error to the path's.
    """

    drift: Extrapolator
    gradient: jax.Array
    is_measured: jax.Array
    is_barred: jax.Array
    misses: tuple[float, float] = static(default=(1e-4, 0.5))
    easier: float = static(default=3.0)
    stiffness: float = static(default=0.2)

    @classmethod
    def start(cls, x: jax.Array) -> Self:
        no = jnp.asarray(False)
        return cls(Extrapolator.start(x), jnp.zeros_like(x), no, no)

    def plan(self, predictor: Predictor, most: int) -> jax.Array:
        """The gradients for the next round: none, one to measure the drift, or the `most`."""
        miss = predictor.path.miss
        pays = self.is_measured & (self.easier * self.drift.miss < miss)
        has_kinks = predictor.subgradient.any() | (self.is_measured & (miss > self.misses[0]))
        is_wanted = has_kinks & (miss < self.misses[1]) & ~self.is_barred
        return jnp.where(is_wanted, jnp.where(pays, jnp.int32(most), min(most, 1)), 0)

    def after(self, gradient: jax.Array, scale: jax.Array) -> Self:
        """Take in this round's gradient at its first point."""
        change = gradient - self.gradient
        drift = jax.lax.cond(
            self.is_measured & ~self.is_barred & all_finite(change),
            lambda: self.drift.after(change, 1 / scale),
            lambda: Extrapolator.start(change),
        )
        return self.replace(drift=drift, is_barred=jnp.asarray(False))

    def tilt(self, predictor: Predictor, x: jax.Array) -> Tilt:
        """The extrapolated drift, and a proximal term that bounds the search where f is flat."""
        slope, scale = self.drift.next_change, predictor.scale
        drift, moved = norms(slope * scale, predictor.path.differences[0] / scale)
        # x may be at rest in a corner of g, and then leave it as fast as the drift pushes.
        curvature = divide(drift, jnp.maximum(moved, predictor.step * drift))
        curvature *= jnp.sqrt(divide(self.drift.miss, predictor.path.miss))
        return Tilt(slope, self.stiffness * curvature / scale / scale, x)

    def measured(self, best: Evaluation, tilt: Tilt) -> Self:
        """With the end of the search on this tilt, which is not finite if there was none."""
        is_measured = best.value < jnp.inf
        gradient = select(is_measured, best.gradient - tilt.gradient(best.x), self.gradient)
        return self.replace(gradient=gradient, is_measured=is_measured)
