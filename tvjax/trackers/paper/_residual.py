"""The residual that the paper's trackers report."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from tvjax._core.points import divide, flatten
from tvjax._core.reductions import norms
from tvjax.trackers._gradients import Sample
from tvjax.trackers.base import S
from tvjax.trackers.smooth import SmoothTracker


class PaperTracker(SmoothTracker[S]):
    """A tracker whose residual is the relative length of a PG step from its last gradient."""

    def reviewed_state(self, state: S, samples: Sequence[Sample]) -> S:
        state = super().reviewed_state(state, samples)
        if not samples:  # A subclass may keep all of its gradients inside a loop.
            return state
        x, _, gradient = samples[-1]
        step, unflatten = 1 / self.smoothness, ravel_pytree(state.x)[1]
        ahead = flatten(self.g.prox(unflatten(x - step * gradient), step))
        length, *sizes = norms(ahead - x, x, ahead)
        residual = jax.lax.stop_gradient(divide(length, jnp.maximum(*sizes)))
        return state.replace(info=state.info.replace(residual=residual))
