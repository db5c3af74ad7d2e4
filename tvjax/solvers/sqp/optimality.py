"""How nearly a point and its multipliers meet the conditions of optimality.

Each condition is a sum that should be 0, and is judged against the size of its own terms. So the
result is the relative change in the data that would make the point optimal, in any units.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.points import divide
from tvjax.program.rows import Rows
from tvjax.solvers.quasi_newton.secant import RESOLUTION
from tvjax.solvers.sqp.evaluation import Evaluation
from tvjax.solvers.sqp.model import Model
from tvjax.solvers.sqp.qp import Limits
from tvjax.solvers.sqp.task import Task

_LEAK = 64 * float(np.finfo(np.float64).eps)
"""The share of the largest scaled entry that solving in float64 may leave in any other."""
_BORROWED = 1e-6
"""The most of its start that counts towards the size of an entry."""
_SWAMPED = 1e4
"""Multipliers whose terms exceed those of the loss this many times come from a conflict."""


class Optimality(NamedTuple):
    """The conditions at one point.

    Attributes:
        sizes: The size of each unknown.
        row_sizes: That of each row's terms and nearest limit.
        round_off: What each row may be off by for reasons outside its own terms.
        stationarity: The gradient of the Lagrangian.
        terms: The size of the terms in each entry of the loss's gradient.
        residual: The largest relative error in any condition.
    """

    sizes: jax.Array
    row_sizes: jax.Array
    round_off: jax.Array
    stationarity: jax.Array
    terms: jax.Array
    residual: jax.Array

    @classmethod
    def at(
        cls,
        task: Task,
        at: Evaluation,
        y: jax.Array,
        model: Model,
        excused: jax.Array,
        limits: Limits,
        noise: jax.Array,
    ) -> Self:
        """The conditions at an evaluated point with the multipliers y.

        Args:
            excused: The violation that the round-off of other rows forces on each.
            noise: Round-off in the gradient that its visible terms do not explain.
        """
        eps, lengths, leaf_size = task.eps, model.lengths, task.rows.leaf_size
        # An entry whose answer is 0 has no size of its own, and borrows from its start.
        sizes = jnp.abs(at.z) + min(eps**0.5, _BORROWED) * jnp.abs(task.start)
        nearest = jnp.abs(limits.target(at.value, y))
        own = model.matrix_sizes @ sizes + nearest
        row_sizes = jnp.where(model.row_lengths > 0, own, leaf_size)
        largest = jnp.max(sizes / lengths)
        round_off = _LEAK * largest * model.row_lengths + jnp.minimum(
            excused, task.tolerance * leaf_size
        )
        off_limits = jnp.abs(limits.excess(at.value, y)) - round_off

        stationarity = at.gradient + y @ model.matrix
        terms = jnp.abs(at.gradient) + model.hessian_sizes @ sizes
        forces = jnp.abs(y) @ model.matrix_sizes
        # Where multipliers at their caps cancel, their round-off would outweigh the loss.
        swamped = (jnp.abs(stationarity) <= RESOLUTION * eps * forces) & (forces > _SWAMPED * terms)
        stationarity = jnp.where(swamped, 0, stationarity)
        # Every term may vanish at the answer, but the curvature does not.
        reach = largest * lengths
        least = jnp.min(jnp.where(model.curvature > 0, model.curvature * reach * reach, jnp.inf))
        energy = jnp.max(terms * sizes) + jnp.where(least < jnp.inf, least, 0)
        leaked = _LEAK * divide(energy, reach)
        residual = jnp.maximum(
            _largest_share(jnp.abs(stationarity) - leaked - noise, terms + forces),
            _largest_share(off_limits, row_sizes),
        )
        return cls(sizes, row_sizes, round_off, stationarity, terms, residual)

    def violated(self, rows: Rows, tolerance: jax.Array) -> jax.Array:
        """The hard rows that are outside their limits by more than the tolerance."""
        return rows.is_hard & ~(rows.violation <= tolerance * self.row_sizes + self.round_off)


def _largest_share(errors: jax.Array, sizes: jax.Array) -> jax.Array:
    return jnp.max(jnp.where(errors <= 0, 0, errors / jnp.maximum(errors, sizes)))
