"""What a table's stamps say of its season, and of the stamps to come."""

import functools
from typing import Any

import numpy as np
import pandas as pd

from tvjax.problems._forecaster.panel import Panel

_DAY, _WEEK, _MONTH = pd.Timedelta(days=1), pd.Timedelta(days=7), pd.Timedelta(days=365.25 / 12)
_MONTH_MARKS = (pd.offsets.MonthEnd(), pd.offsets.BMonthEnd(), pd.offsets.BMonthBegin())


def calendar(index: pd.Index, panel: Panel) -> pd.Index:
    """The stamps that the series share, or those of the longest if each has its own."""
    longest = panel.spans[np.argmax(panel.lengths)]
    return index[np.unique(panel.rows[longest])] if panel.is_interleaved else index


def stamps_ahead(index: pd.Index, panel: Panel, count: int) -> list[pd.Index]:
    """For each series, the `count` stamps after its last value, or none if it has no value."""
    after = functools.cache(Timetable(calendar(index, panel)).after)
    is_interleaved = panel.is_interleaved

    def of_series(rows: np.ndarray) -> pd.Index:
        if is_interleaved and len(rows) > 1:
            return Timetable(index[np.unique(rows)]).after(index[rows[-1]], count)
        return after(index[rows[-1]], count) if len(rows) else index[:0]

    return [of_series(panel.rows[span]) for span in panel.spans]


def seasons(index: pd.Index) -> list[int]:
    """The rows in a day and in a week, in a week alone, or in a year, as the stamps allow."""
    if not isinstance(index, pd.DatetimeIndex):
        return []
    period = _period(index)
    if period > _DAY:
        lengths = [round(12 * _MONTH / period)]
    elif _DAY % period:
        lengths = []
    else:
        week = len(_open_slots(index, period))
        days = 7 if week == _WEEK // period else index.day_of_week.nunique()
        lengths = [round(week / days), week]
    return [length for length in lengths if length > 1]


class Timetable:
    """The pattern of a table's stamps, by which it gives those that follow any stamp."""

    def __init__(self, index: pd.Index) -> None:
        self._index, self._period = index, _period(index)

    def after(self, last: Any, count: int) -> pd.Index:
        """The `count` stamps after `last`."""
        index, period = self._index, self._period
        if not isinstance(index, pd.DatetimeIndex):
            return pd.Index(last + np.arange(1, count + 1) * period)
        if not self._by_clock:
            return self._open_times(last, count).as_unit(index.unit)
        find = self._months if period >= 28 * _DAY else self._open_times
        future = find(last.tz_localize(None), count).as_unit(index.unit)
        return future.tz_localize(index.tz, np.ones(count, bool), nonexistent="shift_forward")

    @functools.cached_property
    def _by_clock(self) -> bool:
        """Days follow the wall clock across daylight saving, and hours do if the table's did."""
        index, period = self._index, self._period
        skew = _share(index.tz_localize(None), period) - _share(index, period)
        return skew > 0 or (skew == 0 and period >= _DAY) or period >= 28 * _DAY

    @functools.cached_property
    def _mark(self) -> pd.DateOffset | None:
        """The day of the month that the stamps keep to. A holiday may move some off it."""
        clock = self._index.tz_localize(None)
        if clock.day.nunique() == 1 and not clock[-1].is_month_end:
            return None
        shares = {mark: np.mean([mark.is_on_offset(s) for s in clock]) for mark in _MONTH_MARKS}
        mark = max(shares, key=shares.__getitem__)
        return mark if shares[mark] > 0.8 else None

    @functools.cached_property
    def _slots(self) -> range | list[int]:
        return _open_slots(self._index, self._period)

    def _months(self, last: pd.Timestamp, count: int) -> pd.DatetimeIndex:
        months = round(self._period / _MONTH)
        stamps = [last + pd.DateOffset(months=months * step) for step in range(1, count + 1)]
        if self._mark is not None:
            stamps = [self._mark.rollforward(stamp.replace(day=1)) for stamp in stamps]
        return pd.DatetimeIndex(stamps)

    def _open_times(self, last: pd.Timestamp, count: int) -> pd.DatetimeIndex:
        """The next stamps, but for times of the week that never occur, such as weekends."""
        period = self._period
        if period > _DAY or _DAY % period or len(self._slots) == _WEEK // period:
            return last + pd.RangeIndex(1, count + 1) * period
        weeks = count // len(self._slots) + 2
        stamps = last + pd.RangeIndex(1, weeks * (_WEEK // period)) * period
        return stamps[np.isin(_slot(stamps, self._index[0], period), self._slots)][:count]


def _period(index: pd.Index) -> pd.Timedelta:
    """The usual time between two rows."""
    gaps = (index[1:] - index[:-1]).sort_values()
    return gaps[(len(gaps) - 1) // 2]


def _share(index: pd.DatetimeIndex, period: pd.Timedelta) -> float:
    return float(np.mean((index[1:] - index[:-1]) % period == pd.Timedelta(0)))


def _open_slots(index: pd.DatetimeIndex, period: pd.Timedelta) -> range | list[int]:
    if index[-1] - index[0] < 2 * _WEEK:  # Too short to tell a weekend from an outage.
        return range(_WEEK // period)
    return np.unique(_slot(index, index[0], period)).tolist()


def _slot(stamps: pd.DatetimeIndex, origin: pd.Timestamp, period: pd.Timedelta) -> np.ndarray:
    """The time of the week by the wall clock, in periods."""
    periods = (stamps.tz_localize(None) - origin.tz_localize(None)) / period
    return np.rint(periods).astype(int) % (_WEEK // period)
