"""TV-APGr and TV-APGn, which differ only in whether the momentum is restarted."""

from typing import Any

import jax.numpy as jnp

from tvjax._core.types import Point, Scalar
from tvjax.objective import Objective
from tvjax.trackers.paper._residual import PaperTracker
from tvjax.trackers.smooth import SmoothTracker
from tvjax.trackers.state import State, point
from tvjax.trackers.steps import apg1_step


def run_apg1(
    tracker: SmoothTracker[Any], f: Objective, x: Point, z: Point, gamma: Scalar
) -> tuple[Point, Point, Scalar]:
    """A round's calls of `apg1_step`. Returns the new x, z and gamma."""

    def step(carry: tuple[Point, Point, Scalar]) -> tuple[Point, Point, Scalar]:
        x, z, gamma = carry
        return apg1_step(f, tracker.g, x, z, gamma, tracker.smoothness)

    x, z, gamma = tracker.repeat(step, (x, z, gamma))
    # With a large gamma, x is a long running average, and round-off can add up.
    return tracker.g.restore(x), z, gamma


class TVAPGr(PaperTracker[State]):
    """Accelerated proximal gradient steps, restarted in each round (TV-APGr).

    Each round runs `apg1_step` from `z = x` and `gamma = 0`.

    The source is appendix G.4 of "Accelerated Proximal Gradient Method for Non-Strongly Convex
    Time-Varying Optimization".

    Args:
        g: The set or penalty.
        smoothness: L, a Lipschitz constant of each round's gradient on the domain of g.
        steps: The gradients a round.
    """

    def advance(self, state: State, f: Objective) -> State:
        x, _, _ = run_apg1(self, f, state.x, state.x, jnp.zeros_like(self.smoothness))
        return state.replace(x=x)


class TVAPGnState(State):
    """`z` is the leading point, and `gamma` the momentum counter."""

    z: Point = point()
    gamma: Scalar


class TVAPGn(PaperTracker[TVAPGnState]):
    """Accelerated proximal gradient steps, never restarted (TV-APGn).

    It runs `apg1_step` on from round to round. It is quick at first, and falls behind as its
    momentum grows.

    The source is appendix G.4 of "Accelerated Proximal Gradient Method for Non-Strongly Convex
    Time-Varying Optimization".

    Args:
        g: The set or penalty.
        smoothness: L, a Lipschitz constant of each round's gradient on the domain of g.
        steps: The gradients a round.
    """

    def start(self, x: Point) -> TVAPGnState:
        return TVAPGnState(x, z=x, gamma=0.0)

    def advance(self, state: TVAPGnState, f: Objective) -> TVAPGnState:
        x, z, gamma = run_apg1(self, f, state.x, state.z, state.gamma)
        return state.replace(x=x, z=z, gamma=gamma)
