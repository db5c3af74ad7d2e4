"""SWORD++."""

import math
from typing import Self

import jax
import jax.numpy as jnp

from tvjax._core.module import static
from tvjax._core.parameters import MOST_SIDE, require_count
from tvjax._core.points import cast, dtype_of, inner, subtract
from tvjax._core.tracing.values import is_traced
from tvjax._core.types import Point
from tvjax.objective import Objective
from tvjax.trackers.paper._experts import Experts, ExpertsState, along, mix


class SwordPPState(ExpertsState):
    """`moves` is the squared length of each expert's last move."""

    moves: jax.Array


class SwordPP(Experts[SwordPPState]):
    """`Sword` with one gradient shared by all experts, and `steps` votes a round (SWORD++).

    g must be a set.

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
        experts: Their number. By default `init` works it out, which needs concrete parameters.
    """

    experts: int | None = static(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.experts is not None:
            require_count(self.experts, "SwordPP: experts", most=MOST_SIDE)
        super().__post_init__()

    def start(self, x: Point) -> SwordPPState:
        count = self.experts or 1
        return SwordPPState(**SwordPPState.initial_fields(x, count), moves=jnp.zeros(count))

    def advance(self, state: SwordPPState, f: Objective) -> SwordPPState:
        L, D = self.smoothness, cast(self.domain_diameter(state.x), state.x)
        smallest = D / (self.gradient_bound * jnp.sqrt(8.0 * self.steps * self.horizon))
        etas = jnp.minimum(
            smallest * 2 ** jnp.arange(len(state.losses), dtype=dtype_of(D)), 1 / (8 * L)
        )

        def step(state: SwordPPState) -> SwordPPState:
            gradient = f.grad(state.x)
            losses = state.losses + along(gradient, state.points) + 2 * L * state.moves
            deviation = state.deviation_after(gradient)
            anchors, points = self._move_experts(state.anchors, gradient, etas, None)
            moved = subtract(points, state.points)
            moves = jax.vmap(inner)(moved, moved)
            weights = self._vote(losses + along(gradient, points) + 2 * L * moves, deviation, D, 8)
            return state.replace(
                x=mix(weights, points),
                anchors=anchors,
                points=points,
                losses=losses - jnp.min(losses),
                hint=gradient,
                deviation=deviation,
                moves=moves,
            )

        return self.repeat(step, state)

    def sized_for(self, x0: Point) -> Self:
        if self.experts is not None:
            return self
        with jax.ensure_compile_time_eval():
            constants = (
                self.gradient_bound,
                self.horizon,
                self.smoothness,
                self.domain_diameter(x0),
            )
        if is_traced(constants):
            raise TypeError(
                "SwordPP: the number of experts follows from the parameters, which are traced; "
                "pass experts=, or call init outside jit, vmap and grad"
            )
        G, K, L, D = map(float, constants)
        if D == 0:
            return self.replace(experts=1)
        doublings = math.log2(G / (D * L)) + math.log2(self.steps * K / 8) / 2
        return self.replace(experts=max(1, math.ceil(doublings) + 1))
