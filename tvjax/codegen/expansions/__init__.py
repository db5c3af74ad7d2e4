"""JAX's harder operations, written in its simpler ones.

Each function takes an operation's inputs and parameters, and is traced in its place. So none is
written in C, and all get the same fusion and updates in place as the program around them.
"""

from collections.abc import Callable, Sequence
from typing import Any

from tvjax._core.tracing.walking import Kind
from tvjax.codegen.expansions import factorizations, indexing, ordering, running

EXPANSIONS: dict[str, Callable[..., Any]] = {
    **factorizations.EXPANSIONS,
    **indexing.EXPANSIONS,
    **ordering.EXPANSIONS,
    **running.EXPANSIONS,
}


def needs_expansion(name: str, inputs: Sequence[Kind], params: dict[str, Any]) -> bool:
    """Some operations are expanded into a simple case of themselves."""
    if name == "gather":
        return not indexing.is_of_entries(*inputs, **params)
    if name in ("reduce_max", "reduce_min"):
        return inputs[0].dtype.kind == "f"
    return name in EXPANSIONS
