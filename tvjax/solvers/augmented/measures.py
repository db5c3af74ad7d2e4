"""How large each row is, so that its penalty and the updates can be free of units."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax._core.points import divide, epsilon, norm
from tvjax.program.rows import Rows
from tvjax.solvers.augmented.jacobian import Jacobian

_BORROWED = 0.1
"""An entry near 0 counts as this share of a typical one, so a row whose terms vanish has a size."""


class Measures(NamedTuple):
    """The rows at a point, and how large they are there.

    Attributes:
        norms: Those of the rows' gradients, in the units of the entries. All are positive.
        sizes: What an error is compared with: the larger of the row's limit and the norm of its
            terms. A row that does not depend on x has the size of the largest.
    """

    rows: Rows
    norms: jax.Array
    sizes: jax.Array

    @classmethod
    def of(cls, jacobian: Jacobian, x: jax.Array, gradient: jax.Array, units: jax.Array) -> Self:
        rows, own, pull = jacobian.rows, jnp.abs(x), units * jnp.abs(gradient)
        borrowed = jnp.minimum(_BORROWED * units * jnp.mean(own / units), own.max())
        # If all of x is lost in the round-off of the move that f would make, only that is left.
        vanishes = norm(own / units) <= epsilon(x) * norm(pull)
        entries = jnp.where(vanishes, epsilon(x) ** (1 / 3) * units * pull, 0) + own + borrowed
        norms, terms = jax.vmap(jacobian.row_norms)(jnp.stack([units, entries]))
        pooled = rows.cones.pooled
        limits = pooled(jnp.abs(jnp.clip(rows.value, rows.lower, rows.upper)))
        sizes = jnp.maximum(terms, limits)
        sizes = jnp.where(norms > 0, sizes, jnp.maximum(sizes, jnp.max(terms + norms, initial=0)))

        # A curved row may be flat here, and steep where it meets its limit.
        slack = jnp.minimum(rows.upper - rows.value, rows.value - rows.lower)
        reach = norm(own / units) + norm(pull)
        norms = jnp.maximum(norms, divide(pooled(jnp.where(slack < jnp.inf, slack, 0)), reach))
        return cls(rows, jnp.where(norms > 0, norms, jnp.where(sizes > 0, sizes, 1)), sizes)

    def relative(self, errors: jax.Array) -> jax.Array:
        """Each error over its row's size, from 0 to 1."""
        return divide(jnp.abs(errors), jnp.abs(errors) + self.sizes)

    @property
    def violation(self) -> jax.Array:
        """The worst relative violation of a hard row."""
        return self.relative(self.rows.violation).max(where=self.rows.is_hard, initial=0)
