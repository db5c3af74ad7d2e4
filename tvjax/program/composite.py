"""A round's problem in flat vectors: minimize `loss(z) + penalty(z)`, subject to rows."""

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from tvjax._core.points import cast, dtype_of, flatten, size_of
from tvjax._core.types import Point
from tvjax.convex.base import Convex
from tvjax.objective import Objective
from tvjax.program.flat_constraints import FlatConstraints
from tvjax.program.rows import Rows


class Composite:
    """The problem with g as its prox. All methods take and return the dtype of `like`.

    Attributes:
        like: A point that gives the pytree.
        constraints: The user's rows.
        size: The number of unknowns.
        own_rows: The number of rows that describe g. They come before the user's.
        row_count: The number of all rows.
        x64: Whether the user's functions were written with x64 enabled.
    """

    def __init__(self, f: Objective, g: Convex, like: Point) -> None:
        self.f, self.g, self.like = f, g, like
        self.dtype, self.unflatten = dtype_of(like), ravel_pytree(like)[1]
        self.constraints = FlatConstraints(f, like)
        self.size, self.own_rows, self.row_count = size_of(like), 0, self.constraints.count
        self.x64 = jax.enable_x64.value

    def loss(self, z: jax.Array) -> jax.Array:
        return cast(self.f(self.unflatten(z)), z)

    def rows(self, z: jax.Array) -> Rows:
        return self.constraints.at(z)

    def penalty(self, z: jax.Array) -> jax.Array:
        return cast(self.g.penalty(self.unflatten(z)), z)

    def prox(self, v: jax.Array, steps: jax.Array) -> jax.Array:
        """The prox of the penalty on its domain, with `admissible` steps."""
        return flatten(self.g.diagonal_prox(self.unflatten(v), self.unflatten(steps)))

    def project(self, v: jax.Array, steps: jax.Array) -> jax.Array:
        """The same without the penalty."""
        return flatten(self.g.diagonal_project(self.unflatten(v), self.unflatten(steps)))

    def admissible(self, steps: jax.Array) -> jax.Array:
        """The steps that the prox can take. A user's own g may need one for all entries."""
        return flatten(self.g.admissible_steps(self.unflatten(steps)))

    def restore(self, z: jax.Array) -> jax.Array:
        """z with its x in the domain of g."""
        return flatten(self.g.restore(self.unflatten(z)))

    def zeros(self) -> tuple[jax.Array, jax.Array]:
        """Unknowns and multipliers of 0."""
        return jnp.zeros(self.size, self.dtype), jnp.zeros(self.row_count, self.dtype)
