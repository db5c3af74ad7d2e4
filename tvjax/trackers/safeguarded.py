"""A fast tracker under a safe one's guarantee."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp

from tvjax._core.points import cast, select
from tvjax._core.types import Point, Scalar
from tvjax.convex.base import Convex
from tvjax.objective import Objective
from tvjax.status import Status, is_played
from tvjax.trackers.base import Tracker
from tvjax.trackers.paper._drift import Drift
from tvjax.trackers.state import State
from tvjax.trackers.steps import reference_point
from tvjax.trackers.wrapper import Wrapper


class SafeguardedState(State):
    """The state of `Safeguarded`.

    Attributes:
        fast: The fast tracker's state.
        safe: The safe tracker's state.
        drift: The estimate of delta.
        played_fast: Whether `x` is the fast tracker's.
    """

    fast: State
    safe: State
    drift: Drift
    played_fast: jax.Array

    def shifted(self, move: Callable[[Point], Point]) -> Self:
        return super().shifted(move).replace(drift=self.drift.interrupted())

    def predicted_in(self, g: Convex) -> Self:
        state = super().predicted_in(g)
        return state.replace(x=select(self.played_fast, state.fast.x, state.safe.x))


class Safeguarded(Wrapper[SafeguardedState]):
    """Run two trackers side by side, and play the fast one unless it looks worse.

    After round k it plays the fast tracker's point w, and not the safe tracker's s, if

        F_k(w) <= F_k(s) + 2 delta_k,

    where `delta_k` is half the largest change in f that it has seen from one round to the next.
    So its gap is at most the safe tracker's plus `4 delta`, whatever the fast one does; see
    `guarantees.safeguarded`. Neither tracker is disturbed. `solution` is the better of their two
    solutions, and `info` is that tracker's, with the steps of both and no `iterations`. It takes no
    constraints beyond g.

    Args:
        fast: The tracker that usually does better, such as `Adaptive`.
        safe: The tracker with a proved bound, such as `TVAPG`. It must have the same g.

    Example:
        >>> g = tv.Box(-1, 1)
        >>> tracker = tv.Safeguarded(tv.Adaptive(g, steps=6), tv.TVAPG(g, 2.0, steps=2))
        >>> f = tv.Objective(lambda x, target: (x - target) ** 2, 0.5)
        >>> state = tracker.update(tracker.init(0.0), f)
        >>> print(f"{state.solution:.3f}", state.info.steps)
        0.500 8
    """

    fast: Tracker[Any]
    safe: Tracker[Any]

    def __post_init__(self) -> None:
        if not (isinstance(self.fast, Tracker) and isinstance(self.safe, Tracker)):
            raise TypeError("Safeguarded: fast and safe must both be trackers")
        super().__post_init__()

    def start(self, x: Point) -> SafeguardedState:
        fast, safe = self.fast.first_state(x), self.safe.first_state(x)
        return SafeguardedState(safe.x, fast, safe, Drift.start(x, 0.0), jnp.asarray(False))

    def fitted_state(self, state: SafeguardedState, f: Objective) -> SafeguardedState:
        if f.constraints is not None:
            raise TypeError(
                "Safeguarded takes no constraints; use Newton, Adaptive or PrimalDual alone. It "
                "compares losses, which are lower outside the constraints"
            )
        return super().fitted_state(state, f)

    def advance(self, state: SafeguardedState, f: Objective) -> SafeguardedState:
        fast, safe = self.fast.next_state(state.fast, f), self.safe.next_state(state.safe, f)
        delta = state.drift.estimate(f, state.round)
        drift = Drift.note(f, safe.x, reference_point(self.g, None, safe.x), delta, state.round)

        def F(x: Point) -> Scalar:
            value = cast(f(x) + self.g(x), x)
            return jnp.where(jnp.isfinite(value), value, jnp.inf)

        fast_value = F(fast.x)
        play_fast = (fast_value < jnp.inf) & (fast_value <= F(safe.x) + 2 * delta)
        values = F(fast.solution), F(safe.solution)
        answers = ((one.solution, one.info.replace(iterations=None)) for one in (fast, safe))
        solution, info = select(values[0] < values[1], *answers)
        # A point that is at least as good as a converged one is converged too.
        converged = fast.info.converged | safe.info.converged
        # Only the safe tracker carries the guarantee, so only its faults have the round skipped.
        about_round = is_played(fast.status) | (fast.status == int(Status.UNBOUNDED))
        return state.replace(
            x=select(play_fast, fast.x, safe.x),
            solution=solution,
            fast=fast,
            safe=safe,
            drift=drift,
            played_fast=play_fast,
            status=jnp.where((safe.status == 0) & about_round, fast.status, safe.status),
            info=info.replace(
                steps=fast.info.steps + safe.info.steps,
                value=jnp.minimum(*values),
                converged=converged,
            ),
        )
