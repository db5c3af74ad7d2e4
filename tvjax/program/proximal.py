"""g as the search sees it: on flat vectors, and in the metric of the entries' scales."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from tvjax._core.points import divide, epsilon, flatten
from tvjax._core.reductions import norms
from tvjax._core.types import Point
from tvjax.convex._flat import built_in
from tvjax.convex.base import Convex

Face = Callable[[jax.Array], jax.Array]
"""The derivative of a prox. It keeps a vector's part along the face of g, and removes the rest."""


class Proximal(NamedTuple):
    """The operators of g near `center`, for flat points.

    Attributes:
        like: A point that gives the pytree.
        scale: The scale of each entry.
        to_boundary: Below 1, the domain is shrunk towards `center` by this factor. Moves inside it
            are unchanged, and those to its edge stop short, as in interior-point methods.
    """

    g: Convex
    like: Point
    scale: jax.Array
    center: jax.Array
    to_boundary: jax.Array

    def prox(self, v: jax.Array, step: jax.Array) -> jax.Array:
        return self._apply(self.g.diagonal_prox, v, step / self.to_boundary)

    def project(self, v: jax.Array) -> jax.Array:
        return self._apply(self.g.diagonal_project, v, 1)

    def linearize(self, v: jax.Array, step: jax.Array) -> tuple[jax.Array, Face]:
        """The prox at v, and its derivative in scaled coordinates, where that is symmetric."""
        point, derivative = jax.linearize(lambda v: self.prox(v, step), v)

        def face(w: jax.Array) -> jax.Array:
            return derivative(w * self.scale) / self.scale

        def checked_face(w: jax.Array) -> jax.Array:
            """A prox expands nothing, but JAX's derivative of a spectral one may be NaN or huge."""
            exact = face(w)
            before, after, size = norms(w, exact, v / self.scale)
            h = divide(epsilon(v) ** 0.5 * size, before)

            def difference() -> jax.Array:
                return divide((self.prox(v + h * w * self.scale, step) - point) / self.scale, h)

            return jax.lax.cond(after <= 2 * before, lambda: exact, difference)

        return point, face if built_in(self.g) else checked_face

    def _apply(
        self, operator: Callable[[Point, Point], Point], v: jax.Array, step: jax.Array | float
    ) -> jax.Array:
        unflatten, whole = ravel_pytree(self.like)[1], self.to_boundary == 1
        v = jnp.where(whole, v, self.center + (v - self.center) / self.to_boundary)
        x = flatten(operator(unflatten(v), unflatten(step * self.scale * self.scale)))
        return jnp.where(whole, x, self.center + (x - self.center) * self.to_boundary)
