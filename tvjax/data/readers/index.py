"""Find the columns that say when each row happened, and order the rows by them."""

import re
from unicodedata import normalize

import pandas as pd

from .cells import CLOCK, STAMP, first_cell, require, text_columns
from .layout import TIME_NAME
from .long import ID_NAME, widen
from .options import Options, find_columns
from .stamps import from_numbers, localize, parse_stamps, repeated


def take_index(
    table: pd.DataFrame, labels: str | None, options: Options
) -> tuple[pd.DataFrame, pd.Series | None]:
    """Split off the index, if the table has one. The column `labels` may hold row numbers."""
    used = table.notna().any(axis=1)
    if options.index == "none" or not used.any():
        return table, None
    rows = (table if used.all() else table.loc[used]).copy(deep=False)
    texts = text_columns(rows)
    numbers = [name for name in rows.columns if name not in texts]
    clocks = _columns_like(CLOCK, rows)
    lower = {name.lower(): name for name in numbers}
    counters = [name for name in numbers if TIME_NAME.fullmatch(name) and _is_time(rows, name)]

    if options.index or options.date_format:
        name = [*find_columns(options.index or "", rows.columns), rows.columns[0]][0]
    elif stamps := _columns_like(STAMP, rows):
        name = min(stamps, key=lambda name: name in clocks)  # 09.30.00 looks like either.
    elif {"year", "month"} <= lower.keys():
        units = [unit for unit in ("year", "month", "day", "hour", "minute") if unit in lower]
        name, parts = "/".join(units), {"day": 1} | {unit: rows.pop(lower[unit]) for unit in units}
        rows[name] = pd.to_datetime(pd.DataFrame(parts), errors="coerce")
    elif counters or labels in numbers:
        name = min(counters, key=lambda name: name == labels, default=str(labels))
    else:
        return table, None

    column = rows.pop(name)
    require(column.notna(), column, "does not say when; mend the row, or remove it")
    if labels in rows and labels in numbers and rows[labels].mod(1).eq(0).all():
        del rows[labels]
    index = parse_stamps(column, options) if name in texts else from_numbers(column)
    if index.dtype.kind == "M" and index.dt.tz is None and index.equals(index.dt.normalize()):
        dates = _columns_like(STAMP, rows) if index.is_unique else []
        if clocks := [clock for clock in clocks if clock in rows and clock not in dates]:
            joined = index.dt.strftime("%Y-%m-%d ") + rows.pop(clocks[0]).fillna("?").str.strip()
            index = parse_stamps(joined.rename(clocks[0]), Options())
        elif not index.is_unique and lower.get("hour") in rows:
            hours = rows.pop(lower["hour"])
            require(hours.between(0, 24), hours, "is not an hour")
            index = (index + pd.to_timedelta(hours, unit="h")).rename(name)
    return rows, index


def in_time_order(
    table: pd.DataFrame, index: pd.Series, names: pd.Series | None, zone: str | None
) -> pd.DataFrame:
    """The table with a row for each stamp. `names` gives the series of a long table's rows."""
    keys, stamps = pd.Series(0, index.index) if names is None else names[index.index], index
    keys = keys.astype("category").map(lambda name: " ".join(normalize("NFC", str(name)).split()))
    if index.dtype.kind == "M":
        stamps = localize(index, keys, zone)
        skipped = stamps.isna() & table.isna().all(axis=1)  # Some files keep the skipped hour.
        require(stamps.notna() | skipped, index, f"does not exist in the zone {zone}")
        table, stamps, keys = table[~skipped], stamps[~skipped], keys[~skipped]
    if (twice := repeated(stamps, keys)).any():
        night = stamps.dtype == "M8[us]" and stamps[twice].dt.hour.isin([1, 2, 3]).all()
        fix = "timezone= if clocks went back" if night else "by= with the columns that name series"
        require(~twice, index, f"occurs twice; remove one of the rows, or pass {fix}")
    if names is not None:
        table = widen(table, stamps, keys)
    else:
        table = table.set_axis(pd.Index(stamps.rename(None))).sort_index()
    return table.reset_index(drop=True) if index.dtype.kind == "f" else table


def _columns_like(pattern: re.Pattern[str], table: pd.DataFrame) -> list[str]:
    return [name for name in text_columns(table) if pattern.fullmatch(first_cell(table[name]))]


def _is_time(rows: pd.DataFrame, name: str) -> bool:
    """Whether numbers order the rows, or those of each series. Their name alone is not enough."""
    column = rows[name].dropna().astype(float)
    keys = [key for key in rows if rows[key].dtype.kind == "O" or ID_NAME.fullmatch(key)]
    steps = [column.diff(), *(column.groupby(rows[key]).diff() for key in keys[:1])]
    ordered = any(step.gt(0).any() != step.lt(0).any() for step in steps)
    return ordered or from_numbers(column).dtype.kind == "M"
