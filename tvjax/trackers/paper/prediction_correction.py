"""The simplified prediction-correction method."""

from typing import ClassVar

from tvjax._core.points import add_scaled, subtract
from tvjax.objective import Objective
from tvjax.trackers.paper.tvpg import TVPG
from tvjax.trackers.state import State


class PredictionCorrection(TVPG):
    """Proximal gradient steps from a linear extrapolation of the last two answers.

    `solution` is the correction: `steps` calls of `pg_step` from `x`. `x` is the prediction,
    `2 solution - previous solution`, projected onto the domain. The start counts as the solution
    before the first. Nothing bounds its gap without strong convexity.

    The source is equations (3.25) and (3.26) of "Accelerated Proximal Gradient Method for
    Non-Strongly Convex Time-Varying Optimization", with a prox added.

    Args:
        g: The set or penalty.
        smoothness: L, a Lipschitz constant of each round's gradient on the domain of g.
        steps: The gradients a round.

    Example:
        >>> tracker = tv.PredictionCorrection(tv.Reals(), smoothness=2.0)
        >>> f = tv.Objective(lambda x, target: (x - target) ** 2, 1.0)
        >>> state = tracker.update(tracker.init(0.0), f)
        >>> print(state.solution, state.x)
        1.0 2.0
    """

    predicts: ClassVar[bool] = True

    def advance(self, state: State, f: Objective) -> State:
        corrected = super().advance(state, f)
        ahead = add_scaled(corrected.x, 1, subtract(corrected.x, state.solution))
        return corrected.replace(x=self.g.project(ahead), solution=corrected.x)
