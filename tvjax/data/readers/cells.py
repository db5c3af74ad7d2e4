"""What a cell's text can mean, and how to point at one that means nothing."""

import math
import re
import warnings
from collections.abc import Iterable

import pandas as pd

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d{4}[-/]\d\d?|\d\d?[-/]\d{4}|\d{4}[- ]?Q[1-4]|\d{8}(?=[T ])"
    rf"|(?:\d\d?\.?[-/ ]?)?{_MONTH}[-/ ]?(?:\d\d?,?[-/ ])?(?:\d\d){{1,2}}"
)
CLOCK = re.compile(
    r"(?P<hour>\d\d?)(?::|\.(?=\d\d\.\d\d\b))(?P<minute>\d\d)(?:[:.](?P<second>\d\d(?:\.\d+)?))?"
    r" ?(?P<half>[AP]M)? ?\(?(?P<zone>[A-Z]{1,5})?\)?"
    r"(?: ?(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?"
    r"(?: [-\u2013] \d[\w./:+() -]+)?",  # The end of an interval, which its start stands for.
    re.I,
)
STAMP = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?P<date>{_DATE})(?:,?[T_ ] *(?P<clock>{CLOCK.pattern}))?",
    re.I,
)
_NUMBERS = {
    decimal: re.compile(
        rf"[+-]?(?=[{decimal}]?\d)(?:\d*|[1-9]\d{{0,2}}(?:[{group}'\u2019\s]\d{{3}})+)"
        rf"(?:[{decimal}]\d+|\.)?(?:[eE][+-]?\d+)?"
    )
    for decimal, group in (".,", ",.")
}
_SYMBOLS = str.maketrans("\N{MINUS SIGN}\N{FULLWIDTH FULL STOP}", "-.", "$€£¥")


def number(cell: str, decimal: str) -> float:
    """The cell's value, or NaN. Digits group in threes only, so "1,5" is never 15."""
    # Accountants write a minus as (5) or 5-.
    cell = re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", cell.translate(_SYMBOLS).strip())
    if not _NUMBERS[decimal].fullmatch(cell):
        return math.nan
    return float(re.sub(rf"[^\deE{decimal}+-]", "", cell).replace(",", "."))


def decimal_marks(cell: str) -> list[str]:
    """The decimal marks with which the cell is a number."""
    return [mark for mark in _NUMBERS if not math.isnan(number(cell, mark))]


def is_value(cell: str) -> bool:
    return bool(decimal_marks(cell) or STAMP.fullmatch(cell) or CLOCK.fullmatch(cell))


def unique_names(cells: Iterable[str]) -> list[str]:
    """Name a blank cell by its position, from 1, and add the position to a repeated name."""
    names: dict[str, None] = {}
    for position, cell in enumerate(cells, 1):
        name = " ".join(cell.split()) or f"column_{position}"
        while name in names:
            name = f"{name} ({position})"
        names[name] = None
    return list(names)


def text_columns(table: pd.DataFrame) -> list[str]:
    return [name for name, dtype in table.dtypes.items() if dtype.kind == "O"]


def first_cell(column: pd.Series) -> str:
    return next((str(cell).strip() for cell in column if pd.notna(cell)), "")


def require(good: pd.Series, column: pd.Series, problem: str) -> None:
    """Blame the first cell that is not good. Both are indexed by line number."""
    if not good.all():
        line = good.idxmin()
        cell = "" if pd.isna(column[line]) else str(column[line])[:40]
        raise ValueError(f"line {line}: {cell!r} in column {column.name!r} {problem}")


def leave_out(what: str, parts: list[str]) -> None:
    """One warning for all the parts of a kind."""
    if parts:
        more = f" and {len(parts) - 3} more" if len(parts) > 3 else ""
        warnings.warn(f"left out as {what}: {', '.join(parts[:3])}{more}", stacklevel=2)
