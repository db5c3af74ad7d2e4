"""One seed of a study: every tracker's run, and the minima that they are measured against."""

import collections
import dataclasses
import functools
import threading
import time
from typing import IO, Any

import jax
import numpy as np

from tvjax._core.files import read_archive, write_archive
from tvjax.drivers.run import Run
from tvjax.problems.problem import Problem
from tvjax.trackers.base import Tracker
from tvjax.trackers.state import State

FORMAT_VERSION = 1
_locks: dict[Any, threading.Lock] = collections.defaultdict(threading.Lock)


@dataclasses.dataclass(frozen=True)
class Trial:
    """The results of one seed. `losses` has a row for each label and a column for each round.

    Attributes:
        settings: What identifies the study; see `folder.describe`.
        probe: Values of f that identify the data, or nothing if the study has no folder.
        error: A bound on how far `minimum` is above the true minimum.
        seconds: Each tracker's time a round.
        failures: Each tracker's count of rounds whose status was not `OK`.
    """

    seed: int
    labels: list[str]
    settings: dict[str, Any]
    probe: np.ndarray
    rounds: np.ndarray
    minimum: np.ndarray
    error: np.ndarray
    losses: np.ndarray
    steps: np.ndarray
    seconds: np.ndarray
    failures: np.ndarray

    def write(self, file: IO[bytes]) -> None:
        arrays = {
            name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        header = {name: value for name, value in vars(self).items() if name not in arrays}
        write_archive(file, "study seed", FORMAT_VERSION, header, arrays)

    @classmethod
    def read(cls, file: IO[bytes]) -> "Trial":
        header, arrays, _ = read_archive(file, "study seed", FORMAT_VERSION)
        return cls(**(header | arrays))


def recorded_rounds(problem: Problem, every: int) -> np.ndarray:
    rounds = np.asarray(problem.rounds)
    return rounds[np.union1d(np.arange(0, len(rounds), every), [len(rounds) - 1])]


def timed_run(problem: Problem, tracker: Tracker[Any], every: int) -> tuple[np.ndarray, float, int]:
    """The recorded losses, the seconds a round without compilation, and the failed rounds."""
    state = tracker.init(problem.x0)
    with _locks[type(tracker)]:  # So that two seeds do not both compile it.
        compiled = _run.lower(problem, tracker, state, every).compile()
    began = time.perf_counter()
    losses, failures = jax.device_get(compiled(problem, tracker, state))
    return losses, (time.perf_counter() - began) / len(problem.rounds), int(failures)


@functools.partial(jax.jit, static_argnums=3)
def _run(problem: Problem, tracker: Tracker[Any], state: State, every: int) -> Any:
    run: Run = problem.track(tracker, start=state, every=every)
    # The tracker's g may differ from the problem's, which is the one that it is judged by.
    judged = jax.lax.map(lambda x: problem.g(x) - tracker.g.penalty(x), run.x)
    return run.loss + judged, run.failures.count
