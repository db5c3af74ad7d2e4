"""Run a tracker over a horizon."""

from typing import Any

from tvjax._core.points import Point
from tvjax.drivers._scan import MovingG, Record, World, drive
from tvjax.drivers.run import Run, warn_of
from tvjax.objective import Loss
from tvjax.trackers.base import Tracker
from tvjax.trackers.state import State


def track(
    tracker: Tracker[Any],
    loss: Loss,
    start: Point | State,
    data: Any,
    *,
    g: MovingG | None = None,
    every: int = 1,
    record: Record | None = None,
) -> Run:
    """Play one round for each row of `data`, in one compiled loop.

    A bad round is skipped and counted. Outside `jit` and `vmap` that also gives one warning.

    Args:
        tracker: The method.
        loss: `loss(x, data_k)` is round k's smooth convex function.
        start: A point, or a state to go on from.
        data: A pytree of arrays whose leading axis is the round.
        g: `g(solution, data_k)` gives the round's set or penalty from the last solution. Stored
            points are projected onto it before anything is recorded.
        every: Record rounds 0, `every`, 2 `every`, ... of this call, and the last.
        record: `record(state, f)` returns a pytree for `run.extra`, before each recorded update.
    """
    run, _, _ = drive(tracker, World(loss), start, data, g, every, record)
    warn_of(run.failures)
    return run
