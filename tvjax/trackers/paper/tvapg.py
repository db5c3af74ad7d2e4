"""TV-APG."""

from typing import Any

import jax.numpy as jnp

from tvjax._core.points import Point, Scalar, cast
from tvjax.objective import Objective
from tvjax.trackers.smooth import BoundedTracker
from tvjax.trackers.state import State, point
from tvjax.trackers.steps import apg2_step


class TVAPGState(State):
    """`z` is the leading point. `weight` is 1 until the first step is made, and then 1/2."""

    z: Point = point()
    weight: Scalar


class TVAPG(BoundedTracker[TVAPGState]):
    """The time-varying accelerated proximal gradient method, Algorithm 3.

    The very first step is a PG step, and all later ones are `apg2_step`. Its gap settles at
    `O(delta^(2/3))`; see `guarantees.tvapg`.
    """

    def start(self, x: Point) -> TVAPGState:
        return TVAPGState(x, z=x, weight=1.0)

    def advance(self, state: TVAPGState, f: Objective) -> TVAPGState:
        L, D = self.smoothness, cast(self.domain_diameter(state.x), state.x)

        def step(carry: Any) -> Any:
            x, z, weight = carry
            return *apg2_step(f, self.g, x, z, L, D, weight=weight), jnp.full_like(weight, 0.5)

        x, z, weight = self.repeat(step, (state.x, state.z, state.weight))
        return state.replace(x=x, z=z, weight=weight)
