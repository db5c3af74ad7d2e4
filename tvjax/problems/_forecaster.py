"""The autoregression as a live forecaster, which forecasts each row and only then reads it."""

import jax
import numpy as np

from tvjax._core.parameters import require_count
from tvjax.convex.base import Convex
from tvjax.objective import Objective
from tvjax.problems import _lagged
from tvjax.trackers.adaptive import Adaptive, AdaptiveState

_SAMPLES_A_COEFFICIENT = 2
"""A window with fewer, as around an outage, would be fitted too closely, and is passed over."""
_ROUNDS_A_WINDOW = 64
"""A round is played each time that one part in this many of the window is new. More cost time,
and gain nothing."""
_SPIKE, _SPIKE_ROWS = 5, 64
"""A value this many ranges outside that of so many rows before it is a spike. As a lag it would
decide the fit of all series for a whole window, since the loss is robust in the target alone."""


class Forecaster:
    """Goes through a table row by row, while `Adaptive` tracks the coefficients in float64.

    Args:
        values: The table, of shape (time, series), with NaN for gaps.
        g: The set of the coefficients.
        lags: As in `autoregression`.
        window: Likewise. It starts with the rows that there are, and grows to this length.
        calibration: Likewise, but counted for each series from where it starts to vary.

    Attributes:
        row: The number of rows read.
        state: The tracker's state after them.
        forecasts: For each row read, what was forecast before it, or NaN.
    """

    def __init__(
        self, values: np.ndarray, g: Convex, *, lags: int, window: int, calibration: int
    ) -> None:
        self.row, self.forecasts = 0, np.full(values.shape, np.nan)
        self._values, self._lags, self._window = values, lags, window
        self._center, self._spread, self._scaled_from = _scales(values, lags, calibration)
        self._fewest_samples = min(_SAMPLES_A_COEFFICIENT * (lags + 1), (window + 1) // 2)
        # For each row, the last row up to it in which each series has a value.
        rows = np.arange(len(values))[:, None]
        self._last = np.maximum.accumulate(np.where(np.isnan(values), 0, rows))
        # These two start with a blank stretch, so that early rounds have the shape of later ones.
        self._filled = np.full((lags + window + len(values), values.shape[1]), np.nan)
        self._usable = np.zeros(self._filled.shape, bool)
        with jax.enable_x64(True):
            self._tracker = Adaptive(g)._on_device()
            self.state = self._tracker.init(np.eye(lags + 1)[1])  # The naive forecast.

    def restore(self, state: AdaptiveState, forecasts: np.ndarray) -> None:
        """Stand where a forecaster stood that had this state after making these forecasts."""
        self.state, self.forecasts[: len(forecasts)] = state, forecasts
        self.row = max(len(forecasts) - self._lags - self._window, 0)
        while self.row < len(forecasts):
            self._read_row()

    def advance(self, until: int) -> None:
        """Forecast, read and learn from each row before `until` that is still unread."""
        with jax.enable_x64(True):
            while self.row < until:
                self.forecasts[self.row] = self._next(self._recent(self._filled, self._lags))
                self._read_row()
                if self.row % max(min(self.row, self._window) // _ROUNDS_A_WINDOW, 1) == 0:
                    self._learn()

    def ahead(self, horizon: int) -> np.ndarray:
        """The forecasts of the next `horizon` rows, each of which builds on those before it."""
        rows = np.pad(self._recent(self._filled, self._lags), ((0, horizon), (0, 0)))
        for step in range(horizon):
            rows[self._lags + step] = self._next(rows[step : step + self._lags])
        return rows[self._lags :]

    def _recent(self, table: np.ndarray, count: int) -> np.ndarray:
        end = self._lags + self._window + self.row
        return table[end - count : end]

    def _standardized(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self._center) / np.where(self.row >= self._scaled_from, self._spread, np.nan)

    def _next(self, lagged: np.ndarray) -> np.ndarray:
        """The model's forecast, or the last value of a series that lacks its scale or a lag."""
        if self.row == 0:
            return np.full(lagged.shape[1], np.nan)
        x, last = np.asarray(self.state.solution), self._last[self.row - 1]
        # A plain sum rounds alike wherever the rows lie in memory, which BLAS does not promise.
        standard = x[0] + np.sum(x[:0:-1, None] * self._standardized(lagged), axis=0)
        naive = self._values[last, np.arange(len(last))]
        naive[self.row - 1 - last > self._window] = np.nan  # The series has ended.
        return np.where(np.isnan(standard), naive, self._center + self._spread * standard)

    def _read_row(self) -> None:
        row, at = self.row, self._lags + self._window + self.row
        gap = row - self._last[row]
        # A gap is filled with its forecast, while that still rests on some real value.
        guess = np.where(gap <= self._lags, self.forecasts[row], np.nan)
        self._filled[at] = np.where(gap == 0, self._values[row], guess)
        self._filled[at, self._spikes()] = np.nan
        self.row += 1
        complete = ~np.isnan(self._recent(self._filled, self._lags + 1)).any(axis=0)
        self._usable[at] = complete & (gap == 0)

    def _spikes(self) -> np.ndarray:
        before = self._values[max(self.row - max(self._lags, _SPIKE_ROWS), 0) : self.row]
        high, low = (f.reduce(before, initial=np.nan) for f in (np.fmax, np.fmin))
        beyond = np.fmax(self._values[self.row] - high, low - self._values[self.row])
        return (self.row >= self._scaled_from) & (high > low) & (beyond > _SPIKE * (high - low))

    def _learn(self) -> None:
        span = self._lags + self._window
        usable = self._recent(self._usable, span) & (self.row >= self._scaled_from)
        if np.count_nonzero(usable[self._lags :]) >= self._fewest_samples:
            values = self._standardized(self._recent(self._filled, span))
            values[np.isnan(values)] = 0
            series = _lagged.Lagged.of(values, usable, self._lags, self._window)
            self.state = _play(self._tracker, self.state, series)


def require_horizon(horizon: int, rows: int) -> None:
    require_count(horizon, "horizon")
    if horizon > rows:
        raise ValueError(f"horizon must be at most the table's {rows} rows, not {horizon}")


@jax.jit
def _play(tracker: Adaptive, state: AdaptiveState, series: _lagged.Lagged) -> AdaptiveState:
    data = _lagged.prepare(series, series.lags + series.window - 1)
    return tracker.update(state, Objective(_lagged.loss, data))


def _scales(values: np.ndarray, lags: int, calibration: int) -> np.ndarray:
    """Each series' mean and spread, and the number of rows that must be read to know them."""
    scales = np.full((3, values.shape[1]), np.nan)
    for series, scale in zip(values.T, scales.T, strict=True):
        present = np.flatnonzero(~np.isnan(series))
        before, after = present[:-1], present[1:]
        changes = after[(series[after] != series[before]) & (after - before <= lags)]
        if changes.size:
            start = max(changes[0] - lags, 0)
            rows = series[start : start + calibration]
            scale[:] = np.nanmean(rows), np.nanstd(rows), start + calibration
    return scales
