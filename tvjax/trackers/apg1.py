"""TV-APGr and TV-APGn, the two direct uses of Algorithm 1 in G.4."""

from typing import Any

import jax
import jax.numpy as jnp

from tvjax._points import Point, Scalar
from tvjax.objective import Objective
from tvjax.trackers.smooth import SmoothTracker
from tvjax.trackers.state import State, point
from tvjax.trackers.steps import apg1_step


def run_apg1(
    tracker: SmoothTracker[Any], state: State, f: Objective, z: Point, gamma: Scalar
) -> tuple[Point, Point, jax.Array, jax.Array]:
    """Algorithm 1 from `state.x`. Returns x, z, gamma and the status."""

    def step(f: Objective, carry: Any) -> Any:
        x, z, gamma = carry
        return apg1_step(f, tracker.g, x, z, gamma, tracker.smoothness)

    (x, z, gamma), status = tracker.repeat(step, (state.x, z, gamma), f, state)
    # With a large gamma, x is a long running average, and round-off can add up.
    return tracker.g.restore(x), z, gamma, status


class TVAPGr(SmoothTracker[State]):
    """Algorithm 1, restarted in each round."""

    def advance(self, state: State, f: Objective) -> State:
        x, _, _, status = run_apg1(self, state, f, state.x, jnp.zeros_like(self.smoothness))
        return state.replace(x=x, status=status)


class TVAPGnState(State):
    """`z` is the leading point, and `gamma` the momentum counter."""

    z: Point = point()
    gamma: Scalar


class TVAPGn(SmoothTracker[TVAPGnState]):
    """Algorithm 1, never restarted. It is quick at first, and falls behind as gamma grows."""

    def start(self, x: Point) -> TVAPGnState:
        return TVAPGnState(x, z=x, gamma=0.0)

    def advance(self, state: TVAPGnState, f: Objective) -> TVAPGnState:
        x, z, gamma, status = run_apg1(self, state, f, state.z, state.gamma)
        return state.replace(x=x, z=z, gamma=gamma, status=status)
