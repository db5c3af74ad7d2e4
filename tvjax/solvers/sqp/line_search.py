"""How much of a step to take, where the loss or the rows are not what the model expects."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax._core.points import divide
from tvjax.solvers.secant import RESOLUTION
from tvjax.solvers.sqp.evaluation import Evaluation
from tvjax.solvers.sqp.model import Model
from tvjax.solvers.sqp.optimality import Optimality
from tvjax.solvers.sqp.qp import Limits

_SUFFICIENT = 0.1
"""The Lagrangian must fall by this share of what its slope promises, as in Armijo's rule."""
_TO_BOUNDARY = 0.9
"""A first trial that is not finite may lie on a barrier, and the next stops just short of it."""
_SHORT = 0.1
"""A step that the loss cuts to less than this share shows the Hessian to be of little use."""


class Line(NamedTuple):
    """A step from the best point, and the trials along it.

    Attributes:
        d: The full step.
        pull: `M d`, which is minus the gradient of the Lagrangian at the step's multipliers.
        held: Whether the curvature that was added to the Hessian limits the step more than it does.
        share: How much of the step the present trial takes.
        failures: The trials that were rejected.
        overshot: Whether the loss, and not the rows, rejected the last.
    """

    d: jax.Array
    pull: jax.Array
    held: jax.Array
    share: jax.Array
    failures: jax.Array
    overshot: jax.Array

    @classmethod
    def along(cls, d: jax.Array, model: Model) -> Self:
        pull = model.metric @ d
        held = d @ pull > 2 * (d @ (model.hessian @ d))
        return cls(d, pull, held, jnp.ones(()), jnp.int32(0), jnp.asarray(False))

    def judge(
        self,
        old: Evaluation,
        new: Evaluation,
        y: jax.Array,
        model: Model,
        limits: Limits,
        scales: Optimality,
        eps: float,
    ) -> tuple[jax.Array, Self]:
        """Whether to accept the trial `new`, and the line with the next share to try if not.

        The test is on the Lagrangian at the step's own multipliers y. A penalty function would
        reject good steps along a curved row, which is known as the Maratos effect.
        """
        move, round_off = new.z - old.z, RESOLUTION * eps
        rise = new.loss - old.loss - old.gradient @ move
        # Where the values are too close to tell, the gradients still can.
        blind = eps**0.5 * (jnp.abs(old.loss) + scales.terms @ jnp.abs(old.z))
        by_slopes = (new.gradient - old.gradient) @ move / 2
        rise = jnp.where(jnp.abs(rise) > blind, rise, by_slopes)
        rise -= round_off * (scales.terms + jnp.abs(new.gradient)) @ jnp.abs(move)

        expected = old.value + model.matrix @ move
        sizes = scales.row_sizes + jnp.abs(old.value) + model.matrix_sizes @ jnp.abs(move)
        bend = jnp.where(jnp.abs(new.value - expected) > round_off * sizes, new.value - expected, 0)
        promised = jnp.maximum(self.pull @ move, 0)
        excess = rise + y @ bend
        # A row without a multiplier is not in the Lagrangian, and may not be left far behind.
        unexpected = _violation(new.value, limits) - _violation(expected, limits)
        reach = jnp.maximum(sizes, jnp.abs(jnp.clip(new.value, limits.lower, limits.upper)))
        stray = jnp.max(jnp.where((bend != 0) & (limits.cap > 0), divide(unexpected, reach), 0))

        falls = excess <= (1 - _SUFFICIENT) * promised
        best = jnp.minimum(
            jnp.where(falls, 1, promised / excess / 2), jnp.maximum(stray, 1) ** -0.5
        )
        # Each failure cuts more, since the step may be too long by many orders of magnitude.
        cut = jnp.clip(best, 0.1 ** (self.failures + 1), 0.5 ** (self.failures + 1))
        cut = jnp.where(
            new.is_finite, cut, jnp.where(self.failures == 0, _TO_BOUNDARY, 0.25**self.failures)
        )
        return new.is_finite & falls & (stray <= 1), self._replace(
            share=self.share * cut,
            failures=self.failures + 1,
            overshot=~(rise <= (1 - _SUFFICIENT) * promised),
        )

    def damping_after(self, damping: jax.Array, model: Model) -> jax.Array:
        """The damping for the next model, once a trial is accepted: Levenberg and Marquardt's rule.

        After a step that was cut short, it is that which would have made the step as short.
        """
        natural = model.energy * jnp.sum((self.d / model.lengths) ** 2)
        raised = damping + divide(self.d @ self.pull, natural * self.share)
        lowered = jnp.where(self.held, damping / 10, 0)
        return jnp.where(self.overshot & (self.share < _SHORT), raised, lowered)


def _violation(value: jax.Array, limits: Limits) -> jax.Array:
    return jnp.abs(value - jnp.clip(value, limits.lower, limits.upper))
