"""Noticing that x runs away because F has no minimizer, and the way back."""

from typing import Self

import jax
import jax.numpy as jnp

from tvjax._core.module import Module
from tvjax._core.points import divide
from tvjax._core.reductions import sums
from tvjax.solvers.quasi_newton.search import Search
from tvjax.solvers.quasi_newton.secant import Evaluation
from tvjax.solvers.vanishing import without_strays

_LINEAR = 1e6
"""How many times its size an entry may grow while F falls in a straight line.

Any curvature that would end the fall within a millionfold of that has shown by then.
"""
_CURVED = 1e16
"""How many times while F falls ever more slowly, as `-log(x)` does. Few units differ by more."""
_SETTLED = 1e-3
"""A residual below this shows a minimizer nearby. A runaway's is at least 1 over its steps."""
_FORGIVEN = 2
"""The growth that is not counted in a round which ends near a minimizer, but on a line.

An L1 penalty makes F look linear at a true minimizer, which may drift any distance in time.
"""
_STRAIGHT = 1 / 2
"""F is a line if its slope along x explains this share of it. For `-log(x)` the share goes to 0."""
_HEADROOM = 100
"""The edge of the floats leaves this factor for sums of squares, and for the next step."""


class Growth(Module):
    """How large x was when it was last near a minimizer, and the start to go back to.

    Attributes:
        size: Each entry's least size since then, or infinity if no search has begun since.
        origin: The point from which the tracker began.
        value: The highest F that was seen there, or minus infinity before any.
    """

    size: jax.Array
    origin: jax.Array
    value: jax.Array

    @classmethod
    def start(cls, x: jax.Array) -> Self:
        return cls(jnp.full_like(x, jnp.inf), x, jnp.full((), -jnp.inf, x.dtype))

    def after_evaluation(self, at: Evaluation, is_first: jax.Array, is_origin: jax.Array) -> Self:
        """Note the sizes at a search's first point, and the value at the origin.

        An entry's size includes the distance at which its tangent reaches 0, so that a loss which
        is never negative stays within the limits. With nothing at all to go by, the size is 1.
        """
        size = jnp.abs(at.x) + divide(jnp.abs(at.value), jnp.abs(at.gradient), jnp.inf)
        size = jnp.fmin(self.size, jnp.where(size == 0, 1, size))
        value = jnp.where(is_origin, jnp.fmax(self.value, at.value), self.value)
        return self.replace(
            size=jnp.where(is_first, size, self.size),
            value=jnp.where((self.value == -jnp.inf) & (at.value < jnp.inf), at.value, value),
        )

    def ray(self, search: Search) -> jax.Array:
        """The way from the origin, if an entry is past its limit with F still falling. Else 0."""
        best = search.best
        overflowing = jnp.abs(best.x) > _edge_of_floats(best.x)
        limit = jnp.where(_is_linear(best) | overflowing, _LINEAR, _CURVED)
        beyond = jnp.abs(best.x) / self.size > limit
        beyond &= (search.residual > _SETTLED) | overflowing
        return jnp.where(beyond.any(), without_strays(best.x - self.origin, self.size), 0)

    def is_lost(self, search: Search) -> jax.Array:
        """Whether the origin has always been lower than the best point, and may be so now."""
        best = search.best
        (slope,) = sums(search.proposal.mapping * (self.origin - best.x))
        return (best.value > self.value) & (best.value + slope < self.value)

    def after_search(self, search: Search) -> Self:
        """Start measuring anew near a minimizer. On a line, short steps may feign one."""
        near = search.residual <= _SETTLED
        sure = search.converged | (near & ~_is_linear(search.best))
        forgiven = jnp.where(near, _FORGIVEN, 1)
        return self.replace(size=jnp.where(sure, jnp.inf, forgiven * self.size))


def _edge_of_floats(like: jax.Array) -> float:
    """The size at which squares of x, and so steps, are about to overflow."""
    return float(jnp.finfo(like.dtype).max) ** 0.5 / _HEADROOM


def _is_linear(at: Evaluation) -> jax.Array:
    """Whether F still falls along x as steeply as it must have to get this low."""
    return sums(at.gradient * at.x)[0] < -_STRAIGHT * jnp.abs(at.value)
