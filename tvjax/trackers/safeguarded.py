"""A fast tracker under a safe one's guarantee."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.module import static
from tvjax._core.parameters import Conditions
from tvjax._core.points import Point, Scalar, cast, select
from tvjax.convex.base import Convex
from tvjax.objective import Objective
from tvjax.status import Status
from tvjax.trackers.base import Tracker, is_played
from tvjax.trackers.paper._drift import Drift
from tvjax.trackers.state import State
from tvjax.trackers.steps import reference_point


class SafeguardedState(State):
    """Both trackers' states, the estimate of delta, and whether `x` is the fast tracker's."""

    fast: Any
    safe: Any
    drift: Drift
    played_fast: jax.Array

    def shifted(self, move: Callable[[Point], Point]) -> Self:
        return self.map_points(move).replace(
            fast=self.fast.shifted(move),
            safe=self.safe.shifted(move),
            drift=self.drift.interrupted(),
        )


class Safeguarded(Tracker[SafeguardedState]):
    """Run two trackers side by side, and play the fast one unless it looks worse.

    After round k it plays the fast tracker's point w if `F_k(w) <= F_k(safe x) + 2 delta_k`,
    where `delta_k` is the estimate (F.1), and otherwise the safe tracker's. So its gap is at most
    the safe tracker's plus `4 delta`, whatever the fast one does; see `guarantees.safeguarded`.
    Neither tracker is disturbed. `solution` is the better of their two solutions.
    """

    g: Convex = dataclasses.field(init=False, repr=False)
    steps: int = static(init=False)
    fast: Tracker[Any]
    safe: Tracker[Any]

    predicts: ClassVar[bool] = True
    checks_itself: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not (isinstance(self.fast, Tracker) and isinstance(self.safe, Tracker)):
            raise TypeError("Safeguarded: fast and safe must both be trackers")
        self.__dict__.update(g=self.safe.g, steps=self.fast.steps + self.safe.steps)
        super().__post_init__()

    def conditions(self) -> Conditions:
        message = "fast and safe must have the same g; pass one g to both"
        sets = self.fast.g, self.safe.g
        ours, theirs = map(jax.tree.leaves, sets)
        yield len({jax.tree.structure(g) for g in sets}) == 1, message
        for first, second in zip(ours, theirs, strict=True):
            yield np.shape(first) == np.shape(second) and first == second, message

    def with_g(self, g: Convex) -> Self:
        return self.replace(g=g, fast=self.fast.with_g(g), safe=self.safe.with_g(g))

    def start(self, x: Point) -> SafeguardedState:
        fast, safe = self.fast._start(x), self.safe._start(x)
        return SafeguardedState(safe.x, fast, safe, Drift.start(x, 0.0), jnp.asarray(False))

    def advance(self, state: SafeguardedState, f: Objective) -> SafeguardedState:
        fast, safe = self.fast._advance(state.fast, f), self.safe._advance(state.safe, f)
        delta = state.drift.estimate(f, state.round)
        drift = Drift.note(f, safe.x, reference_point(self.g, None, safe.x), delta, state.round)

        def F(x: Point) -> Scalar:
            value = cast(f(x) + self.g(x), x)
            return jnp.where(jnp.isfinite(value), value, jnp.inf)

        play_fast = F(fast.x) < jnp.inf
        play_fast &= F(fast.x) <= F(safe.x) + 2 * delta
        fast_is_better = F(fast.solution) < F(safe.solution)
        # Only the safe tracker carries the guarantee, so only it can have the round skipped.
        advice = fast.status == int(Status.SMOOTHNESS_TOO_SMALL)
        return state.replace(
            x=select(play_fast, fast.x, safe.x),
            solution=select(fast_is_better, fast.solution, safe.solution),
            fast=fast,
            safe=safe,
            drift=drift,
            played_fast=play_fast,
            status=jnp.where(is_played(safe.status) & advice, fast.status, safe.status),
        )

    def _sized(self, x0: Point) -> Self:
        return self.replace(fast=self.fast._sized(x0), safe=self.safe._sized(x0))
