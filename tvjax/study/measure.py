"""Run one tracker on one problem: its loss in every round, its gradients and its time."""

import collections
import functools
import threading
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.compiled import compiled
from tvjax._core.points import inner, subtract
from tvjax._core.programs import Program, trace
from tvjax.objective import Loss, Objective
from tvjax.problems.problem import Problem
from tvjax.status import Status
from tvjax.study.counting import count_gradients
from tvjax.trackers.base import Round, Tracker
from tvjax.trackers.state import State

_MOST_RUNS = 128
"""How many programs a study keeps: more than it is likely to have trackers, and still a bound on
memory if every seed has new ones."""


class Measurement(NamedTuple):
    """What a run gave.

    Attributes:
        losses: `F_k(x_k)` in every round.
        moves: The squared distance from `x_k` to the next decision, in every round.
        steps: The mean count of gradients a round.
        seconds: The time a round, without compilation.
        failures: The count of rounds whose status was not `OK`.
    """

    losses: np.ndarray
    moves: np.ndarray
    steps: float
    seconds: float
    failures: int


class Job(NamedTuple):
    """A tracker's whole run as a traced program, and the arrays to call it with."""

    program: Program
    arguments: list[Any]


class Bench:
    """Traces, compiles and times the runs of one study, from several threads at once.

    Each study traces its trackers anew, so it runs their code as it is now. Its seeds share the
    trace, and a program that an earlier study compiled is not compiled again.
    """

    def __init__(self) -> None:
        self._trace = functools.lru_cache(_MOST_RUNS)(_trace_run)
        self._tracing = threading.Lock()
        self._compiling: dict[str, threading.Lock] = collections.defaultdict(threading.Lock)

    def prepare(self, problem: Problem, tracker: Tracker[Any]) -> Job:
        """The run of `tracker` on a traced problem."""
        if problem.constraints is not None:
            raise TypeError("compare takes no problem with constraints; use problem.track")
        state = tracker.init(problem.x0)
        leaves, structure = jax.tree.flatten((problem, tracker._sized(problem.x0), state))
        leaves = jax.device_put(leaves)
        types = tuple(jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in leaves)
        with self._tracing:
            return Job(self._trace(structure, types), leaves)

    def measure(self, job: Job) -> Measurement:
        """Run a job."""
        job = jax.block_until_ready(jax.device_put(job))
        with self._compiling[job.program.code.digest]:  # So that two seeds do not both compile it.
            run = _run.ahead_of_time(*job)
        began = time.perf_counter()
        (losses, moves, failures), gradients = jax.device_get(run())
        seconds, rounds = time.perf_counter() - began, len(losses)
        return Measurement(losses, moves, gradients / rounds, seconds / rounds, int(failures))


def _trace_run(structure: Any, types: tuple[jax.ShapeDtypeStruct, ...]) -> Program:
    # With bare arrays as its arguments, a program is known by its operations alone, and not by
    # the identity of, say, an optimizer that each seed makes anew.
    def run(*leaves: jax.Array) -> Any:
        problem, tracker, state = jax.tree.unflatten(structure, leaves)
        return count_gradients(functools.partial(_play, problem, tracker, state), problem.loss)

    return trace(run, *types, differentiable=False)


@compiled
def _run(program: Program, arguments: list[jax.Array]) -> Any:
    return program(*arguments)


def _play(problem: Problem, tracker: Tracker[Any], state: State, loss: Loss) -> Any:
    """The rounds of `problem.track`, whose jitted loop would remember a tracker's older code."""
    current, state = Round.open(tracker, state)

    def play(state: State, k: jax.Array) -> tuple[State, Any]:
        f = problem.objective(k)
        after = current.play(state, Objective(loss, f.data))
        move = subtract(after.x, state.x)
        # The tracker's g may differ from the problem's, which is the one that it is judged by.
        return after, (f(state.x) + problem.g(state.x), inner(move, move), after.status)

    first = current.admit(current.tracker.first_state(state.x))
    losses, moves, statuses = jax.lax.scan(play, first, problem.rounds)[1]
    return losses, moves, jnp.sum(statuses != int(Status.OK))
