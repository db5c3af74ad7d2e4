"""Keeping JAX's copies of NumPy arrays up to date.

JAX converts a NumPy array to its own precision once, and hands out that copy for as long as any
program holds it, even after the array or the precision has changed. No call clears this cache, and
a copy does not name its array. So a program of ours keeps private copies where it can, and for a
copy that lives on, the array is looked for among all that the function refers to.
"""

import collections
import contextlib
import dataclasses
import gc
import types
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from tvjax._core.callables import origin, users_stacklevel
from tvjax._core.tracing.digest import Digest
from tvjax._core.tracing.jaxprs import trace_open

_NAMESPACES = types.FunctionType, types.ModuleType, type


@dataclasses.dataclass
class _Source:
    """The array behind a copy, if any, and whether the copy has outlived `jax.clear_caches`."""

    array: Callable[[], np.ndarray | None] = lambda: None
    stays: bool = False


_sources: dict[int, _Source] = {}
"""By the `id` of each living copy that has been looked up."""


def watch(constants: Iterable[Any]) -> list[weakref.ref[np.ndarray]]:
    """Weak references to those of a program's constants that JAX may hand out again."""
    copies = {
        id(c): c for c in constants if isinstance(c, np.ndarray) and type(c) is not np.ndarray
    }
    # JAX's cache refers to a copy weakly, and only while its array lives.
    return [weakref.ref(copy) for copy in copies.values() if weakref.getweakrefcount(copy)]


def refresh(watched: list[weakref.ref[np.ndarray]], function: Callable[..., Any]) -> bool:
    """Renew the copies that still live and are out of date. Returns whether there were any."""
    copies = [copy for ref in watched if (copy := ref()) is not None]
    _look_up({id(copy): copy for copy in copies if id(copy) not in _sources}, function)
    changed = must_clear = False
    for copy in copies:
        source = _sources[id(copy)]
        if (array := source.array()) is None or array.shape != copy.shape:
            continue
        if copy.dtype != jax.dtypes.canonicalize_dtype(array.dtype):
            if source.stays:
                _warn_of_precision(function, copy)
            must_clear, source.stays = must_clear or not source.stays, True
        if copy.base is not array and copy.tobytes() != array.astype(copy.dtype).tobytes():
            np.copyto(np.asarray(copy), array, casting="unsafe")
            changed = True
    if must_clear:  # A copy cannot change its dtype, so the programs that hold it have to go.
        jax.clear_caches()
    return changed or must_clear


def _look_up(copies: dict[int, np.ndarray], function: Callable[..., Any]) -> None:
    if not copies:
        return
    found = {key: _Source() for key in copies}
    wanted, shapes = set(copies), {copy.shape for copy in copies.values()}
    # In JAX's own precision a copy is a view of its array.
    for array in _arrays_within([function, *(copy.base for copy in copies.values())]):
        if array.shape in shapes and weakref.getweakrefcount(array):
            for key in wanted.intersection(map(id, _copies_of(array))):
                found[key].array = weakref.ref(array)
                wanted.remove(key)
            if not wanted:
                break
    for key, copy in copies.items():
        weakref.finalize(copy, _sources.pop, key, None)
    _sources.update(found)


def _arrays_within(roots: list[Any]) -> Iterator[np.ndarray]:
    """All NumPy arrays that can be reached, starting with those behind the fewest namespaces."""
    queue, seen = collections.deque(roots), set(map(id, roots))
    while queue:
        if type(value := queue.popleft()) is np.ndarray:
            yield value
        for part in gc.get_referents(value):
            if id(part) not in seen:
                seen.add(id(part))
                is_far = issubclass(type(part), _NAMESPACES)
                (queue.append if is_far else queue.appendleft)(part)


def _copies_of(array: np.ndarray) -> list[Any]:
    """What a program holds if it closes over the array."""
    with contextlib.suppress(TypeError):  # It does not hold numbers.
        traced, digest = trace_open(lambda: array), Digest()
        digest.add_jaxpr(traced.jaxpr)
        return [*traced.constants, *digest.arrays]
    return []


def _warn_of_precision(function: Callable[..., Any], copy: np.ndarray) -> None:
    warnings.warn(
        f"{origin(function)} closes over a NumPy array of shape {copy.shape} that JAX keeps in "
        f"{copy.dtype}, from a use in another precision; close over a copy of that array",
        RuntimeWarning,
        stacklevel=users_stacklevel(),
    )
