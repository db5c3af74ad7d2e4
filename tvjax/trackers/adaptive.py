"""The default tracker."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.lax import stop_gradient

from tvjax._core.module import static
from tvjax._core.parameters import require_count
from tvjax._core.points import Point, all_finite, flatten, select
from tvjax._core.reductions import norms, sums
from tvjax.convex.base import Convex
from tvjax.convex.boxes import Reals
from tvjax.objective import Objective
from tvjax.solvers.derivative import as_minimizer
from tvjax.solvers.descent import STRIDE, Model, Search, descend
from tvjax.solvers.predictor import Predictor
from tvjax.status import Status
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
    Under `grad`, each solution has the derivative of that round's exact minimizer.

    Args:
        memory: The most secant pairs to keep. Each takes the space of two points.
    """

    g: Convex = Reals()
    memory: int = static(default=60, kw_only=True)

    least_steps: ClassVar[int] = 2
    predicts: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require_count(self.memory, "Adaptive: memory")
        super().__post_init__()

    def start(self, x: Point) -> AdaptiveState:
        flat = flatten(x)
        return AdaptiveState(x, x, Model.start(self.memory, flat), Predictor.start(flat))

    def advance(self, state: AdaptiveState, f: Objective) -> AdaptiveState:
        x, unflatten = ravel_pytree(state.x)
        search = stop_gradient(self._search(state, f))
        best = search.best
        unchecked, moved = norms(search.plain - best.x, best.x - flatten(state.solution))
        # Neither a rough search nor a flat f, such as an empty window's, confirms a trend.
        rough = search.rough > moved / 10
        flat = jnp.all((best.slope == 0) & (best.x == x))
        # One more plain step costs no evaluation. It is unchecked, so only the prediction uses it.
        doubtful = search.model.stalled | rough | (unchecked > STRIDE * search.gained)
        solution = as_minimizer(best.x, f, self.g, state.x)
        anchor = solution + jnp.where(doubtful, 0, search.plain - best.x)
        move = jnp.where(flat | rough, 0, anchor - flatten(state.anchor))
        predictor = state.predictor.after(move, search.trial - search.plain, anchor)
        return state.replace(
            x=self._predict(anchor, predictor.next_move, search, unflatten),
            solution=unflatten(solution),
            anchor=unflatten(anchor),
            model=search.model,
            predictor=predictor,
            status=jnp.where(best.value < jnp.inf, int(Status.OK), int(Status.NONFINITE)),
        )

    def _attempt(self, state: AdaptiveState, f: Objective) -> AdaptiveState:
        state = self.advance(state, f)
        return state.replace(info=state.info.replace(steps=self.steps))

    def _predict(self, anchor: jax.Array, move: jax.Array, search: Search, unflatten: Any) -> Point:
        """`anchor + move` in the domain, stopped at any kink of g that the gradient holds it to."""
        # If f falls without end, x reaches the edge of the floats.
        ahead = jnp.where(jnp.isfinite(anchor + move), anchor + move, search.best.x)
        projected = self.g.restore(unflatten(ahead))
        held = self.g.prox(unflatten(ahead + search.step * search.pull), search.step)
        apart, length = norms(search.trial - anchor, move)
        chosen = stop_gradient(select((apart < length) & all_finite(held), held, projected))
        return jax.tree.map(lambda a, b: a + (b - stop_gradient(b)), chosen, projected)

    def _search(self, state: AdaptiveState, f: Objective) -> Search:
        x, last = flatten(state.x), flatten(state.solution)

        def step(i: jax.Array, search: Search) -> Search:
            search = descend(search, f, self.g, state.x)
            # If the prediction looks far off and F falls towards the last solution, try that next.
            suspect = (i == 0) & (search.wanted > 10 * state.predictor.pace)
            suspect &= sums(search.mapping * (x - last))[0] > 0
            return search.replace(trial=jnp.where(suspect, last, search.trial))

        return jax.lax.fori_loop(0, self.steps, step, Search.start(state.model, x, last))
