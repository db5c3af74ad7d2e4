"""JAX's harder operations, written in its simpler ones.

Each function takes an operation's inputs and parameters, and is traced in its place. So none is
written in C, and all get the same fusion and updates in place as the program around them.
"""

from collections.abc import Callable
from typing import Any

from tvjax.codegen.expansions import factorizations, indexing, ordering, running

EXPANSIONS: dict[str, Callable[..., Any]] = {
    **factorizations.EXPANSIONS,
    **indexing.EXPANSIONS,
    **ordering.EXPANSIONS,
    **running.EXPANSIONS,
}
