"""Whether C or XLA runs a program, and the call from XLA into C."""

import contextlib
import ctypes
import functools
import itertools
import logging
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from tvjax._core.machine import cores
from tvjax._core.tracing.kernels import Lanes, chosen_backend, lower_with
from tvjax._core.tracing.walking import Body, UnsupportedError
from tvjax.codegen import effort, library
from tvjax.codegen.source import Graph

_BACKENDS = ("auto", "c", "xla")
_LEAST_WORK_A_THREAD = 2e5
"""In the additions of `effort`. A thread takes about as long to start."""

_log = logging.getLogger("tvjax")
_registering = threading.Lock()
_registered: dict[str, ctypes.CDLL] = {}


def use_backend(name: str) -> contextlib.AbstractContextManager[Any]:
    """Insist on one way to run trackers, inside a `with` block in this thread.

    The variable `TVJAX_BACKEND` does so for a whole process. To see what is picked and why, let
    the logger `tvjax` show messages of the level `INFO`.

    Args:
        name: `"c"` for generated C, `"xla"` for JAX's own compiler, or `"auto"` for the faster.
            With `"c"`, a program that cannot run as C raises a `ValueError` that says why.

    Returns:
        The context manager.

    Example:
        >>> with tv.use_backend("xla"):
        ...     live = tv.Live(tv.TVPG(tv.Reals(), 2.0), lambda x, y: (x - y) ** 2, 0.0, like=0.0)
        >>> live.backend
        'xla'
    """
    _require_known(name)
    return chosen_backend(name)


class Built(NamedTuple):
    """A program that is compiled and loaded."""

    graph: Graph
    name: str
    library: ctypes.CDLL


def built_if_better(
    graph_of: Callable[[], Graph],
    backend: str,
    obstacle: str | None,
    lanes: tuple[Lanes, ...] = (),
) -> Built | None:
    """The program as C, unless there is an obstacle or XLA is likely to be the faster."""
    _require_known(backend)
    if backend == "xla":
        return None
    try:
        if obstacle is None:
            in_vectors, graph = library.compiler().in_vectors, graph_of()
            mapped = [v for one in lanes for v in itertools.compress(graph.given, one.maps)]
            if backend == "auto":
                obstacle = effort.why_slower(graph.run, mapped, in_vectors)
        if obstacle is None:
            built = Built(graph, *library.load(graph))
            _log.info("C runs a program")
            return built
    except UnsupportedError as error:
        obstacle = f"C has no form for {error}"
    except library.BuildError as error:
        obstacle = str(error)
    if backend == "c":
        raise ValueError(f'the back end "c" cannot run this program: {obstacle}')
    _log.info("XLA runs a program: %s", obstacle)
    return None


def _require_known(name: str) -> None:
    if name not in _BACKENDS:
        raise ValueError(f"the back end must be one of {', '.join(_BACKENDS)}, not {name!r}")


def _as_foreign_call(
    body: Body, lanes: tuple[Lanes, ...], backend: str, obstacle: str | None
) -> Callable[..., Sequence[Any]] | None:
    built = built_if_better(functools.partial(Graph.of, body), backend, obstacle, lanes)
    if built is None:
        return None
    graph, target = built.graph, f"tvjax_{built.name}"
    with _registering:
        if target not in _registered:
            jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(built.library.tvjax_handle))
            _registered[target] = built.library
    counts = tuple(level.count for level in lanes)
    types = [jax.ShapeDtypeStruct(counts + value.shape, value.dtype) for value in graph.results]
    layout, constants = _layout(graph, lanes), [value.constant for value in graph.constants]
    return lambda *inputs: jax.ffi.ffi_call(target, types)(layout, *inputs, *constants)


def _layout(graph: Graph, lanes: tuple[Lanes, ...]) -> np.ndarray:
    """The table by which `host.c` finds each lane's arrays."""
    count = math.prod(level.count for level in lanes)
    worth = count * effort.least_work(graph.run) / _LEAST_WORK_A_THREAD if count > 1 else 1
    table = [max(min(cores(), count, int(worth)), 1), count, len(lanes)]
    strides = np.array([value.size * value.dtype.itemsize for value in graph.given + graph.results])
    for level in reversed(lanes):
        moves = np.array([*level.maps, *[0] * len(graph.constants), *[1] * len(graph.results)])
        table += [level.count, *strides * moves]
        strides = np.where(moves, strides * level.count, strides)
    return np.array(table, np.int64)


lower_with(_as_foreign_call)
