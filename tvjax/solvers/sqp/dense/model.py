"""A model in dense matrices."""

from typing import Self

import jax
import jax.numpy as jnp

from tvjax._core.loops import by_rows, when
from tvjax.solvers.sqp.model import Derivatives, Model, Scales, convexified


class DenseModel(Model):
    """It holds M itself.

    Attributes:
        row_norms: The norm of each row's gradient, in the inverse of M.
    """

    metric: jax.Array
    row_norms: jax.Array

    @classmethod
    def build(
        cls, at: Derivatives, eps: float, relief: jax.Array, damping: jax.Array
    ) -> tuple[Self, jax.Array]:
        """The model, and a basis that is orthonormal in its metric. See `Algebra.built`."""
        scales = Scales.of(at)
        lengths, added = scales.lengths, scales.floor(at, relief) + damping

        def factor_with(
            _: tuple, extra: jax.Array, penalties: jax.Array, least: jax.Array
        ) -> tuple:
            def penalized(metric: jax.Array) -> jax.Array:
                return metric + (at.matrix.dense.T * penalties) @ at.matrix.dense

            metric = when(penalties.any(), penalized, at.hessian + jnp.diag(extra))
            factor = jax.lax.linalg.cholesky(metric, symmetrize_input=False)
            return (metric, factor), jnp.all(jnp.diag(factor) ** 2 >= least)

        blank = at.hessian, at.hessian
        found, _, penalties = convexified(factor_with, blank, at, added, lengths, eps, relief)
        basis = jax.scipy.linalg.solve_triangular(found[1], jnp.eye(len(lengths)), lower=True)
        metric, basis = map(by_rows, (found[0], basis))
        return cls.of(at, scales, penalties, metric, at.matrix.norms(basis)), basis

    def pull(self, d: jax.Array) -> jax.Array:
        return d @ self.metric
