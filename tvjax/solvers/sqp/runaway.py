"""Noticing that the steps run away because F has no minimizer."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax.solvers.rows import Rows
from tvjax.solvers.sqp.evaluation import Evaluation
from tvjax.solvers.sqp.line_search import Line
from tvjax.solvers.sqp.model import Model
from tvjax.solvers.sqp.optimality import Optimality

_LINEAR = 1e12
"""How many times its first size F may fall in a straight line."""
_DROWNING, _EARLY = 1e3, 1e2
"""A slope within the first of its round-off is about to be lost. Then the second is enough."""
_CURVED = 1e16
"""How many times its length an unknown may grow while F falls more slowly, as `-log(x)` does."""
_PARALLEL = 1e-6
"""A step runs along a row if it changes it by less than this share of its terms."""


class Origin(NamedTuple):
    """The round's first point: F, the size of F, and each unknown's length."""

    value: jax.Array
    size: jax.Array
    lengths: jax.Array

    @classmethod
    def at(cls, at: Evaluation, rows: Rows, model: Model) -> Self:
        value = at.loss + rows.charge
        return cls(value, jnp.abs(value) + model.energy, jnp.abs(at.z) + model.lengths)

    def is_left_behind(
        self, at: Evaluation, rows: Rows, line: Line, model: Model, scales: Optimality, eps: float
    ) -> jax.Array:
        """Whether the last step passed a limit of growth, with no row ahead that would stop it."""
        fall, d = (self.value - at.loss - rows.charge) / self.size, line.d
        drowning = -at.gradient @ d < _DROWNING * eps * (scales.terms @ jnp.abs(d))
        far = line.held & (fall > jnp.where(drowning, _EARLY, _LINEAR))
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
