"""What a series' own past says of each of its slots: its scale, and whether it is a spike."""

from typing import NamedTuple, Self

import numpy as np

from tvjax.problems._forecaster.panel import Panel
from tvjax.problems._forecaster.trailing import last_present, trailing

_SPIKE, _SPIKE_ROWS = 5, 64
"""A value this many ranges outside that of so many rows before it is a spike. As a lag it would
sway the fit of all series for a whole window, since the loss is robust in the target alone."""


class Scales(NamedTuple):
    """For each slot, from the values up to it.

    Attributes:
        center: The mean of the values that a round fits.
        spread: The root mean square of their changes, or NaN if they are all equal. That is the
            naive forecast's error, so in these units a rough series counts no more than a smooth.
        floor: The least that the model may forecast: one range below those values, since a fit
            may be unstable, and 0 or more if no value has ever been negative.
        ceiling: The most, one range above them.
        is_spike: Whether the value is kept out of the model.
        gap: The slots since the last value.
        run: The slots in a row, up to this one, that can serve as lags.
    """

    center: np.ndarray
    spread: np.ndarray
    floor: np.ndarray
    ceiling: np.ndarray
    is_spike: np.ndarray
    gap: np.ndarray
    run: np.ndarray

    @classmethod
    def of(cls, panel: Panel, lags: int, window: int, calibration: int) -> Self:
        series = filter(len, (panel.values[span] for span in panel.spans))
        parts = [_of_series(values, lags, lags + window, calibration) for values in series]
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def _of_series(values: np.ndarray, lags: int, span: int, calibration: int) -> Scales:
    slots, is_spike = np.arange(len(values)), _spikes(values, max(lags, _SPIKE_ROWS), calibration)
    kept = np.where(is_spike, np.nan, values)
    count = np.maximum(trailing(np.add, 1.0 * ~np.isnan(kept), span), 1)
    center = trailing(np.add, np.nan_to_num(kept), span) / count
    changes = np.abs(np.diff(kept[last_present(kept)], prepend=np.nan))
    spread = trailing(np.hypot, np.nan_to_num(changes), span) / np.sqrt(count)
    high, low = trailing(np.fmax, kept, span), trailing(np.fmin, kept, span)
    floor = np.maximum(2 * low - high, np.where(np.logical_or.accumulate(values < 0), -np.inf, 0))
    # A gap is filled with its forecast, while that still rests on some real value.
    gap = slots - last_present(values)
    run = slots - np.maximum.accumulate(np.where(is_spike | (gap > lags), slots, -1))
    return Scales(
        center, np.where(high > low, spread, np.nan), floor, 2 * high - low, is_spike, gap, run
    )


def _spikes(values: np.ndarray, width: int, calibration: int) -> np.ndarray:
    high, low = (np.roll(trailing(f, values, width), 1) for f in (np.fmax, np.fmin))
    is_beyond = np.fmax(values - high, low - values) > _SPIKE * (high - low)
    return is_beyond & (np.arange(len(values)) >= min(width, calibration))
