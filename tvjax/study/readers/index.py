"""Find the columns that say when each row happened, and order the rows by them."""

import re
import warnings

import pandas as pd

from .cells import CLOCK, STAMP, first_cell, require, text_columns
from .layout import TIME_NAME
from .options import Options, find_column
from .stamps import from_numbers, localize, parse_stamps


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
    lower = {name.lower(): name for name in numbers}
    counters = [name for name in numbers if TIME_NAME.fullmatch(name) and _is_time(rows[name])]

    if options.index or options.date_format:
        name = find_column(options.index or rows.columns[0], rows.columns)
    elif stamps := _columns_like(STAMP, rows):
        name = stamps[0]
    elif {"year", "month"} <= lower.keys():
        name = lower["year"]
        units = [unit for unit in ("month", "day", "hour", "minute") if unit in lower]
        parts = {"year": rows[name], "day": 1, **{unit: rows.pop(lower[unit]) for unit in units}}
        rows[name] = pd.to_datetime(pd.DataFrame(parts), errors="coerce")
    elif counters or labels in numbers:
        name = min(counters, key=lambda name: name == labels, default=str(labels))
    else:
        return table, None

    column = rows.pop(name)
    require(column.notna(), column, "does not say when; mend the row, or pass index='none'")
    if labels in rows and labels in numbers and rows[labels].mod(1).eq(0).all():
        del rows[labels]
    index = parse_stamps(column, options) if name in texts else from_numbers(column)
    if index.dtype.kind != "M":
        return rows, index
    if index.dt.tz is None and index.equals(index.dt.normalize()):
        if clocks := _columns_like(CLOCK, rows):
            joined = index.dt.strftime("%Y-%m-%d ") + rows.pop(clocks[0]).fillna("?").str.strip()
            index = parse_stamps(joined.rename(name), Options())
        elif not index.is_unique and lower.get("hour") in rows:
            hours = rows.pop(lower["hour"])
            require(hours.between(0, 24), hours, "is not an hour")
            index = (index + pd.to_timedelta(hours, unit="h")).rename(name)
    return rows, localize(index, options)


def in_time_order(table: pd.DataFrame, index: pd.Series | None, options: Options) -> pd.DataFrame:
    if index is None:
        first = table.iloc[:, 0]
        counts = len(first) > 9 and first.iloc[0] in (0, 1) and first.diff().iloc[1:].eq(1).all()
        if counts and not options.index:
            warnings.warn(
                f"column {first.name!r} counts the rows and is read as a series; "
                f"pass index={first.name!r} if it is not one",
                stacklevel=2,
            )
        return table.reset_index(drop=True)
    zone = "timezone if clocks went back, or " if index.dtype.kind == "M" else ""
    require(
        ~index.duplicated(),
        index,
        f"occurs twice; give each series its own column, or pass {zone}index='none'",
    )
    table = table.set_axis(pd.Index(index.rename(None))).sort_index()
    return table.reset_index(drop=True) if index.dtype.kind == "f" else table


def _columns_like(pattern: re.Pattern[str], table: pd.DataFrame) -> list[str]:
    return [name for name in text_columns(table) if pattern.fullmatch(first_cell(table[name]))]


def _is_time(column: pd.Series) -> bool:
    """Whether numbers order the rows. A series that is merely called "time" does not."""
    column = column.dropna()
    if column.empty or column.dtype.kind == "b":
        return False
    ordered = column.is_monotonic_increasing or column.is_monotonic_decreasing
    return (ordered and column.iloc[0] != column.iloc[-1]) or from_numbers(column).dtype.kind == "M"
