"""Settle a table's decimal mark, and convert the columns that pandas left as text."""

import re
from collections.abc import Iterable

import pandas as pd

from .cells import CLOCK, STAMP, decimal_marks, first_cell, number, require, text_columns
from .options import Options

# Digits and at most one word, as in a number with its unit, or a date in another language.
QUANTITY = re.compile(r"\W{0,2}\d[\d\W]*(?:[^\d\W]+[\d\W]*)?")


def decimal_of(cells: Iterable[str]) -> str | None:
    """The decimal mark of the first cell that allows only one."""
    return next((marks[0] for marks in map(decimal_marks, cells) if len(marks) == 1), None)


def late_decimal(table: pd.DataFrame) -> str:
    """Settle the decimal mark by the whole table, if its first rows could not."""
    names = [name for name in text_columns(table) if not STAMP.fullmatch(first_cell(table[name]))]
    columns = [table[name].dropna().drop_duplicates().astype(str) for name in names]
    if mark := decimal_of(cell for column in columns for cell in column):
        return mark
    for column in columns:
        doubtful = column.map(lambda cell: abs(number(cell, ".") - number(cell, ",")) > 0)
        require(~doubtful, column, "has two readings; pass decimal='.' or decimal=','")
    return "."


def to_numbers(column: pd.Series, decimal: str, options: Options) -> pd.Series:
    """The column's numbers, unless it holds stamps or only words."""
    if STAMP.fullmatch(first := first_cell(column)) or CLOCK.fullmatch(first):
        return column
    cells = [cell for cell in column.dropna().unique() if str(cell).strip() not in options.gaps]
    values = {c: number(c, decimal) if isinstance(c, str) else float(c) for c in cells}
    if words := [cell for cell, value in values.items() if pd.isna(value)]:
        name, every = column.name, len(words) == len(values)
        fix = options.gap_advice(words[0])
        if decimal_marks(words[0]):
            fix = f"the decimal mark is {decimal!r}, so mend it"
        elif name.lower().endswith("_id") or (every and not all(map(QUANTITY.fullmatch, words))):
            return column
        elif every:
            fix = f"pass index={name!r} with a date_format= for a stamp, or by={name!r} for a name"
        require(column != words[0], column, f"is not a number; {fix}; drop={name!r} omits it")
    return column.map(values).astype("float64")
