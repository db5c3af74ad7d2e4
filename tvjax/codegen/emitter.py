"""From a graph to statements. This decides which arrays are stored, and which are fused."""

import collections
from collections.abc import Sequence

from tvjax._core.tracing.walking import Kind
from tvjax.codegen import elementwise
from tvjax.codegen.arrays import Apply, Array, Buffer, Scalar
from tvjax.codegen.graph import Block, Operation, Value
from tvjax.codegen.operations import OPERATIONS
from tvjax.codegen.statements import Copy, LeaveUnless, Loop, Step, Switch
from tvjax.codegen.writer import Writer, constant

_MOST_REPEATED = 2
"""An array is computed anew for each use while that costs no more than storing it would."""
_DEAREST = 200
"""A dearer expression is stored, which bounds the work on each."""
_COUNTLESS: set[object] = set(range(_MOST_REPEATED + 2))
"""Stands for the readers in all turns of a loop."""


class Emitter:
    """Writes the statements of blocks.

    Attributes:
        writer: Where they go.
    """

    def __init__(self, writer: Writer) -> None:
        self.writer, self._arrays = writer, dict[Value, Array]()
        self._uses: collections.Counter[Value] = collections.Counter()

    def count_uses(self, block: Block, repeats: bool = False) -> None:
        """Call it on all blocks before `emit`. Outer values are reused in one that `repeats`."""
        self._uses.update({v: len(of) for v, of in self._outer_uses(block, repeats).items()})

    def bind(self, value: Value, buffer: Buffer) -> None:
        """Have a value read from a buffer."""
        self._define(value, Array.over(buffer, value.shape))

    def array(self, value: Value) -> Array:
        if value.size == 0:
            return Array(value.shape, constant(0, value.dtype))
        if value.size == 1 and value.constant is not None:
            return Array(value.shape, constant(value.constant.flat[0], value.dtype))
        return self._arrays[value]

    def emit(self, block: Block) -> None:
        for operation in block.operations:
            name, inputs = operation.name, list(map(self.array, operation.inputs))
            if name == "loop":
                self._loop(operation, inputs)
            elif name == "switch":
                self._switch(operation, self.writer.scalar(inputs[0].expression))
            elif name == "leave_unless":
                flag = self.writer.scalar(inputs[0].expression)
                self.writer.statements.append(LeaveUnless(flag.text))
            elif (value := operation.outputs[0]).size:
                out, w = Kind(value.shape, value.dtype), self.writer
                if name in OPERATIONS:
                    self._define(value, OPERATIONS[name](w, out, *inputs, **operation.params))
                else:
                    self._define(value, w.apply(name, out, *inputs))

    def replace(self, places: Sequence[Array], values: Sequence[Value]) -> None:
        """Assign to buffers and variables all at once, since the new values may read the old."""
        w, targets = self.writer, {place.whole_buffer for place in places}
        moves: list[Copy | Step] = []
        for place, value in zip(places, values, strict=True):
            new = self.array(value)
            if new == place or not value.size:
                continue
            if isinstance(place.expression, Scalar):
                held = w.variable(new.dtype, w.scalar(new.expression).text)
                moves.append(Step(f"{place.expression.text} = {held.text};"))
                continue
            if (source := new.whole_buffer) is None or source in targets:
                w.assign(source := w.buffer(new.dtype, new.size), new)
            assert place.whole_buffer is not None
            moves.append(Copy(place.whole_buffer, source))
        w.statements += moves

    def _define(self, value: Value, array: Array) -> None:
        top = array.expression
        if array.size == 1:
            array = Array(array.shape, self.writer.scalar(top))
        elif isinstance(top, Apply) and (
            top.cost * (self._uses[value] - 1) > _MOST_REPEATED or top.cost > _DEAREST
        ):
            array = self.writer.stored(array)
        self._arrays[value] = array

    def _place(self, value: Value) -> Array:
        """A variable or buffer that several statements may assign."""
        if value.size <= 1:
            return Array(value.shape, self.writer.variable(value.dtype))
        return Array.over(self.writer.buffer(value.dtype, value.size), value.shape)

    def _switch(self, operation: Operation, index: Scalar) -> None:
        places, branches = list(map(self._place, operation.outputs)), []
        for block in operation.blocks:
            with self.writer.nested() as branch:
                self.emit(block)
                self.replace(places, block.outputs)
            branches.append(branch)
        self.writer.statements.append(Switch(index.text, branches))
        self._arrays.update(zip(operation.outputs, places, strict=True))

    def _loop(self, operation: Operation, first: list[Array]) -> None:
        (block,) = operation.blocks
        moving = [i for i, old in enumerate(block.inputs) if block.outputs[i] is not old]
        places = [self._place(block.inputs[i]) for i in moving]
        self.replace(places, [operation.inputs[i] for i in moving])
        for i, start in enumerate(first):
            if i in moving:
                start = places[moving.index(i)]
            elif isinstance(start.expression, Apply):
                start = self.writer.stored(start)
            self._arrays[block.inputs[i]] = self._arrays[operation.outputs[i]] = start
        with self.writer.nested() as body:
            self.emit(block)
            self.replace(places, [block.outputs[i] for i in moving])
        self.writer.statements.append(Loop(body))

    def _outer_uses(self, block: Block, repeats: bool) -> dict[Value, set[object]]:
        """Count the loops that read each of the block's own values, and return those of the others.

        An operation on entries that only one loop reads becomes a part of that loop.
        """
        readers: dict[Value, set[object]] = collections.defaultdict(set)
        for place, value in enumerate(block.outputs):
            readers[value].add((block, place))
        for operation in reversed(block.operations):
            own: set[object] = {operation}
            if elementwise.knows(operation.name) and len(readers[operation.outputs[0]]) == 1:
                own = readers[operation.outputs[0]]
            for value in operation.inputs:
                readers[value] |= own
            for inner in operation.blocks:
                for value, theirs in self._outer_uses(inner, operation.name == "loop").items():
                    readers[value] |= theirs
        for value in (*block.inputs, *(v for one in block.operations for v in one.outputs)):
            self._uses[value] += len(readers.pop(value, ()))
        return dict.fromkeys(readers, _COUNTLESS) if repeats else readers
