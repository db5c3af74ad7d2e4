"""Turn a column of dates, in text or in numbers, into stamps."""

import re

import pandas as pd

from .cells import CLOCK, STAMP, require
from .options import Options

FORMATS = ["%Y %m %d", "%Y%m%d", "%Y %m", "%m %Y", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %Y"]
DAY_FIRST, MONTH_FIRST = ["%d %m %Y", "%d %m %y"], ["%m %d %Y", "%m %d %y"]
FORMAT_ADVICE = "mend it, or pass index={!r} with a date_format= that fits all"
SECOND = pd.Timedelta(seconds=1).as_unit("us")


def parse_stamps(column: pd.Series, options: Options) -> pd.Series:
    """Stamps from text: in UTC if they carry offsets, and otherwise as the clock read."""
    column = column.astype(str)
    if options.date_format:
        utc = "%z" in options.date_format.lower()
        stamps = pd.to_datetime(column, format=options.date_format, errors="coerce", utc=utc)
        require(stamps.notna(), column, f"does not fit date_format={options.date_format!r}")
        return stamps
    text = column.str.cat()  # pandas before version 3 would take offsets on only some stamps.
    iso = text[4:5] == "-" and sum(map(text.count, "Z+-")) == 2 * len(column)
    if iso and not (stamps := pd.to_datetime(column, format="ISO8601", errors="coerce")).hasnans:
        return stamps
    parts = pd.concat(_split(column.iloc[i : i + 100_000]) for i in range(0, len(column), 100_000))
    require(parts["time"].notna(), column, f"is not a stamp; {FORMAT_ADVICE.format(column.name)}")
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
    if 20_000 <= low <= high < 80_000 and (not whole or re.search("(?i)dat|^ds$", column.name)):
        return pd.to_datetime(column, unit="D", origin="1899-12-30").dt.round("s")
    return column.astype("int64") if whole else column


def localize(stamps: pd.Series, names: pd.Series, zone: str | None) -> pd.Series:
    """The stamps in the zone, with NaT for times that it skips. `names` tells series apart."""
    stamps = stamps.dt.as_unit("us")
    if not zone or stamps.dt.tz is not None:
        return stamps.dt.tz_convert(zone) if zone else stamps
    # When clocks go back, the earlier of two equal stamps is in summer time.
    keep = "first" if stamps.iloc[0] <= stamps.iloc[-1] else "last"
    summer = ~repeated(stamps, names, keep).to_numpy()
    starts = stamps.dt.tz_localize(zone, ambiguous=summer, nonexistent="NaT")
    # A stamp that marks the end of its period is on the clock of the second before it.
    ends = (stamps - SECOND).dt.tz_localize(zone, ambiguous=summer, nonexistent="NaT") + SECOND
    return min(starts, ends, key=lambda local: (local.isna() | repeated(local, names)).sum())


def repeated(stamps: pd.Series, names: pd.Series, keep: str = "first") -> pd.Series:
    return pd.DataFrame({"stamp": stamps, "name": names}).duplicated(keep=keep)


def _split(column: pd.Series) -> pd.DataFrame:
    """Each stamp's date as text, and its time since that date's midnight, less any offset."""
    matches = (STAMP.fullmatch(cell.strip()) for cell in column.tolist())
    halves = [(m["date"], m["clock"] or "0:00") if m else ("", "") for m in matches]
    stamps = pd.DataFrame(halves, column.index, ["date", "clock"])
    parts = stamps["clock"].drop_duplicates().str.extract(f"^(?P<clock>{CLOCK.pattern})$", re.I)
    hour, minute = parts["hour"].astype(float), parts["minute"].astype(float)
    second, hours, minutes = parts[["second", "hours", "minutes"]].astype(float).fillna(0).T.values
    hour = hour.where((hour <= 24) & (minute < 60) & (second <= 60))
    hour = (hour % 12 + parts["half"].str.upper().map({"AM": 0, "PM": 12})).fillna(hour)
    offset = (60 * hours + minutes) * (1 - 2 * (parts["sign"] == "-"))
    parts["time"] = pd.to_timedelta(60 * (60 * hour + minute - offset) + second, "s").dt.round("us")
    parts["zoned"] = parts["sign"].notna() | parts["zone"].isin(["Z", "UTC", "GMT"])
    return stamps.join(parts.set_index("clock")[["time", "zoned"]], "clock").drop(columns="clock")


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
    require(best.notna(), column, f"is no date like the rest; {FORMAT_ADVICE.format(column.name)}")
    for other in readings.values():
        if other.notna().all():
            require(other == best, column, "has two readings; pass dayfirst=True or dayfirst=False")
    if "%y" in form and not (best.is_monotonic_increasing or best.is_monotonic_decreasing):
        require(best != best.min(), column, "is out of order, perhaps by a century; write 4 digits")
    return dates.map(best.set_axis(distinct))
