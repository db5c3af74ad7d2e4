"""A traced program as the text of C functions."""

import dataclasses
import math
import textwrap
from typing import Self

import numpy as np

from tvjax._core.tracing.walking import Body
from tvjax.codegen.arrays import Array, Buffer
from tvjax.codegen.builder import Builder
from tvjax.codegen.elementwise import TYPES
from tvjax.codegen.emitter import Emitter
from tvjax.codegen.graph import Block, Value, needed_for, prune
from tvjax.codegen.memory import Plan
from tvjax.codegen.statements import LeaveUnless, Loop
from tvjax.codegen.text import Text, arena
from tvjax.codegen.writer import Writer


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
    """The parts of a C file.

    Attributes:
        members: Those of the struct `work`, which holds all memory but the caller's arrays.
        routines: The loops, each as the head and the body of a function.
        stages: The functions `setup` and `run`. Each takes a `work`, and the arrays' addresses.
    """

    members: list[str]
    routines: list[tuple[str, str]]
    stages: str

    @classmethod
    def of(cls, graph: Graph, prefix: str) -> Self:
        """Every name at file level starts with `prefix`."""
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

        text = Text(plan, prefix, writer.types)
        stages = text.function("setup", writer.statements) + text.function("run", repeated)
        by_width = sorted(plan.sizes.items(), key=lambda pair: (-pair[0].itemsize, pair[0].name))
        arenas = [f"{TYPES[dtype]} {arena(dtype)}[{size}];" for dtype, size in by_width]
        return cls(arenas + variables or ["char unused;"], text.routines(), stages)

    def definitions(self) -> list[str]:
        return [f"{head} {{\n{textwrap.indent(body, '  ')}\n}}\n" for head, body in self.routines]


def _home(number: int, value: Value, is_fixed: bool) -> Buffer:
    address = f"({TYPES[value.dtype]} *)at[{number}]"
    return Buffer(value.dtype, value.size, value.dtype, address, is_fixed)
