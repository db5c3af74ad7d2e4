"""TV-PG."""

from tvjax.objective import Objective
from tvjax.trackers.smooth import SmoothTracker
from tvjax.trackers.state import State
from tvjax.trackers.steps import pg_step


class TVPG(SmoothTracker[State]):
    """The time-varying proximal gradient method of section 3.1: `steps` PG steps a round.

    Its gap settles at `O(delta^(1/2))`; see `guarantees.tvpg`.
    """

    def advance(self, state: State, f: Objective) -> State:
        x = self.repeat(lambda x: pg_step(f, self.g, x, self.smoothness), state.x)
        return state.replace(x=x)
