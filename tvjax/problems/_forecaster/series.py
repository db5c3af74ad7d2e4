"""All that is said of one series: its forecasts, their errors and their intervals."""

from typing import NamedTuple

import numpy as np

from tvjax._core.parameters import require_count
from tvjax.problems._forecaster.backtest import Backtest, backtests
from tvjax.problems._forecaster.fit import Fit
from tvjax.problems._forecaster.panel import Panel

LEVELS = (80, 95)
"""The percentages of values that the intervals are to hold."""
_ERRORS_IN_AN_INTERVAL = 1024


class SeriesForecast(NamedTuple):
    """The forecasts of one series.

    Attributes:
        past: For each slot, the forecast made one step before it.
        ahead: Those of the horizon.
        margins: For each of those and each of the `LEVELS`, half the width of its interval.
        errors: At the first step and at the last, those of the blend, the naive and the
            seasonal-naive forecast, in percent.
    """

    past: np.ndarray
    ahead: np.ndarray
    margins: np.ndarray
    errors: np.ndarray


def forecast_series(
    fit: Fit, span: slice, season: int, horizon: int, first_row: int, issued: np.ndarray
) -> SeriesForecast:
    """Forecast the series in `span`, once the fit is finished.

    Args:
        first_row: That of the table from which errors count.
        issued: For each slot of the panel, an earlier run's forecast, which stands, or NaN.
    """
    if span.start == span.stop:
        shapes = 0, horizon, (horizon, len(LEVELS)), (2, 3)
        return SeriesForecast(*(np.full(shape, np.nan) for shape in shapes))
    first_slot = int(np.searchsorted(fit.panel.rows[span], first_row))
    ahead: list[np.ndarray] = []
    margins = []
    for test in backtests(fit, span, season, horizon):
        if not ahead:
            np.copyto(test.blend[:-1, 0], issued[span][1:], where=~np.isnan(issued[span][1:]))
            past, one_step = np.append(np.nan, test.blend[:-1, 0]), _errors(test, 0, first_slot)
        ahead.append(test.blend[-1].copy())
        margins.append(_margins(test))
    errors = np.stack([one_step, _errors(test, -1, first_slot)])
    return SeriesForecast(past, np.concatenate(ahead), np.concatenate(margins), errors)


def _errors(test: Backtest, step: int, first_slot: int) -> np.ndarray:
    """Over the cells that have all three forecasts."""
    targets, actual, *forecasts = (table[:, step] for table in test)
    misses = np.abs(np.stack(forecasts) - actual)
    common = (targets >= first_slot) & ~np.isnan(misses).any(axis=0)
    with np.errstate(all="ignore"):  # A series of zeros has no percentages.
        return 100 * misses[:, common].sum(axis=1) / np.abs(actual[common]).sum()


def _margins(test: Backtest) -> np.ndarray:
    """Quantiles of the last errors at each step, or NaN where they are too few to give one."""
    misses = np.abs(test.blend - test.actual)
    counts = np.cumsum(~np.isnan(misses[::-1]), axis=0)[::-1]
    recent = np.sort(np.where(counts <= _ERRORS_IN_AN_INTERVAL, misses, np.nan), axis=0)
    count = np.minimum(counts[0], _ERRORS_IN_AN_INTERVAL)
    # The next error is as likely to take any of the count + 1 places among them.
    ranks = -(np.outer(LEVELS, -count - 1) // 100)
    return np.take_along_axis(recent, ranks - 1, 0).T


def require_horizon(horizon: int, panel: Panel) -> None:
    require_count(horizon, "horizon")
    if horizon > (rows := panel.lengths.max()):
        raise ValueError(
            f"horizon must be at most the {rows} rows of the longest series, not {horizon}"
        )
