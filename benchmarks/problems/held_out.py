"""Five problems that played no part in choosing Adaptive's defaults. Keep it so."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import tvjax as tv
from benchmarks import real_data
from benchmarks.problems.simulated import problem_of, waves
from tvjax.problems import Problem

_HOURS = 336


def heating(seed: int) -> Problem:
    """48 heaters in [0, 1] along a rod, whose temperature at 96 points is to follow a profile."""
    rng = np.random.default_rng(seed)
    points, heaters = np.linspace(0, 1, 96), np.sort(rng.uniform(size=48))
    warming = np.exp(-np.abs(np.subtract.outer(points, heaters)) / 0.05) / 5
    profile = 0.5 + 0.25 * waves(rng, 8, 0.03) @ np.cos(np.pi * np.outer(np.arange(8), points))
    L = np.linalg.norm(warming, 2) ** 2 + 0.002
    return problem_of(_heating, 48, warming, profile, tv.Box(0, 1), L)


def _heating(x: jax.Array, data: Any) -> jax.Array:
    return jnp.sum((data[0] @ x - data[1]) ** 2) / 2 + 0.001 * x @ x


def meeting_point(seed: int) -> Problem:
    """The point of a ball with the least smoothed distance to 12 that move, in 30 dimensions."""
    rng = np.random.default_rng(seed)
    axes = np.logspace(0, -1, 30) * rng.uniform(0.5, 1, size=(12, 30))
    return problem_of(_meeting_point, 30, axes, 2 * waves(rng, 360, 0.04), tv.Ball(2.0), 12 / 0.3)


def _meeting_point(x: jax.Array, data: Any) -> jax.Array:
    apart = data[0] * (x - data[1].reshape(12, 30))
    return jnp.sum(jnp.sqrt(0.3**2 + jnp.sum(apart**2, axis=1)))


def turning_lasso(seed: int) -> Problem:
    """A lasso with 100 unknowns and 60 equations, whose matrix turns as its signal moves."""
    rng = np.random.default_rng(seed)
    pair = rng.normal(size=(2, 60, 100)) / np.sqrt(60)
    signal = waves(rng, 100, 0.03) * (rng.uniform(size=100) < 0.15)
    moving = np.hstack([0.01 * np.arange(len(signal))[:, None], signal])
    L = np.linalg.norm(np.vstack(pair), 2) ** 2
    return problem_of(_turning_lasso, 100, pair, moving, tv.L1(0.05, domain=tv.Box(-2, 2)), L)


def _turning_lasso(x: jax.Array, data: Any) -> jax.Array:
    angle, signal = data[1][0], data[1][1:]
    first, second = data[0] @ (x - signal)
    return jnp.sum((jnp.cos(angle) * first + jnp.sin(angle) * second) ** 2) / 2


def water_filling(seed: int) -> Problem:
    """A budget of power for 64 fading channels, with a cost on what leaks into 8 other bands."""
    rng = np.random.default_rng(seed)
    leaks, gains = rng.uniform(size=(8, 64)) ** 3, np.exp(1.5 * waves(rng, 64, 0.04))
    L = np.exp(3) + 0.1 * np.linalg.norm(leaks, 2) ** 2
    problem = problem_of(_water_filling, 64, leaks, gains, tv.BoxSum(0, 1, 16), L)
    return problem.replace(x0=np.full(64, 0.25))


def _water_filling(x: jax.Array, data: Any) -> jax.Array:
    return 0.05 * jnp.sum((data[0] @ x) ** 2) - jnp.sum(jnp.log1p(data[1] * x))


def missing_meter(folder: Path) -> Problem:
    """A robust fit of one road's traffic to 19 others', over the last two weeks of hours."""
    hours, rounds = real_data.table(folder, "traffic").to_numpy()[-1200 - _HOURS :], np.arange(1200)
    hours = hours / hours.std()
    L = max(np.linalg.norm(hours[k : k + _HOURS, 1:], 2) ** 2 for k in rounds) / _HOURS
    return Problem(_misfit, np.zeros(19), hours, tv.Ball(2.0), L, prepare=_window, rounds=rounds)


def _window(hours: jax.Array, k: jax.Array) -> jax.Array:
    return jax.lax.dynamic_slice_in_dim(hours, k, _HOURS)


def _misfit(x: jax.Array, hours: jax.Array) -> jax.Array:
    return jnp.mean(jnp.hypot(hours[:, 1:] @ x - hours[:, 0], 1))
