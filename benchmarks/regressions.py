"""Newton and Adaptive at their defaults, on regressions over a rolling window."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import tvjax as tv
from benchmarks import real_data
from benchmarks.gaps import Judge
from benchmarks.tables import Rows
from benchmarks.timing import race, show
from tvjax.problems import Problem

WINDOW, ROUNDS = 672, 400
_RESOLVED = 1e-13
"""The share of the minimum below which a gap is round-off."""


def rows(data: Path) -> Rows:
    """Gaps are means after the first quarter, over the mean minimum. Newton's figures come first.

    Args:
        data: The folder of real data.
    """
    yield "Regression | Variables | Gap of `solution` | Gap of `x` | A round"
    for name, problem in _problems(data):
        judge, problem = Judge(problem, every=4, tolerance=1e-11), jax.device_put(problem)
        trackers = tv.Newton(problem.g), tv.Adaptive(problem.g)
        calls = {type(one): functools.partial(_points, problem, one) for one in trackers}
        runs = race(calls, repeats=3).values()
        gaps = np.array([[judge.gaps(x).mean() for x in run.result] for run in runs])
        gaps = [" / ".join(map(_shown, both)) for both in gaps.T / np.mean(judge.minimum)]
        times = " / ".join(show(run.seconds / len(problem.rounds)) for run in runs)
        yield name, problem.x0.size, *gaps, times


def _shown(gap: float) -> str:
    return f"{gap:.1e}" if gap > _RESOLVED else "exact"


@jax.jit
def _points(problem: Problem, tracker: tv.Tracker) -> tuple[jax.Array, jax.Array]:
    return (run := problem.track(tracker)).solution, run.x


def _problems(data: Path) -> Iterator[tuple[str, Problem]]:
    load = real_data.table(data, "eia").iloc[:, 0].to_numpy()
    robust = functools.partial(tv.losses.pseudo_huber, kappa=np.diff(load).std() / 10)
    for name, loss in ("least squares", tv.losses.squared), ("pseudo-Huber", robust):
        for lags in (8, 24, 168):
            yield f"Load in MW, {name}", _lagged(load, lags, loss)
    yield "Index tracking, on the simplex", real_data.index_tracking(data)
    yield "Logistic, with an L1 penalty", tv.problems.sparse_logistic(0)


def _lagged(series: np.ndarray, lags: int, loss: Callable) -> Problem:
    samples = np.lib.stride_tricks.sliding_window_view(series[: ROUNDS + WINDOW + lags], lags + 1)
    return Problem(
        lambda x, window: jnp.mean(loss(window[:, :-1] @ x, window[:, -1])),
        np.zeros(lags + 1),
        np.c_[np.ones(len(samples)), samples],
        prepare=lambda table, k: jax.lax.dynamic_slice_in_dim(table, k, WINDOW),
        rounds=np.arange(ROUNDS),
    )
