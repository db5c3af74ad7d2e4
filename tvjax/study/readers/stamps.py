"""Turn a column of dates, in text or in numbers, into stamps."""

import re
import sys
from contextlib import suppress
from functools import lru_cache

import pandas as pd

from .cells import CLOCK, STAMP, require
from .options import Options

FORMATS = ["%Y %m %d", "%Y%m%d", "%Y %m", "%m %Y", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %Y"]
DAY_FIRST, MONTH_FIRST = ["%d %m %Y", "%d %m %y"], ["%m %d %Y", "%m %d %y"]


def parse_stamps(column: pd.Series, options: Options) -> pd.Series:
    """Stamps from text: in UTC if they carry offsets, and otherwise as the clock read."""
    column = column.astype(str)
    if options.date_format:
        utc = "%z" in options.date_format.lower()
        stamps = pd.to_datetime(column, format=options.date_format, errors="coerce", utc=utc)
        require(stamps.notna(), column, f"does not fit date_format={options.date_format!r}")
        return stamps
    if re.fullmatch(r"\d{4}-\d\d-\d\d([T ][\d:.]+)?", column.iloc[0]) and _is_local(column):
        with suppress(ValueError):  # The slower way below finds the cell to blame.
            if not (stamps := pd.to_datetime(column, format="ISO8601")).hasnans:
                return stamps
    blocks = [_split(column.iloc[i : i + 100_000]) for i in range(0, len(column), 100_000)]
    parts = pd.concat(blocks)
    zoned = parts["zoned"].iloc[0]
    require(parts["zoned"] == zoned, column, "and the first stamp do not both have a UTC offset")
    stamps = _dates(parts["date"], column, options.dayfirst) + parts["time"]
    return (stamps.dt.tz_localize("UTC") if zoned else stamps).rename(column.name)


def from_numbers(column: pd.Series) -> pd.Series:
    """Stamps from 20240301, Unix time or a spreadsheet's day count; else the numbers."""
    if column.dtype.kind == "M":
        return column
    low, high = column.min(), column.max()
    whole = (column % 1 == 0).all()
    for digits, form in ((6, "%Y%m"), (8, "%Y%m%d"), (10, "%Y%m%d%H"), (12, "%Y%m%d%H%M")):
        if whole and 1800 <= low / 10 ** (digits - 4) <= high / 10 ** (digits - 4) < 2200:
            stamps = pd.to_datetime(
                column.astype("int64").astype(str), format=form, errors="coerce"
            )
            if stamps.notna().all():
                return stamps
    for unit, scale in (("s", 1), ("ms", 1e3), ("us", 1e6), ("ns", 1e9)):
        if 3e8 <= low / scale <= high / scale < 4e9:
            return pd.to_datetime(column, unit=unit, utc=True)
    if 20_000 <= low <= high < 80_000 and (not whole or "dat" in column.name.lower()):
        return pd.to_datetime(column, unit="D", origin="1899-12-30").dt.round("s")
    return column.astype("int64") if whole else column


def localize(stamps: pd.Series, options: Options) -> pd.Series:
    stamps = stamps.dt.as_unit("us")
    if not options.timezone:
        return stamps
    if stamps.dt.tz is not None:
        return stamps.dt.tz_convert(options.timezone)
    # When clocks go back, the earlier of two equal stamps is in summer time.
    summer = ~stamps.duplicated(keep="first" if stamps.iloc[0] <= stamps.iloc[-1] else "last")
    local = stamps.dt.tz_localize(options.timezone, ambiguous=summer.to_numpy(), nonexistent="NaT")
    require(local.notna(), stamps, f"does not exist in timezone={options.timezone!r}")
    return local


def _is_local(column: pd.Series) -> bool:
    """Whether no ISO stamp has an offset. pandas before version 3 accepts a mix of both kinds."""
    text = column.str.cat()
    return "Z" not in text and "+" not in text and text.count("-") <= 2 * len(column)


def _split(column: pd.Series) -> pd.DataFrame:
    """Each stamp's date as text, and its time since that date's midnight, less any offset."""
    matches = (STAMP.fullmatch(cell.strip()) for cell in column.tolist())
    rows = [
        (sys.intern(match["date"]), *_seconds(match["clock"] or "0:00")) if match else (None,) * 3
        for match in matches
    ]
    parts = pd.DataFrame(rows, column.index, ["date", "time", "zoned"])
    require(parts["time"].notna(), column, "is not a stamp; mend it, or pass date_format=")
    return parts.assign(time=pd.to_timedelta(parts["time"], unit="s").dt.round("us"))


@lru_cache(maxsize=2**17)
def _seconds(clock: str) -> tuple[float, bool]:
    match = CLOCK.fullmatch(clock)
    assert match
    hour, minute, second, hours, minutes = (
        float(match[part] or 0) for part in ("hour", "minute", "second", "hours", "minutes")
    )
    if hour > 24 or minute > 59 or second > 60:
        return float("nan"), False
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"].upper() == "PM")
    offset = (3600 * hours + 60 * minutes) * (-1 if match["sign"] == "-" else 1)
    zoned = bool(match["sign"]) or match["zone"] in ("Z", "UTC", "GMT")
    return 3600 * hour + 60 * minute + second - offset, zoned


def _dates(dates: pd.Series, column: pd.Series, dayfirst: bool | None) -> pd.Series:
    """Read all dates by the one format that fits them."""
    distinct = dates.drop_duplicates()
    words = (
        distinct.str.replace(r"(?i)q(\d)", lambda match: f" {3 * int(match[1]) - 2}", regex=True)
        .str.replace(r"([A-Za-z]{3})[A-Za-z]*", r" \1 ", regex=True)
        .str.replace(r"\W+", " ", regex=True)
        .str.strip()
    )
    if dayfirst is None and "." in distinct.iloc[0]:
        dayfirst = True
    orders = {None: DAY_FIRST + MONTH_FIRST, True: DAY_FIRST, False: MONTH_FIRST}[dayfirst]
    if dayfirst is None and "-" in distinct.iloc[0]:
        orders = [*orders, "%y %m %d"]
    readings = {
        form: pd.to_datetime(words, format=form, errors="coerce") for form in FORMATS + orders
    }
    form = max(readings, key=lambda form: readings[form].count())
    best = readings[form]
    require(best.notna(), column, "is not a date like the others; pass dayfirst= or date_format=")
    for other in readings.values():
        if other.notna().all():
            require(other == best, column, "has two readings; pass dayfirst=True or dayfirst=False")
    if "%y" in form and not (best.is_monotonic_increasing or best.is_monotonic_decreasing):
        require(best != best.min(), column, "is out of order, perhaps by a century; write 4 digits")
    return dates.map(best.set_axis(distinct))
