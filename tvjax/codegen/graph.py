"""The program that C is written from: values, operations on them, and nested blocks."""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np


@dataclasses.dataclass(eq=False, slots=True)
class Value:
    """An array that is assigned once.

    Attributes:
        depth: The number of blocks around the one that defines it.
        needs: The values that it is computed from, in a loop's earlier turns too.
        constant: Its entries, if the program holds them.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    depth: int = 0
    needs: list["Value"] = dataclasses.field(default_factory=list)
    constant: np.ndarray | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclasses.dataclass(eq=False, slots=True)
class Operation:
    """One of JAX's simpler operations, or one of these three.

    - `loop` has a block that turns the carried values into the next ones. Its inputs are the first
      of those, and its outputs the last.
    - `leave_unless` ends the loop around it, unless its input is true.
    - `switch` runs the block that its input numbers.
    """

    name: str
    inputs: list[Value]
    outputs: list[Value]
    params: dict[str, Any]
    blocks: tuple["Block", ...] = ()


@dataclasses.dataclass(eq=False)
class Block:
    """Operations in their order. They may read any value of the blocks around them.

    Attributes:
        turns: How often it runs, if it is a loop of a known length.
    """

    inputs: list[Value] = dataclasses.field(default_factory=list)
    operations: list[Operation] = dataclasses.field(default_factory=list)
    outputs: list[Value] = dataclasses.field(default_factory=list)
    turns: float | None = None

    def everything(self) -> Iterator[Operation]:
        """Its operations, and those of the blocks in them."""
        for operation in self.operations:
            yield operation
            for block in operation.blocks:
                yield from block.everything()


def needed_for(results: Iterable[Value]) -> set[Value]:
    found, waiting = set(), list(results)
    while waiting:
        if (value := waiting.pop()) not in found:
            found.add(value)
            waiting += value.needs
    return found


def prune(block: Block, needed: set[Value]) -> None:
    """Drop the operations, carried values and results of branches that are not `needed`."""
    kept = []
    for operation in block.operations:
        if needed.isdisjoint(operation.outputs) and operation.name != "leave_unless":
            continue
        kept.append(operation)
        if not operation.blocks:
            continue
        is_loop = operation.name == "loop"
        deciding = operation.blocks[0].inputs if is_loop else operation.outputs
        places = [i for i, value in enumerate(deciding) if value in needed]
        parts = [operation.outputs, *(inner.outputs for inner in operation.blocks)]
        for part in parts + is_loop * [operation.inputs, deciding]:
            part[:] = [part[i] for i in places]
        for inner in operation.blocks:
            prune(inner, needed)
    block.operations = kept
