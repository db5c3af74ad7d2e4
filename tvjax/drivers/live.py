"""Play one round a tick, in a loop that is compiled before it starts."""

import threading
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tvjax._core.files import PathLike, replacing
from tvjax._core.inputs import own_data
from tvjax._core.points import as_arrays
from tvjax._core.serialization import plain
from tvjax._core.tracing.forks import require_own_runtime
from tvjax._core.tracing.kernels import chosen_backend
from tvjax._core.tracing.walking import Body
from tvjax._core.types import Point, PyTree
from tvjax.codegen.backend import built_if_better
from tvjax.constraints import Constraints
from tvjax.drivers._export_c import c_files
from tvjax.drivers._intake import Intake
from tvjax.drivers._scan import MovingG, Shift, World, fit_state, play_rounds, prepared, row_of
from tvjax.drivers._ticking import Answer, InC, InXla, Tick, TickProgram
from tvjax.objective import Loss
from tvjax.trackers.base import Tracker
from tvjax.trackers.state import State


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

        fixed, structure = jax.tree.flatten((tracker, world, options.g))

        def fitted(state: State) -> State:
            return fit_state(tracker, state, world.objective(row_of(rows, 0)), options.g)

        def play(fixed: list[Any], state: State, leaves: list[Any]) -> tuple[State, Answer]:
            tracker, world, g = jax.tree.unflatten(structure, fixed)
            data = _one_row(self._intake.structure.unflatten(leaves))
            run, _, _ = play_rounds(tracker, world, state, data, g)
            status, solution, dual, info = row_of((run.status, run.solution, run.dual, run.info), 0)
            return run.state, Answer(status, solution, run.state.x, dual, info)

        state, types = jax.jit(fitted)(state), self._intake.types
        body, constants, results = Body.with_constants(play, fixed, state, types)
        program = self._program = TickProgram(body, [*constants, *fixed], *results)
        self._like, self._x64 = jax.device_put(self._intake(own_data(like))), jax.enable_x64.value
        leaves, device = jax.tree.leaves(state), state.round.device
        obstacle = None if getattr(device, "platform", "") == "cpu" else "the device is not a CPU"
        built = built_if_better(program.graph, chosen_backend.value, obstacle)
        parts = program, leaves, self._intake
        self._engine = InC(*parts, built) if built else InXla(*parts)

    @property
    def backend(self) -> str:
        """What runs the ticks: `"c"` or `"xla"`."""
        return self._engine.backend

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
            return self._engine.tick(data)

    @property
    def state(self) -> State:
        """The tracker's state, for `save`, `track` or another `Live`. It compiles nothing."""
        return jax.tree.unflatten(jax.tree.structure(self._program.state), self._leaves())

    def export_c(self, folder: PathLike, name: str = "tick") -> None:
        """Write the tick and the present state as C99, which needs only libm and `string.h`.

        A member's name is its keys, joined by underscores, as in `solution_inputs`, or `value_0`
        for a tuple. Only ASCII letters and digits are kept, and a name that is taken gains a `_`.

        Args:
            folder: It gets `NAME.h`, `NAME.c` and `NAME_example.c`, in place of any earlier ones.
            name: The prefix of the files, and of every name in them.

        Raises:
            ValueError: If C lacks one of the tick's operations. The message has its line of Python.
        """
        like = self._intake.structure.unflatten(self._like)
        files = c_files(self._program, self._leaves(), like, name)
        Path(folder).mkdir(parents=True, exist_ok=True)
        for file_name, text in files.items():
            with replacing(Path(folder, file_name)) as file:
                file.write(text.encode())

    def export(self, path: PathLike) -> None:
        """Write the tick and the present state to a file that JAX can run without tvjax.

        The file is a NumPy archive. Its first array holds the bytes of a `jax.export` program, and
        the others are that program's memory. The program takes the list of those and a round's
        data. It returns the next memory, and a dict with the attributes of a `Tick`. Any pytree
        but a tuple, a list or a dict with text keys becomes a tuple of its arrays.

        Args:
            path: The file. If the write is interrupted, an earlier one stays whole.

        Raises:
            ImportError: Without the extra `export`.
        """
        if find_spec("flatbuffers") is None:
            raise ImportError(
                "Live.export needs flatbuffers; install the extra 'export': "
                'pip install ".[export]" in a checkout of tvjax'
            )
        example, state = self._intake.structure.unflatten(self._intake.types), self._leaves()

        def tick(memory: list[jax.Array], data: PyTree) -> tuple[list[jax.Array], PyTree]:
            memory = list(map(_from_bits, memory, state))
            memory, answer = self._program.step(memory, jax.tree.leaves(data))
            return list(map(_bits, memory)), plain(answer._asdict() | {"info": vars(answer.info)})

        with jax.enable_x64(self._x64):
            memory = list(map(_bits, state))
            program = jax.export.export(jax.jit(tick))(memory, plain(example)).serialize()
        with replacing(path) as file:
            np.savez(file, np.frombuffer(program, np.uint8), *memory)

    def _leaves(self) -> list[jax.Array]:
        """Those of the state, between two ticks."""
        require_own_runtime("Live")
        with self._turn, jax.enable_x64(self._x64):
            return self._engine.state()


def _bits(leaf: jax.Array) -> jax.Array:
    """The leaf itself, unless it is a random key, which only JAX can hold."""
    return leaf if isinstance(leaf.dtype, np.dtype) else jax.random.key_data(leaf)


def _from_bits(bits: jax.Array, like: Any) -> jax.Array:
    return bits if bits.dtype == like.dtype else jax.random.wrap_key_data(bits, dtype=like.dtype)


def _one_row(data: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[None], data)
