"""The sizes of the autoregression, as they fit a table's frequency, length and width."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from tvjax._core.parameters import require_count
from tvjax.forecasting.timetable import seasons
from tvjax.problems.autoregression import require_rows

_MOST_LAGS = 336
_LAGS_WITHOUT_SEASON = 168
_SAMPLES_A_LAG = 20
"""Each coefficient fitted to this many samples adds about 2.5% to the error of a forecast."""
_LEAST_WINDOW = 256
_FEWEST_ROWS = 12
_RADIUS = 4.0
"""About twice the norm of a fit to a smooth series. A fit to a rough one is smaller."""


class Settings(NamedTuple):
    """The arguments of `autoregression`, and how far the seasonal-naive forecast goes back."""

    lags: int
    window: int
    calibration: int
    radius: float
    season: int


def fit_settings(values: np.ndarray, index: pd.Index, given: dict[str, int]) -> Settings:
    """The `given` settings, and the rest. Of the values, only the calibration rows are read."""
    for name, value in given.items():
        require_count(value, name)
    rows, series = values.shape
    if rows < _FEWEST_ROWS:
        raise ValueError(f"the table is too short: it has {rows} rows, and needs {_FEWEST_ROWS}")
    if given.get("season", 0) > rows // 2:
        raise ValueError(f"season must be at most half of the table's {rows} rows")
    cycles = [given["season"]] if "season" in given else seasons(index)
    cycles = [length for length in cycles if length <= rows // 2]
    lags = given.get("lags") or _lags(rows, series, cycles, given)
    calibration = given.get("calibration", max(4 * lags, 8))
    ideal = max(math.ceil(_SAMPLES_A_LAG * lags / series), _LEAST_WINDOW)
    window = given.get("window", max(min(ideal, rows - calibration), 1))
    require_rows(values, lags, window, calibration)
    season = cycles[0] if cycles else _season(values[:calibration], lags)
    return Settings(lags, window, calibration, _RADIUS, season)


def _lags(rows: int, series: int, cycles: list[int], given: dict[str, int]) -> int:
    """Whole seasons if the table can afford them, or else one season and a row."""
    # The series of one table move together, so many are worth no more than a few.
    affordable = rows * min(series, 3) // _SAMPLES_A_LAG
    most = min(_MOST_LAGS, rows // 6, given.get("calibration", rows) // 2)
    if "window" in given:
        most = min(most, given["window"] * series // 2)
    if cycles:
        season = cycles[0]
        for lags in (cycles[1] if len(cycles) > 1 else 4 * season, 2 * season):
            if lags <= min(affordable, most):
                return lags
        if season < most:
            return season + 1
    return max(min(affordable, most, _LAGS_WITHOUT_SEASON), 1)


def _season(start: np.ndarray, lags: int) -> int:
    """The lag, from 2 on, at which the changes from row to row repeat most closely."""
    changes = np.nan_to_num(np.diff(start, axis=0))
    changes /= np.maximum(np.abs(changes).max(axis=0), np.finfo(float).tiny)
    return max(range(2, lags + 1), key=lambda k: np.sum(changes[k:] * changes[:-k]), default=2)
