"""How nearly a point and its multipliers meet the conditions of optimality.

Each condition is a sum that should be 0, and is judged against the size of its own terms. So the
result is the relative change in the data that would make the point optimal, in any units.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax._core.points import divide
from tvjax.solvers.secant import RESOLUTION
from tvjax.solvers.sqp.evaluation import Evaluation
from tvjax.solvers.sqp.model import Model
from tvjax.solvers.sqp.qp import Limits


class Optimality(NamedTuple):
    """The conditions at one point.

    Attributes:
        sizes: The size of each unknown.
        row_sizes: That of each row's terms and nearest limit.
        stationarity: The gradient of the Lagrangian.
        terms: The size of the terms in each entry of the loss's gradient.
        residual: The largest relative error in any condition.
    """

    sizes: jax.Array
    row_sizes: jax.Array
    stationarity: jax.Array
    terms: jax.Array
    residual: jax.Array

    @classmethod
    def at(
        cls,
        at: Evaluation,
        y: jax.Array,
        model: Model,
        limits: Limits,
        leaf_size: jax.Array,
        start: jax.Array,
        eps: float,
    ) -> Self:
        """`start` is the round's first point, and `eps` the precision of the evaluation."""
        # An entry near 0 has no size of its own, and borrows a little from the largest. If all are
        # near 0 they borrow from the start.
        share, lengths, magnitudes = eps**0.25, model.lengths, model.matrix_sizes
        largest = jnp.max(jnp.maximum(jnp.abs(at.z), share * jnp.abs(start)) / lengths)
        sizes = jnp.abs(at.z) + share * largest * lengths
        nearest = jnp.abs(limits.target(at.value, y))
        row_sizes = jnp.where(model.row_lengths > 0, magnitudes @ sizes + nearest, leaf_size)

        stationarity = at.gradient + y @ model.matrix
        terms = jnp.abs(at.gradient) + model.hessian_sizes @ sizes
        forces = jnp.abs(y) @ magnitudes
        scale = terms + forces + share * jnp.max(terms * lengths) / lengths
        # Where multipliers at their caps cancel, their round-off would outweigh the loss.
        drowned = (jnp.abs(stationarity) <= RESOLUTION * eps * forces) & (forces > terms / share)
        stationarity = jnp.where(drowned, 0, stationarity)
        # The gradient of a sum of squares has terms of this size, which cancel at the minimum.
        hidden = jnp.sqrt(jnp.abs(jnp.diag(model.hessian) * at.loss))
        error = jnp.maximum(jnp.abs(stationarity) - RESOLUTION * eps * hidden, 0)
        residual = jnp.maximum(
            jnp.max(divide(error, scale)),
            jnp.max(_share(jnp.abs(limits.excess(at.value, y)), row_sizes)),
        )
        return cls(sizes, row_sizes, stationarity, terms, residual)


def _share(part: jax.Array, size: jax.Array) -> jax.Array:
    return divide(part, jnp.maximum(part, size))
