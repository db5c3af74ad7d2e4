"""One seed of a study: every tracker's run, and the reference optima that they share."""

import collections
import dataclasses
import functools
import threading
import time
from typing import IO, Any

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.files import read_archive, write_archive
from tvjax._core.points import as_point, flatten, norm
from tvjax.convex.base import gap_bound
from tvjax.drivers.run import Run
from tvjax.problems.optima import optima
from tvjax.problems.problem import Problem
from tvjax.trackers.base import Tracker
from tvjax.trackers.state import State

FORMAT_VERSION = 1
_TOLERANCE = 1e-10
"""What the reference solver aims for, as a share of its test's value at the start."""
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
        header, arrays = read_archive(file, "study seed", FORMAT_VERSION)
        return cls(**(header | arrays))


def recorded_rounds(problem: Problem, every: int) -> np.ndarray:
    rounds = np.asarray(problem.rounds)
    return rounds[np.union1d(np.arange(0, len(rounds), every), [len(rounds) - 1])]


def reference(problem: Problem, rounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`min F_k` for each of `rounds`, and its error."""
    if problem.minimum is not None:
        minimum = np.asarray(_known_minima(problem, rounds), float)
        return minimum, 4 * np.finfo(float).eps * np.abs(minimum)
    scale = float(_scale(problem))
    found = optima(problem, rounds, tolerance=_TOLERANCE * (scale if 0 < scale < np.inf else 1))
    minimum, gap, mapping = map(np.asarray, (found.value, found.gap, found.mapping))
    # Without a bounded domain nothing certifies a gap. It is at most the gradient mapping times
    # the distance to the minimizer, for which the size of the solutions stands in.
    reach = 1 + np.max(np.linalg.norm(jax.vmap(flatten)(found.x), axis=1))
    estimate = np.where(found.converged, mapping * reach, np.inf)
    return minimum, np.where(gap < np.inf, gap, estimate) + 16 * np.finfo(float).eps * abs(minimum)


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


@jax.jit
def _known_minima(problem: Problem, rounds: jax.Array) -> jax.Array:
    minimum: Any = problem.minimum
    return jax.lax.map(lambda k: jnp.asarray(minimum(problem.objective(k).data)), rounds)


@jax.jit
def _scale(problem: Problem) -> jax.Array:
    x = problem.g.project(as_point(problem.x0))
    f = problem.objective(problem.rounds[0])
    return jnp.where(problem.g.diameter(x) < jnp.inf, gap_bound(f, problem.g, x), norm(f.grad(x)))
