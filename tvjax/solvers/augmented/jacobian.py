"""The Jacobian of the constraints, and the norms of its rows and columns, without the matrix."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from tvjax.program.rows import FlatConstraints, Rows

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
        return _norms(self.times, weights)

    def column_norms(self, weights: jax.Array) -> jax.Array:
        """About the norm of each row of `J.T * weights`."""
        return _norms(self.transposed_times, weights)


def _norms(product: Callable[[jax.Array], jax.Array], weights: jax.Array) -> jax.Array:
    """From products with random vectors, which are fixed so that a norm changes only with J."""
    return jnp.abs(jax.vmap(product)(_noise(weights) * weights)).mean(axis=0)


def _noise(like: jax.Array) -> np.ndarray:
    """Random signs, times sizes around 1 so that equal terms do not cancel."""
    uniform = np.random.default_rng(0).uniform(-1, 1, (_SAMPLES, like.size))
    return (uniform + np.sign(uniform) / 2).astype(like.dtype)
