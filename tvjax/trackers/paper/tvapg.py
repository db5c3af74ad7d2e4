"""TV-APG."""

import jax.numpy as jnp

from tvjax._core.points import cast
from tvjax._core.types import Point, Scalar
from tvjax.objective import Objective
from tvjax.trackers.paper._residual import PaperTracker
from tvjax.trackers.smooth import BoundedTracker
from tvjax.trackers.state import State, point
from tvjax.trackers.steps import apg2_step


class TVAPGState(State):
    """`z` is the leading point. `weight` is 1 until the first step is made, and then 1/2."""

    z: Point = point()
    weight: Scalar


class TVAPG(BoundedTracker[TVAPGState], PaperTracker[TVAPGState]):
    """Accelerated proximal gradient steps whose momentum never needs a restart (TV-APG).

    The very first step is a PG step. Each later one is `apg2_step`:

        beta = 1 / (1 + 2 |z - x| / D)
        y = x + beta (z - x)
        z = prox_{2g/L}(2 y - x - 2 grad f(y) / L)
        x = (x + z) / 2

    If f changes by at most delta a round, the gap settles at order `delta^(2/3)`; see
    `guarantees.tvapg`.

    The source is Algorithm 3 of "Accelerated Proximal Gradient Method for Non-Strongly Convex
    Time-Varying Optimization".

    Args:
        g: The set or penalty.
        smoothness: L, a Lipschitz constant of each round's gradient on the domain of g.
        steps: The gradients a round.
        diameter: D, that of the domain. By default it is asked of g, which must then be bounded.

    Example:
        >>> tracker = tv.TVAPG(tv.Box(-1, 1), smoothness=2.0)
        >>> f = tv.Objective(lambda x, target: (x - target) ** 2, 0.5)
        >>> print(f"{tracker.update(tracker.init(0.0), f).x:.2f}")
        0.50
    """

    def start(self, x: Point) -> TVAPGState:
        return TVAPGState(x, z=x, weight=1.0)

    def advance(self, state: TVAPGState, f: Objective) -> TVAPGState:
        L, D = self.smoothness, cast(self.domain_diameter(state.x), state.x)

        def step(carry: tuple[Point, Point, Scalar]) -> tuple[Point, Point, Scalar]:
            x, z, weight = carry
            return *apg2_step(f, self.g, x, z, L, D, weight=weight), jnp.full_like(weight, 0.5)

        x, z, weight = self.repeat(step, (state.x, state.z, state.weight))
        return state.replace(x=x, z=z, weight=weight)
