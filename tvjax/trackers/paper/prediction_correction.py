"""The simplified prediction-correction method, and the state of a tracker that extrapolates."""

import itertools
from collections.abc import Callable, Mapping
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from tvjax._core.memory import WorkingMemory
from tvjax._core.module import static
from tvjax._core.parameters import require_count
from tvjax._core.points import add_scaled, select, subtract
from tvjax._core.types import Point
from tvjax.convex.base import Convex
from tvjax.objective import Objective
from tvjax.trackers.paper.tvpg import TVPG
from tvjax.trackers.state import State

_MOST_ORDER = 30
"""Each order adds to the compiled program, and doubles the round-off of the prediction."""


class History(WorkingMemory):
    """What a prediction needs of past rounds.

    Attributes:
        points: The points that it extrapolates. They are shifted but never projected, which would
            hide how a limit has moved.
        played: The rounds that they come from, up to their number.
        overshoot: The prediction less `x`, which is its projection.
        g_moved: 1 if the coming round has its own g, and otherwise 0.
    """

    points: tuple[Point, ...]
    played: jax.Array
    overshoot: Point
    g_moved: jax.Array

    version: ClassVar[int] = 1
    can_start_anew: ClassVar[bool] = True

    @classmethod
    def start(cls, x: Point, length: int) -> Self:
        return cls((x,) * length, jnp.int32(0), subtract(x, x), jnp.int32(0))

    def migrated(self, version: int, solution: jax.Array, old: Mapping[str, jax.Array]) -> Self:
        """Version 0 kept nothing but the solution."""
        return self.start(ravel_pytree(self.overshoot)[1](solution), len(self.points))


class PredictingState(State):
    """A state whose prediction is kept whole, to be projected onto the next round's set."""

    history: History

    def with_prediction(self, ahead: Point, g: Convex, points: tuple[Point, ...]) -> Self:
        """The state after a round that predicts `ahead`, and leaves `points` for the next."""
        x, played = g.project(ahead), jnp.minimum(self.history.played + 1, len(points))
        history = History(points, played, subtract(ahead, x), jnp.int32(0))
        return self.replace(x=x, history=history)

    def predicted_in(self, g: Convex) -> Self:
        x = g.restore(self._ahead)
        overshoot, moved = subtract(self._ahead, x), jnp.int32(1)
        return self.replace(x=x, history=self.history.replace(overshoot=overshoot, g_moved=moved))

    def shifted(self, move: Callable[[Point], Point]) -> Self:
        state, points = super().shifted(move), tuple(map(move, self.history.points))
        overshoot = subtract(move(self._ahead), state.x)
        return state.replace(history=self.history.replace(points=points, overshoot=overshoot))

    @property
    def _ahead(self) -> Point:
        return add_scaled(self.x, 1, self.history.overshoot)


class PredictionCorrection(TVPG):
    """Proximal gradient steps from an extrapolation of the last answers.

    `solution` is the correction: `steps` calls of `pg_step` from `x`. `x` is the prediction,
    projected onto the domain. It continues the polynomial through the last `order` solutions,

        order 1:  s[k]
        order 2:  2 s[k] - s[k-1]
        order 3:  3 s[k] - 3 s[k-1] + s[k-2]

    and so on. The start counts as the solution before the first, and the order is lower until
    there are enough. On a smooth path the error of `x` is of that order in the sampling period.
    Nothing bounds its gap without strong convexity.

    The source is equations (3.25) and (3.26) of "Accelerated Proximal Gradient Method for
    Non-Strongly Convex Time-Varying Optimization", with a prox and the other orders added.

    Args:
        g: The set or penalty.
        smoothness: L, a Lipschitz constant of each round's gradient on the domain of g.
        steps: The gradients a round.
        order: The number of solutions to extrapolate. Above 2, the method is stable only if the
            steps of a round remove enough of the error: half at order 3, and 4/5 at order 4.

    Example:
        >>> tracker = tv.PredictionCorrection(tv.Reals(), smoothness=2.0)
        >>> f = tv.Objective(lambda x, target: (x - target) ** 2, 1.0)
        >>> state = tracker.update(tracker.init(0.0), f)
        >>> print(state.solution, state.x)
        1.0 2.0
    """

    order: int = static(default=2, kw_only=True)

    predicts: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require_count(self.order, f"{type(self).__name__}: order", most=_MOST_ORDER)
        super().__post_init__()

    def start(self, x: Point) -> PredictingState:
        return PredictingState(x, History.start(x, self.order - 1))

    def advance(self, state: State, f: Objective) -> State:
        assert isinstance(state, PredictingState)
        solution, history = super().advance(state, f).x, state.history
        solutions = [solution, *history.points]
        if history.points:  # After a shift within a fixed g, the projection is the better guide.
            solutions[1] = select(history.g_moved > 0, solutions[1], state.solution)
        ahead, differences = solution, solutions
        for needed in range(self.order - 1):
            differences = list(itertools.starmap(subtract, itertools.pairwise(differences)))
            ahead = add_scaled(ahead, history.played >= needed, differences[0])
        return state.replace(solution=solution).with_prediction(ahead, self.g, (*solutions[:-1],))
