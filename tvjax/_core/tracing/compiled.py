"""`jax.jit` with a bound on the memory that a stream of new functions can take.

JAX keeps a compilation, often many megabytes, for every function that a jitted call was ever
given. Here each structure of arguments has a `jit` of its own, which takes its compilations with
it when it is dropped.
"""

import collections
import dataclasses
import functools
import itertools
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import jax
import numpy as np
from jax.extend.core import valid_jaxtype

from tvjax._core.callables import equal, origin, users_stacklevel
from tvjax._core.inputs import is_owned, own_data
from tvjax._core.tracing.kernels import kernel
from tvjax._core.tracing.programs import Code

MOST_PROGRAMS = 32
"""How many sets of functions an entry point keeps compiled: more than a program that reuses its
functions is likely to need, and about half a gigabyte at worst."""

R = TypeVar("R")

_clock = itertools.count()
_lock = threading.RLock()
_times_compiled: collections.Counter[str] = collections.Counter()


@dataclasses.dataclass(eq=False)
class _Group:
    """A set of a user's functions. All that is compiled for them is kept or dropped together."""

    functions: list[Any]
    last_used: int = dataclasses.field(default_factory=_clock.__next__)


class compiled(Generic[R]):
    """A decorator like `jax.jit`, for a function whose arguments hold a user's functions.

    Those may be `Program`s, or static fields of modules. Only the `MOST_PROGRAMS` sets of them
    that were used last stay compiled. Arguments are positional pytrees of arrays, so anything
    else that is static goes in a module's static field. No NumPy array in them is read after the
    call has returned.
    """

    def __init__(self, function: Callable[..., R]) -> None:
        self.__wrapped__ = function
        self._groups: list[_Group] = []
        self._jits: dict[Any, tuple[Any, _Group]] = {}

    def __call__(self, *args: Any) -> R:
        leaves, structure = _flatten(args)
        try:
            return self._jit(structure)(*leaves)
        except TypeError:
            # JAX's own message would name a position among the leaves, which no user has seen.
            for leaf in itertools.filterfalse(valid_jaxtype, leaves):
                raise TypeError(
                    f"data and states must hold arrays and numbers, not {leaf!r}; "
                    "let the loss close over anything else"
                ) from None
            raise

    def ahead_of_time(self, *args: Any) -> Callable[[], R]:
        """Compile the call with these arguments, and return it unmade, so that it can be timed."""
        leaves, structure = _flatten(args)
        return functools.partial(self._jit(structure).lower(*leaves).compile(), *leaves)

    def _jit(self, structure: Any) -> Any:
        with _lock:
            jitted, group = self._jits.get(structure) or self._add(structure)
            group.last_used = next(_clock)
            return jitted

    def _add(self, structure: Any) -> tuple[Any, _Group]:
        # JAX remembers the structures of thousands of calls, with the functions in them and all
        # that they close over. So it is shown leaves alone.
        def flat(*leaves: Any) -> R:
            return self.__wrapped__(*jax.tree.unflatten(structure, leaves))

        flat.__name__ = self.__wrapped__.__name__
        group = self._group(list(_static_functions(structure)))
        entry = self._jits[structure] = jax.jit(flat), group
        return entry

    def _group(self, functions: list[Any]) -> _Group:
        for group in self._groups:
            if equal(group.functions, functions):
                return group
        _count(functions)
        if len(self._groups) == MOST_PROGRAMS:
            oldest = min(self._groups, key=lambda group: group.last_used)
            self._groups.remove(oldest)
            self._jits = {key: entry for key, entry in self._jits.items() if entry[1] is not oldest}
        self._groups.append(_Group(functions))
        return self._groups[-1]


def compiled_whole(function: Callable[..., R]) -> compiled[R]:
    """`compiled`, for a function that is worth running as one `kernel`."""

    @functools.wraps(function)
    def whole(*args: Any) -> R:
        return kernel(lambda: function(*args))

    return compiled(whole)


def _flatten(args: tuple[Any, ...]) -> tuple[list[Any], Any]:
    """The leaves and structure, with copies of the arrays that no constructor has copied."""
    leaves, structure = jax.tree_util.tree_flatten(args)
    for i, leaf in enumerate(leaves):
        if isinstance(leaf, np.ndarray) and not is_owned(leaf):
            leaves[i] = own_data(leaf, "an argument")
    return leaves, structure


def _static_functions(structure: Any) -> Iterator[Any]:
    if node := structure.node_data():
        values = jax.tree.leaves(node[1], is_leaf=callable)
        yield from (value for value in values if callable(value) or isinstance(value, Code))
        for child in structure.children():
            yield from _static_functions(child)


def _count(functions: list[Any]) -> None:
    """Warn once when the same source has been compiled more often than the cache has places."""
    names = " and ".join(repr(f) if isinstance(f, Code) else origin(f) for f in functions)
    _times_compiled[names] += 1
    if _times_compiled[names] != MOST_PROGRAMS + 1:
        return
    cause = (
        "Its program keeps changing, as when it reads a Python number that changes. Pass such a "
        "number in the data"
        if all(isinstance(f, Code) for f in functions)
        else "It is a new function object each time. Define it once, outside the loop, and pass "
        "what changes as data, as in tv.Objective(loss, data)"
    )
    warnings.warn(
        f"{names} has been compiled {MOST_PROGRAMS + 1} times, which is slow; only the last "
        f"{MOST_PROGRAMS} are kept. {cause}.",
        RuntimeWarning,
        stacklevel=users_stacklevel(),
    )
