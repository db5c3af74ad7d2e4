"""Rows of missing values for the stamps that a regular series skips."""

from typing import Any

import numpy as np

_DAY = np.timedelta64(1, "D")
_WEEK = np.timedelta64(7, "D")
MAX_GROWTH = 20
"""A table whose skipped stamps would make it this many times longer has a mistaken stamp."""


def on_grid(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`values` in the given rows, and NaN in those between them."""
    if not rows.size or rows[-1] < len(rows):
        return values
    filled = np.full((rows[-1] + 1, values.shape[1]), np.nan)
    filled[rows] = values
    return filled


def stamps_of(table: Any) -> np.ndarray:
    """The table's index if that holds times or integers, which must rise, or else 0, 1, 2, ..."""
    index: Any = getattr(table, "index", None)
    if hasattr(index, "to_timestamp"):
        index = index.to_timestamp()
    if getattr(index, "tz", None) is not None:
        index = index.tz_convert(None)
    stamps = np.asarray(index)
    if stamps.dtype.kind not in "iuMm":
        return np.arange(len(table))
    rising = stamps[1:] > stamps[:-1]
    if not rising.all():
        row = int(np.argmin(rising)) + 1
        raise ValueError(
            f"the table's index must rise, but {stamps[row]} follows {stamps[row - 1]}; "
            "sort it, and merge or drop repeated stamps"
        )
    return stamps


def grid_rows(stamps: np.ndarray, matters: np.ndarray | bool = True) -> np.ndarray:
    """Where each stamp lies once none is skipped. A skip counts only where it `matters`."""
    if len(stamps) < 2:
        return np.arange(len(stamps))
    strides = np.where(matters, _strides(stamps), 1)
    rows = np.concatenate([[0], np.cumsum(strides)])
    if rows[-1] >= MAX_GROWTH * len(rows):
        row = int(np.argmax(strides))
        raise ValueError(
            f"the table skips {strides[row] - 1} stamps between {stamps[row]} and "
            f"{stamps[row + 1]}, far more than it holds; correct them, or drop the stamps"
        )
    return rows


def usual_gap(gaps: np.ndarray) -> Any:
    distinct, counts = np.unique(gaps, return_counts=True)
    return distinct[np.argmax(counts)]


def _strides(stamps: np.ndarray) -> np.ndarray:
    """The number of periods from each stamp to the next: all ones for an irregular series."""
    gaps = np.diff(stamps)
    period = usual_gap(gaps)
    ratios = gaps / period
    strides = np.maximum(np.rint(ratios), 1).astype(int)
    # The margin admits clock jitter, daylight saving in daily data, and months of unequal length.
    if np.mean(np.abs(ratios - strides) < 0.25) < 0.9:
        return np.ones_like(strides)
    if stamps.dtype.kind != "M":
        return strides
    if period >= 28 * _DAY:  # Over a long gap, the commonest month is too rough a unit.
        months = np.rint(gaps / _DAY / (365.25 / 12))
        return np.maximum(np.rint(months / np.rint(period / _DAY / (365.25 / 12))), 1).astype(int)
    if period <= _DAY and stamps[-1] - stamps[0] >= 4 * _WEEK and not _WEEK % period:
        return _open_hours(period, strides)
    return strides


def _open_hours(period: Any, strides: np.ndarray) -> np.ndarray:
    """Leave out times of the week that never occur, such as a market's nights and weekends."""
    slots = _WEEK // period
    ticks = np.concatenate([[0], np.cumsum(strides)])
    used = np.unique(ticks % slots)
    if len(used) < slots and period == _DAY:
        return np.ones_like(strides)  # Trading days: a holiday is not a missing value either.
    return np.diff(ticks // slots * len(used) + np.searchsorted(used, ticks % slots))
