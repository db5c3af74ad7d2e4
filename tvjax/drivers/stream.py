"""Run a tracker over a stream of unknown length."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from tvjax._core.inputs import own_data, require_range
from tvjax._core.parameters import NO_LIMIT, require_count
from tvjax._core.points import as_arrays
from tvjax._core.types import Point, PyTree
from tvjax.constraints import Constraints
from tvjax.drivers._scan import MovingG, Record, Shift, World, drive, first_state
from tvjax.drivers.run import Run, warn_of
from tvjax.objective import Loss
from tvjax.trackers.base import Tracker
from tvjax.trackers.state import State


def stream(
    tracker: Tracker[Any],
    loss: Loss,
    start: Point | State,
    rounds: Iterable[PyTree],
    *,
    chunk: int | None = 256,
    g: MovingG | None = None,
    constraints: Constraints | None = None,
    shift: Shift | None = None,
    shift_dual: Shift | None = None,
    every: int = 1,
    record: Record | None = None,
    progress: bool = False,
) -> Iterator[Run]:
    """`track` a feed of any length, a chunk at a time. Only one chunk is held at once.

    If the feed raises, gives a row of the wrong shape or type, or is interrupted by Ctrl-C, the
    rounds read so far are played and yielded first, and the exception follows.

    Args:
        tracker: The method.
        loss: `loss(x, data_k)`, as in `track`. Each chunk uses it as it is then.
        start: A point, or a state to go on from.
        rounds: Any iterable of `data_k`. Each item is copied as it is read.
        chunk: The rounds in a chunk. With `None`, the items of `rounds` are chunks already.
            Each length of chunk is compiled once.
        g: As in `track`.
        constraints: As in `track`.
        shift: As in `track`.
        shift_dual: As in `track`.
        every: As in `track`, counted from the start of each chunk.
        record: As in `track`.
        progress: Whether to show a progress bar, which needs tqdm.

    Returns:
        An iterator over each chunk's `Run`. Only the first chunk with a failure gives a warning.

    Raises:
        TypeError: As for `track`, or if a row does not hold numbers.
        ValueError: As for `track`, or if a row has another shape than the first.

    Example:
        >>> def loss(x, target):
        ...     return (x - target) ** 2
        >>> feed = (float(k) for k in range(4))
        >>> for part in tv.stream(tv.TVPG(tv.Reals(), 2.0), loss, 0.0, feed, chunk=2):
        ...     print(part.solution)
        [0. 1.]
        [2. 3.]
    """
    if chunk is not None:
        require_count(chunk, "chunk", most=NO_LIMIT)

    first = first_state(tracker, own_data(start) if isinstance(start, State) else start)
    world = World(loss, constraints=constraints, shift=shift, shift_dual=shift_dual)

    def runs() -> Iterator[Run]:
        warned = False

        def play(state: State, items: list[PyTree]) -> Run:
            nonlocal warned
            data = items[0] if chunk is None else jax.tree.map(lambda *rows: np.stack(rows), *items)
            run, _, _ = drive(tracker, world, state, data, g, every, record)
            warned = warned or warn_of(run)
            if bar is not None:
                bar.update(int(run.state.round) - int(first.round) - bar.n)
            return jax.block_until_ready(run)

        with _bar() if progress else contextlib.nullcontext() as bar:
            backlog = _Backlog(play, as_arrays if chunk is None else _Rows(), first)
            yield from backlog.runs(rounds, chunk or 1)

    return runs()


@dataclasses.dataclass
class _Backlog:
    """The items that were read and are not yet in a run that the caller has been given."""

    play: Callable[[State, list[PyTree]], Run]
    admit: Callable[[PyTree], PyTree]
    state: State
    items: list[PyTree] = dataclasses.field(default_factory=list)

    def runs(self, feed: Iterable[PyTree], size: int) -> Iterator[Run]:
        try:
            for item in feed:
                self.items.append(item)  # At once, since Ctrl-C may come during its checks.
                self.items[-1] = self.admit(item)
                if len(self.items) == size:
                    yield self._take(size)
            if self.items:
                yield self._take(len(self.items))
        except BaseException:
            yield from self._salvage()
            raise

    def _take(self, count: int) -> Run:
        run = self.play(self.state, self.items[:count])
        self.state, self.items = run.state, []
        return run

    def _salvage(self) -> Iterator[Run]:
        """A run of as many items as can be played. The caller raises the error that stopped it."""
        if not self.items:
            return
        try:
            self.items[-1] = self.admit(self.items[-1])
        except (TypeError, ValueError):
            self.items.pop()
        # One row of floats makes floats of a whole chunk, which a loss that indexes cannot take.
        kinds = ([leaf.dtype for leaf in jax.tree.leaves(item)] for item in self.items)
        alike = next((len(list(same)) for _, same in itertools.groupby(kinds)), 0)
        for count in sorted({len(self.items), alike} - {0}, reverse=True):
            with contextlib.suppress(Exception):
                return (yield self._take(count))


class _Rows:
    """Copies a row, and refuses one that cannot be stacked with the first."""

    def __init__(self) -> None:
        self._first: PyTree = None

    def __call__(self, row: PyTree) -> PyTree:
        row = jax.tree.map(np.asarray, as_arrays(row))
        require_range(row, "a round's data")
        form = jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype.kind == "c"), row)
        if self._first is None:
            self._first = row, form
        if form != self._first[1]:
            raise ValueError(
                f"a round's data has shape and type {_describe(row)}, but the first had "
                f"{_describe(self._first[0])}"
            )
        return row


def _describe(row: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: f"{leaf.shape} {leaf.dtype}", row)


def _bar() -> Any:
    try:
        from tqdm.auto import tqdm
    except ImportError:
        raise ImportError("progress=True needs tqdm: pip install tqdm") from None
    return tqdm(unit=" rounds")
