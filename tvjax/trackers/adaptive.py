"""The default tracker."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from tvjax._module import static
from tvjax._parameters import require_count
from tvjax._points import Point, flatten
from tvjax.convex.base import Convex
from tvjax.convex.boxes import Reals
from tvjax.objective import Objective
from tvjax.status import Status
from tvjax.trackers._descent import Model, Search, descend
from tvjax.trackers._predictor import Predictor
from tvjax.trackers.base import Tracker
from tvjax.trackers.state import State, point


class AdaptiveState(State):
    """`anchor` is the last estimate of the minimizer, from which `x` is extrapolated."""

    anchor: Point = point()
    model: Model
    predictor: Predictor


class Adaptive(Tracker[AdaptiveState]):
    """A tracker that needs no smoothness, diameter, horizon or step size.

    It makes `steps` evaluations of value and gradient a round, all at feasible points. They are
    proximal quasi-Newton steps whose curvature carries over between rounds, and a step is kept
    only if F falls. `solution` is the best point evaluated, and `x` predicts the next round's.

    Args:
        memory: The most secant pairs to keep. Each takes the space of two points.
    """

    g: Convex = Reals()
    memory: int = static(default=60, kw_only=True)

    least_steps: ClassVar[int] = 2
    predicts: ClassVar[bool] = True
    checks_itself: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require_count(self.memory, "Adaptive: memory")
        super().__post_init__()

    def start(self, x: Point) -> AdaptiveState:
        flat = flatten(x)
        return AdaptiveState(x, x, Model.start(self.memory, flat), Predictor.start(flat))

    def advance(self, state: AdaptiveState, f: Objective) -> AdaptiveState:
        x, unflatten = ravel_pytree(state.x)
        search = Search.start(state.model, x, fallback=flatten(state.solution))
        search = jax.lax.fori_loop(
            0, self.steps, lambda _, search: descend(search, f, self.g, state.x), search
        )
        # One more plain step costs no evaluation. It is unchecked, so only the prediction uses it.
        anchor = jnp.where(search.model.stalled, search.x, search.plain)
        # A flat f, such as an empty window's, confirms no trend.
        flat = jnp.all((search.slope == 0) & (search.x == x))
        move = jnp.where(flat, 0, anchor - flatten(state.anchor))
        predictor = state.predictor.after(move, search.trial - search.plain)
        ahead = anchor + predictor.next_move
        # If f falls without end, x reaches the edge of the floats.
        ahead = self.g.restore(unflatten(jnp.where(jnp.isfinite(ahead), ahead, search.x)))
        return state.replace(
            x=ahead,
            solution=unflatten(search.x),
            anchor=unflatten(anchor),
            model=search.model,
            predictor=predictor,
            status=jnp.where(search.value < jnp.inf, int(Status.OK), int(Status.NONFINITE)),
        )
