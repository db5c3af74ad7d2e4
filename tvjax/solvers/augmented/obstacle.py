"""What the multipliers say of whether any point can meet the hard rows.

Where none can, multipliers and penalties grow without end. They then weigh the rows into one that
is violated and has no slope within g (Farkas' lemma).
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from tvjax._core.points import Point, divide, epsilon, flatten, inner, norm
from tvjax.convex.base import Convex
from tvjax.program.proximal import admissible_steps
from tvjax.solvers.augmented.jacobian import Jacobian

_OUT_OF_REACH = 100
"""Rows that no point within this many times the size of x can meet are taken to be impossible."""
_OPPOSED = 10
"""Rows oppose each other if together they need this many times the move that they would alone."""


class Obstacle(NamedTuple):
    """How far the hard rows are from a point. All are lengths in the units of the entries.

    Attributes:
        distance: A lower bound on that to any point of g which meets them, if they are convex.
        apparent: What it would be if no row stood in another's way, nor g in theirs.
        size: That of the point, with `apparent`.
    """

    distance: jax.Array
    apparent: jax.Array
    size: jax.Array

    @classmethod
    def at(
        cls,
        point: Point,
        jacobian: Jacobian,
        multipliers: jax.Array,
        norms: jax.Array,
        units: jax.Array,
        g: Convex,
    ) -> Self:
        rows, (x, unflatten) = jacobian.rows, ravel_pytree(point)
        apparent = norm(jnp.where(rows.is_hard, rows.violation, 0) / norms)
        size = norm(x / units) + apparent

        y = jnp.where(rows.is_hard, multipliers, 0)
        y = divide(y, norm(y * norms))
        violation, gradient = inner(y, rows.beyond(y)), jacobian.transposed_times(y)
        # A short step down that one row shows which part of its slope g allows.
        step = divide(epsilon(x) ** 0.5 * size, norm(units * gradient), 1)
        steps = admissible_steps(g, point, units * step * units)
        v = x - steps * gradient
        moved = flatten(g.diagonal_project(unflatten(v), unflatten(steps)))
        slope = norm(units * jnp.where(moved == v, gradient, (x - moved) / steps))
        distance = jnp.where(violation > 0, divide(violation, slope, jnp.inf), 0)
        crossed = jnp.any(rows.is_hard & (rows.lower > rows.upper))
        return cls(jnp.where(crossed, jnp.inf, distance), apparent, size)

    @property
    def is_opposed(self) -> jax.Array:
        return self.distance > _OPPOSED * self.apparent

    @property
    def is_out_of_reach(self) -> jax.Array:
        return self.distance > _OUT_OF_REACH * self.size
