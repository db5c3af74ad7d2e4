"""How large a row's error is, and whether any point could meet the rows."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from tvjax._core.points import Point, divide, epsilon, flatten, inner, norm
from tvjax.convex.base import Convex
from tvjax.solvers.augmented.jacobian import Jacobian
from tvjax.solvers.proximal import admissible_steps
from tvjax.solvers.rows import Rows

_BORROWED = 0.1
"""An entry near 0 counts as this share of a typical one, so a row whose terms vanish has a size."""
_OUT_OF_REACH = 100
"""Rows that no point within this many times the size of x can meet are taken to be impossible."""
_OPPOSED = 10
"""So are those that need this many times the move that each would alone, if penalties also fail."""


class Measures(NamedTuple):
    """The rows at a point, and how large they are there.

    Attributes:
        norms: Those of the rows' gradients, in the units of the entries. All are positive.
        sizes: What an error is compared with: the larger of the row's limit and the norm of its
            terms. A row that does not depend on x has the size of its leaf.
    """

    rows: Rows
    norms: jax.Array
    sizes: jax.Array

    @classmethod
    def of(cls, jacobian: Jacobian, x: jax.Array, gradient: jax.Array, units: jax.Array) -> Self:
        rows, own, pull = jacobian.rows, jnp.abs(x), units * jnp.abs(gradient)
        borrowed = jnp.minimum(_BORROWED * units * jnp.mean(own / units), own.max())
        # If all of x is 0, what is left is the round-off of the move that f would make alone.
        entries = own + borrowed + epsilon(own) * units * pull
        norms, terms = jax.vmap(jacobian.row_norms)(jnp.stack([units, entries]))
        limits = jnp.abs(jnp.clip(rows.value, rows.lower, rows.upper))
        sizes = jnp.where(norms > 0, jnp.maximum(terms, limits), rows.leaf_size)

        # A curved row may be flat here, and steep where it meets its limit.
        slack = jnp.minimum(rows.upper - rows.value, rows.value - rows.lower)
        reach = norm(own / units) + norm(pull)
        norms = jnp.maximum(norms, divide(jnp.where(slack < jnp.inf, slack, 0), reach))
        return cls(rows, jnp.where(norms > 0, norms, jnp.where(sizes > 0, sizes, 1)), sizes)

    def relative(self, errors: jax.Array) -> jax.Array:
        """Each error over its row's size, from 0 to 1."""
        return divide(jnp.abs(errors), jnp.abs(errors) + self.sizes)

    @property
    def violation(self) -> jax.Array:
        """The worst relative violation of a hard row."""
        return self.relative(self.rows.violation).max(where=self.rows.is_hard, initial=0)


def seems_impossible(
    jacobian: Jacobian,
    measures: Measures,
    multipliers: jax.Array,
    units: jax.Array,
    strained: jax.Array,
    g: Convex,
    point: Point,
) -> jax.Array:
    """Whether the multipliers show that no point near this one meets the hard rows.

    They weigh the rows into one. If that is violated and has next to no slope within g, every point
    that meets it is far away (Farkas' lemma).
    """
    rows, (x, unflatten) = jacobian.rows, ravel_pytree(point)
    y = jnp.where(rows.is_hard, multipliers, 0)
    y = divide(y, norm(y * measures.norms))
    violation = inner(
        y, jnp.where(y == 0, 0, rows.value - jnp.where(y > 0, rows.upper, rows.lower))
    )
    alone = norm(jnp.where(rows.is_hard, rows.violation, 0) / measures.norms)
    size = norm(x / units) + alone

    gradient = jacobian.transposed_times(y)
    length = epsilon(x) ** 0.5 * size
    steps = admissible_steps(g, point, units * units * divide(length, norm(units * gradient), 1))
    v = x - steps * gradient
    moved = flatten(g.diagonal_project(unflatten(v), unflatten(steps)))
    slope = norm(units * jnp.where(moved == v, gradient, (x - moved) / steps))
    crossed = jnp.any(rows.is_hard & (rows.lower > rows.upper))
    return crossed | (
        violation > slope * jnp.where(strained, _OPPOSED * alone, _OUT_OF_REACH * size)
    )
