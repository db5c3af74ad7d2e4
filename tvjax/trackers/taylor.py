"""Prediction from a Taylor model of the next round's gradient."""

from typing import ClassVar

import jax

from tvjax._core.points import add_scaled, select, subtract
from tvjax._core.types import Point
from tvjax.objective import Objective
from tvjax.trackers.paper._residual import PaperTracker
from tvjax.trackers.paper.prediction_correction import History, PredictingState
from tvjax.trackers.steps import prox_step


class TaylorState(PredictingState):
    """Its points are the last gradient's point y, `v = y - grad f(y) / L`, and the prox of v.

    Unlike the gradient itself, v is a point, so a shift can move it.
    """


class TaylorPrediction(PaperTracker[TaylorState]):
    """Proximal gradient steps on each round, and then on a Taylor model of the next.

    `solution` is the correction: half of `steps`, rounded up, are calls of `pg_step` from `x`.
    The rest are the same steps on a model of the next round's gradient, which give the next `x`:

        grad f(y) + drift + H (x - y)
        drift = grad f(y) - grad f_before(y_before) - H (y - y_before)

    Here y is the point of the last gradient, and H the Hessian there. Each step on the model takes
    one product with H by autodiff, which `info.steps` counts as a gradient. No matrix is formed.
    A g that moves is taken to go on as it did. On a smooth path the error of `x` is of order 2 in
    the sampling period, and the model also foresees a limit that is reached or left.

    The source is "A Class of Prediction-Correction Methods for Time-Varying Convex Optimization".
    Here prox steps take the place of its linear solve, and the drift needs no earlier round's data.

    Args:
        g: The set or penalty.
        smoothness: L, a Lipschitz constant of each round's gradient on the domain of g.
        steps: The gradients and products with the Hessian a round, together.

    Example:
        >>> tracker = tv.TaylorPrediction(tv.Box(0, 3.5), smoothness=2.0)
        >>> run = tv.track(tracker, lambda x, target: (x - target) ** 2, 0.0, [1.0, 2.0, 3.0])
        >>> print(run.x, run.state.x)
        [0. 1. 3.] 3.5
    """

    predicts: ClassVar[bool] = True

    def start(self, x: Point) -> TaylorState:
        return TaylorState(x, History.start(x, 3))

    def advance(self, state: TaylorState, f: Objective) -> TaylorState:
        g, step, products = self.g, 1 / self.smoothness, self.steps // 2

        def correct(points: tuple[Point, Point, Point]) -> tuple[Point, Point, Point]:
            y = points[-1]
            gradient = f.grad(y)
            return y, add_scaled(y, -step, gradient), prox_step(g, y, gradient, step)

        now = self.replace(steps=self.steps - products).repeat(correct, (state.x,) * 3)
        before = select(state.history.played > 0, state.history.points, now)
        (y, _, solution), (_, v_before, solution_before) = now, before
        # By the model, the gradient step from `y_ahead` leads to `v_ahead`.
        y_ahead, v_ahead = (add_scaled(now[i], 1, subtract(now[i], before[i])) for i in (0, 1))
        drift_of_g = subtract(g.prox(v_before, step), solution_before)

        def predict(_: int, x: Point) -> Point:
            offset = subtract(x, y_ahead)
            _, product = jax.jvp(f.grad, (y,), (offset,))
            x = prox_step(g, add_scaled(v_ahead, 1, offset), product, step)
            return add_scaled(x, 1, drift_of_g)

        first = add_scaled(g.prox(v_ahead, step), 1, drift_of_g)
        ahead = jax.lax.fori_loop(0, products, predict, first)
        return state.replace(solution=solution).with_prediction(ahead, g, now)
