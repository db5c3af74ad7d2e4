"""Bases for the trackers that are told the smoothness L, and the diameter D."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.parameters import Conditions, parameter
from tvjax._core.points import Tree, epsilon
from tvjax._core.reductions import sums
from tvjax._core.types import Point, Scalar
from tvjax.status import Status
from tvjax.trackers._gradients import Sample
from tvjax.trackers.base import S, Tracker


class SmoothTracker(Tracker[S]):
    """The base of a tracker whose steps follow from the smoothness L.

    A round whose first two gradients prove L too small gets `SMOOTHNESS_TOO_SMALL`.

    Args:
        g: The set or penalty.
        smoothness: L, a Lipschitz constant of each round's gradient on the domain of g.
        steps: The gradients a round.
    """

    smoothness: Scalar = parameter("positive")

    def repeat(self, step: Callable[[Tree], Tree], carry: Tree) -> Tree:
        """Apply `carry = step(carry)` `steps` times, in a compiled loop.

        Args:
            step: One iteration, which keeps the structure, shapes and dtypes of its argument.
            carry: Any pytree, such as x.

        Returns:
            The last carry.
        """
        # The first two steps and the last stand outside the loop, where their gradients can be
        # read. Carrying every gradient through the loop would cost more than a cheap step.
        for _ in range(min(self.steps - 1, 2)):
            carry = step(carry)
        if self.steps > 3:
            carry = jax.lax.fori_loop(3, self.steps, lambda _, carry: step(carry), carry)
        return step(carry)

    def reviewed_state(self, state: S, samples: Sequence[Sample]) -> S:
        if len(samples) < 2:
            return state
        refuted = (state.status == 0) & _refutes(self.smoothness, *samples[:2])
        status = jnp.where(refuted, np.int32(Status.SMOOTHNESS_TOO_SMALL), state.status)
        return state.replace(status=status)


def _refutes(L: Scalar, first: Sample, second: Sample) -> jax.Array:
    """Whether two gradients differ by more than L and round-off allow.

    A gradient that is a small sum of large terms has the round-off of those terms, whose size
    shows in `sqrt(L |f|)`.
    """
    x, move = first.x, second.x - first.x
    # In the units of x, the squares neither overflow nor underflow with the units of f.
    gradient, change = first.gradient / L, (second.gradient - first.gradient) / L
    changed, moved, size = sums(change**2, move**2, x**2 + gradient**2 + move**2)
    round_off = jnp.sqrt(epsilon(x) * (size + jnp.abs(first.value) / L))
    return jnp.sqrt(changed) > jnp.sqrt(moved) + round_off


class BoundedTracker(SmoothTracker[S]):
    """The base of a tracker that also needs the diameter D of the domain.

    Args:
        g: The set or penalty.
        smoothness: L, a Lipschitz constant of each round's gradient on the domain of g.
        steps: The gradients a round.
        diameter: D. By default it is asked of g, which must then be bounded.
    """

    diameter: Scalar | None = parameter("non-negative", default=None, kw_only=True)

    def domain_diameter(self, like: Point) -> Scalar:
        """The D that the method should use.

        Args:
            like: A point whose shape is used.

        Returns:
            `diameter` if it was given, and otherwise that of g.
        """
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
