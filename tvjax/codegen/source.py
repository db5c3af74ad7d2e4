"""A traced program as the text of C functions."""

import dataclasses
import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from tvjax._core.tracing.walking import Body
from tvjax.codegen.arrays import Array, Buffer, Load
from tvjax.codegen.builder import Builder
from tvjax.codegen.elementwise import TYPES
from tvjax.codegen.emitter import Emitter
from tvjax.codegen.graph import Block, Value, needed_for, prune
from tvjax.codegen.memory import Plan
from tvjax.codegen.statements import Copy, LeaveUnless, Loop, Statement, Step, Switch
from tvjax.codegen.writer import Writer

_ADDRESS = re.compile(r"@(\d+)")


@dataclasses.dataclass
class Graph:
    """A program in two stages. Its arrays are numbered: inputs, `constants`, and then outputs.

    Attributes:
        setup: All that depends on the fixed inputs alone.
        run: The rest, which may run many times after one setup.
        carried: The inputs after the fixed ones that are replaced by as many of the first outputs.
            Those outputs have no numbers.
    """

    setup: Block
    run: Block
    carried: int
    constants: list[Value]

    @classmethod
    def of(cls, body: Body, fixed: int | None = None, carried: int = 0) -> Self:
        """Without a count of `fixed` inputs, there is no setup.

        Raises:
            UnsupportedError: If it has an operation or a dtype that C lacks.
        """
        builder = Builder()
        inputs = list(map(builder.input, body.inputs[:fixed]))
        if fixed is None:
            setup, run = Block(), builder.root
            run.outputs = body.walk(builder, inputs)
        else:
            with builder.nested(math.inf) as scope:
                setup, run = builder.root, scope.block
                run.outputs = body.walk(
                    builder, [*inputs, *map(builder.input, body.inputs[fixed:])]
                )
        needed = needed_for(run.outputs)
        prune(setup, needed)
        prune(run, needed)
        return cls(setup, run, carried, [value for value in builder.constants if value in needed])

    @property
    def given(self) -> list[Value]:
        return [*self.setup.inputs, *self.run.inputs, *self.constants]

    @property
    def results(self) -> list[Value]:
        return self.run.outputs[self.carried :]


@dataclasses.dataclass
class Source:
    """The parts of a C file. Every name at file level in them starts with `prefix`.

    Attributes:
        members: Those of the struct `work`, which holds all memory but the caller's arrays.
        routines: The loops, each as the head and the body of a function.
        stages: The functions `setup` and `run`. Each takes a `work`, and the arrays' addresses.
    """

    prefix: str
    members: list[str]
    routines: list[tuple[str, str]]
    stages: str

    @classmethod
    def of(cls, graph: Graph, prefix: str) -> Self:
        setup, run = graph.setup, graph.run
        is_wide = any(v.dtype == np.float64 for one in run.everything() for v in one.outputs)
        emitter = Emitter(Writer(truth=np.dtype(np.int64 if is_wide else np.int32)))
        emitter.count_uses(setup)
        emitter.count_uses(run, repeats=True)
        writer, carried = emitter.writer, run.inputs[: graph.carried]
        homes = {v: _home(i, v, v not in carried) for i, v in enumerate(graph.given)}
        outputs = [homes[value] for value in carried]
        outputs += [_home(i, v, False) for i, v in enumerate(graph.results, len(homes))]

        writer.members = variables = list[str]()
        for value in (*setup.inputs, *graph.constants):
            emitter.bind(value, homes[value])
        emitter.emit(setup)
        with writer.nested() as repeated:
            for value in run.inputs:
                emitter.bind(value, homes[value])
            emitter.emit(run)
            shapes = (value.shape for value in run.outputs)
            emitter.replace(list(map(Array.over, outputs, shapes)), run.outputs)
        # Planned as a loop, so that what the setup leaves is never overwritten.
        plan = Plan([*writer.statements, Loop([*repeated, LeaveUnless("")])], outputs)

        text = _Text(plan, prefix)
        stages = text.function("setup", writer.statements) + text.function("run", repeated)
        by_width = sorted(plan.sizes.items(), key=lambda pair: (-pair[0].itemsize, pair[0].name))
        arenas = [f"{TYPES[dtype]} {_arena(dtype)}[{size}];" for dtype, size in by_width]
        return cls(prefix, arenas + variables or ["char unused;"], text.routines(), stages)

    def definitions(self) -> list[str]:
        return [f"{head} {{\n{textwrap.indent(body, '  ')}\n}}\n" for head, body in self.routines]


def _home(number: int, value: Value, is_fixed: bool) -> Buffer:
    address = f"({TYPES[value.dtype]} *)at[{number}]"
    return Buffer(value.dtype, value.size, value.dtype, address, is_fixed)


def _arena(dtype: np.dtype) -> str:
    return f"{dtype.kind}{8 * dtype.itemsize}"


class _Text:
    """Writes statements out, and gathers the routines that they call."""

    def __init__(self, plan: Plan, prefix: str) -> None:
        self._plan, self._prefix, self._names = plan, prefix, dict[tuple[str, str], str]()

    def routines(self) -> list[tuple[str, str]]:
        return [(f"void {name}({head})", body) for (head, body), name in self._names.items()]

    def function(self, name: str, statements: Sequence[Statement]) -> str:
        head = f"static void {self._prefix}{name}({self._prefix}work *w, void *const *at) {{"
        return "\n".join([head, *self._lines(statements, "  "), "}\n\n"])

    def _lines(self, statements: Sequence[Statement], margin: str) -> Iterator[str]:
        for statement in statements:
            match statement:
                case Step(text, loads, _, None):
                    addresses = list(map(self._address, loads))
                    yield margin + (_filled(text, addresses) if loads else text)
                case Step():
                    yield margin + self._call(statement)
                case Copy():
                    yield from (margin + line for line in self._copy(*statement))
                case LeaveUnless(condition):
                    yield f"{margin}if (!{condition}) break;"
                case Loop(body):
                    yield margin + "for (;;) {"
                    yield from self._lines(body, margin + "  ")
                    yield margin + "}"
                case Switch(index, branches):
                    for i, branch in enumerate(branches):
                        test = f"if ({index} == {i}) " * (i < len(branches) - 1)
                        yield f"{margin}{'} else ' * (i > 0)}{test}{{"
                        yield from self._lines(branch, margin + "  ")
                    yield margin + "}"

    def _copy(self, target: Buffer, source: Buffer) -> Iterator[str]:
        to, of = (self._address(Load(one, one.dtype, ())) for one in (target, source))
        if target.storage != source.storage:
            yield f"for (int i = 0; i < {target.size}; i++) ({to})[i] = ({of})[i];"
        elif to != of:
            yield f"memcpy({to}, {of}, {target.size * target.storage.itemsize});"

    def _address(self, load: Load) -> str:
        assert load.buffer is not None
        buffer, offset = self._plan.place(load.buffer)
        base, offset = buffer.home or f"w->{_arena(buffer.storage)}", offset + load.offset
        return f"{base} + ({offset}{load.shift})" if load.shift else f"{base} + {offset}"

    def _call(self, step: Step) -> str:
        """An update in place has one pointer for both uses, so all can be `restrict`."""
        addresses, scalars = list(map(self._address, step.loads)), step.scalars or ()
        buffers = filter(None, (load.buffer for load in step.loads))
        dtypes = dict(zip(addresses, (buffer.storage for buffer in buffers), strict=True))
        names = {address: f"p{i}" for i, address in enumerate(dtypes)}
        head = [
            f"{'const ' * (i > 0)}{TYPES[dtype]} *restrict p{i}"
            for i, dtype in enumerate(dtypes.values())
        ]
        # gcc does not vectorize a loop that mixes a `_Bool` from outside with its own.
        kinds = ("int" if one.dtype.kind == "b" else TYPES[one.dtype] for one in scalars)
        head += [f"{kind} s{i}" for i, kind in enumerate(kinds)]
        key = ", ".join(head), _filled(step.text, [names[address] for address in addresses])
        name = self._names.setdefault(key, f"{self._prefix}loop{len(self._names)}")
        return f"{name}({', '.join([*names, *(scalar.text for scalar in scalars)])});"


def _filled(text: str, addresses: Sequence[str]) -> str:
    return _ADDRESS.sub(lambda match: addresses[int(match[1])], text)
