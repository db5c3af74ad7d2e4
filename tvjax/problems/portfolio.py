"""A minimum-variance portfolio on simulated returns."""

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.parameters import MOST_SIDE, require_count
from tvjax._core.reductions import matmul
from tvjax.convex.sums import Simplex
from tvjax.problems._sliding import Sliding, largest_eigenvalue, schedule
from tvjax.problems.problem import Problem


def portfolio(seed: int, *, assets: int = 50, window: int = 250, rounds: int = 1200) -> Problem:
    """The variance of a long-only portfolio over the last `window` days, on the simplex.

    Returns are in percent, and follow three factors, of which the first is the market.

    Args:
        seed: The seed of the random instance.
        assets: The entries of x, which are the portfolio's weights.
        window: The days that each round looks back on.
        rounds: How many rounds there are, one a day.

    Returns:
        The problem, with the constants that the paper's trackers need.
    """
    require_count(assets, "assets", most=MOST_SIDE)
    days, fields = schedule(window, rounds)
    rng = np.random.default_rng(seed)
    loadings = rng.normal([[1.0], [0.0], [0.0]], [[0.3], [0.5], [0.5]], (3, assets))
    idiosyncratic = rng.normal(size=(days, assets)) * rng.uniform(0.5, 2.0, assets)
    returns = rng.normal(size=(days, 3)) @ loadings + idiosyncratic
    smoothness = 2 * largest_eigenvalue(returns, window)
    return Problem(
        _variance,
        np.full(assets, 1 / assets),
        Sliding(returns, window),
        Simplex(),
        smoothness=smoothness,
        gradient_bound=smoothness,
        **fields,
    )


def _variance(x: jax.Array, returns: jax.Array) -> jax.Array:
    return jnp.var(matmul(returns, x))
