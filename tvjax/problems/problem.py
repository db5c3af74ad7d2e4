"""A sequence of objectives, with what is known about it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.inputs import own, own_data, require_range
from tvjax._core.module import Module, function
from tvjax._core.parameters import MOST_ROWS
from tvjax._core.points import Tree, as_arrays, as_point, dtype_of, namespace
from tvjax._core.tracing.programs import Program, trace, trace_if_given
from tvjax._core.tracing.values import is_traced
from tvjax._core.types import Integer, Point, PyTree, Scalar
from tvjax.constraints import Constraints, limits_in
from tvjax.convex.base import Convex, require_convex
from tvjax.convex.boxes import Reals
from tvjax.drivers._scan import MovingG, Record, Shift, count_rounds, drive, row_of, row_type
from tvjax.drivers.closed_loop import ClosedLoopRun, Dynamics
from tvjax.drivers.run import Run, warn_of
from tvjax.objective import Loss, Objective, require_constraints, require_loss
from tvjax.problems._worlds import Lookup, Loop, Prepare, round_data
from tvjax.trackers.base import Tracker
from tvjax.trackers.state import State

_OPTIONAL_FUNCTIONS = (
    "moving_g",
    "dynamics",
    "stage_cost",
    "shift",
    "shift_dual",
    "minimum",
    "minimizer",
)


class Problem(Module):
    """A sequence of rounds, to run trackers on and to compare them by.

    Round k has the objective `loss(x, prepare(data, k)) + g(x)`, for each k in `rounds`.

    With a `plant` and its `dynamics` it is a closed loop. As in `tv.closed_loop`, every function
    below but `prepare` and `dynamics` then gets the pair `(plant, data_k)` in place of `data_k`.

    A problem is a pytree, so problems that share their functions and shapes share compilations.

    Attributes:
        loss: `loss(x, data_k)`.
        x0: The start.
        data: By default, a pytree of arrays with a row for each round.
        g: The set or penalty.
        smoothness: A bound L on the curvature of the loss, for the trackers that need it.
        moving_g: `moving_g(solution, data_k)` gives each round's g from the last solution. The
            field `g` then only holds the start.
        constraints: `constraints(x, data_k)` gives the other limits; see `Objective`.
        plant: The first state of the system that the solutions act on.
        dynamics: `dynamics(plant, solution, data_k)` gives the next plant.
        stage_cost: `stage_cost(solution, data_k)` gives what applying a solution costs, such as
            the first stage of a plan. A study sums it. By default it is `F_k(solution)`.
        shift: Applied to every stored point after each round; see `tv.recede`.
        shift_dual: Applied to the multipliers after each round.
        minimum: `minimum(data_k)` gives `min F_k`, if that is known.
        minimizer: `minimizer(data_k)` gives a point at which F_k is least, if one is known.
        prepare: `prepare(data, k)` gives `data_k`, such as a window on a table. It runs once a
            round. A problem that sets it also sets `rounds`.
        rounds: The values of k, by default from 0.
        gradient_bound: G, a bound on the norm of the gradients, for SWORD and SWORD++.
        speed: v, how far the minimizer may move in a round, for ORPG.
        history: Values of k before the first round at which the objective is defined.
        calibration: The values of k over which `paper_trackers` measures v, without `speed`.

    Raises:
        TypeError: If an argument is of the wrong kind, or comes without one that it needs.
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
    moving_g: MovingG | None = function(default=None, kw_only=True)
    constraints: Constraints | None = function(default=None, kw_only=True)
    plant: PyTree = None
    dynamics: Dynamics | None = function(default=None, kw_only=True)
    stage_cost: Loss | None = function(default=None, kw_only=True)
    shift: Shift | None = function(default=None, kw_only=True)
    shift_dual: Shift | None = function(default=None, kw_only=True)
    minimum: Callable[[PyTree], Scalar] | None = function(default=None, kw_only=True)
    minimizer: Callable[[PyTree], Point] | None = function(default=None, kw_only=True)
    prepare: Prepare = function(default=row_of, kw_only=True)
    rounds: Any = None
    gradient_bound: Scalar | None = None
    speed: Scalar | None = None
    history: Any = ()
    calibration: Any = ()

    def __post_init__(self) -> None:
        require_convex(self.g)
        require_loss(self.loss)
        require_constraints(self.constraints)
        for name in _OPTIONAL_FUNCTIONS:
            given = getattr(self, name)
            if given is not None and (isinstance(given, Convex) or not callable(given)):
                raise TypeError(f"Problem: {name} must be a function, not {type(given).__name__}")
        if (self.plant is None) != (self.dynamics is None):
            raise TypeError("Problem: a closed loop needs both plant= and dynamics=")
        if self.shift_dual is not None and self.constraints is None:
            raise TypeError("Problem: shift_dual moves the multipliers of constraints; pass those")
        data = as_arrays(self.data)
        if self.rounds is None and self.prepare is not row_of:
            raise TypeError("Problem: with prepare=, also pass rounds=, the values of k")
        if isinstance(self.rounds, range) and self.rounds[MOST_ROWS:]:
            raise ValueError(f"Problem: the number of rounds must be at most {MOST_ROWS:,}")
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
            plant=as_arrays(self.plant),
            rounds=rounds,
            history=own(np.asarray(self.history, int)),
            calibration=own(np.asarray(self.calibration, int)),
            smoothness=own_data(self.smoothness),
            gradient_bound=own_data(self.gradient_bound),
            speed=own_data(self.speed),
        )

    def objective(self, k: Integer, plant: PyTree = None) -> Objective:
        """The smooth function of one round.

        Args:
            k: One of `rounds` or `history`.
            plant: In a closed loop, the plant before that round, by default the first.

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
        data = round_data(self.prepare, self.data, k)
        if self.dynamics is not None:
            data = self.plant if plant is None else plant, data
        return Objective(self.loss, data, constraints=self.constraints)

    def traced(self) -> Self:
        """This problem with its functions fixed as they are now, at the present precision.

        A jitted function then knows them by what they compute, and no longer by their identity.

        Returns:
            A problem with the same rounds and values.
        """
        require_range(self.rounds, "the problem's rounds")
        require_range(self.plant, "the problem's plant")
        x = as_point(self.x0)
        world, data = self._world().traced(x, row_type(self.rounds))
        fields = {name: value for name, value in vars(world).items() if name != "data"}
        if self.shift_dual is not None:
            fields["shift_dual"] = trace(self.shift_dual, _dual_type(fields["constraints"], x))
        return self.replace(
            **fields,
            moving_g=trace_if_given(self.moving_g, x, data),
            stage_cost=trace_if_given(self.stage_cost, x, data),
            minimum=trace_if_given(self.minimum, data),
            minimizer=trace_if_given(self.minimizer, data),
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
        """`tv.track`, or with a plant `tv.closed_loop`, over the problem's rounds.

        Args:
            tracker: The method. It uses its own g, which is usually the problem's.
            start: A point, or a state to go on from. By default it is `x0`.
            g: As in `tv.track`. By default it is `moving_g`.
            every: As in `tv.track`.
            record: As in `tv.track`.

        Returns:
            The `Run`, or with a plant the `ClosedLoopRun`.
        """
        start = self.x0 if start is None else start
        g = self.moving_g if g is None else g
        run, plant, plants = drive(tracker, self._world(), start, self.rounds, g, every, record)
        warn_of(run)
        if self.dynamics is None:
            return run
        return ClosedLoopRun(**vars(run), plants=plants, plant=plant)

    def __getitem__(self, rounds: slice) -> Self:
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

    def _world(self) -> Lookup:
        kind = Lookup if self.dynamics is None else Loop
        return kind(**{name: getattr(self, name) for name in kind.__dataclass_fields__})


def stack(problems: Sequence[Tree]) -> Tree:
    """Put problems, or trackers, of one shape on a leading axis, for `vmap` or `lax.map`.

    Args:
        problems: Pytrees of one structure, whose leaves agree in shape.

    Returns:
        One such pytree, with a row in each leaf for each of them.
    """
    return jax.tree.map(lambda *leaves: namespace(leaves).stack(leaves), *problems)


def _dual_type(constraints: Program, like: Point) -> PyTree:
    limits, structure = limits_in(constraints.result)
    return structure.unflatten(jax.ShapeDtypeStruct(a.shape, dtype_of(like)) for a in limits)
