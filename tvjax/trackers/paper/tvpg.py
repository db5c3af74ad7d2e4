"""TV-PG."""

from tvjax.objective import Objective
from tvjax.trackers.paper._residual import PaperTracker
from tvjax.trackers.state import State
from tvjax.trackers.steps import pg_step


class TVPG(PaperTracker[State]):
    """Proximal gradient steps, continued from round to round (TV-PG).

    Each of a round's steps is `x = prox_{g/L}(x - grad f(x) / L)`. If f changes by at most delta
    a round, the gap settles at order `delta^(1/2)`; see `guarantees.tvpg`.

    The source is section 3.1 of "Accelerated Proximal Gradient Method for Non-Strongly Convex
    Time-Varying Optimization".

    Args:
        g: The set or penalty.
        smoothness: L, a Lipschitz constant of each round's gradient on the domain of g.
        steps: The gradients a round.

    Example:
        >>> tracker = tv.TVPG(tv.Box(-1, 1), smoothness=4.0, steps=2)
        >>> f = tv.Objective(lambda x, target: (x - target) ** 2, 0.5)
        >>> print(f"{tracker.update(tracker.init(0.0), f).x:.2f}")
        0.38
    """

    def advance(self, state: State, f: Objective) -> State:
        x = self.repeat(lambda x: pg_step(f, self.g, x, self.smoothness), state.x)
        return state.replace(x=x)
