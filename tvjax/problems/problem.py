"""A sequence of objectives, with what is known about it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.compiled import compiled
from tvjax._core.inputs import own, own_data, require_range
from tvjax._core.module import Module, function
from tvjax._core.points import Point, Scalar, Tree, as_arrays, as_point, is_traced, namespace
from tvjax._core.programs import trace
from tvjax._core.types import Integer, PyTree
from tvjax.constraints import Constraints
from tvjax.convex.base import Convex, require_convex
from tvjax.convex.boxes import Reals
from tvjax.drivers._scan import MovingG, Record, World, count_rounds, drive, row_of, row_type
from tvjax.drivers.run import Run, warn_of
from tvjax.objective import Loss, Objective, require_constraints, require_loss
from tvjax.trackers.base import Tracker
from tvjax.trackers.state import State

P = TypeVar("P", bound="Problem")


class Problem(Module):
    """A sequence of rounds, to run trackers on and to compare them by.

    Round k has the objective `loss(x, prepare(data, k)) + g(x)`, for each k in `rounds`.

    A problem is a pytree, so problems that share their functions and shapes share compilations.

    Attributes:
        loss: `loss(x, data_k)`.
        x0: The start.
        data: By default, a pytree of arrays with a row for each round.
        g: The set or penalty.
        smoothness: A bound L on the curvature of the loss, for the trackers that need it.
        constraints: `constraints(x, data_k)` gives the other limits; see `Objective`.
        minimum: `minimum(data_k)` gives `min F_k`, if that is known.
        prepare: `prepare(data, k)` gives `data_k`, such as a window on a table. It runs once a
            round. A problem that sets it also sets `rounds`.
        rounds: The values of k, by default from 0.
        gradient_bound: G, a bound on the norm of the gradients, for SWORD and SWORD++.
        speed: v, how far the minimizer may move in a round, for ORPG.
        history: Values of k before the first round at which the objective is defined.
        calibration: The values of k over which `paper_trackers` measures v, without `speed`.

    Raises:
        TypeError: If `prepare` comes without `rounds`, or `loss` or `g` is of the wrong kind.
        ValueError: If `rounds` are not integers, or not rows of `data`.

    Example:
        >>> def loss(x, target):
        ...     return (x - target) ** 2
        >>> problem = tv.problems.Problem(loss, 0.0, [1.0, 2.0, 3.0], tv.Box(0, 2))
        >>> print(problem.track(tv.TVPG(problem.g, 2.0)).solution)
        [1. 2. 2.]
    """

    loss: Loss = function()
    x0: Point
    data: PyTree
    g: Convex = Reals()
    smoothness: Scalar | None = None
    _: dataclasses.KW_ONLY
    constraints: Constraints | None = function(default=None, kw_only=True)
    minimum: Callable[[PyTree], Scalar] | None = function(default=None, kw_only=True)
    prepare: Callable[[PyTree, Any], PyTree] = function(default=row_of, kw_only=True)
    rounds: Any = None
    gradient_bound: Scalar | None = None
    speed: Scalar | None = None
    history: Any = ()
    calibration: Any = ()

    def __post_init__(self) -> None:
        require_convex(self.g)
        require_loss(self.loss)
        require_constraints(self.constraints)
        data = as_arrays(self.data)
        if self.rounds is None and self.prepare is not row_of:
            raise TypeError("Problem: with prepare=, also pass rounds=, the values of k")
        rounds = np.arange(count_rounds(data)) if self.rounds is None else self.rounds
        rounds = own(rounds) if namespace(rounds) is np else jnp.asarray(rounds)
        if rounds.ndim != 1 or rounds.size == 0 or rounds.dtype.kind not in "iu":
            raise ValueError("Problem: rounds must be a sequence of one or more integers")
        known_rows = self.prepare is row_of and not is_traced(rounds)
        if known_rows and not 0 <= rounds.min() <= rounds.max() < count_rounds(data):
            raise ValueError(f"Problem: rounds must be rows of data, 0 to {count_rounds(data) - 1}")
        self.__dict__.update(
            x0=as_arrays(self.x0),
            data=data,
            rounds=rounds,
            history=own(np.asarray(self.history, int)),
            calibration=own(np.asarray(self.calibration, int)),
            smoothness=own_data(self.smoothness),
            gradient_bound=own_data(self.gradient_bound),
            speed=own_data(self.speed),
        )

    def objective(self, k: Integer) -> Objective:
        """The smooth function of one round.

        Args:
            k: One of `rounds` or `history`.

        Returns:
            The objective `loss(x, prepare(data, k))` with its constraints, and without g.

        Raises:
            ValueError: If k is neither.
        """
        if not is_traced((k, self.rounds)) and k not in self.rounds and k not in self.history:
            first, last = self.rounds[0], self.rounds[-1]
            raise ValueError(f"k must be one of the problem's rounds, {first} to {last}, not {k}")
        k = namespace(k).asarray(k, self.rounds.dtype)
        require_range(self.data, "the problem's data")
        prepare = self.prepare if self.prepare is row_of else trace(self.prepare, self.data, k)
        data = _round_data(_Rows(prepare, self.data), k)
        return Objective(self.loss, data, constraints=self.constraints)

    def traced(self) -> Self:
        """This problem with its functions fixed as they are now, at the present precision.

        A jitted function then knows them by what they compute, and no longer by their identity.

        Returns:
            A problem with the same rounds and values.
        """
        require_range(self.rounds, "the problem's rounds")
        lookup, data = self._world().traced(as_point(self.x0), row_type(self.rounds))
        minimum = None if self.minimum is None else trace(self.minimum, data)
        return self.replace(
            loss=lookup.loss,
            prepare=lookup.prepare,
            constraints=lookup.constraints,
            minimum=minimum,
        )

    def track(
        self,
        tracker: Tracker[Any],
        *,
        start: Point | State | None = None,
        g: MovingG | None = None,
        every: int = 1,
        record: Record | None = None,
    ) -> Run:
        """`tv.track` over the problem's rounds.

        Args:
            tracker: The method. It uses its own g, which is usually the problem's.
            start: A point, or a state to go on from. By default it is `x0`.
            g: As in `tv.track`.
            every: As in `tv.track`.
            record: As in `tv.track`.

        Returns:
            The `Run`.
        """
        start = self.x0 if start is None else start
        run, _, _ = drive(tracker, self._world(), start, self.rounds, g, every, record)
        warn_of(run)
        return run

    def __getitem__(self: P, rounds: slice) -> P:
        """The same problem over a slice of its rounds: `problem[:1200]`.

        Args:
            rounds: A slice of positions in `rounds`.

        Returns:
            A problem with those rounds alone.
        """
        part = self.rounds[rounds]
        if part.ndim != 1 or part.size == 0:
            raise ValueError(f"{rounds} is not a slice that holds any of the problem's rounds")
        return self.replace(rounds=part)

    def _world(self) -> "_Lookup":
        return _Lookup(self.loss, self.prepare, self.data, constraints=self.constraints)


def stack(problems: Sequence[Tree]) -> Tree:
    """Put problems, or trackers, of one shape on a leading axis, for `vmap` or `lax.map`.

    Args:
        problems: Pytrees of one structure, whose leaves agree in shape.

    Returns:
        One such pytree, with a row in each leaf for each of them.
    """
    return jax.tree.map(lambda *leaves: namespace(leaves).stack(leaves), *problems)


class _Lookup(World):
    prepare: Callable[[PyTree, Any], PyTree] = function()
    data: PyTree

    def data_of(self, row: PyTree) -> PyTree:
        return self.prepare(self.data, row)

    def traced(self, x: Point, row: PyTree) -> tuple[Self, PyTree]:
        require_range(self.data, "the problem's data")
        prepare = trace(self.prepare, self.data, row)
        world, data = super().traced(x, prepare.result)
        return world.replace(prepare=prepare), data


class _Rows(Module):
    prepare: Callable[[PyTree, Any], PyTree] = function()
    data: PyTree


@compiled
def _round_data(rows: _Rows, k: Integer) -> PyTree:
    return rows.prepare(rows.data, k)
