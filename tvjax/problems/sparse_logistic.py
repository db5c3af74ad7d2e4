"""A sparse logistic regression on a simulated stream."""

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.parameters import MOST_SIDE, require_count
from tvjax._core.reductions import matmul
from tvjax._core.types import PyTree
from tvjax.convex.boxes import Box
from tvjax.convex.l1 import L1
from tvjax.losses import logistic
from tvjax.problems._sliding import Sliding, largest_eigenvalue, schedule
from tvjax.problems.problem import Problem


def sparse_logistic(
    seed: int, *, features: int = 40, window: int = 400, weight: float = 0.01, rounds: int = 1200
) -> Problem:
    """The mean logistic loss over the last `window` samples, plus `weight * |x|_1`.

    Neighbouring features have correlation 0.9, and a fifth of them matter. The box [-5, 5] gives
    the paper's methods their diameter.

    Args:
        seed: The seed of the random instance.
        features: The entries of x.
        window: The samples in each round's mean.
        weight: The weight of the L1 penalty.
        rounds: How many rounds there are, each with one new sample.

    Returns:
        The problem, with its `smoothness`.
    """
    require_count(features, "features", most=MOST_SIDE)
    count, fields = schedule(window, rounds)
    rng = np.random.default_rng(seed)
    apart = np.abs(np.subtract.outer(np.arange(features), np.arange(features)))
    inputs = rng.normal(size=(count, features)) @ np.linalg.cholesky(0.9**apart).T
    truth = rng.normal(size=features) * (rng.permutation(features) < features / 5)
    labels = (inputs @ truth > rng.logistic(size=count)).astype(float)
    return Problem(
        _loss,
        np.zeros(features),
        Sliding((inputs, labels), window),
        L1(weight, domain=Box(-5, 5)),
        smoothness=largest_eigenvalue(inputs, window) / 4,
        **fields,
    )


def _loss(x: jax.Array, data: PyTree) -> jax.Array:
    inputs, labels = data
    return jnp.mean(logistic(matmul(inputs, x), labels))
