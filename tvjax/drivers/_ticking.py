"""A tick's program, and the two ways to run it: as C, or by XLA."""

import ctypes
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from tvjax._core.tracing.walking import Body
from tvjax._core.types import Point, PyTree
from tvjax.codegen.backend import Built
from tvjax.codegen.source import Graph
from tvjax.drivers._intake import Intake, filler
from tvjax.status import Info, Status

_STATUSES = {int(status): status for status in Status}
_ALIGNMENT = 64


class Answer(NamedTuple):
    """What a tick gives, besides the next state."""

    status: Any
    solution: Point
    x: Point
    dual: PyTree
    info: Info


class Tick:
    """What one `Live.update` found, in NumPy.

    Attributes:
        solution: The answer to the round, which is the decision to apply.
        status: The round's `Status`.
    """

    __slots__ = ("_packed", "_unpack", "solution", "status")

    def __init__(
        self, solution: Point, status: Status, unpack: Callable[[Any], Answer], packed: Any
    ) -> None:
        self.solution, self.status, self._unpack, self._packed = solution, status, unpack, packed

    @property
    def x(self) -> Point:
        """The decision for the coming round, after any `shift`."""
        return self._answer.x

    @property
    def dual(self) -> PyTree:
        """The multipliers that go with `solution`, or `None` without constraints."""
        return self._answer.dual

    @property
    def info(self) -> Info:
        """How good `solution` is."""
        return self._answer.info

    @property
    def _answer(self) -> Answer:
        if not isinstance(self._packed, Answer):
            self._packed = self._unpack(self._packed)
        return self._packed


class TickProgram(NamedTuple):
    """From the fixed arrays and the leaves of a state and data, to those of a state and answer.

    Attributes:
        fixed: The tracker's parameters, and all that the user's functions close over.
        state: The types of a state.
        answer: Those of an answer.
    """

    body: Body
    fixed: list[Any]
    state: PyTree
    answer: Answer

    def graph(self) -> Graph:
        return Graph.of(self.body, len(self.fixed), len(jax.tree.leaves(self.state)))

    def step(self, state: list[jax.Array], data: list[Any]) -> tuple[list[jax.Array], Answer]:
        """As a function for JAX to trace."""
        outputs = self.body(*self.fixed, *state, *data)
        answer = jax.tree.unflatten(jax.tree.structure(self.answer), outputs[len(state) :])
        return outputs[: len(state)], answer


class InXla:
    """Each tick is a compiled call, which gives a new state."""

    backend = "xla"

    def __init__(self, program: TickProgram, state: list[jax.Array], intake: Intake) -> None:
        self._state, self._intake = state, intake
        self._call = jax.jit(program.step).lower(state, intake.types).compile()

    def tick(self, data: PyTree) -> Tick:
        state, answer = self._call(self._state, self._intake(data))
        answer, self._state = _in_numpy(answer), state
        return Tick(answer.solution, _STATUSES[int(answer.status)], _in_numpy, answer)

    def state(self) -> list[jax.Array]:
        return self._state


class InC:
    """Each tick is a call that changes the state in place. All arrays keep their addresses."""

    backend = "c"

    def __init__(
        self, program: TickProgram, state: list[jax.Array], intake: Intake, built: Built
    ) -> None:
        graph, library = built.graph, built.library
        given, _ = _side_by_side(graph.given)
        results, memory = _side_by_side(graph.results)
        first = len(program.fixed) + len(state)
        self._state = given[len(program.fixed) : first]
        self._fill = filler(intake, given[first : first + len(intake.types)])
        for array, value in zip(given, [*program.fixed, *state], strict=False):
            array[...] = value
        for array, constant in zip(given[::-1], graph.constants[::-1], strict=False):
            array[...] = constant.constant

        work = _aligned(ctypes.c_size_t.in_dll(library, "tvjax_work_size").value)
        self._arrays = [work, *given, *results]
        table = (ctypes.c_void_p * len(self._arrays))(*(a.ctypes.data for a in self._arrays))
        library.tvjax_setup(table)
        library.tvjax_run.restype = None
        self._run, self._table = library.tvjax_run, ctypes.byref(table)

        structure: Any = jax.tree.structure(program.answer)
        self._unpack = functools.partial(_unpacked, structure, jax.tree.leaves(program.answer))
        self._memory, (status, solution, *_) = memory.data, structure.unflatten(results)
        self._status = status.reshape(1).data
        is_plain = isinstance(solution, np.ndarray)
        self._solution = solution.copy if is_plain else functools.partial(_in_numpy, solution)

    def tick(self, data: PyTree) -> Tick:
        self._fill(data)
        self._run(self._table)
        status = _STATUSES[self._status[0]]
        return Tick(self._solution(), status, self._unpack, self._memory.tobytes())

    def state(self) -> list[jax.Array]:
        return jax.device_put(list(map(np.copy, self._state)))


def _in_numpy(tree: PyTree) -> PyTree:
    return jax.tree.map(np.array, tree)


def _aligned(size: int) -> np.ndarray:
    spare = np.zeros(size + _ALIGNMENT, np.uint8)
    return spare[-spare.ctypes.data % _ALIGNMENT :][:size]


def _side_by_side(types: Sequence[Any], content: bytes = b"") -> tuple[list[Any], np.ndarray]:
    """Arrays of these types in one block of memory, and that block."""
    sizes = [kind.size * kind.dtype.itemsize for kind in types]
    starts = [0, *itertools.accumulate(size + -size % _ALIGNMENT for size in sizes)]
    memory = _aligned(starts[-1])
    memory.data[: len(content)] = content
    pairs = zip(types, starts, strict=False)
    return [np.ndarray(kind.shape, kind.dtype, memory, start) for kind, start in pairs], memory


def _unpacked(structure: Any, types: list[Any], content: bytes) -> Answer:
    return structure.unflatten(_side_by_side(types, content)[0])
