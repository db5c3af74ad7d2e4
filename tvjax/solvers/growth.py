"""Noticing that x runs away because F has no minimizer, and the way back."""

from typing import Self

import jax
import jax.numpy as jnp

from tvjax._core.module import Module, static
from tvjax._core.points import divide
from tvjax.solvers.quasi_newton.search import Search
from tvjax.solvers.quasi_newton.secant import Evaluation
from tvjax.solvers.vanishing import without_strays


class Growth(Module):
    """How large x was when it was last near a minimizer, and the start to go back to.

    Attributes:
        size: Each entry's least size since then, or infinity if no search has begun since.
        origin: The point from which the tracker began.
        value: The highest F that was seen there, or minus infinity before any.
        limit: How many times its size an entry may grow before the check is asked about it.
        settled: A residual below this shows a minimizer nearby.
    """

    size: jax.Array
    origin: jax.Array
    value: jax.Array
    limit: float = static(default=1e6)
    settled: float = static(default=1e-3)

    @classmethod
    def start(cls, x: jax.Array) -> Self:
        return cls(jnp.full_like(x, jnp.inf), x, jnp.full((), -jnp.inf, x.dtype))

    def after_evaluation(self, at: Evaluation, is_origin: jax.Array) -> Self:
        """Until the origin has been tried, the first finite value stands in for its own."""
        counts = is_origin | ((self.value == -jnp.inf) & (at.value < jnp.inf))
        return self.replace(value=jnp.where(counts, jnp.fmax(self.value, at.value), self.value))

    def is_lost(self, search: Search) -> jax.Array:
        """Whether the origin has always been lower than the best point, and may be so now."""
        best = search.best
        slope = jnp.sum(search.proposal.mapping * (self.origin - best.x))
        return (best.value > self.value) & ~(best.value + slope >= self.value)

    def after_search(self, first: Evaluation, search: Search) -> tuple[Self, jax.Array]:
        """The sizes after a search, and a ray from the origin if an entry is past its limit.

        An entry's size includes the distance at which its tangent reaches 0, so that a loss which
        is never negative stays within the limit. With nothing at all to go by, the size is 1.
        """
        size = jnp.abs(first.x) + divide(jnp.abs(first.value), jnp.abs(first.gradient), jnp.inf)
        size = jnp.fmin(self.size, jnp.where(size == 0, 1, size))
        size = jnp.where(search.residual <= self.settled, jnp.inf, size)
        beyond = jnp.any(jnp.abs(search.best.x) > self.limit * size)
        ray = jnp.where(beyond, without_strays(search.best.x - self.origin, size), 0)
        # A ray that is confirmed skips the round. Any other is not to be offered in every round.
        return self.replace(size=jnp.where(beyond, jnp.inf, size)), ray
