"""Write a tracker, and compare it with others over 30 seeds: python own_tracker.py"""

import jax.numpy as jnp

import tvjax as tv
from tvjax.study import compare


class MomentumState(tv.State):
    before: jnp.ndarray = tv.point()


class Momentum(tv.SmoothTracker[MomentumState]):
    """PG steps with a fixed momentum that carries over between rounds."""

    beta: float = tv.parameter("non-negative", default=0.95)

    def start(self, x):
        return MomentumState(x, before=x)

    def advance(self, state, f):
        def step(carry):
            x, before = carry
            ahead = self.g.project(x + self.beta * (x - before))
            return tv.pg_step(f, self.g, ahead, self.smoothness), x

        x, before = self.repeat(step, (state.x, state.before))
        return state.replace(x=x, before=before)


def trackers(problem):
    rivals = tv.problems.paper_trackers(problem, ["TV-PG", "TV-APG"])
    return {"Momentum": Momentum(problem.g, problem.smoothness), **rivals}


result = compare(trackers, tv.problems.quartic, seeds=30)
print(result)
result.plot(title="Quartic, h = 0.01").savefig("own_tracker.png")
