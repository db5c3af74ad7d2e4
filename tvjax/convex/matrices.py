"""Sets and penalties for an x that is one matrix."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from tvjax._core.module import static
from tvjax._core.parameters import Conditions, parameter
from tvjax._core.points import as_point
from tvjax._core.types import Point, Scalar
from tvjax.convex._flat import Flat, FlatSet
from tvjax.convex._spectral import (
    is_semidefinite,
    is_surely_semidefinite,
    nuclear_norm,
    positive_part,
    shrink_singular_values,
    singular_values_up,
)
from tvjax.convex._upward import dot_up
from tvjax.convex.base import Convex


class _OfMatrix(Flat):
    """A g whose flat methods know the shape of the matrix."""

    _shape: tuple[int, ...] = static(default=(), init=False)

    def conditions_on(self, like: Point) -> Conditions:
        leaves, shapes = jax.tree.leaves(like), jax.tree.map(np.shape, like)
        yield (
            len(leaves) == 1 and np.ndim(leaves[0]) == 2,
            f"x must be one matrix, but has shape {shapes}; "
            "give x two axes, or use a Product with a g for each part",
        )

    def _bind(self, like: Point) -> Self:
        return self.replace(_shape=np.shape(jax.tree.leaves(like)[0]))

    def _matrix(self, flat: Scalar) -> jax.Array:
        return jnp.reshape(flat, self._shape)


class PositiveSemidefinite(_OfMatrix, FlatSet):
    """The symmetric matrices without negative eigenvalues, such as covariances.

    x must be a square matrix. The projection takes its symmetric part, and sets the negative
    eigenvalues to 0. Its derivative is finite at repeated eigenvalues too, but its second
    derivative is not. The decomposition is made in float64.

    Example:
        >>> tv.PositiveSemidefinite().project([[1.0, 3.0], [3.0, 1.0]]).tolist()
        [[2.0, 2.0], [2.0, 2.0]]
    """

    def conditions_on(self, like: Point) -> Conditions:
        yield from super().conditions_on(like)
        shape = self._bind(like)._shape
        yield shape[0] == shape[1], f"x must be a square matrix, but has shape {shape}"

    def admissible_steps(self, steps: Point) -> Point:
        """Steps of the form `t[i] * t[j]`, which give each row and its column a unit.

        Args:
            steps: A positive step for each entry, shaped like x.

        Returns:
            Steps of the same shape, none larger than the one given. Their ratios are powers of 2.
        """
        if self._has_own_prox():
            return super().admissible_steps(steps)
        steps = as_point(steps, "steps")
        self.validate(steps)
        flat, unflatten = ravel_pytree(steps)
        octaves = _octaves(self._bind(steps)._matrix(flat))
        return unflatten(jnp.ldexp(jnp.min(flat), octaves[:, None] + octaves).ravel())

    def _project(self, v: jax.Array, steps: Scalar) -> jax.Array:
        if jnp.ndim(steps) == 0:
            return positive_part(self._matrix(v)).ravel()
        # Scaling each row and its column alike maps the set onto itself.
        octaves = _octaves(self._matrix(steps))
        squares = jnp.ldexp(jnp.ones((), v.dtype), octaves[:, None] + octaves - octaves.max())
        units = jnp.sqrt(squares)
        return (positive_part(self._matrix(v) / units) * units).ravel()

    def _contains(self, x: jax.Array) -> jax.Array:
        return is_semidefinite(self._matrix(x))

    def _linear_gap(self, x: jax.Array, gradient: jax.Array) -> jax.Array:
        bounded = is_surely_semidefinite(self._matrix(gradient))
        return jnp.where(bounded, dot_up((gradient, x)), jnp.inf)


def _octaves(steps: jax.Array) -> jax.Array:
    """Large whole numbers k for which `min(steps) * 2**(k[i] + k[j])` is at most `steps[i, j]`."""
    steps = jax.lax.stop_gradient(jnp.minimum(steps, steps.T))
    fractions, exponents = jnp.frexp(jnp.minimum(steps, jnp.finfo(steps.dtype).max))
    least_fraction, least_exponent = jnp.frexp(jnp.min(steps))
    room = exponents - least_exponent - (fractions < least_fraction)
    wanted = jnp.diag(room) // 2
    # Where a pair wants more than its room, the one that wants more than half gives way.
    return jnp.minimum(wanted, jnp.maximum(room - wanted, room // 2).min(axis=1))


class NuclearNorm(_OfMatrix):
    """`weight` times the sum of the singular values of a matrix. It makes the rank of x low.

    x must be a matrix, of any shape. The prox lowers each singular value by `step * weight`, but
    not below 0. Its derivative is finite at repeated singular values too, and at those that are 0.
    Its second derivative needs distinct ones. The decomposition is made in float64.

    Args:
        weight: The cost of a unit of each singular value, a scalar.

    Example:
        >>> tv.NuclearNorm(2.0).prox([[5.0, 0.0, 0.0], [0.0, 1.0, 0.0]], step=1.0).tolist()
        [[3.0, 0.0, 0.0], [0.0, 0.0, 0.0]]
    """

    weight: Scalar = parameter("non-negative")

    def admissible_steps(self, steps: Point) -> Point:
        """The smallest of the steps in every entry, since no other metric has an exact prox.

        Args:
            steps: A positive step for each entry, shaped like x.

        Returns:
            Steps of the same shape.
        """
        return Convex.admissible_steps(self, steps)

    def _penalty(self, x: jax.Array) -> jax.Array:
        return self.weight * nuclear_norm(self._matrix(x))

    def _prox(self, v: jax.Array, steps: Scalar) -> jax.Array:
        return shrink_singular_values(self._matrix(v), jnp.min(steps) * self.weight).ravel()

    def _restore(self, v: jax.Array, steps: Scalar) -> jax.Array:
        return v

    def _linear_gap(self, x: jax.Array, gradient: jax.Array) -> jax.Array:
        bounded = singular_values_up(self._matrix(gradient))[0] <= self.weight
        gap = dot_up((gradient, x), (self.weight, singular_values_up(self._matrix(x))))
        return jnp.where(bounded, gap, jnp.inf)
