"""Noticing that the steps run away because F has no minimizer."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax._core.points import divide, select
from tvjax.program.rows import Rows
from tvjax.solvers.sqp.evaluation import Evaluation
from tvjax.solvers.sqp.line_search import Line
from tvjax.solvers.sqp.model import Model
from tvjax.solvers.sqp.optimality import Optimality

_LINEAR = 1e12
"""How many times its first size F may fall in a straight line."""
_DROWNING = 1e3
"""A slope that is within this many times its round-off is about to be lost in it."""
_EARLY = 30
"""Then it is enough that an unknown has grown this many times along a flat direction."""
_CURVED = 1e16
"""How many times its length an unknown may grow while F falls more slowly, as `-log(x)` does."""
_PARALLEL = 1e-6
"""A step runs along a row if it changes it by less than this share of its terms."""


class Origin(NamedTuple):
    """Where a round's steps began.

    Attributes:
        value: F at the first point.
        size: The size of F there.
        lengths: That of each unknown.
        curved_lengths: The same after the last step that the Hessian limited.
    """

    value: jax.Array
    size: jax.Array
    lengths: jax.Array
    curved_lengths: jax.Array

    def revised(
        self, first: jax.Array, at: Evaluation, rows: Rows, line: Line, model: Model
    ) -> Self:
        """The origin after a step to `at`, or with `at` as the round's `first` point."""
        value, lengths = at.loss + rows.charge, jnp.abs(at.z) + model.lengths
        # A point near 0 says nothing of sizes, but the ways to F's zero and the model's minimum do.
        slopes = jnp.abs(at.gradient)
        ways = divide(jnp.abs(value), slopes, jnp.inf) + divide(slopes, model.curvature)
        here = type(self)(value, jnp.abs(value) + model.energy, lengths + ways, lengths)
        moved = self._replace(curved_lengths=jnp.where(line.held, self.curved_lengths, lengths))
        return select(first, here, moved)

    def is_left_behind(
        self, at: Evaluation, rows: Rows, line: Line, model: Model, scales: Optimality, eps: float
    ) -> jax.Array:
        """Whether the last step passed a limit of growth, with no row ahead that would stop it."""
        fall, d = self.value - at.loss - rows.charge, line.d
        drowning = -at.gradient @ d < _DROWNING * eps * (scales.terms @ jnp.abs(d))
        # A loss that is never negative cannot fall by more than its value.
        drowning &= fall > 2 * jnp.abs(self.value)
        drowning &= jnp.max(jnp.abs(at.z) / self.curved_lengths) > _EARLY
        far = line.held & (drowning | (fall > _LINEAR * self.size))
        far |= (fall > 0) & (jnp.max(jnp.abs(at.z) / self.lengths) > _CURVED)

        def unstopped() -> jax.Array:
            change = model.matrix @ d
            limit = jnp.where(change > 0, rows.upper, rows.lower)
            ahead = jnp.isfinite(limit) & (rows.is_hard | (change * (limit - rows.value) > 0))
            crossing = jnp.abs(change) > _PARALLEL * model.row_lengths * jnp.max(
                jnp.abs(d) / model.lengths
            )
            return ~jnp.any(ahead & crossing & (rows.price > 0))

        return jax.lax.cond(far, unstopped, lambda: False)
