"""What a table's stamps say of its season, and of the stamps to come."""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd

_DAY, _WEEK, _MONTH = pd.Timedelta(days=1), pd.Timedelta(days=7), pd.Timedelta(days=365.25 / 12)
_MONTH_MARKS = (pd.offsets.MonthEnd(), pd.offsets.BMonthEnd(), pd.offsets.BMonthBegin())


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


def following(index: pd.Index, count: int) -> pd.Index:
    """The next `count` stamps."""
    steps = np.arange(1, count + 1)
    if not isinstance(index, pd.DatetimeIndex):
        return pd.Index(index[-1] + steps * _period(index))
    period, clock = _period(index), index.tz_localize(None)
    # Days follow the wall clock across daylight saving, and hours do if the table's own did.
    skew = _share(clock, period) - _share(index, period)
    by_clock = skew > 0 or (skew == 0 and period >= _DAY) or period >= 28 * _DAY
    if period >= 28 * _DAY:
        stamps = _months(clock, steps * round(period / _MONTH))
    else:
        stamps = list(itertools.islice(_open_times(clock if by_clock else index, period), count))
    future = pd.DatetimeIndex(stamps).as_unit(index.unit)
    if not by_clock:
        return future
    return future.tz_localize(index.tz, ambiguous=np.ones(count, bool), nonexistent="shift_forward")


def _period(index: pd.Index) -> pd.Timedelta:
    """The usual time between two rows."""
    gaps = (index[1:] - index[:-1]).sort_values()
    return gaps[(len(gaps) - 1) // 2]


def _share(index: pd.DatetimeIndex, period: pd.Timedelta) -> float:
    return float(np.mean((index[1:] - index[:-1]) % period == pd.Timedelta(0)))


def _months(index: pd.DatetimeIndex, months: np.ndarray) -> list[pd.Timestamp]:
    stamps = [index[-1] + pd.DateOffset(months=int(count)) for count in months]
    if index.day.nunique() > 1 or index[-1].is_month_end:
        # A holiday may move some stamps off their mark.
        shares = {mark: np.mean([mark.is_on_offset(s) for s in index]) for mark in _MONTH_MARKS}
        if shares[mark := max(shares, key=shares.__getitem__)] > 0.8:
            return [mark.rollforward(stamp.replace(day=1)) for stamp in stamps]
    return stamps


def _open_times(index: pd.DatetimeIndex, period: pd.Timedelta) -> Iterator[pd.Timestamp]:
    """The stamps after the last, but for times of the week that never occur, such as weekends."""
    stamps = (index[-1] + step * period for step in itertools.count(1))
    if period > _DAY or _DAY % period:
        return stamps
    slots = _open_slots(index, period)
    return (stamp for stamp in stamps if _slot(stamp, index[0], period) in slots)


def _open_slots(index: pd.DatetimeIndex, period: pd.Timedelta) -> range | set[int]:
    if index[-1] - index[0] < 2 * _WEEK:  # Too short to tell a weekend from an outage.
        return range(_WEEK // period)
    return set(np.unique(_slot(index, index[0], period)).tolist())


def _slot(
    stamps: pd.Timestamp | pd.DatetimeIndex, origin: pd.Timestamp, period: pd.Timedelta
) -> np.ndarray:
    """The time of the week by the wall clock, in periods."""
    periods = (stamps.tz_localize(None) - origin.tz_localize(None)) / period
    return np.rint(periods).astype(int) % (_WEEK // period)
