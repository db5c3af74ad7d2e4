"""Play one round a tick, in a loop that is compiled before it starts."""

import functools
import operator
import threading
from importlib.util import find_spec
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.files import PathLike, replacing
from tvjax._core.packing import Packing
from tvjax._core.points import Point, as_arrays, dtype_of
from tvjax._core.reductions import sums_as_products
from tvjax._core.serialization import plain
from tvjax._core.tracing.forks import require_own_runtime
from tvjax._core.tracing.kernels import fused
from tvjax._core.types import PyTree
from tvjax.constraints import Constraints
from tvjax.drivers._intake import Intake
from tvjax.drivers._scan import MovingG, Shift, World, fit_state, play_rounds, prepared, row_of
from tvjax.objective import Loss
from tvjax.status import Info, Status
from tvjax.trackers.base import Tracker
from tvjax.trackers.state import State

_STATUSES = {float(status): status for status in Status}


class _Memory(NamedTuple):
    """What a tick gives, and the next one takes. All but the state is copied out, so it is last."""

    solution: Point
    status: jax.Array
    details: dict[str, PyTree]
    state: State


class Tick:
    """What one `Live.update` found, in NumPy.

    Attributes:
        solution: The answer to the round, which is the decision to apply.
        status: The round's `Status`.
    """

    def __init__(
        self, solution: Point, status: Status, details: Packing, fetched: dict[int, np.ndarray]
    ) -> None:
        self.solution, self.status, self._packed = solution, status, (details, fetched)

    @property
    def x(self) -> Point:
        """The decision for the coming round, after any `shift`."""
        return self._details["x"]

    @property
    def dual(self) -> PyTree:
        """The multipliers that go with `solution`, or `None` without constraints."""
        return self._details["dual"]

    @property
    def info(self) -> Info:
        """How good `solution` is."""
        return self._details["info"]

    @functools.cached_property
    def _details(self) -> dict[str, PyTree]:
        return Packing.unpack(*self._packed)


class Live:
    """A tracker and its state in a running system: NumPy data in, a NumPy answer out.

    All compilation is done here, so no tick waits for any. Each tick is a round of `track`, and
    the functions are used as they are now. This object is not a pytree, and is not for `jit`.
    Threads may share it, and their ticks take turns.

    Args:
        tracker: The method.
        loss: `loss(x, data)` is a round's smooth convex function.
        start: A point, or a state to go on from.
        like: An example of one round's data. Later data is converted to its shapes and dtypes, so
            write each measurement as a float.
        g: As in `track`.
        constraints: As in `track`.
        shift: As in `track`.
        shift_dual: As in `track`.

    Raises:
        TypeError: As for `track`.
        ValueError: As for `track`.
        RuntimeError: In a process that was forked after JAX had started. So does every method.

    Example:
        >>> def loss(x, target):
        ...     return (x - target) ** 2
        >>> live = tv.Live(tv.TVPG(tv.Box(0, 2), 2.0), loss, 0.0, like=0.0)
        >>> tick = live.update(3)
        >>> print(tick.solution, tick.status)
        2.0 OK
    """

    def __init__(
        self,
        tracker: Tracker[Any],
        loss: Loss,
        start: Point | State,
        *,
        like: PyTree,
        g: MovingG | None = None,
        constraints: Constraints | None = None,
        shift: Shift | None = None,
        shift_dual: Shift | None = None,
    ) -> None:
        require_own_runtime("Live")
        self._intake, self._turn = Intake(like), threading.Lock()
        world = World(loss, constraints=constraints, shift=shift, shift_dual=shift_dual)
        world, state, rows, options = prepared(tracker, world, start, _one_row(as_arrays(like)), g)

        def first(state: State) -> State:
            return fit_state(tracker, state, world.objective(row_of(rows, 0)), options.g)

        def play(state: State, leaves: list[jax.Array]) -> _Memory:
            data = _one_row(self._intake.structure.unflatten(leaves))
            with sums_as_products(True):
                run, _, _ = play_rounds(tracker, world, state, data, options.g)
            solution, status = row_of((run.solution, run.status.astype(np.int8)), 0)
            details = {"x": run.state.x, **row_of({"dual": run.dual, "info": run.info}, 0)}
            return _Memory(solution, status, details, run.state)

        self._play, self._x64 = jax.jit(play), jax.enable_x64.value
        shapes = self._play.eval_shape(jax.eval_shape(first, state), self._intake.types)
        self._whole = Packing.of(shapes, dtype_of(state.x))
        self._solution, self._status, self._details, self._state, self._shown = (
            self._whole.part(operator.itemgetter(part)) for part in (0, 1, 2, 3, slice(3))
        )

        def packed(state: State) -> list[jax.Array]:
            blank = jax.tree.map(jnp.zeros_like, shapes[:3])
            return self._whole.pack((*blank, first(state)))

        self._memory = jax.jit(packed)(state)
        self._unpack_state = jax.jit(self._state.unpack).lower(self._memory).compile()
        self._call = jax.jit(self._step).lower(self._memory, self._intake.types).compile()
        self._tick(like)  # The first call is slow, so it is made here, and its result dropped.

    def update(self, data: PyTree) -> Tick:
        """Play one round, and wait for its answer. A bad round is skipped, as `status` says.

        Args:
            data: The round's data, with the structure and shapes of `like`. Masked entries become
                NaN. Nothing of it is read after the call has returned.

        Returns:
            The round's answer.

        Raises:
            TypeError: If `data` does not hold real numbers. The state is then unchanged.
            ValueError: If it is unlike `like`, or out of range. The state is then unchanged.
        """
        require_own_runtime("Live")  # Before the lock, which a fork may have copied while held.
        with self._turn:
            self._memory, tick = self._tick(data)
        return tick

    @property
    def state(self) -> State:
        """The tracker's state, for `save`, `track` or another `Live`. It compiles nothing."""
        require_own_runtime("Live")
        return self._unpack_state(self._memory)

    def export(self, path: PathLike) -> None:
        """Write the tick and the present state to a file that JAX can run without tvjax.

        The file is a NumPy archive. Its first array holds the bytes of a `jax.export` program, and
        the others are that program's memory. The program takes the list of those and a round's
        data. It returns the next memory, and a dict with the attributes of a `Tick`.

        Args:
            path: The file. If the write is interrupted, an earlier one stays whole.

        Raises:
            ImportError: Without the extra `export`.
        """
        require_own_runtime("Live")
        if find_spec("flatbuffers") is None:
            raise ImportError(
                "Live.export needs flatbuffers; install the extra 'export': "
                'pip install ".[export]" in a checkout of tvjax'
            )
        example = self._intake.structure.unflatten(self._intake.types)

        def tick(memory: list[jax.Array], data: PyTree) -> tuple[list[jax.Array], PyTree]:
            memory = self._step(memory, jax.tree.leaves(data))
            solution, status, details, _ = self._whole.unpack(memory)
            named = {"solution": solution, "status": status, "info": vars(details["info"])}
            return memory, plain(details | named)

        with jax.enable_x64(self._x64):
            program = jax.export.export(jax.jit(tick))(self._memory, plain(example)).serialize()
        with replacing(path) as file:
            np.savez(file, np.frombuffer(program, np.uint8), *self._memory)

    def _step(self, memory: list[jax.Array], leaves: list[jax.Array]) -> list[jax.Array]:
        return fused(lambda: self._whole.pack(self._play(self._state.unpack(memory), leaves)))

    def _tick(self, data: PyTree) -> tuple[list[jax.Array], Tick]:
        memory = self._call(self._memory, self._intake(data))
        fetched = self._shown.fetch(memory)
        status = _STATUSES[self._status.item(fetched)]
        return memory, Tick(self._solution.unpack(fetched), status, self._details, fetched)


def _one_row(data: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[None], data)
