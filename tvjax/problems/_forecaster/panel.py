"""A table's series end to end, so that the blanks before and after each take no room."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from tvjax.problems._regular import grid_rows, usual_gap


class Panel(NamedTuple):
    """Each series has a *slot* for every period from its first value to its last.

    Attributes:
        values: For each slot, with NaN for a gap.
        rows: The table's row for each slot. One whose stamp the table skips has the row before.
        starts: The first slot of each series, and then the number of slots.
    """

    values: np.ndarray
    rows: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, columns: Iterable[np.ndarray], stamps: np.ndarray) -> Self:
        """From a table's columns, and the rising stamps of its rows."""
        present, values = [], []
        for column in columns:
            present.append(np.flatnonzero(~np.isnan(column)))
            values.append(column[present[-1]])
        if not any(map(len, present)):
            raise ValueError("the table holds no values")
        grid = None if _are_interleaved(present, stamps) else _grid(present, stamps)
        laid = [_laid_out(*series, stamps, grid) for series in zip(values, present, strict=True)]
        starts = np.cumsum([0] + [len(slots) for slots, _ in laid])
        return cls(*map(np.concatenate, zip(*laid, strict=True)), starts)  # type: ignore

    @property
    def spans(self) -> list[slice]:
        """The slots of each series."""
        return list(itertools.starmap(slice, itertools.pairwise(self.starts.tolist())))

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def owners(self) -> np.ndarray:
        """The series of each slot."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @property
    def is_stamped(self) -> np.ndarray:
        """Whether each slot has a row of its own in the table."""
        return (np.diff(self.rows, prepend=-1) != 0) | ~np.isnan(self.values)

    @property
    def is_interleaved(self) -> bool:
        """Whether some series passes over rows of the table."""
        return bool(np.any((np.diff(self.rows) > 1) & (np.diff(self.owners) == 0)))

    def first_row_after(self, count: int) -> int:
        """The table's first row after some series has had `count` slots."""
        lasts = self.starts[:-1][self.lengths >= count] + count - 1
        return int(self.rows[lasts].min(initial=self.rows.max())) + 1


def _are_interleaved(present: list[np.ndarray], stamps: np.ndarray) -> bool:
    """Whether the series keep calendars of their own, as weeks that start on different days do.

    Some row of the table then lies between two values of a series that are one period apart.
    """
    gaps = np.concatenate([np.diff(stamps[rows]) for rows in present])
    skips = np.concatenate([np.diff(rows) > 1 for rows in present])
    return bool(skips.any() and gaps[skips].min() <= usual_gap(gaps))


def _grid(present: list[np.ndarray], stamps: np.ndarray) -> np.ndarray:
    """The period of each row, leaving out the time in which no series runs."""
    running = np.zeros(len(stamps), int)
    for rows in filter(len, present):
        running[rows[0]] += 1
        running[rows[-1]] -= 1
    return grid_rows(stamps, np.cumsum(running)[:-1] > 0)


def _laid_out(
    values: np.ndarray, present: np.ndarray, stamps: np.ndarray, grid: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """One series' values and rows for each slot. Without a `grid` it has its own."""
    if not present.size:
        return values, present
    rows = present if grid is None else np.arange(present[0], present[-1] + 1)
    periods = grid_rows(stamps[rows]) if grid is None else grid[rows] - grid[rows[0]]
    slots = np.full(periods[-1] + 1, np.nan)
    slots[periods[np.searchsorted(rows, present)]] = values
    return slots, np.repeat(rows, np.diff(periods, append=len(slots)))
