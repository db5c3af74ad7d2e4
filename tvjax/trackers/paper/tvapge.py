"""TV-APGe."""

from collections.abc import Callable
from typing import Self

import jax.numpy as jnp

from tvjax._core.parameters import parameter
from tvjax._core.points import cast
from tvjax._core.types import Point, Scalar
from tvjax.objective import Objective
from tvjax.trackers.paper._drift import Drift
from tvjax.trackers.paper._residual import PaperTracker
from tvjax.trackers.paper.apg1 import TVAPGnState, run_apg1
from tvjax.trackers.smooth import BoundedTracker
from tvjax.trackers.steps import reference_point


class TVAPGeState(TVAPGnState):
    """`drift` holds the running estimate of how fast f changes, which `delta` gives."""

    drift: Drift

    @property
    def delta(self) -> Scalar:
        return self.drift.delta

    def shifted(self, move: Callable[[Point], Point]) -> Self:
        return self.map_points(move).replace(drift=self.drift.interrupted())


class TVAPGe(BoundedTracker[TVAPGeState], PaperTracker[TVAPGeState]):
    """Accelerated steps whose momentum follows an estimate of how fast f changes (TV-APGe).

    The estimate `delta_k` is half the largest change yet seen from one round to the next in
    `f(x) - f(center)`, and costs four values of f a round. Each round runs `apg1_step` from
    `gamma = (steps L D^2 / delta_k)^(1/3)`. While the estimate is 0, gamma carries over from round
    to round. See `guarantees.tvapge`.

    The source is Algorithm 5 of "Accelerated Proximal Gradient Method for Non-Strongly Convex
    Time-Varying Optimization".

    Args:
        g: The set or penalty.
        smoothness: L, a Lipschitz constant of each round's gradient on the domain of g.
        steps: The gradients a round.
        diameter: D, that of the domain. By default it is asked of g, which must then be bounded.
        delta0: A first estimate, at most the true delta; see `estimate_delta`.
        center: The estimate's reference point. By default, the point of g nearest to 0.

    Example:
        >>> def loss(x, target):
        ...     return (x - target) ** 2
        >>> run = tv.track(tv.TVAPGe(tv.Box(-1, 1), smoothness=2.0), loss, 0.0, [0.5, 0.6])
        >>> print(f"{run.solution[-1]:.1f} {run.state.delta:.2f}")
        0.6 0.05
    """

    delta0: Scalar = parameter("non-negative", default=0.0, kw_only=True)
    center: Point | None = parameter(default=None, shape="point", kw_only=True)

    def start(self, x: Point) -> TVAPGeState:
        return TVAPGeState(x, z=x, gamma=0.0, drift=Drift.start(x, self.delta0))

    def advance(self, state: TVAPGeState, f: Objective) -> TVAPGeState:
        L, D = self.smoothness, cast(self.domain_diameter(state.x), state.x)
        center = reference_point(self.g, self.center, state.x)
        delta = state.drift.estimate(f, state.round)
        known = (delta > 0) & (D > 0)
        ratio = jnp.cbrt(jnp.where(known, D, 1)) ** 2 / jnp.cbrt(jnp.where(known, delta, 1))
        gamma: Scalar = jnp.where(known, jnp.cbrt(self.steps * L) * ratio, state.gamma)
        x, z, gamma = run_apg1(self, f, state.x, state.z, gamma)
        drift = Drift.note(f, x, center, delta, state.round)
        return state.replace(x=x, z=z, gamma=gamma, drift=drift)
