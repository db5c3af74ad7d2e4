"""The sizes of the autoregression, as they fit a table's frequency, length and width."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from tvjax._core.parameters import require_count
from tvjax.forecasting.timetable import seasons
from tvjax.problems._forecaster.backtest import fitted_season
from tvjax.problems._forecaster.fit import SAMPLES_A_LAG
from tvjax.problems._forecaster.panel import Panel
from tvjax.problems.autoregression import require_rows, require_season

_MOST_LAGS = 336
_LAGS_WITHOUT_SEASON = 168
_LEAST_WINDOW = 256
_FEWEST_ROWS = 12
_RADIUS = 4.0
"""About twice the norm of a fit to a smooth series. A fit to a rough one is smaller."""


class Settings(NamedTuple):
    """The arguments of `autoregression`."""

    lags: int
    window: int
    calibration: int
    radius: float
    season: int


def fit_settings(panel: Panel, index: pd.Index, given: dict[str, int]) -> Settings:
    """The `given` settings, and the rest. Of the values, only the calibration rows are read."""
    for name, value in given.items():
        require_count(value, name)
    # The sizes must suit the series in which most values are, and not the calendar that holds all.
    rows, series = round(np.average(panel.lengths, weights=panel.lengths)), len(panel.lengths)
    if rows < _FEWEST_ROWS:
        raise ValueError(f"the table is too short: it has {rows} rows, and needs {_FEWEST_ROWS}")
    if "season" in given:
        require_season(given["season"], rows)
    cycles = [given["season"]] if "season" in given else seasons(index)
    cycles = [length for length in cycles if length <= rows // 2]
    lags = given.get("lags") or _lags(rows, series, cycles, given)
    calibration = given.get("calibration", max(4 * lags, 8))
    ideal = max(math.ceil(SAMPLES_A_LAG * lags / series), _LEAST_WINDOW)
    window = given.get("window", max(min(ideal, rows - calibration), 1))
    require_rows(range(max(len(index), *panel.lengths)), lags, window, calibration)
    season = cycles[0] if cycles else fitted_season(panel, lags, calibration)
    return Settings(lags, window, calibration, _RADIUS, season)


def _lags(rows: int, series: int, cycles: list[int], given: dict[str, int]) -> int:
    """Whole seasons if the table can afford them, or else one season and a row."""
    # The series of one table move together, so many are worth no more than a few.
    affordable = rows * min(series, 3) // SAMPLES_A_LAG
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
