"""A controller that runs for 100,000 ticks in float32, with a lost reading now and then."""

import collections
import time

import jax
import numpy as np

import tvjax as tv
from benchmarks.speed.ticks import controller
from benchmarks.tables import Rows
from benchmarks.timing import mebibytes
from tvjax.problems.mpc import A, B

COLUMNS = "Ticks | Median, µs | 99th percentile | Worst | Not `OK` | Compilations | Memory, MiB"
_SPELLS, _TICKS, _LOST_EVERY = 5, 20_000, 997


def rows() -> Rows:
    yield COLUMNS
    problem, events = tv.problems.mpc(0, rounds=_SPELLS * _TICKS), collections.Counter()
    (state, force), gusts = problem.plant, iter(problem.data)
    with jax.enable_x64(False):
        live = controller(problem)
        jax.monitoring.register_event_duration_secs_listener(
            lambda event, *_, **__: events.update(compilations="backend_compile" in event)
        )
        for spell in range(_SPELLS):
            seconds, statuses = np.empty(_TICKS), collections.Counter()
            for k in range(_TICKS):
                reading = state * np.nan if k % _LOST_EVERY == _LOST_EVERY - 1 else state
                began = time.perf_counter()
                tick = live.update((reading, force))
                seconds[k], force = time.perf_counter() - began, tick.solution[0]
                state = A @ state + B @ force + next(gusts)
                statuses[tick.status] += 1
            failed = ", ".join(
                f"{n} `{status}`" for status, n in sorted(statuses.items()) if status
            )
            times = " | ".join(f"{1e6 * s:,.0f}" for s in np.percentile(seconds, [50, 99, 100]))
            last = f"{events['compilations']:d} | {mebibytes('RSS'):.1f}"
            yield f"{(spell + 1) * _TICKS:,} | {times} | {failed} | {last}"
