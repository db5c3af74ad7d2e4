"""Track the coefficients that all series share, and forecast with those of any earlier row."""

import itertools

import jax
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tvjax.convex.base import Convex
from tvjax.objective import Objective
from tvjax.problems import _lagged
from tvjax.problems._forecaster.panel import Panel
from tvjax.problems._forecaster.scales import Scales
from tvjax.trackers.adaptive import Adaptive, AdaptiveState

SAMPLES_A_LAG = 20
"""Each coefficient fitted to this many samples adds about 2.5% to the error of a forecast."""
_FEWEST_SAMPLES_A_LAG = 2
"""A window with fewer, as around an outage, would be fitted too closely, and is passed over."""
_ROUNDS_A_WINDOW = 64
"""A round is played each time that one part in this many of the window is new. More cost time,
and gain nothing."""
_ORIGINS_IN_CACHE = 256


class Fit:
    """Plays the rounds of `Adaptive` on a panel, in float64.

    Args:
        g: The set of the coefficients.
        window: The slots of each series that a round fits, once it has that many.

    Attributes:
        rounds: The table's row after which each round is played.
        history: The coefficients after each round, or NaN if nothing has been fitted yet.
        played: The number of rounds so far.
        state: The tracker's state after them.
    """

    def __init__(self, panel: Panel, g: Convex, lags: int, window: int, calibration: int) -> None:
        self.panel, self.scales = panel, Scales.of(panel, lags, window, calibration)
        self._lags, self._window = lags, window
        self.rounds, self.played = _schedule(panel, window), 0
        # A row before the first stands for the time before any round.
        self._history = np.full((1 + len(self.rounds), lags + 1), np.nan)
        self.history = self._history[1:]
        with jax.enable_x64(True):
            self._tracker = Adaptive(g)._on_device()
            self.state = self._tracker.init(np.eye(lags + 1)[1])  # The naive forecast.

        self._filled = np.where(self.scales.is_spike, np.nan, panel.values)
        self._is_sample = (self.scales.run > lags) & (self.scales.gap == 0)
        self._waves = _waves_of_gaps(panel, self.scales, lags)
        # A slot's key rises with its series and then with its row, so one search serves all series.
        self._height = int(panel.rows.max()) + 1
        self._keys = panel.owners * self._height + panel.rows

    def restore(self, state: AdaptiveState, history: np.ndarray) -> None:
        """Stand where a fit stood that had this state after these rounds."""
        self.state, self.played, self.history[: len(history)] = state, len(history), history

    def play_round(self) -> None:
        """Play the next round."""
        row = self.rounds[self.played]
        self._fill_gaps(row)
        values, is_sample = self._samples(row)
        fewest = min(_FEWEST_SAMPLES_A_LAG * (self._lags + 1), (self._window + 1) // 2)
        self.history[self.played] = self._history[self.played]
        if np.count_nonzero(is_sample) >= fewest:
            series = _lagged.Lagged.of(values.T, is_sample.T, self._lags, self._window)
            with jax.enable_x64(True):
                self.state = _update(self._tracker, self.state, series)
            self.history[self.played] = self.state.solution
        self.played += 1

    def finish(self) -> None:
        """Play the rounds that are left, after which `paths` may start anywhere."""
        while self.played < len(self.rounds):
            self.play_round()
        self._fill_gaps(self._height)

    def paths(self, origins: np.ndarray, steps: int) -> np.ndarray:
        """The forecasts of the `steps` slots after each origin, as they were made there.

        Each builds on those before it. They are NaN where a lag, the scale or the fit is lacking.
        """
        blocks = np.split(origins, range(_ORIGINS_IN_CACHE, len(origins), _ORIGINS_IN_CACHE))
        return np.concatenate([self._paths(block, steps) for block in blocks])

    def _paths(self, origins: np.ndarray, steps: int) -> np.ndarray:
        lags, scales = self._lags, self.scales
        x = self._history[np.searchsorted(self.rounds, self.panel.rows[origins], "right")]
        center = scales.center[origins]
        floor, ceiling = scales.floor[origins] - center, scales.ceiling[origins] - center
        level = np.where(scales.run[origins] >= lags, x[:, 0] * scales.spread[origins], np.nan)
        weights, path = x[:, :0:-1].copy(), np.empty((len(origins), lags + steps))
        lagged = sliding_window_view(self._filled, lags)[np.maximum(origins + 1 - lags, 0)]
        np.subtract(lagged, center[:, None], out=path[:, :lags])
        for step in range(steps):
            # `einsum` rounds alike wherever the rows lie in memory, which BLAS does not promise.
            total = np.einsum("ij,ij->i", weights, path[:, step : step + lags])
            path[:, lags + step] = np.minimum(np.maximum(level + total, floor), ceiling)
        return center[:, None] + path[:, lags:]

    def _fill_gaps(self, row: int) -> None:
        """Fill the gaps whose forecast is made before `row`, with the last value if it has none."""
        while self._waves and self.panel.rows[self._waves[-1][0] - 1] < row:
            gaps = self._waves.pop()
            guess = self.paths(gaps - 1, 1)[:, 0]
            last = self.panel.values[gaps - self.scales.gap[gaps]]
            self._filled[gaps] = np.where(np.isnan(guess), last, guess)

    def _samples(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """Each series' last standardized values up to `row`, and which of them are targets."""
        panel, scales, firsts = self.panel, self.scales, self.panel.starts[:-1]
        keys = np.arange(len(firsts)) * self._height + row
        ends = np.searchsorted(self._keys, keys, "right") - 1
        known = ends - scales.gap[ends]
        ends = np.where(ends >= firsts, known, -1)
        slots = ends[:, None] + np.arange(1 - self._lags - self._window, 1)
        is_own, slots = slots >= firsts[:, None], np.maximum(slots, 0)
        values = (self._filled[slots] - scales.center[ends, None]) / scales.spread[ends, None]
        is_own &= ~np.isnan(values)
        is_sample = is_own & self._is_sample[slots]
        is_sample[:, : self._lags] = False

        # Series that have ended serve only while the later ones have too few samples.
        order = np.argsort(-panel.rows[ends], kind="stable")
        counts = is_sample.sum(axis=1)[order]
        is_spare = np.cumsum(counts) - counts >= SAMPLES_A_LAG * self._lags
        is_sample[order[is_spare & (panel.rows[ends[order]] <= row - self._window)]] = False
        return np.where(is_own, values, 0), is_sample


def _schedule(panel: Panel, window: int) -> np.ndarray:
    """The rows after which a round is due. They go by the values read, as a round's cost does."""
    read = np.cumsum(np.bincount(panel.rows[~np.isnan(panel.values)])) // len(panel.lengths)
    full_rows = np.arange(1, read[-1] + 1)
    due = full_rows % np.maximum(np.minimum(full_rows, window) // _ROUNDS_A_WINDOW, 1) == 0
    return np.searchsorted(read, full_rows[due])


def _waves_of_gaps(panel: Panel, scales: Scales, lags: int) -> list[np.ndarray]:
    """The gaps to fill, in groups that each need only the groups after them in the list."""
    gaps = np.flatnonzero((scales.gap > 0) & (scales.gap <= lags))
    keys = panel.rows[gaps - 1] * (lags + 1) + scales.gap[gaps]
    order = np.argsort(-keys, kind="stable")
    edges = np.flatnonzero(np.diff(keys[order], prepend=-1, append=-1))
    return [gaps[order[start:end]] for start, end in itertools.pairwise(edges)]


@jax.jit
def _update(tracker: Adaptive, state: AdaptiveState, series: _lagged.Lagged) -> AdaptiveState:
    data = _lagged.prepare(series, series.lags + series.window - 1)
    return tracker.update(state, Objective(_lagged.loss, data))
