"""The online regularized proximal gradient method (ORPG)."""

from tvjax._core.parameters import parameter
from tvjax._core.points import add_scaled, subtract
from tvjax._core.types import Point, Scalar
from tvjax.objective import Objective
from tvjax.trackers.paper._residual import PaperTracker
from tvjax.trackers.state import State
from tvjax.trackers.steps import prox_step, reference_point


class ORPG(PaperTracker[State]):
    """The online regularized proximal gradient method.

    It takes proximal steps of `2 / (L + 2 mu)` on `f + mu |x - center|^2 / 2`. The added term
    makes the problem strongly convex, at the price of a pull towards `center`.

    The source is Algorithm 4 of "Accelerated Proximal Gradient Method for Non-Strongly Convex
    Time-Varying Optimization". On `Reals` it is ORGD, from "Bounds for the tracking error of
    first-order online optimization methods".

    Args:
        g: The set or penalty.
        smoothness: L, a Lipschitz constant of each round's gradient on the domain of g.
        steps: The gradients a round.
        mu: The weight of the regularizer.
        center: Its centre. By default, the point of g nearest to 0.

    Example:
        >>> tracker = tv.ORPG(tv.Reals(), smoothness=2.0, mu=2.0)
        >>> f = tv.Objective(lambda x, target: (x - target) ** 2, 1.0)
        >>> state = tracker.update(tracker.init(0.0), f)
        >>> print(f"{state.x:.2f}")
        0.50
    """

    mu: Scalar = parameter("positive", kw_only=True)
    center: Point | None = parameter(default=None, shape="point", kw_only=True)

    def advance(self, state: State, f: Objective) -> State:
        center = reference_point(self.g, self.center, state.x)

        def step(x: Point) -> Point:
            gradient = add_scaled(f.grad(x), self.mu, subtract(x, center))
            return prox_step(self.g, x, gradient, 2 / (self.smoothness + 2 * self.mu))

        return state.replace(x=self.repeat(step, state.x))
