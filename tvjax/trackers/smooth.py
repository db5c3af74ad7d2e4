"""Bases for the trackers that are told the smoothness L, and the diameter D."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.parameters import Conditions, parameter
from tvjax._core.points import Point, Scalar, Tree, epsilon, flatten, subtract
from tvjax._core.reductions import sums
from tvjax.status import Status
from tvjax.trackers._watched import Sample
from tvjax.trackers.base import S, Tracker


class SmoothTracker(Tracker[S]):
    """A tracker that steps by `smoothness`, a Lipschitz constant of each gradient on the domain."""

    smoothness: Scalar = parameter("positive")

    def repeat(self, step: Callable[[Tree], Tree], carry: Tree) -> Tree:
        """Apply `carry = step(carry)` `steps` times.

        The first two stand outside the loop, where their gradients can test `smoothness`.
        Carrying every gradient through the loop for that would cost more than a cheap step.
        """
        for _ in range(min(self.steps, 2)):
            carry = step(carry)
        if self.steps > 2:
            carry = jax.lax.fori_loop(2, self.steps, lambda _, carry: step(carry), carry)
        return carry

    def _advice(self, samples: list[Sample]) -> Any:
        """`SMOOTHNESS_TOO_SMALL` if two gradients differ by more than L and round-off allow.

        A gradient that is a small sum of large terms has the round-off of those terms, whose size
        shows in `sqrt(L |f|)`.
        """
        if len(samples) < 2:
            return super()._advice(samples)
        first, second, L = samples[0], samples[1], self.smoothness
        x, move = flatten(first.x), flatten(subtract(second.x, first.x))
        # In the units of x, the squares neither overflow nor underflow with the units of f.
        slope, change = flatten(first.slope) / L, flatten(subtract(second.slope, first.slope)) / L
        turn, length, size = sums(change**2, move**2, x**2 + slope**2 + move**2)
        allowed = jnp.sqrt(length) + jnp.sqrt(epsilon(x) * (size + jnp.abs(first.value) / L))
        too_small = jnp.sqrt(turn) > allowed
        return jnp.where(too_small, np.int32(Status.SMOOTHNESS_TOO_SMALL), np.int32(Status.OK))


class BoundedTracker(SmoothTracker[S]):
    """A tracker that also needs the diameter of the domain, which by default it asks of g."""

    diameter: Scalar | None = parameter("non-negative", default=None, kw_only=True)

    def domain_diameter(self, like: Point) -> Scalar:
        """`diameter` if it was given, and otherwise that of g."""
        return self.g.diameter(like) if self.diameter is None else self.diameter

    def conditions_on(self, like: Point) -> Conditions:
        yield (
            self.domain_diameter(like) < np.inf,
            "g is unbounded, but the method needs its diameter; "
            "bound g, pass diameter=, or use Adaptive or TVPG",
        )
        if self.diameter is not None:
            yield (
                (self.diameter > 0) | (self.g.diameter(like) == 0),
                "diameter must be positive, since g holds more than one point",
            )
