"""Five problems that played no part in choosing Adaptive's defaults. Keep it so."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import tvjax as tv
from benchmarks import real_data
from benchmarks.accuracy.simulated import problem_of, waves
from tvjax.problems import Problem

_WINDOW = 120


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


def index_tracking(folder: Path) -> Problem:
    """Long-only weights on all stocks but one, to follow that one over the last 120 days."""
    prices = real_data.table(folder, "sp500").to_numpy()[-1200 - _WINDOW :]
    returns = 100 * np.diff(np.log(prices), axis=0)
    size, rounds = returns.shape[1] - 1, np.arange(1200)
    L = 2 * max(np.linalg.norm(returns[k : k + _WINDOW, 1:], 2) ** 2 for k in rounds) / _WINDOW
    x0 = np.full(size, 1 / size)
    return Problem(_tracking_error, x0, returns, tv.Simplex(), L, prepare=_window, rounds=rounds)


def _window(returns: jax.Array, k: jax.Array) -> jax.Array:
    return jax.lax.dynamic_slice_in_dim(returns, k, _WINDOW)


def _tracking_error(x: jax.Array, returns: jax.Array) -> jax.Array:
    return jnp.mean((returns[:, 1:] @ x - returns[:, 0]) ** 2)
