"""Run a tracker over a stream of unknown length."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from tvjax._core.parameters import require_count
from tvjax._core.points import Point, as_arrays
from tvjax.drivers._scan import MovingG, Record, World, count_rounds, drive
from tvjax.drivers.run import Run, warn_of
from tvjax.objective import Loss
from tvjax.trackers.base import Tracker
from tvjax.trackers.state import State


def stream(
    tracker: Tracker[Any],
    loss: Loss,
    start: Point | State,
    rounds: Iterable[Any],
    *,
    chunk: int | None = 256,
    g: MovingG | None = None,
    every: int = 1,
    record: Record | None = None,
    progress: bool = False,
) -> Iterator[Run]:
    """`track` a chunk at a time, and yield each chunk's `Run`. Only one chunk is held at once.

    Args:
        rounds: Any iterable of `data_k`. If it raises, the rounds read so far are played and
            yielded first.
        chunk: The rounds in a chunk. With `None`, the items of `rounds` are chunks already.
            Each length of chunk is compiled once.
        every: As in `track`, counted from the start of each chunk.
        progress: Whether to show a progress bar, which needs tqdm.
    """
    if chunk is not None:
        require_count(chunk, "chunk")
    warned = False
    with _bar() if progress else contextlib.nullcontext() as bar:
        for data in rounds if chunk is None else _chunks(rounds, chunk):
            run, _, _ = drive(tracker, World(loss), start, data, g, every, record)
            start = run.state
            warned = warned or warn_of(run.failures)
            if bar is not None:
                bar.update(count_rounds(as_arrays(data)))
            yield jax.block_until_ready(run)


def _chunks(rounds: Iterable[Any], size: int) -> Iterator[Any]:
    rows: list[Any] = []

    def take() -> Iterator[Any]:
        full, rows[:] = rows[:], []
        if full:
            yield jax.tree.map(lambda *leaves: np.stack(leaves), *full)

    first = None
    try:
        for row in rounds:
            row = jax.tree.map(np.array, as_arrays(row))  # A source may reuse its buffer.
            shapes = jax.tree.map(np.shape, row)
            first = shapes if first is None else first
            if shapes != first:
                raise ValueError(f"a round's data has shape {shapes}, but the first had {first}")
            rows.append(row)
            if len(rows) == size:
                yield from take()
    except Exception:
        yield from take()
        raise
    yield from take()


def _bar() -> Any:
    try:
        from tqdm.auto import tqdm
    except ImportError:
        raise ImportError("progress=True needs tqdm: pip install tqdm") from None
    return tqdm(unit=" rounds")
