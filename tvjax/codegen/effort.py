"""Rough counts of a program's work, in additions, and where XLA does it faster than C."""

import math
from collections.abc import Collection, Iterator, Sequence

from tvjax.codegen.elementwise import LIBM, knows
from tvjax.codegen.graph import Block, Operation, Value, needed_for

_LARGEST_STEP = 2**21
"""From about here XLA gains by its threads, and by products that are blocked for the cache."""
_LARGEST_IN_A_SEARCH = 2**23
"""For a product of two matrices. A loop of unknown length has few, among many small steps."""
_LEAD_ON_LOOPS = 16
"""In a search, a step may also be this many times a loop beside it, such as a factorization's."""
_LONGEST_PASS = 2**14
"""Over the entries of an array, in a loop of fixed steps. XLA has threads for a longer one."""
_MOST_LIBM_CALLS = 2**11
"""In one step. XLA takes these functions of several entries at once."""
_LARGEST_SHARED_PRODUCT = 2**13
"""XLA multiplies a matrix with the vectors of all lanes at once, and so reads it only once."""
_OVERHEAD = 10
_VIEWS = {"broadcast_in_dim", "reshape", "rev", "row", "slice", "squeeze", "transpose", "undefined"}


def why_slower(block: Block, mapped: Sequence[Value], in_vectors: Collection[str]) -> str | None:
    """Why C would be the slower, if it would.

    Args:
        mapped: The inputs that differ between the lanes of a `vmap`.
        in_vectors: The functions of libm that the compiler vectorizes.
    """
    searches = [loop for loop in _loops(block) if not loop.turns]
    in_step = mapped and not searches  # Otherwise XLA must run each lane as long as the slowest.
    repeated = {one for loop in _loops(block) for one in loop.operations}
    by_loops = _LEAD_ON_LOOPS * max(map(_dearest_loop, searches), default=0)
    for operation in block.everything():
        name, work = "exp" if operation.name == "logistic" else operation.name, _work(operation)
        most = _LARGEST_IN_A_SEARCH if searches and _is_of_matrices(operation) else _LARGEST_STEP
        if not (searches or mapped) and knows(operation.name) and operation in repeated:
            most = _LONGEST_PASS
        if work > max(most, by_loops):
            return f"one of its steps takes {work:,} operations"
        if name in (*LIBM, "pow") and name not in in_vectors and work > _MOST_LIBM_CALLS:
            return f"it takes {name} of {work:,} entries"
        if in_step and name == "dot_general" and work > _LARGEST_SHARED_PRODUCT:
            largest = max(operation.inputs, key=lambda value: value.size)
            if needed_for([largest]).isdisjoint(mapped):
                return f"its lanes share a matrix of {largest.size:,} entries"
    return None


def least_work(block: Block) -> float:
    """With one turn of each loop of unknown length."""
    total = 0.0
    for operation in block.operations:
        inner = [(part.turns or 1) * least_work(part) for part in operation.blocks]
        total += _OVERHEAD + min(inner, default=_work(operation))
    return total


def _dearest_loop(search: Block) -> float:
    """The work of one that has a known length, and no product of matrices."""
    loops = (loop for loop in _loops(search) if not any(map(_is_of_matrices, loop.everything())))
    return max(((loop.turns or 0) * least_work(loop) for loop in loops), default=0)


def _is_of_matrices(operation: Operation) -> bool:
    work = _work(operation)
    return work > 0 and all(value.size < work for value in (*operation.inputs, *operation.outputs))


def _loops(block: Block) -> Iterator[Block]:
    return (one.blocks[0] for one in block.everything() if one.name == "loop")


def _work(operation: Operation) -> int:
    name, inputs = operation.name, operation.inputs
    if name in _VIEWS or operation.blocks or not operation.outputs:
        return 0
    if name in ("dynamic_update_slice", "with_row"):
        return inputs[1].size
    if name == "dot_general":
        (summed, _), _ = operation.params["dimension_numbers"]
        return operation.outputs[0].size * math.prod(inputs[0].shape[axis] for axis in summed)
    return (inputs if name.startswith("reduce") else operation.outputs)[0].size
