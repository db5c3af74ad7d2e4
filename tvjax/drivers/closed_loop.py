"""Run a tracker against a system that reacts to its decisions."""

import functools
from collections.abc import Callable
from typing import Any, Self

import jax

from tvjax._core.inputs import require_range
from tvjax._core.module import function
from tvjax._core.points import as_arrays
from tvjax._core.tracing.gates import has_no_number, with_derivative_unless
from tvjax._core.tracing.programs import trace
from tvjax._core.types import Point, PyTree
from tvjax.constraints import Constraints
from tvjax.drivers._scan import MovingG, Record, Shift, World, drive
from tvjax.drivers.run import Run, warn_of
from tvjax.objective import Loss
from tvjax.trackers.base import Tracker
from tvjax.trackers.state import State

Dynamics = Callable[[PyTree, PyTree, PyTree], PyTree]


class ClosedLoopRun(Run):
    """A `Run` with the plant's history.

    Attributes:
        plants: The plant before each recorded round.
        plant: The plant after the last round. With `state`, it lets a later call go on.
    """

    plants: PyTree
    plant: PyTree


def closed_loop(
    tracker: Tracker[Any],
    loss: Loss,
    start: Point | State,
    data: PyTree,
    *,
    plant: PyTree,
    dynamics: Dynamics,
    g: MovingG | None = None,
    constraints: Constraints | None = None,
    shift: Shift | None = None,
    shift_dual: Shift | None = None,
    every: int = 1,
    record: Record | None = None,
) -> ClosedLoopRun:
    """Like `track`, where each round's problem depends on the decisions applied before it.

    `loss`, `g` and `constraints` receive the pair `(plant, data_k)` as their data. After a skipped
    round the last solution, shifted, is the one applied.

    Args:
        tracker: The method.
        loss: `loss(x, (plant, data_k))` is round k's smooth convex function.
        start: A point, or a state to go on from.
        data: A pytree of arrays whose leading axis is the round.
        plant: The first state of the system, as any pytree.
        dynamics: `dynamics(plant, solution, data_k)` returns the next plant.
        g: `g(solution, (plant, data_k))` gives the round's set or penalty.
        constraints: `constraints(x, (plant, data_k))` gives the round's other limits.
        shift: Applied to every stored point after each round; see `recede`.
        shift_dual: Applied to the multipliers after each round, once they are recorded.
        every: As in `track`.
        record: As in `track`.

    Returns:
        A `Run` that also has the plant before each recorded round, and after the last.

    Raises:
        TypeError: As for `track`.
        ValueError: As for `track`, or if `dynamics` changes the shape of the plant.

    Example:
        >>> def cost(flow, data):
        ...     level, inflow = data
        ...     return (level + inflow + flow) ** 2
        >>> def tank(level, flow, inflow):
        ...     return level + inflow + flow
        >>> valve = tv.TVPG(tv.Box(-1, 1), 2.0)
        >>> print(tv.closed_loop(valve, cost, 0.0, jnp.zeros(4), plant=2.5, dynamics=tank).plants)
        [2.5 1.5 0.5 0. ]
    """
    plant = as_arrays(plant)
    require_range(plant, "plant")
    world = Plant(
        loss, plant, dynamics, constraints=constraints, shift=shift, shift_dual=shift_dual
    )
    run, plant, plants = drive(tracker, world, start, data, g, every, record)
    warn_of(run)
    return ClosedLoopRun(**vars(run), plants=plants, plant=plant)


class Plant(World):
    """A world whose state is part of each round's data, and moves with each solution."""

    plant: PyTree
    dynamics: Dynamics = function()

    def data_of(self, row: PyTree) -> PyTree:
        return self.plant, row

    def traced(self, x: Point, row: PyTree) -> tuple[Self, PyTree]:
        dynamics = trace(self.dynamics, self.plant, x, row)
        after = dynamics.result
        before, wanted = (jax.tree.map(lambda a: a.shape, plant) for plant in (self.plant, after))
        if before != wanted:
            raise ValueError(f"dynamics returns shape {wanted}, but plant has shape {before}")
        # A plant that starts at the integer 0 goes on in the dtype that the dynamics give it.
        plant = jax.tree.map(lambda a, b: a.astype(b.dtype), self.plant, after)
        world, data = super().traced(x, (plant, row))
        return world.replace(plant=plant, dynamics=trace(dynamics, plant, x, row)), data

    def react(self, state: State, row: PyTree) -> World:
        step = functools.partial(self.dynamics, self.plant, state.solution, row)
        return self.replace(plant=with_derivative_unless(has_no_number, step))

    def observe(self) -> PyTree:
        return self.plant
