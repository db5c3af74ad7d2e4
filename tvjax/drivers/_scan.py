"""The one compiled loop behind every driver."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp

from tvjax._core.inputs import require_range
from tvjax._core.module import Module, function, static
from tvjax._core.parameters import NO_LIMIT, require_count
from tvjax._core.points import as_arrays, cast
from tvjax._core.tracing.compiled import compiled_whole
from tvjax._core.tracing.gates import has_no_number, with_derivative_unless
from tvjax._core.tracing.programs import Program, trace, trace_if_given
from tvjax._core.tracing.sealing import keeping_rules
from tvjax._core.types import Boolean, Integer, Point, PyTree
from tvjax.constraints import Constraints
from tvjax.convex.base import Convex, require_convex
from tvjax.drivers.run import Failures, Run
from tvjax.objective import Loss, Objective, require_constraints, require_loss
from tvjax.program.flat_constraints import charge_of
from tvjax.trackers.base import Round, Tracker
from tvjax.trackers.constrained import dual_of, shift_dual_of, takes_constraints
from tvjax.trackers.state import State

MovingG: TypeAlias = Callable[[PyTree, PyTree], Convex]
Record: TypeAlias = Callable[[Any, Objective], PyTree]
Shift: TypeAlias = Callable[[PyTree], PyTree]


class World(Module):
    """The source of each round's objective. Subclasses look rounds up, or react to decisions."""

    loss: Loss = function()
    _: dataclasses.KW_ONLY
    constraints: Constraints | None = function(default=None, kw_only=True)
    shift: Shift | None = function(default=None, kw_only=True)
    shift_dual: Shift | None = function(default=None, kw_only=True)

    def objective(self, row: PyTree) -> Objective:
        return Objective(self.loss, self.data_of(row), constraints=self.constraints)

    def data_of(self, row: PyTree) -> PyTree:
        """What the loss is given in the round with this row."""
        return row

    def traced(self, x: Point, row: PyTree) -> tuple[Self, PyTree]:
        """The world with its functions as they are now, and the types of a round's data."""
        return self.replace(
            loss=trace(self.loss, x, row),
            constraints=trace_if_given(self.constraints, x, row),
            shift=trace_if_given(self.shift, x),
        ), row

    def react(self, state: State, row: PyTree) -> "World":
        """The world in the next round."""
        return self

    def shifted(self, state: State) -> State:
        """The state from which the next round starts."""
        moved = state if self.shift is None else state.shifted(self.shift)
        return shift_dual_of(moved, self.shift_dual)

    def observe(self) -> PyTree:
        """What to record of the world before a round."""
        return None


class Turn(NamedTuple):
    """One round, as it was played.

    Attributes:
        world: The world before the round.
        f: The round's objective.
        round: The tracker with the round's g, and any fault in their parameters.
        held: The state that the round before left.
        before: That state, projected onto the round's g.
        after: The state after the update, and before any shift.
    """

    world: World
    f: Objective
    round: Round[Any]
    held: State
    before: State
    after: State


def drive(
    tracker: Tracker[Any],
    world: World,
    start: Point | State,
    data: PyTree,
    g: MovingG | None,
    every: int,
    record: Record | None,
) -> tuple[Run, PyTree, PyTree]:
    """Run over the rows of `data`. Returns the run, and the world's last and recorded states."""
    return _scan(tracker, *prepared(tracker, world, start, data, g, every, record))


def prepared(
    tracker: Tracker[Any],
    world: World,
    start: Point | State,
    data: PyTree,
    g: MovingG | None,
    every: int = 1,
    record: Record | None = None,
) -> tuple[World, State, PyTree, "Options"]:
    """A run's arguments, checked, and with the user's functions traced as they are now."""
    if isinstance(world.loss, Objective):
        raise TypeError("loss must be the function (x, data_k) -> scalar, not an Objective")
    require_loss(world.loss)
    require_constraints(world.constraints)
    if isinstance(g, Convex):
        raise TypeError(
            "g must be a function (solution, data_k) -> g; give a fixed g to the tracker"
        )
    require_count(every, "every", most=NO_LIMIT)
    data = as_arrays(data)
    require_range(data, "data")
    count_rounds(data)
    state = first_state(tracker, start)
    world, round_data = world.traced(state.x, row_type(data))
    f = Objective(world.loss, round_data, constraints=world.constraints)
    moving_g = trace_if_given(g, state.solution, round_data)
    fitted = state
    if takes_constraints(state) and (record or world.shift_dual):
        # JAX is shown leaves alone, or it would keep the functions for good; see `compiled`.
        leaves, structure = jax.tree.flatten((tracker, state, f, moving_g))
        fitted = jax.eval_shape(lambda *xs: fit_state(*jax.tree.unflatten(structure, xs)), *leaves)
    if world.shift_dual is not None and dual_of(fitted) is not None:
        world = world.replace(shift_dual=trace(world.shift_dual, dual_of(fitted)))
    return world, state, data, Options(moving_g, trace_if_given(record, fitted, f), every)


def first_state(tracker: Tracker[Any], start: Point | State) -> State:
    """The state that a run starts from."""
    if not isinstance(tracker, Tracker):
        raise TypeError(f"tracker must be one such as tv.Adaptive(), not {tracker!r}")
    if isinstance(start, Run):
        raise TypeError("start must be a point or a state; to go on from a run, pass run.state")
    return start if isinstance(start, State) else tracker.init(start)


def row_of(data: PyTree, k: Integer) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[k], data)


def row_type(data: PyTree) -> PyTree:
    """The shapes and dtypes of one row of `data`."""
    types = jax.tree.map(jax.typeof, data)
    return jax.tree.map(
        lambda kind: jax.ShapeDtypeStruct(kind.shape[1:], kind.dtype, weak_type=kind.weak_type),
        types,
    )


def count_rounds(data: PyTree) -> int:
    """The length of the leading axis that all leaves of `data` must share."""
    lengths = {leaf.shape[:1] for leaf in jax.tree.leaves(data)}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise ValueError(
            "every array in data needs a leading axis of the same length, one row or more for the "
            f"rounds, but the shapes are {jax.tree.map(jnp.shape, data)}; "
            "let the loss close over what does not change"
        )
    return lengths.pop()[0]


class Options(Module):
    """The optional functions of a run, as programs, and how often it records."""

    g: Program | None
    record: Program | None
    every: int = static()


def fit_state(tracker: Tracker[Any], state: State, f: Objective, g: MovingG | None) -> State:
    """The state with the shapes that the rounds call for, which a scan needs from the start."""
    if g is not None and takes_constraints(state):
        require_convex(moving := g(state.solution, f.data), "the round's g")
        tracker = tracker.with_g(moving)
    return tracker.fitted_state(state, f)


@compiled_whole
def _scan(
    tracker: Tracker[Any], world: World, state: State, data: PyTree, options: Options
) -> tuple[Run, PyTree, PyTree]:
    return play_rounds(tracker, world, state, data, options.g, options.every, options.record)


def play_rounds(
    tracker: Tracker[Any],
    world: World,
    state: State,
    data: PyTree,
    g: MovingG | None,
    every: int = 1,
    record: Record | None = None,
    watch: Callable[[Turn], PyTree] = lambda turn: turn.world.observe(),
) -> tuple[Run, PyTree, PyTree]:
    """The loop itself, to call under a trace. Its last result is what `watch` saw in each round."""
    rounds = count_rounds(data)
    fixed, state = Round.open(tracker, state)
    state = fit_state(tracker, state, world.objective(row_of(data, 0)), g)
    admit_each_round = g is not None or world.shift is not None
    if not admit_each_round:
        state = fixed.admit(state)

    def play(carry: Any, row: PyTree, recorded: Boolean) -> tuple[Any, Any]:
        leaves, held, failures = carry
        world = jax.tree.unflatten(structure, leaves)
        f = world.objective(row)
        current = fixed
        if g is not None:
            moving = with_derivative_unless(_is_no_limit, lambda: g(held.solution, f.data))
            current = fixed.on(moving, held.x)
        state = current.admit(held) if admit_each_round else held

        def measure() -> tuple[jax.Array, PyTree]:
            loss = cast(f(state.x) + current.tracker.g(state.x) + charge_of(f, state.x), state.x)
            return loss, None if record is None else record(state, f)

        measured = functools.partial(with_derivative_unless, has_no_number, measure)
        loss, extra = measured() if recorded is True else _only_if(recorded, measured)
        after = current.play(state, f)
        columns = (state.round, state.x, loss, after.solution, after.status, extra)
        failures = failures.including(state.round, after.status)
        shifted = keeping_rules(lambda: world.shifted(after))
        carry = jax.tree.leaves(world.react(after, row)), shifted, failures
        seen = watch(Turn(world, f, current, held, state, after))
        return carry, (columns, after.info, dual_of(after), seen)

    # JAX would keep the world's functions for good if it were shown them; see `compiled`.
    leaves, structure = jax.tree.flatten(world)
    carry = (leaves, state, Failures.none())
    if every == 1:
        carry, records = jax.lax.scan(functools.partial(play, recorded=True), carry, data)
    else:
        carry, records = _thinned_scan(play, carry, data, rounds, min(every, rounds))
    (leaves, state, failures), (columns, info, dual, observed) = carry, records
    world = jax.tree.unflatten(structure, leaves)
    run = Run(state, *columns, failures=failures, info=info, dual=dual)  # type: ignore[misc]
    return run, world.observe(), observed


def _is_no_limit(parameter: jax.Array) -> jax.Array:
    """One NaN in a parameter of g has the round skipped, and one infinity need not."""
    return jnp.isnan(parameter).any() | has_no_number(parameter)


def _thinned_scan(play: Any, carry: Any, data: PyTree, rounds: int, every: int) -> tuple[Any, Any]:
    """A scan that keeps rows 0, `every`, ... and the last, with one copy of `play` to compile.

    Each round writes to the slot of the next recorded round, which then writes over it.
    """
    play = jax.jit(play)  # So that it is traced once for its shapes and the scan.
    _, shapes = play.eval_shape(carry, row_of(data, 0), jnp.bool_(True))
    slots = (rounds - 2) // every + 2
    records = jax.tree.map(lambda shape: jnp.zeros((slots, *shape.shape), shape.dtype), shapes)

    def step(outer: Any, row: PyTree) -> tuple[Any, None]:
        k, carry, records = outer
        carry, columns = play(carry, row, (k % every == 0) | (k == rounds - 1))
        write = functools.partial(jax.lax.dynamic_update_index_in_dim, index=-(-k // every), axis=0)
        return (k + 1, carry, jax.tree.map(write, records, columns)), None

    (_, carry, records), _ = jax.lax.scan(step, (jnp.int32(0), carry, records), data)
    return carry, records


def _only_if(needed: Boolean, compute: Callable[[], PyTree]) -> PyTree:
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(compute))
    return jax.lax.cond(needed, compute, lambda: blank)
