"""A method that sees only values of the loss meets a budget that changes: python bandit.py"""

import jax
import jax.numpy as jnp
import numpy as np

import tvjax as tv
from tvjax.study import compare

SHARES = tv.Box(0, 1)


class BanditState(tv.ConstrainedState):
    key: jax.Array


class Bandit(tv.Tracker):
    """A saddle-point step, with the gradient estimated from two values in each of some directions.

    It follows "Bandit Convex Optimization for Scalable and Dynamic IoT Management".
    """

    step_size: float = tv.parameter("positive")
    directions: int = tv.static(default=1)

    def start(self, x):
        return BanditState(x, jax.random.key(0))

    def advance(self, state, f):
        (key, draw), x = jax.random.split(state.key), state.x
        moves = 0.01 * jax.random.rademacher(draw, (self.directions, x.size), x.dtype)
        rises = jax.vmap(lambda move: f(x + move) - f(x - move))(moves)
        estimate = jnp.mean(rises[:, None] / (2 * moves), axis=0)
        slope = estimate + tv.constraint_gradient(f, x, state.dual)
        x = tv.prox_step(self.g, x, slope, self.step_size)
        return state.replace(x=x, dual=tv.dual_step(f, x, state.dual, self.step_size), key=key)


def problem(seed):  # Six users want shares of a budget. Both drift.
    rng, k = np.random.default_rng(seed), np.arange(1000)
    wanted = 0.6 + 0.3 * np.sin(np.outer(k, rng.uniform(0, 0.02, 6)) + rng.uniform(0, 6, 6))
    return tv.problems.Problem(
        lambda x, data: jnp.sum((x - data["wanted"]) ** 2),
        np.zeros(6),
        {"wanted": wanted, "budget": 3 + 0.5 * np.sin(0.01 * k)},
        SHARES,
        constraints=lambda x, data: tv.at_most(x.sum(), data["budget"]),
    )


if __name__ == "__main__":
    trackers = {f"Bandit, $m = {m}$": Bandit(SHARES, 0.05, m, steps=1) for m in (1, 4)}
    trackers["Gradients"] = tv.PrimalDual(SHARES, 0.05, steps=1, tolerance=1.0)
    result = compare(trackers, problem, seeds=20, metrics=["regret", "static_regret"])
    print(result.to_markdown(metrics=["regret", "static_regret", "violation"], math=True))
    result.plot(metric="regret", math=True).savefig("bandit.png")
