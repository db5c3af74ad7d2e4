"""Time and peak memory at ten times the usual size, each in a process of its own."""

import functools
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import tvjax as tv
from benchmarks.speed.in_numpy import seasonal_series
from benchmarks.tables import Rows
from benchmarks.timing import mebibytes, race, show
from tvjax.study import compare

COLUMNS = "Size | From | To | Time | Ratio | Peak memory, MiB | Compile time, s"


def rows() -> Rows:
    yield COLUMNS
    for name, build, sizes in [
        ("Rounds", _rounds, (100_000, 1_000_000)),
        ("Steps", _steps, (10, 100)),
        ("Dimension", _dimension, (10_000, 100_000)),
        ("Series", _series, (128, 1280)),
        ("Seeds", _seeds, (30, 300)),
        ("Rounds, `Newton`", _newton_rounds, (10_000, 100_000)),
        ("Dimension, `Newton`", _newton, (30, 300)),
        ("Dimension, `Adaptive` with constraints", _constrained, (1_000, 10_000)),
        ("Dimension, `PrimalDual`", _primal_dual, (10_000, 100_000)),
        ("Dimension, `TaylorPrediction`", _taylor, (10_000, 100_000)),
    ]:
        spawn = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
            seconds, compiling, peaks = zip(*pool.map(_measure, [build] * 2, sizes), strict=True)
        cells = [
            name,
            *(f"{size:,}" for size in sizes),
            " to ".join(map(show, seconds)),
            f"{seconds[1] / seconds[0]:.1f}",
            " to ".join(f"{peak:.0f}" for peak in peaks),
            " to ".join(f"{each:.1f}" for each in compiling),
        ]
        yield cells


def _measure(build: Callable[[int], Callable[[], Any]], size: int) -> tuple[float, float, float]:
    compiling: list[float] = []
    call = build(size)
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: compiling.append(seconds * ("backend_compile" in event))
    )
    (timing,) = race({"": call}, repeats=1).values()
    return timing.seconds, sum(compiling), mebibytes("HWM")


def _wave(x: Any, k: Any) -> Any:
    return jnp.sum((x - jnp.sin(0.01 * k + jnp.arange(x.size))) ** 2) + jnp.sum(jnp.diff(x) ** 2)


def _waves(rounds: int, steps: int, size: int) -> Callable[[], Any]:
    tracker, data = tv.Adaptive(tv.Box(-1, 1), steps=steps), np.arange(rounds, dtype="int32")
    return lambda: tv.track(tracker, _wave, np.zeros(size), data, every=rounds // 10)


def _rounds(rounds: int) -> Callable[[], Any]:
    return _waves(rounds, 3, 5)


def _steps(steps: int) -> Callable[[], Any]:
    return _waves(2000, steps, 50)


def _dimension(size: int) -> Callable[[], Any]:
    return _waves(20, 10, size)


def _ramp(x: Any, _: Any) -> tv.Limit:
    return tv.between(-0.3, jnp.diff(x), 0.3)


def _limited(tracker: tv.Tracker[Any], rounds: int, size: int, limits: Any) -> Callable[[], Any]:
    def run(data: jax.Array) -> tv.Run:
        x0, every = np.zeros(size), rounds // 10
        return tv.track(tracker, _wave, x0, data, constraints=limits, every=every)

    return functools.partial(jax.jit(run), np.arange(rounds, dtype="int32"))


def _newton_rounds(rounds: int) -> Callable[[], Any]:
    return _limited(tv.Newton(tv.Box(-1, 1)), rounds, 5, _ramp)


def _newton(size: int) -> Callable[[], Any]:
    return _limited(tv.Newton(tv.Box(-1, 1)), 1000, size, _ramp)


def _constrained(size: int) -> Callable[[], Any]:
    return _limited(tv.Adaptive(tv.Box(-1, 1)), 100, size, _ramp)


def _primal_dual(size: int) -> Callable[[], Any]:
    return _limited(tv.PrimalDual(tv.Box(-1, 1), 0.05), 100, size, _ramp)


def _taylor(size: int) -> Callable[[], Any]:
    return _limited(tv.TaylorPrediction(tv.Box(-1, 1), 10.0), 100, size, None)


def _series(series: int) -> Callable[[], Any]:
    problem = tv.problems.autoregression(seasonal_series(0, 987, series), radius=4.0)
    return lambda: problem.track(tv.Adaptive(problem.g), every=10)


def _seeds(seeds: int) -> Callable[[], Any]:
    def trackers(problem: Any) -> Any:
        return tv.problems.paper_trackers(problem, ["TV-APG"])

    return lambda: compare(trackers, tv.problems.quartic, seeds, progress=False)
