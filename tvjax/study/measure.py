"""Run one tracker on one problem: what it did in every round, its gradients and its time."""

import collections
import functools
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.points import all_finite, flatten, inner, is_key, norm, subtract
from tvjax._core.tracing.compiled import compiled_whole
from tvjax._core.tracing.counting import count_gradients
from tvjax._core.tracing.programs import Program, trace
from tvjax._core.types import Array, Point, PyTree
from tvjax.drivers._scan import Turn, play_rounds
from tvjax.objective import Loss
from tvjax.problems.problem import Problem
from tvjax.program.flat_constraints import FlatConstraints, charge_of
from tvjax.trackers.base import Round, Tracker
from tvjax.trackers.state import State

Columns: TypeAlias = dict[str, PyTree]
"""What was kept of a run, by name, with a row for each round. `_watch` defines the names."""

_MOST_RUNS = 128
"""How many programs a study keeps: more than it is likely to have trackers, and still a bound on
memory if every seed has new ones."""


class Measurement(NamedTuple):
    """What a run gave.

    Attributes:
        columns: What was kept of every round.
        steps: The mean count of gradients a round.
        seconds: The time a round, without compilation.
        failures: The count of rounds whose status was not `OK`.
    """

    columns: Columns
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

    def prepare(
        self, problem: Problem, tracker: Tracker[Any], columns: frozenset[str], seed: int
    ) -> Job:
        """The run of `tracker` on a seed's traced problem, which keeps these `columns`."""
        both = tracker.sized_for(problem.x0), tracker.init(problem.x0)
        # A seed may be any integer, and a key takes in 32 bits.
        salt = np.random.SeedSequence(seed).generate_state(1)[0]
        is_random = any(map(is_key, jax.tree.leaves(both)))
        leaves, structure = jax.tree.flatten((problem, *both, salt if is_random else None))
        leaves = jax.device_put(leaves)
        kinds = map(jax.typeof, leaves)
        types = tuple(jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in kinds)
        with self._tracing:
            return Job(self._trace(structure, types, columns), leaves)

    def measure(self, job: Job) -> Measurement:
        """Run a job."""
        job = jax.block_until_ready(jax.device_put(job))
        with self._compiling[job.program.code.digest]:  # So that two seeds do not both compile it.
            run = _run.ahead_of_time(*job)
        began = time.perf_counter()
        (columns, failures), gradients = jax.device_get(run())
        seconds, rounds = time.perf_counter() - began, len(columns["loss"])
        return Measurement(columns, gradients / rounds, seconds / rounds, int(failures))


def _trace_run(structure: Any, types: tuple[Any, ...], columns: frozenset[str]) -> Program:
    # With bare arrays as its arguments, a program is known by its operations alone, and not by
    # the identity of, say, an optimizer that each seed makes anew.
    def run(*leaves: jax.Array) -> Any:
        problem, tracker, state, salt = jax.tree.unflatten(structure, leaves)
        play = functools.partial(_play, problem, tracker, state, salt, columns)
        return count_gradients(play, problem.loss)

    return trace(run, *types, differentiable=False)


@compiled_whole
def _run(program: Program, arguments: list[jax.Array]) -> Any:
    return program(*arguments)


def _play(
    problem: Problem,
    tracker: Tracker[Any],
    state: State,
    salt: Array | None,
    columns: frozenset[str],
    loss: Loss,
) -> tuple[Columns, jax.Array]:
    salted = functools.partial(jax.tree.map, functools.partial(_salted, salt))
    # `init` is jitted, and may remember a tracker's older code.
    ready = Round.open(tracker := salted(tracker), state)[0].tracker
    first = salted(ready.first_state(ready.g.restore(problem.x0)))
    world, watch = problem._world().replace(loss=loss), functools.partial(_watch, problem, columns)
    run, _, seen = play_rounds(tracker, world, first, problem.rounds, problem.moving_g, watch=watch)
    return seen, run.failures.count


def _salted(salt: Any, leaf: Any) -> Any:
    """Each seed gives a tracker random keys of its own."""
    if not is_key(leaf):
        return leaf
    return jax.vmap(jax.random.fold_in, (0, None))(leaf.ravel(), salt).reshape(leaf.shape)


def _watch(problem: Problem, columns: frozenset[str], turn: Turn) -> Columns:
    f, x, solution = turn.f, turn.before.x, turn.after.solution
    # A tracker's fixed g may differ from the problem's, which is the one that it is judged by.
    g = problem.g if problem.moving_g is None else turn.round.tracker.g

    def violation(x: Point) -> jax.Array:
        worst = norm(subtract(x, g.restore(x)))
        if f.constraints is not None:
            rows = FlatConstraints(f, x).at(flatten(x))
            worst = jnp.maximum(
                worst, jnp.where(rows.is_defined.all(), rows.worst_violation(), jnp.nan)
            )
        return jnp.where(turn.round.fault == 0, unless_diverged(worst), jnp.nan)

    def cost() -> jax.Array:
        if problem.stage_cost is None:
            return f(solution) + g.penalty(solution) + charge_of(f, solution)
        if (value := jnp.asarray(problem.stage_cost(solution, f.data), float)).ndim:
            raise ValueError(f"stage_cost must return a scalar, not shape {value.shape}; sum it")
        return value

    def unless_diverged(value: Array) -> jax.Array:
        """NaN leaves a round out, which must not hide a plant that has run away."""
        diverged = jnp.isnan(value) & ~all_finite((turn.world.observe(), solution))
        return jnp.where(diverged, jnp.inf, value)

    move = subtract(turn.after.x, x)
    recipes: dict[str, Callable[[], PyTree]] = {
        "loss": lambda: f(x) + g(x) + charge_of(f, x),
        "move": lambda: inner(move, move),
        "solution_loss": lambda: f(solution) + g(solution) + charge_of(f, solution),
        "violation": lambda: violation(turn.held.x),
        "solution_violation": lambda: violation(solution),
        "cost": lambda: unless_diverged(cost()),
        "x": lambda: x,
        "solution": lambda: solution,
        "plant": turn.world.observe,
        "last": lambda: turn.held.solution,
    }
    return {name: recipe() for name, recipe in recipes.items() if name in columns}
