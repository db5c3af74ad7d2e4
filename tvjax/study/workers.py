"""Run a study's jobs on every core and device of one process."""

import contextlib
import contextvars
import itertools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, TypeVar

import jax

from tvjax._core.machine import cores
from tvjax._core.tracing.kernels import chosen_backend

T = TypeVar("T")

_SWITCHES = [value for value in vars(jax).values() if isinstance(value, type(jax.enable_x64))]
"""JAX's settings that a `with` block changes for its own thread alone."""


def default_workers() -> int:
    """The cores that this process may use, or its devices if they are more."""
    return max(cores(), jax.local_device_count())


def in_parallel(function: Callable[..., T], items: Iterable[Any], workers: int) -> list[T]:
    """`function(item)` for each item, in float64 and otherwise with the caller's JAX settings.

    The items are dealt out over the local devices, unless the caller has set a default device.
    A compiled loop holds no Python lock, so threads fill the cores, and share compilations. On
    an error or an interrupt the calls that have begun finish, and the rest never start.
    """
    settings = {switch: switch.value for switch in (*_SWITCHES, chosen_backend)} | {
        jax.enable_x64: True
    }
    chosen = settings[jax.default_device]
    devices = itertools.cycle(jax.local_devices() if chosen is None else [chosen])

    def call(item: Any, device: Any) -> T:
        with contextlib.ExitStack() as stack:
            for switch, value in (settings | {jax.default_device: device}).items():
                if value != switch.value:
                    stack.enter_context(switch(value))
            return function(item)

    pool = ThreadPoolExecutor(workers)
    try:
        futures = [
            pool.submit(contextvars.copy_context().run, call, item, next(devices)) for item in items
        ]
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]
    finally:
        pool.shutdown(cancel_futures=True)
