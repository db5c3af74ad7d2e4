"""One series' forecasts from many origins: the model's, the two plain ones, and their blend."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tvjax.problems._forecaster.fit import Fit
from tvjax.problems._forecaster.panel import Panel
from tvjax.problems._forecaster.trailing import last_present, trailing

_MEMORY = 1024
"""The recent errors by which two forecasts are weighed."""
_SHARPNESS = 2
"""Two weights are in the inverse ratio of their n errors' sums, to this power times sqrt(n).

That n is Kish's effective count, so a few large errors among many zeros count as few."""
_STEPS_AT_EVERY_ORIGIN = 24
"""Each doubling of the steps past this halves the origins, so that the work stays in bounds."""


class Backtest(NamedTuple):
    """Tables with a row for each origin and a column for each step. The last origin is the end.

    Attributes:
        targets: The series' own slots that are forecast.
        actual: The values there, or NaN.
        blend: The forecasts that tvjax gives.
    """

    targets: np.ndarray
    actual: np.ndarray
    blend: np.ndarray
    naive: np.ndarray
    seasonal: np.ndarray


def backtests(fit: Fit, span: slice, season: int, horizon: int) -> Iterator[Backtest]:
    """Those of the series in `span`, which together have each step up to the horizon once."""
    done, stride = 0, 1
    while done < horizon:
        steps = np.arange(done + 1, min(stride * _STEPS_AT_EVERY_ORIGIN, horizon) + 1)
        yield _backtest(fit, span, season, steps, stride)
        done, stride = int(steps[-1]), 2 * stride


def _backtest(fit: Fit, span: slice, season: int, steps: np.ndarray, stride: int) -> Backtest:
    values = fit.panel.values[span]
    origins = np.append(np.arange(0, len(values) - 1, stride), len(values) - 1)
    targets = origins[:, None] + steps
    padding = 0, steps[-1]
    actual = np.pad(values, padding, constant_values=np.nan)[targets]
    is_spike = fit.scales.is_spike[span]
    is_judged = ~np.isnan(actual) & ~np.pad(is_spike, padding)[targets]
    # For each forecast, the last origin whose error at the same step is known by then.
    known = (origins[:, None] - steps) // stride

    def blended(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return _blended(first, second, np.where(is_judged, actual, np.nan), known)

    naive = np.broadcast_to(values[last_present(values)[origins], None], targets.shape)
    sources = origins[:, None] - -steps % season
    seasonal = _seasonal(values, sources, season)
    # A spike is not expected again, unless it came a season earlier too.
    is_alone = is_spike & ~np.pad(is_spike, (season, 0))[: len(values)]
    expected = _seasonal(np.where(is_alone, np.nan, values), sources, season)
    model = fit.paths(span.start + origins, steps[-1])[:, steps[0] - 1 :]
    blend = blended(model, blended(expected, naive))
    return Backtest(targets, actual, blend, naive, seasonal)


def fitted_season(panel: Panel, lags: int, calibration: int) -> int:
    """The lag, from 2 on, at which the changes in the calibration rows repeat most closely."""
    first_row, changes = panel.first_row_after(calibration), []
    for span in panel.spans:
        values, is_early = panel.values[span], panel.rows[span] < first_row
        early = values[is_early]
        change = np.nan_to_num(np.diff(early))
        changes += [change / np.abs(change).max(initial=np.finfo(float).tiny), np.zeros(lags)]
    joined = np.concatenate(changes)

    def likeness(lag: int) -> float:
        products = joined[lag:] * joined[:-lag]
        return products.sum()

    return max(range(2, lags + 1), key=likeness, default=2)


def _seasonal(values: np.ndarray, slots: np.ndarray, season: int) -> np.ndarray:
    """The values in these slots. For a gap, the same slot of an earlier season stands in."""
    cycles = np.full((1 + math.ceil(len(values) / season), season), np.nan)
    cycles.flat[season : season + len(values)] = values
    return np.take_along_axis(cycles, last_present(cycles), 0).ravel()[season + slots]


def _blended(
    first: np.ndarray, second: np.ndarray, actual: np.ndarray, known: np.ndarray
) -> np.ndarray:
    """A mean that is weighted by the errors up to the origins `known`. `first` may be NaN."""
    misses = np.abs(first - actual), np.abs(second - actual)
    is_compared = ~np.isnan(misses[0])

    def recent(terms: np.ndarray, merge: np.ufunc = np.add) -> np.ndarray:
        sums = trailing(merge, np.where(is_compared, terms, 0), _MEMORY)
        return np.where(known >= 0, np.take_along_axis(sums, np.maximum(known, 0), 0), 0)

    # Later errors count for more, so that a series with a short past soon outlives its start.
    lateness = np.arange(1.0, len(first) + 1)[:, None]
    own, other = (recent(lateness * miss) for miss in misses)
    with np.errstate(all="ignore"):  # An error of 0 takes all the weight.
        evidence = (own + other) / recent(lateness * sum(misses), np.hypot)
        odds = np.where(own == other, 1, (own / other) ** (_SHARPNESS * evidence))
    return np.where(np.isnan(first), second, second + (first - second) / (1 + odds))
