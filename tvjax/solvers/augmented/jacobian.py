"""The Jacobian of the constraints, and the norms of its rows and columns, without the matrix."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax

from tvjax.linalg.probes import row_sizes
from tvjax.program.flat_constraints import FlatConstraints
from tvjax.program.rows import Rows

_SAMPLES = 8
"""The products that estimate a norm. About one estimate in a thousand is then three times low."""


class Jacobian(NamedTuple):
    """The rows at a point, and the products with their Jacobian J there."""

    rows: Rows
    times: Callable[[jax.Array], jax.Array]
    transposed_times: Callable[[jax.Array], jax.Array]

    @classmethod
    def at(cls, constraints: FlatConstraints, x: jax.Array) -> Self:
        """Both products come from reverse mode, which is all that a `custom_vjp` offers."""
        value, pull, rows = jax.vjp(lambda x: ((r := constraints.at(x)).value, r), x, has_aux=True)
        return cls(rows, lambda v: jax.vjp(pull, value)[1]((v,))[0], lambda y: pull(y)[0])

    def row_norms(self, weights: jax.Array) -> jax.Array:
        """About the norm of each row of `J * weights`."""
        return self.rows.cones.pooled(_norms(self.times, weights))

    def column_norms(self, weights: jax.Array) -> jax.Array:
        """About the norm of each row of `J.T * weights`."""
        return _norms(self.transposed_times, weights)


def _norms(product: Callable[[jax.Array], jax.Array], weights: jax.Array) -> jax.Array:
    return row_sizes(lambda w: product(w * weights), weights, _SAMPLES)
