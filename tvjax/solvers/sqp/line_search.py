"""How much of a step to take, where the loss or the rows are not what the model expects."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax._core.points import divide
from tvjax.program.evaluation import Evaluation
from tvjax.program.round_off import LEAK
from tvjax.solvers.sqp.model import Model
from tvjax.solvers.sqp.subproblem import Limits

_SUFFICIENT = 0.1
"""The merit must fall by this share of what its slope promises, as in Armijo's rule."""
_MARGIN = 1.5
"""In the merit, a violation costs this many times the row's multiplier."""
_NEARLY_LINEAR = 0.1
"""A row is nearly linear over a move if it bends by less than this share of its terms."""
TO_BOUNDARY = 0.9
"""A first trial that is not finite may lie on a barrier, and the next stops just short of it."""
_SHORT = 0.2
"""A step that is cut to less than this share shows the Hessian to be of little use."""


class Line(NamedTuple):
    """A step from the best point, and the trials along it.

    Attributes:
        d: The full step.
        share: How much of the step the present trial takes.
        failures: The trials that were rejected.
    """

    d: jax.Array
    share: jax.Array
    failures: jax.Array

    @classmethod
    def along(cls, d: jax.Array) -> Self:
        return cls(d, jnp.ones(()), jnp.int32(0))

    def pull(self, model: Model) -> jax.Array:
        """`M d`, which is minus the gradient of the Lagrangian at the step's multipliers."""
        return model.pull(self.d)

    def is_held(self, model: Model) -> jax.Array:
        """Whether the curvature that was added to the Hessian limits the step more than it does."""
        return self.pull(model) @ self.d > 2 * (self.d @ model.hessian @ self.d)

    def judge(
        self, old: Evaluation, new: Evaluation, y: jax.Array, model: Model, limits: Limits
    ) -> tuple[jax.Array, Self]:
        """Whether to accept the trial `new`, and the line with the next share to try if not.

        The merit is the loss plus a price on each violation. It would reject good short steps
        along a curved row, which is known as the Maratos effect. So where the rows are nearly
        linear it is enough that the Lagrangian falls, at the step's own multipliers y.
        """
        move, rise = new.z - old.z, _rise(old, new, model)
        expected, swing = old.value + model.matrix @ move, model.matrix_sizes @ jnp.abs(move)
        sizes = model.matrix_sizes @ jnp.abs(old.z) + jnp.abs(old.value) + swing
        bend = jnp.where(jnp.abs(new.value - expected) > LEAK * sizes, new.value - expected, 0)
        before, planned, after = map(limits.violation, (old.value, expected, expected + bend))

        promised = jnp.maximum(self.pull(model) @ move, 0)
        local = jnp.all((y == 0) | (jnp.abs(bend) <= _NEARLY_LINEAR * swing))
        falls = local & (rise + y @ bend <= (1 - _SUFFICIENT) * promised)
        prices = jnp.where(limits.cap < jnp.inf, jnp.minimum(_MARGIN * jnp.abs(y), limits.cap), 0)
        slope = jnp.maximum(prices @ (before - planned) - old.gradient @ move, 0)
        excess = rise + prices @ (after - planned)
        falls |= excess < (1 - _SUFFICIENT) * slope
        # A row without a multiplier is not in the merit, and may not be left far behind.
        reach = model.row_lengths + sizes + jnp.abs(limits.target(expected + bend, 0 * y))
        stray = jnp.max(jnp.where(limits.cap > 0, divide(after - planned, reach), 0))

        best = jnp.where(falls, 1, divide(slope, 2 * excess))
        best = jnp.minimum(best, jnp.maximum(stray, 1) ** -0.5)
        # Each failure cuts more, since the step may be too long by many orders of magnitude.
        failures = self.failures + 1
        cut = jnp.clip(best, 0.1**failures, 0.5**failures)
        cut = jnp.where(
            new.is_finite, cut, jnp.where(failures == 1, TO_BOUNDARY, 0.25**self.failures)
        )
        accepted = new.is_finite & falls & (stray <= 1)
        return accepted, self._replace(share=self.share * cut, failures=failures)

    def damping_after(self, damping: jax.Array, model: Model) -> jax.Array:
        """Each unknown's damping once a trial is accepted, by Levenberg and Marquardt's rule.

        After a step that was cut short, it is that which would have made the step as short.
        """
        scaled = jnp.sum((self.d / model.lengths) ** 2)
        raised = damping + divide(self.pull(model) @ self.d, scaled * self.share) / model.lengths**2
        lowered = jnp.where(self.is_held(model), damping / 10, 0)
        return jnp.where(self.share < _SHORT, raised, jnp.where(self.share < 1, damping, lowered))


def _rise(old: Evaluation, new: Evaluation, model: Model) -> jax.Array:
    """How far the loss at `new` is above its tangent at `old`, less round-off."""
    move = new.z - old.z
    by_values = new.loss - old.loss - old.gradient @ move
    by_slopes = (new.gradient - old.gradient) @ move / 2
    # Where the values are too close to tell, the gradients still can.
    terms = jnp.abs(old.gradient) + model.hessian_sizes @ jnp.abs(old.z)
    blind = LEAK**0.5 * (jnp.abs(old.loss) + terms @ jnp.abs(old.z))
    rise = jnp.where(jnp.abs(by_values) > blind, by_values, by_slopes)
    return rise - LEAK * (terms + jnp.abs(new.gradient)) @ jnp.abs(move)
