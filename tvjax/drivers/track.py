"""Run a tracker over a horizon."""

from typing import Any

from tvjax._core.types import Point, PyTree
from tvjax.constraints import Constraints
from tvjax.drivers._scan import MovingG, Record, Shift, World, drive
from tvjax.drivers.run import Run, warn_of
from tvjax.objective import Loss
from tvjax.trackers.base import Tracker
from tvjax.trackers.state import State


def track(
    tracker: Tracker[Any],
    loss: Loss,
    start: Point | State,
    data: PyTree,
    *,
    g: MovingG | None = None,
    constraints: Constraints | None = None,
    shift: Shift | None = None,
    shift_dual: Shift | None = None,
    every: int = 1,
    record: Record | None = None,
) -> Run:
    """Play one round for each row of `data`, in one compiled loop.

    All functions are used as they are at this call, with the present values of what they close
    over. A bad round is skipped and counted. Outside `jit` and `vmap` that also gives one
    `TrackingWarning`.

    Args:
        tracker: The method.
        loss: `loss(x, data_k)` is round k's smooth convex function.
        start: A point, or a state to go on from.
        data: A pytree of arrays whose leading axis is the round. NumPy arrays are copied, and
            their masked entries become NaN.
        g: `g(solution, data_k)` gives the round's set or penalty from the last solution. Stored
            points are projected onto it before anything is recorded.
        constraints: `constraints(x, data_k)` gives the round's other limits; see `Objective`.
        shift: Applied to every stored point after each round, as a moving horizon needs; see
            `recede`.
        shift_dual: Applied to the multipliers after each round, once they are recorded.
        every: Record rounds 0, `every`, 2 `every`, ... of this call, and the last.
        record: `record(state, f)` returns a pytree for `run.extra`, before each recorded update.

    Returns:
        The `Run`, with a row for each recorded round, and the last state.

    Raises:
        TypeError: If an argument is of the wrong kind, or `data` does not hold numbers.
        ValueError: If the arrays of `data` differ in length, or a number is out of range.

    Example:
        >>> def loss(x, target):
        ...     return (x - target) ** 2
        >>> run = tv.track(tv.TVPG(tv.Box(0, 2), 2.0), loss, 0.0, [1.0, 2.0, 3.0])
        >>> print(run.x, run.solution)
        [0. 1. 2.] [1. 2. 2.]
    """
    world = World(loss, constraints=constraints, shift=shift, shift_dual=shift_dual)
    run, _, _ = drive(tracker, world, start, data, g, every, record)
    warn_of(run)
    return run
