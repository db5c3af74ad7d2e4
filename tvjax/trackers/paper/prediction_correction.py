"""The simplified prediction-correction method."""

from typing import ClassVar

from tvjax._core.points import add_scaled, subtract
from tvjax.objective import Objective
from tvjax.trackers.paper.tvpg import TVPG
from tvjax.trackers.state import State


class PredictionCorrection(TVPG):
    """The method of (3.25) and (3.26), with a prox.

    `solution` is the correction (3.26): `steps` PG steps from `x`. `x` is the prediction (3.25),
    `2 solution - previous solution`, projected onto the domain. The start counts as the solution
    before the first. Nothing bounds its gap without strong convexity.
    """

    predicts: ClassVar[bool] = True

    def advance(self, state: State, f: Objective) -> State:
        corrected = super().advance(state, f)
        ahead = add_scaled(corrected.x, 1, subtract(corrected.x, state.solution))
        return corrected.replace(x=self.g.project(ahead), solution=corrected.x)
