"""Share a study among the processes of a `jax.distributed` job."""

import io
import logging
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax.experimental.multihost_utils import live_devices, process_allgather

from tvjax.study.trial import Trial

T = TypeVar("T")


def own_share(seeds: list[int]) -> list[int]:
    """The seeds that this process runs."""
    return seeds[jax.process_index() :: jax.process_count()]


def agreed(text: str) -> str:
    """The first process's `text`, which must not be empty."""
    return text if jax.process_count() == 1 else _exchange_reports(text)[0]


def together(job: Callable[[], T]) -> T:
    """`job()`, once it has succeeded in every process, however far apart they finish.

    Raises:
        RuntimeError: The job failed in another process. That one raises its own error.
    """
    if jax.process_count() == 1:
        return job()
    try:
        result = job()
    except Exception as error:
        report = f"process {jax.process_index()} failed with {type(error).__name__}: {error}"
        logging.getLogger("tvjax").error("%s; waiting for the other processes", report)
        _exchange_reports(report)
        raise
    if reports := _exchange_reports(""):
        raise RuntimeError("; ".join(reports))
    return result


def pooled(job: Callable[[], list[Trial]]) -> list[Trial]:
    """The trials that `job` gives in every process. It fails as `together` does."""
    trials = together(job)
    if jax.process_count() == 1:
        return trials
    most = max(int(count) for count in _exchange(b"%d" % len(trials)))
    turns = [_exchange(_as_bytes(trials[i]) if i < len(trials) else b"") for i in range(most)]
    return [Trial.read(io.BytesIO(message)) for turn in turns for message in turn if message]


def _exchange_reports(report: str) -> list[str]:
    """Wait for every process, and return the reports that are not empty."""
    # A collective gives up on a late process, the first one after 30 seconds. This barrier waits
    # for as long as the others are alive.
    with live_devices(jax.devices()):
        pass
    messages = _exchange(report.encode(errors="replace"))
    return [message.decode() for message in messages if message]


def _exchange(message: bytes) -> list[bytes]:
    """Every process's message."""
    sizes = process_allgather(np.int32(len(message)))
    if not sizes.any():
        return [b""] * len(sizes)
    rows = process_allgather(np.frombuffer(message.ljust(sizes.max()), np.uint8))
    return [row[:size].tobytes() for row, size in zip(rows, sizes, strict=True)]


def _as_bytes(trial: Trial) -> bytes:
    buffer = io.BytesIO()
    trial.write(buffer)
    return buffer.getvalue()
