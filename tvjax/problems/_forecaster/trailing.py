"""Sums and extremes over the last rows."""

import numpy as np


def trailing(reduction: np.ufunc, values: np.ndarray, width: int) -> np.ndarray:
    """For each row, the reduction of the `width` rows up to it, or of as many as there are.

    A window is the end of one block and the start of the next. Nothing is subtracted, so a huge
    value leaves no round-off behind, as it would in a running sum.
    """
    width = min(width, len(values))
    padded = np.concatenate([values, values[: -len(values) % width]])
    blocks = padded.reshape(-1, width, *values.shape[1:])
    starts = reduction.accumulate(blocks, axis=1)
    ends = reduction.accumulate(blocks[:-1, :0:-1], axis=1)[:, ::-1]
    starts[1:, :-1] = reduction(starts[1:, :-1], ends)
    return starts.reshape(padded.shape)[: len(values)]


def last_present(values: np.ndarray) -> np.ndarray:
    """For each row of a vector or table, the last row up to it that is not NaN, or else 0."""
    return np.maximum.accumulate(np.where(np.isnan(values).T, 0, np.arange(len(values))).T)
