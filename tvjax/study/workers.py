"""Run a study's seeds on every core, device and machine."""

import io
import itertools
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from tvjax.study.trial import Trial

T = TypeVar("T")


def default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(cores or 1, jax.local_device_count())


def in_parallel(function: Callable[..., T], items: Iterable[Any], workers: int) -> list[T]:
    """`function(item)` for each item, in float64, with the items dealt out over the local devices.

    A compiled loop holds no Python lock, so threads fill the cores, and share compilations. On
    an error or an interrupt the calls that have begun finish, and the rest never start.
    """
    devices = itertools.cycle(jax.local_devices())
    if getattr(_thread, "device", None):
        devices = itertools.repeat(_thread.device)  # type: ignore[assignment]

    def call(item: Any, device: Any) -> T:
        _thread.device = device
        with jax.enable_x64(True), jax.default_device(device):
            return function(item)

    pool = ThreadPoolExecutor(workers)
    try:
        futures = [pool.submit(call, item, next(devices)) for item in items]
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]
    finally:
        pool.shutdown(cancel_futures=True)


_thread = threading.local()


def own_share(seeds: list[int]) -> list[int]:
    """The seeds that this process of a `jax.distributed` job runs."""
    return seeds[jax.process_index() :: jax.process_count()]


def from_all_processes(trials: list[Trial]) -> list[Trial]:
    """Every process's trials, on every process."""
    if jax.process_count() == 1:
        return trials
    everyone = []
    for i in range(int(process_allgather(np.int32(len(trials))).max())):
        buffer = io.BytesIO()
        if i < len(trials):
            trials[i].write(buffer)
        mine = np.frombuffer(buffer.getvalue(), np.uint8)
        sizes = process_allgather(np.int32(mine.size))
        rows = process_allgather(np.pad(mine, (0, sizes.max() - mine.size)))
        everyone += [
            Trial.read(io.BytesIO(row[:size].tobytes()))
            for row, size in zip(rows, sizes, strict=True)
            if size
        ]
    return everyone
