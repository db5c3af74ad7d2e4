"""Bases for the trackers that are told the smoothness L, and the diameter D."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._parameters import Conditions, parameter
from tvjax._points import Point, Scalar, Tree, cast, epsilon, inner, subtract
from tvjax.objective import Objective
from tvjax.status import Status
from tvjax.trackers.base import S, Tracker

Sample = tuple[Point, Point]
"""A point and the gradient there."""


class SmoothTracker(Tracker[S]):
    """A tracker that steps by `smoothness`, a Lipschitz constant of each gradient on the domain."""

    smoothness: Scalar = parameter("positive")

    def repeat(
        self, step: Callable[[Objective, Tree], Tree], carry: Tree, f: Objective, state: S
    ) -> tuple[Tree, jax.Array]:
        """Apply `carry = step(f, carry)` `steps` times.

        Returns:
            The last carry, and the status from `check_smoothness` on the first two gradients.
            Carrying every gradient through the loop to test it would cost more than a cheap step.
        """
        watched = _Watched(f.loss, f.data)
        for _ in range(min(self.steps, 2)):
            carry = step(watched, carry)
        if self.steps > 2:
            carry = jax.lax.fori_loop(2, self.steps, lambda _, carry: step(f, carry), carry)
        if len(watched.samples) < 2:
            return carry, state.status
        return carry, self.check_smoothness(watched.samples[0], watched.samples[1], f(state.x))

    def check_smoothness(self, first: Sample, second: Sample, value: jax.Array) -> jax.Array:
        """`SMOOTHNESS_TOO_SMALL` if two gradients differ by more than L and round-off allow.

        `value` is f nearby. A gradient that is a small sum of large terms has the round-off of
        those terms, whose size shows in `sqrt(L |f|)`.
        """
        (x, slope), (y, other) = first, second
        # In the units of x, the squares neither overflow nor underflow with the units of f.
        slope, other = jax.tree.map(lambda leaf: leaf / self.smoothness, (slope, other))
        change, move = subtract(other, slope), subtract(y, x)
        size = inner(x, x) + inner(slope, slope) + jnp.abs(cast(value, x)) / self.smoothness
        allowed = jnp.sqrt(inner(move, move)) + jnp.sqrt(epsilon(x) * (size + inner(move, move)))
        too_small = jnp.sqrt(inner(change, change)) > allowed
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


class _Watched(Objective):
    """An objective that notes its gradients while it is being traced."""

    samples: list[Any] = dataclasses.field(default_factory=list)

    def grad(self, x: Point) -> Point:
        self.samples.append((x, super().grad(x)))
        return self.samples[-1][1]
