"""The state of a tracker that predicts with `prediction/predictor.py`."""

from collections.abc import Callable
from typing import Self

import jax
from jax.flatten_util import ravel_pytree

from tvjax._core.points import flatten
from tvjax._core.types import Point
from tvjax.convex.base import Convex
from tvjax.prediction.predictor import Predictor
from tvjax.trackers.constrained import ConstrainedState


class PredictorState(ConstrainedState):
    """What `Adaptive` and `Newton` keep in order to predict.

    Attributes:
        predictor: Working memory, which may change from one release to the next.
    """

    predictor: Predictor

    def shifted(self, move: Callable[[Point], Point]) -> Self:
        unflatten = ravel_pytree(self.x)[1]
        predictor = self.predictor.shifted(lambda x: flatten(move(unflatten(x))))
        return super().shifted(move).replace(predictor=predictor)

    def predicted_in(self, g: Convex) -> Self:
        x, unflatten = ravel_pytree(self.x)
        predictor, x = self.predictor.again(x, g, self.x)
        return self.replace(x=unflatten(x), predictor=predictor)

    def answered(self, solution: jax.Array, predictor: Predictor, x: jax.Array, g: Convex) -> Self:
        """The state after a round, from flat points of which only `solution` has a derivative."""
        unflatten = ravel_pytree(self.x)[1]
        predictor, x = predictor.with_derivative(x, self.predictor, solution, g, self.x)
        return self.replace(x=unflatten(x), solution=unflatten(solution), predictor=predictor)
