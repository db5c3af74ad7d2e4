"""A robust autoregression on a table of real series."""

import dataclasses
import math
import warnings
from collections.abc import Sized
from typing import Any

import jax
import numpy as np

from tvjax._core.inputs import own
from tvjax._core.module import Module, static
from tvjax._core.parameters import require_count
from tvjax.convex.balls import Ball
from tvjax.convex.boxes import Reals
from tvjax.objective import Objective
from tvjax.problems import _lagged
from tvjax.problems._forecaster.backtest import fitted_season
from tvjax.problems._forecaster.fit import Fit
from tvjax.problems._forecaster.panel import Panel
from tvjax.problems._forecaster.series import forecast_series, require_horizon
from tvjax.problems._regular import grid_rows, on_grid, stamps_of
from tvjax.problems.problem import Problem
from tvjax.solvers.minimize import minimize


class _Source(Module):
    """What forecasts need: the series in their own units, and the table's sizes."""

    panel: Panel
    rows: int = static()
    calibration: int = static()
    season: int | None = static()


class Autoregression(Problem):
    """The `Problem` that `autoregression` returns, which can also forecast its table."""

    _source: _Source = dataclasses.field(kw_only=True, repr=False)

    def forecast(self, horizon: int = 1) -> np.ndarray:
        """Forecast each row of the whole table from the rows before it, and then rows past its end.

        `Adaptive` tracks the coefficients in float64, and each series weighs the model against its
        naive and seasonal-naive forecasts. Unlike the rounds of the problem, this fills gaps and
        keeps every series. With the same settings, these are the forecasts of `tvjax forecast`.

        Args:
            horizon: The number of steps past the last value of each series.

        Returns:
            The forecasts in the table's units, with a column for each of its series, and a row
            for each of its rows and of the horizon's. The calibration rows hold NaN, and so do
            those before a series starts and after its horizon.

        Raises:
            ValueError: If the horizon is longer than every series.

        Example:
            >>> load = 500 + 80 * np.sin(np.arange(400) * np.pi / 6)
            >>> problem = tv.problems.autoregression(
            ...     load, lags=14, window=280, calibration=56, radius=4.0
            ... )
            >>> print(problem.forecast(horizon=3)[400:, 0].round())
            [569. 540. 500.]
        """
        source, lags = self._source, self.data.lags
        panel = jax.tree.map(np.asarray, source.panel)
        require_horizon(horizon, panel)
        fit = Fit(panel, self.g, lags, self.data.window, source.calibration)
        fit.finish()
        season = source.season or fitted_season(panel, lags, source.calibration)
        first_row, is_stamped = panel.first_row_after(source.calibration), panel.is_stamped
        table = np.full((source.rows + horizon, len(panel.lengths)), np.nan)
        issued = np.full(len(panel.values), np.nan)
        for column, span in zip(table.T, panel.spans, strict=True):
            past, ahead, *_ = forecast_series(fit, span, season, horizon, first_row, issued)
            column[panel.rows[span][is_stamped[span]]] = past[is_stamped[span]]
            column[panel.rows[span].max(initial=0) + 1 :][:horizon] = ahead
        table[:first_row] = np.nan
        return table


def autoregression(
    table: Any,
    *,
    lags: int = 168,
    window: int = 168,
    calibration: int = 720,
    radius: float | None = None,
    season: int | None = None,
) -> Autoregression:
    """One linear forecast for many series, fitted by pseudo-Huber loss over a moving window.

    x is the intercept and then lags 1 to `lags`, in a ball. Each series is standardized by its
    first `calibration` rows, and dropped if it is constant there. A sample that touches a missing
    value is left out. The rounds run from row `calibration + window - 1` to the last. It is the
    experiment in section 4.2 and appendix G.3 of
    "Accelerated Proximal Gradient Method for Non-Strongly Convex Time-Varying Optimization".

    Args:
        table: An array or DataFrame with one column a series, and NaN for missing values. Where
            a DataFrame's regular index skips a stamp, a row of missing values is put in.
        lags: The past values that a forecast uses.
        window: The rows in each round's mean.
        calibration: The first rows, which set each series' scale and the radius.
        radius: That of the ball. By default twice the norm of the unconstrained fit to the
            calibration rows, and at least 1.
        season: For `forecast` alone, the rows that the seasonal-naive forecast goes back. By
            default the lag at which the changes in the calibration rows repeat best.

    Returns:
        The problem, with the constants that the paper's trackers need, and a method `forecast`.

    Raises:
        TypeError: If the table does not hold numbers alone.
        ValueError: If it is too short, is infinite somewhere, or has no usable series.
    """
    values = as_table(table)
    require_rows(values, lags, window, calibration)
    if season is not None:
        require_season(season, len(values))
    kept, stamps = usable_series(values, calibration), stamps_of(table)
    panel = Panel.of(values[grid_rows(stamps)].T, stamps)
    source = _Source(panel, len(stamps), calibration, season)
    first, values = calibration + window - 1, values[:, kept]
    start = values[:calibration]
    values = (values - np.nanmean(start, axis=0)) / np.nanstd(start, axis=0)
    usable = _trailing_sums(np.isnan(values), lags + 1) == 0
    usable[:lags] = False
    values = np.nan_to_num(values)

    smoothness = _smoothness(values, usable, lags, window, first)
    if radius is None:
        radius = _radius(values[:calibration], usable[:calibration], lags)
    return Autoregression(
        _lagged.loss,
        np.zeros(lags + 1),
        _lagged.Lagged.of(values, usable, lags, window),
        Ball(radius),
        smoothness=smoothness,
        prepare=_lagged.prepare,
        rounds=np.arange(first, len(values)),
        gradient_bound=math.sqrt(smoothness),
        history=np.arange(lags + window - 1, first),
        calibration=np.arange(lags + window - 1, max(calibration, lags + window + 1)),
        _source=source,
    )


def as_table(table: Any) -> np.ndarray:
    """Floats of shape (time, series), with rows of NaN for the stamps that the index skips."""
    return on_grid(as_floats(table), grid_rows(stamps_of(table)))


def as_floats(table: Any, copy: bool = True) -> np.ndarray:
    """The table's values, of shape (time, series). Unless `copy`, they may be the table's own."""
    try:
        values = np.asarray(own(table) if copy else table, float)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"table must hold numbers alone, with any time stamps as its index: {error}"
        ) from None
    if values.ndim not in (1, 2):
        raise ValueError(f"table must have one column a series, not shape {values.shape}")
    values = values[:, None] if values.ndim == 1 else values
    if np.isinf(values).any():
        row, column = np.argwhere(np.isinf(values))[0]
        raise ValueError(f"table is infinite in row {row}, column {column}; use NaN for a gap")
    return values


def require_rows(values: Sized, lags: int, window: int, calibration: int) -> None:
    require_count(lags, "lags")
    require_count(window, "window")
    require_count(calibration, f"calibration, which must exceed lags ({lags}),", lags + 1)
    if len(values) < calibration + window:
        raise ValueError(
            f"the table is too short: it has {len(values)} rows, and calibration + window is "
            f"{calibration + window}; give more rows, or lower calibration, window and lags"
        )


def require_season(season: int, rows: int) -> None:
    require_count(season, "season")
    if season > rows // 2:
        raise ValueError(f"season must be at most half of the table's {rows} rows")


def usable_series(values: np.ndarray, calibration: int) -> np.ndarray:
    """The columns that vary over the calibration rows, and so can be standardized."""
    start = values[:calibration]
    present = np.flatnonzero(np.sum(~np.isnan(start), axis=0) > 1)
    start = start[:, present]
    # The mean of a large constant is rounded, which alone can give it a deviation above 1e-8.
    varies = np.nanmax(start, axis=0) > np.nanmin(start, axis=0)
    kept = present[varies & (np.nanstd(start, axis=0) > 1e-8)]
    if not kept.size:
        raise ValueError(
            f"every series is constant or missing over the first {calibration} rows, so none can "
            "be standardized; start the table later, or raise calibration"
        )
    if absent := values.shape[1] - len(present):
        warnings.warn(
            f"{absent} series are left out, as they start after the first {calibration} rows",
            stacklevel=3,
        )
    return kept


def _trailing_sums(rows: np.ndarray, count: int) -> np.ndarray:
    """For each row, the sum of the last `count` rows up to it."""
    sums = np.cumsum(rows, axis=0)
    sums[count:] = sums[count:] - sums[:-count]
    return sums


def _smoothness(
    values: np.ndarray, usable: np.ndarray, lags: int, window: int, first: int
) -> float:
    """A bound on the curvature: the largest mean squared norm of a round's regressors."""
    squares = 1 + np.roll(_trailing_sums(values**2, lags), 1, axis=0)
    totals = _trailing_sums(np.sum(squares, axis=1, where=usable), window)[first:]
    counts = _trailing_sums(np.sum(usable, axis=1), window)[first:]
    if not counts.any():
        raise ValueError(f"no round has {lags + 1} values in a row without a gap; lower lags")
    is_seen = counts > 0
    means = totals[is_seen] / counts[is_seen]
    return float(means.max())


def _radius(values: np.ndarray, usable: np.ndarray, lags: int) -> float:
    if not usable.any():
        raise ValueError(
            f"the calibration rows never have {lags + 1} values in a row without a gap; "
            "lower lags, raise calibration, or pass radius="
        )
    series = _lagged.Lagged.of(values, usable, lags, len(values) - lags)
    with jax.enable_x64(True):
        f = Objective(_lagged.loss, jax.jit(_lagged.prepare)(series, len(values) - 1))
        fit = minimize(f, Reals(), np.zeros(lags + 1), tolerance=1e-8)
        return max(1.0, 2 * float(np.linalg.norm(np.asarray(fit.x))))
