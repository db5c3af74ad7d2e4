"""TV-APG on the paper's two problems, against the same steps in NumPy."""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from threadpoolctl import threadpool_limits

import tvjax as tv
from benchmarks.speed.timing import Row, race
from tvjax.problems import Problem
from tvjax.study.workers import default_workers, in_parallel


def rows() -> Iterator[Row]:
    yield from _rows("Autoregression, 128 series", _autoregression, seeds=8)
    yield from _rows("Quartic", _quartic, seeds=30)


def _rows(work: str, build: Callable[[int], Any], seeds: int) -> Iterator[Row]:
    problems, baselines = zip(*map(build, range(seeds)), strict=True)
    problems, baseline, rounds = jax.device_put(problems), baselines[0], len(problems[0].rounds)
    spent: dict[int, list[Any]] = {threads: [] for threads in range(1, default_workers() + 1)}

    def dense(threads: int) -> np.ndarray:
        with threadpool_limits(threads):
            seconds, x = baseline()
        spent[threads].append(seconds)
        time.sleep(0.2)  # BLAS threads spin for a while, and would slow the next rival.
        return x

    calls = {threads: functools.partial(dense, threads) for threads in spent}
    calls["one"] = functools.partial(_track, problems[0])
    calls["many"] = functools.partial(in_parallel, _track, problems, default_workers())
    times = race(calls, repeats=5)
    np.testing.assert_allclose(times[1].result, times["one"].result[_CHECKED], atol=1e-9)
    steps, whole = np.min([np.median(seconds, axis=0) for seconds in spent.values()], axis=0)
    one, compiling = times["one"].seconds / rounds, times["one"].compiling
    if build is _autoregression:
        yield Row(f"{work}, one instance", one, "NumPy, building each matrix", whole, compiling)
    yield Row(f"{work}, one instance", one, "NumPy", steps, compiling)
    each = times["many"].seconds / rounds / seeds
    yield Row(f"{work}, {seeds} seeds on all cores", each, "NumPy", steps, times["many"].compiling)


_CHECKED = 19
"""The round in which both sides must agree. TV-APG's momentum amplifies round-off after that."""


def _track(problem: Problem) -> jax.Array:
    return jax.block_until_ready(_solutions(problem))


@jax.jit
def _solutions(problem: Problem) -> jax.Array:
    return problem.track(tv.TVAPG(problem.g, problem.smoothness)).solution


def _tvapg(problem: Problem, gradients: Any, project: Any) -> tuple[np.ndarray, np.ndarray]:
    """Algorithm 3. Returns the seconds a round without and with `gradients`, and a solution."""
    L, D = float(problem.smoothness), float(problem.g.diameter(problem.x0))
    x, z, weight, seconds, solutions = problem.x0, problem.x0, 1.0, 0.0, []
    start = time.perf_counter()
    for make_gradient in gradients:
        began, gradient = time.perf_counter(), make_gradient()
        for _ in range(10):
            y = x + (z - x) / (1 + 2 * np.linalg.norm(z - x) / D)
            z = project(2 * y - x - gradient(y) / (weight * L))
            x, weight = x + weight * (z - x), 0.5
        seconds += time.perf_counter() - began
        solutions.append(x)
    return np.array([seconds, time.perf_counter() - start]) / len(solutions), solutions[_CHECKED]


def _quartic(seed: int) -> tuple[Problem, Callable[[], Any]]:
    """`A_k` comes from the last by two products with `exp(hS)`, and that is timed."""
    problem = tv.problems.quartic(seed)
    basis, rates, omega = (problem.data[name] for name in ("basis", "rates", "omega"))
    cos, sin = np.diag(np.cos(rates)), np.diag(np.sin(rates))
    turn = basis.T @ np.block([[cos, -sin], [sin, cos]]) @ basis

    def baseline() -> Any:
        matrix = turn.T @ basis.T @ problem.data["metric"] @ basis @ turn

        def make_gradient(k: int) -> Any:
            nonlocal matrix
            matrix, target = turn @ matrix @ turn.T, np.sin(k * omega)
            return lambda x: (pulled := matrix @ (x - target)) * (pulled @ (x - target))

        gradients = (functools.partial(make_gradient, k) for k in problem.rounds)
        return _tvapg(problem, gradients, lambda v: np.minimum(np.maximum(v, -1), 1))

    return problem, baseline


def seasonal_series(seed: int, rows: int, series: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    daily = np.sin(np.arange(rows)[:, None] * np.pi / 12 + rng.uniform(0, 6, series))
    return daily + 0.3 * rng.normal(size=(rows, series))


def _autoregression(seed: int) -> tuple[Problem, Callable[[], Any]]:
    """Each round's matrix is built outside the timer, in the layout that is faster for BLAS."""
    table = seasonal_series(seed, 887 + 200, 128)
    problem = tv.problems.autoregression(table, radius=4.0)
    values = (table - table[:720].mean(axis=0)) / table[:720].std(axis=0)

    def gradients(order: Any) -> Iterator[Any]:
        for k in problem.rounds[: _CHECKED + 1]:
            lagged = sliding_window_view(values[k - 335 : k + 1], 169, axis=0)[..., ::-1]
            matrix = np.array(lagged.reshape(-1, 169), order=order)
            targets, matrix[:, 0] = matrix[:, 0].copy(), 1
            yield lambda A=matrix, b=targets: functools.partial(gradient, A, b)

    def gradient(matrix: np.ndarray, targets: np.ndarray, x: np.ndarray) -> np.ndarray:
        r = matrix @ x - targets
        return (r / np.sqrt(1 + r * r)) @ matrix / len(r)

    def project(v: np.ndarray) -> np.ndarray:
        return v / max(1, np.linalg.norm(v) / 4)

    def baseline() -> Any:
        seconds, solutions = zip(
            *(_tvapg(problem, gradients(o), project) for o in "CF"), strict=True
        )
        return np.min(seconds, axis=0), solutions[0]

    return problem, baseline
