"""Simulated problems that only the accuracy table uses."""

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
    """A Poisson regression on 30 features of unequal scale, with an L1 penalty on a box.

    Each true weight rests at 0 for half of the time.
    """
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(300, 30)) * np.logspace(-0.5, -2, 30)
    weights = np.maximum(waves(rng, 30, 0.03), 0)
    rates = np.exp(weights @ rows.T)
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


def sensors(seed: int) -> Problem:
    """A robust fit of 40 moving values to 120 exact readings, whose gains swing. No limit binds."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(120, 40)) * np.logspace(0, -1, 40)
    moving = np.hstack([1 + 0.5 * waves(rng, 120, 0.02), waves(rng, 40, 0.05)])
    L = 1.5**2 * np.linalg.norm(rows, 2) ** 2
    return problem_of(_sensors, 40, rows, moving, tv.Box(-3, 3), L).replace(minimum=_zero)


def _sensors(x: jax.Array, data: Any) -> jax.Array:
    gains, truth = jnp.split(data[1], [120])
    return jnp.sum(jnp.log1p(2 * jnp.sinh(gains * (data[0] @ (x - truth)) / 2) ** 2))


def _zero(data: Any) -> float:
    return 0.0


def formation(seed: int) -> Problem:
    """60 positions in a corridor, drawn to moving targets and tied by 150 robust springs."""
    rng = np.random.default_rng(seed)
    ends = rng.integers(60, size=(2, 150))
    springs = np.eye(60)[ends[0]] - np.eye(60)[ends[1]]
    L = 1 + np.linalg.norm(springs, 2) ** 2
    return problem_of(_formation, 60, springs, 4 * waves(rng, 60, 0.02), tv.Box(-1, 1), L)


def _formation(x: jax.Array, data: Any) -> jax.Array:
    return jnp.sum((x - data[1]) ** 2) / 2 + jnp.sum(jnp.hypot(data[0] @ x, 1))


def classes(seed: int) -> Problem:
    """A logistic classifier on a ball, for 300 points in 25 dimensions whose class means move."""
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(300, 25)) * np.logspace(0.3, -0.7, 25)
    L = (np.linalg.norm(points, 2) / np.sqrt(300) + 0.3 * 5) ** 2 / 4
    return problem_of(_classes, 25, points, 0.3 * waves(rng, 25, 0.04), tv.Ball(3.0), L)


def _classes(x: jax.Array, data: Any) -> jax.Array:
    return jnp.mean(jax.nn.softplus(-(data[0] + data[1]) @ x))


def routing(seed: int) -> Problem:
    """Ten units of traffic on 50 routes, over 30 links with quartic delays and moving capacity."""
    rng = np.random.default_rng(seed)
    links = (rng.uniform(size=(30, 50)) < 0.15).astype(float)
    links[rng.integers(30, size=50), np.arange(50)] = 1
    L = 0.6 * np.max((links.sum(axis=1) * 0.6) ** 3) * np.linalg.norm(links, 2) ** 2
    capacities = 1.5 + 0.5 * waves(rng, 30, 0.03)
    problem = problem_of(_routing, 50, links, capacities, tv.BoxSum(0, 0.6, 10), L)
    return problem.replace(x0=np.full(50, 0.2))


def _routing(x: jax.Array, data: Any) -> jax.Array:
    flow = data[0] @ x
    return jnp.sum(flow + 0.03 * data[1] * (flow / data[1]) ** 5)
