"""Four simulated problems that only the accuracy table uses."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import tvjax as tv
from tvjax.problems import Problem

ROUNDS = 600


def waves(rng: np.random.Generator, size: int, speed: float) -> np.ndarray:
    rates, phases = speed * rng.uniform(size=size), rng.uniform(0, 2 * np.pi, size)
    return np.sin(np.outer(np.arange(ROUNDS), rates) + phases)


def problem_of(loss: Any, size: int, fixed: Any, moving: Any, g: tv.Convex, L: float) -> Problem:
    data = fixed, moving
    return Problem(loss, np.zeros(size), data, g, L, prepare=_prepare, rounds=np.arange(ROUNDS))


def _prepare(data: Any, k: jax.Array) -> Any:
    return data[0], data[1][k]


def soft_maximum(seed: int) -> Problem:
    """A smoothed largest residual of 200 moving ones, in 50 variables on an L1 ball."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(200, 50))
    L = 5 * np.max(np.sum(rows**2, axis=1))
    return problem_of(_soft_maximum, 50, rows, waves(rng, 200, 0.02), tv.L1Ball(1.0), L)


def _soft_maximum(x: jax.Array, data: Any) -> jax.Array:
    return jax.nn.logsumexp(5 * (data[0] @ x - data[1])) / 5


def deblurring(seed: int) -> Problem:
    """A blurred, noisy, moving step signal of 200 samples in [0, 1], with smoothed variation."""
    rng = np.random.default_rng(seed)
    grid = np.arange(200)
    blur = np.exp(-((np.subtract.outer(grid, grid) / 4) ** 2)) / (4 * np.sqrt(np.pi))
    edges = np.linspace(20, 180, 6) + 12 * waves(rng, 6, 0.02)
    signal = jax.nn.sigmoid(2 * (grid[:, None] - edges[:, None])) @ (-1.0) ** np.arange(6)
    seen = signal @ blur + 0.002 * rng.normal(size=signal.shape)
    return problem_of(_deblurring, 200, blur, np.asarray(seen), tv.Box(0, 1), 1.4)


def _deblurring(x: jax.Array, data: Any) -> jax.Array:
    misfit = tv.losses.squared(data[0] @ x, data[1])
    return misfit.sum() + 0.1 * tv.losses.pseudo_huber(jnp.diff(x), kappa=0.02).sum()


def counts(seed: int) -> Problem:
    """A Poisson regression on 30 features of unequal scale, with an L1 penalty on a box."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(300, 30)) * np.logspace(-0.5, -2, 30)
    rates = np.exp(np.maximum(waves(rng, 30, 0.03), 0) @ rows.T)
    L = np.linalg.eigvalsh((rows.T * np.exp(np.abs(rows).sum(axis=1))) @ rows)[-1]
    return problem_of(_counts, 30, rows, rates, tv.L1(0.01, domain=tv.Box(-1, 1)), L)


def _counts(x: jax.Array, data: Any) -> jax.Array:
    return jnp.sum(jnp.exp(data[0] @ x) - data[1] * (data[0] @ x))


def allocation(seed: int) -> Problem:
    """Shares of 80 goods for 20 users with logarithmic utility, whose weights move."""
    rng = np.random.default_rng(seed)
    worth = rng.uniform(size=(20, 80)) ** 4
    L = 2 * np.linalg.norm(worth, 2) ** 2 / 0.05**2
    problem = problem_of(_allocation, 80, worth, 1 + 0.9 * waves(rng, 20, 0.03), tv.Simplex(), L)
    return problem.replace(x0=np.full(80, 1 / 80))


def _allocation(x: jax.Array, data: Any) -> jax.Array:
    return -data[1] @ jnp.log(0.05 + data[0] @ x)
