"""Read a delimited table: check each row's shape, parse with pandas, convert what it left."""

import io
import re
import warnings
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice, repeat

import numpy as np
import pandas as pd

from .cells import (
    CLOCK,
    STAMP,
    decimal_marks,
    first_cell,
    is_value,
    number,
    require,
    text_columns,
    unique_names,
)
from .index import in_time_order, take_index
from .layout import COMMENT, Layout, filled, find_layout, records, split
from .options import Options

ROW_LABELS = ("", "#", "row", "index", "idx", "unnamed: 0")
FOOTER = re.compile(
    r"(grand )?(totals?|sum|summe|gesamt|mean|average|min|max|source|notes?)\b", re.I
)


def read_table(text: io.BytesIO, options: Options) -> pd.DataFrame:
    layout = find_layout(text, options)
    decimal = options.decimal or _decimal(cell for row in layout.sample for cell in row.cells)
    table = _parse(text, layout, decimal, options)
    table = table.drop(columns=options.dropped(table.columns))
    decimal = decimal or _late_decimal(table)

    for name in text_columns(table):
        if not (options.date_format and name == (options.index or table.columns[0])):
            table[name] = _numbers(table[name], decimal, options)
    labelled = any(layout.names) and layout.names[0].lower() in ROW_LABELS
    table, index = take_index(table, unique_names(layout.names)[0] if labelled else None, options)
    for name in text_columns(table):
        first = first_cell(table.pop(name))[:40]
        warnings.warn(f"column {name!r} is left out as text, such as {first!r}", stacklevel=2)
    if table.empty:
        raise ValueError("no column holds a series; pass sep= or index= if one was misjudged")

    table = table.astype("float64")
    for name in table.columns[np.isinf(table).any()]:
        require(~np.isinf(table[name]), table[name], "is infinite; pass missing='inf,-inf'")
    return in_time_order(table, index, options)


def _parse(text: io.BytesIO, layout: Layout, decimal: str | None, options: Options) -> pd.DataFrame:
    """The table's cells, indexed by line number."""
    _cut_footer(text, layout, options)
    body, lines = _regular_body(text, layout) or _checked_body(text, layout)
    names = unique_names(layout.names)
    # Semicolons and tabs are common where 1.234 is a thousand. Until some cell settles it,
    # a mark that no file uses makes pandas leave such cells as text.
    undecided = "\x01" if layout.sep in ";\t" else "."
    with body, warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        table = pd.read_csv(
            body,
            sep=r"\s+" if layout.sep == " " else layout.sep,
            names=names,
            index_col=False,
            dtype={options.index or names[0]: str} if options.date_format else None,
            decimal=decimal or undecided,
            na_values=options.gaps,
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        )
    if len(table) != len(lines):
        raise ValueError("quotes do not pair up, so rows run together")
    unnamed = [name for name, given in zip(names, layout.names, strict=True) if not given]
    margins = [name for name in unnamed if table[name].isna().all()]
    return table.drop(columns=margins).set_axis(pd.Index(lines))


def _regular_body(text: io.BytesIO, layout: Layout) -> tuple[io.BytesIO, Sequence[int]] | None:
    """A fast `_checked_body` for the usual file, in which every line is a full, plain row."""
    start = layout.sample[0].line
    text.seek(0)
    offset = sum(map(len, islice(text, start - 1)))
    if any(text.getvalue().find(mark, offset) >= 0 for mark in b'"#`'):
        return None
    if layout.sep == " ":
        counts, full = Counter(map(len, map(bytes.split, text))), len(layout.names)
    else:
        counts = Counter(map(bytes.count, text, repeat(ord(layout.sep))))
        full = len(layout.names) - 1
    text.seek(offset)
    return (text, range(start, start + counts[full])) if list(counts) == [full] else None


def _checked_body(text: io.BytesIO, layout: Layout) -> tuple[io.BytesIO, Sequence[int]]:
    """The data rows and their line numbers. pandas would pad a short row without a word."""
    sep, width, start = layout.sep, len(layout.names), layout.sample[0].line
    body, lines = io.BytesIO(), array("i")
    for line, record in records(text):
        if line < start or (record[:1] in "#`" and COMMENT.match(record)):
            continue
        if sep == " " and '"' not in record:
            count = len(record.split())
        else:
            count = record.count(sep) + 1 if '"' not in record else len(split(record, sep))
        if count != width:
            cells = split(record, sep)
            if width > 1 and not any(cells):
                continue
            if not filled(cells) <= width <= len(cells) <= layout.fields:
                raise ValueError(
                    f"line {line}: expected {width} fields, found {count} in {record[:60]!r}; "
                    "mend the line, or pass sep= or header= (0 for none) if they were misjudged"
                )
            record = record.rsplit(sep, len(cells) - width)[0]
        body.write(f"{record}\n".encode())
        lines.append(line)
    text.close()
    body.seek(0)
    return body, lines


def _cut_footer(text: io.BytesIO, layout: Layout, options: Options) -> None:
    """Drop totals, notes and empty rows from the end."""
    data = text.getvalue()
    end = len(data)
    while (start := data.rfind(b"\n", 0, end) + 1) and not data.count(b'"', start, end) % 2:
        record = data[start:end].decode()
        cells = split(record, layout.sep)
        if any(cells) and not COMMENT.match(record):
            words = not any(map(is_value, cells)) and not options.gaps.issuperset(cells)
            if not FOOTER.match(cells[0]) and not (words and len(layout.names) > 1):
                break
            warnings.warn(f"the footer {record[:60]!r} is left out", stacklevel=2)
        elif record == '""':  # How pandas writes a gap in a single column.
            break
        end = start - 1
    del data  # Or truncating would copy it.
    text.truncate(end + 1)


def _decimal(cells: Iterable[str]) -> str | None:
    """The decimal mark of the first cell that allows only one."""
    return next((marks[0] for marks in map(decimal_marks, cells) if len(marks) == 1), None)


def _late_decimal(table: pd.DataFrame) -> str:
    """Settle the decimal mark by the whole table, if its first rows could not."""
    doubt = None
    for name in text_columns(table):
        for line, cell in table[name].dropna().drop_duplicates().items():
            if isinstance(cell, str):
                if STAMP.fullmatch(cell):
                    break
                if len(marks := decimal_marks(cell)) == 1:
                    return marks[0]
                if marks and not doubt and number(cell, ".") != number(cell, ","):
                    doubt = f"line {line}: {cell!r} in column {name!r} has two readings"
    if doubt:
        raise ValueError(f"{doubt}; pass decimal='.' or decimal=','")
    return "."


def _numbers(column: pd.Series, decimal: str, options: Options) -> pd.Series:
    """Convert a column that pandas left as text, unless it holds stamps or only words."""
    first = first_cell(column)
    if STAMP.fullmatch(first) or CLOCK.fullmatch(first):
        return column
    cells = [cell for cell in column.dropna().unique() if str(cell).strip() not in options.gaps]
    values = {c: number(c, decimal) if isinstance(c, str) else float(c) for c in cells}
    words = [cell for cell, value in values.items() if np.isnan(value)]
    if not words:
        return column.map(values).astype("float64")
    if len(words) == len(values) and not re.match(r"\W{0,2}\d", words[0]):
        return column
    word, fix = words[0], f"missing={words[0][:40]!r}"
    if marks := decimal_marks(word):
        fix = f"decimal={marks[0]!r}"
    elif len(words) == len(values):
        fix = "date_format and index if it holds stamps,"
    raise ValueError(
        f"line {(column == word).idxmax()}: {word[:40]!r} in column {column.name!r} is not a "
        f"number; pass {fix} or drop={column.name!r}"
    )
