"""SWORD."""

from typing import ClassVar

import jax
import jax.numpy as jnp

from tvjax._core.parameters import MOST_SIDE
from tvjax._core.points import cast, dtype_of
from tvjax._core.types import Point
from tvjax.objective import Objective
from tvjax.trackers.paper._experts import Experts, ExpertsState, along, mix


class SwordState(ExpertsState):
    """`weights` is the last vote."""

    weights: jax.Array


class Sword(Experts[SwordState]):
    """A weighted vote among optimistic gradient experts with different step sizes (SWORD).

    Each of `steps - 2` experts takes one gradient, and the vote takes two. g must be a set.

    The method is from "Adaptivity and Non-stationarity: Problem-dependent Dynamic Regret for
    Online Convex Optimization". Its steps and rate are those of appendix G.4.1 of "Accelerated
    Proximal Gradient Method for Non-Strongly Convex Time-Varying Optimization".

    Args:
        g: The set or penalty.
        smoothness: L, a Lipschitz constant of each round's gradient on the domain of g.
        steps: The gradients a round.
        diameter: D, that of the domain. By default it is asked of g, which must then be bounded.
        gradient_bound: G, a bound on the norm of every gradient.
        horizon: The number of rounds that the step sizes are set for. It runs on past them.
    """

    least_steps: ClassVar[int] = 3
    most_steps: ClassVar[int] = MOST_SIDE  # All but two have an expert each.

    def start(self, x: Point) -> SwordState:
        count = self.steps - 2
        return SwordState(**SwordState.initial_fields(x, count), weights=jnp.full(count, 1 / count))

    def advance(self, state: SwordState, f: Objective) -> SwordState:
        D = cast(self.domain_diameter(state.x), state.x)
        largest = 1 / (4 * self.smoothness)
        smallest = jnp.minimum(D / (self.gradient_bound * jnp.sqrt(8 * self.horizon)), largest)
        powers = jnp.linspace(0, 1, self.steps - 2, dtype=dtype_of(D))
        etas = largest * jnp.where(D > 0, smallest / largest, 1) ** powers

        gradient = f.grad(state.x)
        losses = state.losses + along(gradient, state.points)
        deviation = state.deviation_after(gradient)
        gradients = jax.lax.map(f.grad, state.points)
        anchors, points = self._move_experts(state.anchors, gradients, etas, 0)
        hint = f.grad(mix(state.weights, points))
        weights = self._vote(losses + along(hint, points), deviation, D, 4)
        return state.replace(
            x=mix(weights, points),
            anchors=anchors,
            points=points,
            losses=losses - jnp.min(losses),  # Only differences count, and they keep their digits.
            hint=hint,
            deviation=deviation,
            weights=weights,
        )
