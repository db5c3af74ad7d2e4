"""Table 2 of the paper that `reproduce` follows: the time that its trackers take for a round."""

import functools
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from tvjax.data.writing import write_csv
from tvjax.problems.paper import paper_trackers
from tvjax.problems.problem import Problem
from tvjax.trackers.base import Tracker
from tvjax.trackers.state import State


def timing_table(problems: Mapping[str, Callable[[], Problem]], out: Path) -> pd.DataFrame:
    """Time the paper's trackers over 240 rounds after 24, in five repeats, and write Table 2.

    Args:
        problems: For each column, a function that builds its problem.
        out: The folder for `table2.csv`.

    Returns:
        The milliseconds a round, as a mean and standard deviation, with a row for each tracker.
    """
    columns = {}
    with jax.enable_x64(True):
        for name, build in problems.items():
            problem = jax.device_put(build())
            trackers = paper_trackers(problem)
            columns[name] = {label: _time(problem, tracker) for label, tracker in trackers.items()}
    table = pd.DataFrame(columns).rename_axis("ms a round")
    write_csv(table.reset_index(), out / "table2.csv")
    return table


def _time(problem: Problem, tracker: Tracker[Any]) -> str:
    size = max(min(24, len(problem.rounds) // 2), 1)
    blocks = max(min(10, len(problem.rounds) // size - 1), 1)
    state, times = _play(problem, tracker, tracker.init(problem.x0), size, 0, 1), []
    for _ in range(5):
        jax.block_until_ready(state)
        began = time.perf_counter()
        jax.block_until_ready(_play(problem, tracker, state, size, 1, 1 + blocks))
        times.append(1e3 * (time.perf_counter() - began) / (blocks * size))
    return f"{np.mean(times):.3f} ± {np.std(times, ddof=1):.3f}"


@functools.partial(jax.jit, static_argnums=3)
def _play(
    problem: Problem, tracker: Tracker[Any], state: State, size: int, first: int, last: int
) -> State:
    """Play a range of blocks of rounds, so that the warm-up compiles what is then timed."""

    def block(i: jax.Array, state: State) -> State:
        rounds = jax.lax.dynamic_slice_in_dim(problem.rounds, i * size, size)
        return problem.replace(rounds=rounds).track(tracker, start=state).state

    return jax.lax.fori_loop(first, last, block, state)
