"""Read a delimited table: check each row's shape, parse with pandas, convert what it left."""

import io
import re
import warnings
from array import array
from collections.abc import Sequence

import numpy as np
import pandas as pd

from .cells import STAMP, first_cell, is_value, leave_out, require, text_columns, unique_names
from .conversion import decimal_of, late_decimal, to_numbers
from .index import in_time_order, take_index
from .layout import COMMENT, Layout, filled, find_layout, records, split
from .long import naming_column
from .options import Options, find_columns

ROW_LABELS = ("", "#", "row", "index", "idx", "unnamed: 0")
COUNTERS = ("no", "no.", "nr", "nr.", "id", "rownames")
FOOTER = re.compile(r"(?i)(grand|totals?|sum|summe|gesamt|mean|average|min|max|source|notes?)\b")


def read_table(text: io.BytesIO, options: Options) -> pd.DataFrame:
    layout = find_layout(text, options)
    decimal = options.decimal or decimal_of(cell for row in layout.sample for cell in row.cells)
    table = _parse(text, layout, decimal, options)
    keys = options.by_columns(table.columns)
    names = pd.Series(map(" ".join, table[keys].to_numpy()), table.index) if keys else None
    table = table.drop(columns=keys + find_columns(options.drop, table.columns))
    decimal = decimal or late_decimal(table)

    for name in text_columns(table):
        if not (options.date_format and name == (options.index or table.columns[0])):
            table[name] = to_numbers(table[name], decimal, options)
    table, index = take_index(table, _row_labels(table, layout), options)
    if index is not None and not options.by and (key := naming_column(table, index)):
        names = table.pop(key)
    texts = [f"{name!r} ({first_cell(table.pop(name))[:20]!r})" for name in text_columns(table)]
    leave_out("text (if one names series, give it to the option by)", texts)
    if table.empty:
        raise ValueError("no column holds a series of numbers")

    table = table.astype("float64")
    for name in table.columns[np.isinf(table).any()]:
        advice = options.gap_advice("inf,-inf")
        require(~np.isinf(table[name]), table[name], f"is infinite; {advice}")
    if index is not None:
        return in_time_order(table, index, names, options.timezone)
    if keys:
        raise ValueError("a long table needs a column that orders its rows; pass index= with it")
    return table.reset_index(drop=True)


def _row_labels(table: pd.DataFrame, layout: Layout) -> str | None:
    """The column that only numbers the rows: one that is named so, or a first without a name."""
    name = unique_names(layout.names)[0]
    if any(layout.names) and layout.names[0].lower() in ROW_LABELS:
        return name
    name = next((n for n in table if n.lower() in COUNTERS), "" if layout.names[0] else name)
    if name not in table or table[name].dtype.kind not in "if" or table.shape[1] < 2:
        return None
    steps = table[name].dropna().diff().iloc[1:]
    counts = steps.abs().eq(1).all() and abs(steps.sum()) > 8 and table[name].min() in (0, 1)
    return name if counts or (name.lower() in COUNTERS and steps.ge(1).all()) else None


def _parse(text: io.BytesIO, layout: Layout, decimal: str | None, options: Options) -> pd.DataFrame:
    """The table's cells, indexed by line number."""
    _cut_footer(text, layout, options)
    body, lines = _checked_body(text, layout)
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
            # A name NA is no gap.
            converters=dict.fromkeys(options.by_columns(names), "{} ".format),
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


def _checked_body(text: io.BytesIO, layout: Layout) -> tuple[io.BytesIO, Sequence[int]]:
    """The data rows and their line numbers. pandas would pad a short row without a word."""
    sep, width, start = layout.sep, len(layout.names), layout.sample[0].line
    body, lines = io.BytesIO(), array("i")
    for line, record in records(text):
        if line < start or (record[:1] in "#`" and COMMENT.match(record)):
            continue
        if sep == " " or '"' in record or record.count(sep) + 1 != width:
            count = len(cells := split(record, sep))
            if count != width > 1 and not any(cells):
                continue
            if not filled(cells) <= width <= count <= layout.fields:
                fix = "pass sep=';' if that is a decimal comma" if width == 1 else "mend the line"
                raise ValueError(
                    f"line {line}: expected {width} fields, found {count} in {record[:60]!r}; {fix}"
                )
            record = record.rsplit(sep, count - width)[0]
        body.write(f"{record}\n".encode())
        lines.append(line)
    text.close()
    body.seek(0)
    return body, lines


def _cut_footer(text: io.BytesIO, layout: Layout, options: Options) -> None:
    """Drop totals, notes and empty rows from the end."""
    data = text.getvalue()
    end, footers = len(data), list[str]()
    while (start := data.rfind(b"\n", 0, end) + 1) and not data.count(b'"', start, end) % 2:
        record = data[start:end].decode()
        cells = split(record, layout.sep)
        if any(cells) and not COMMENT.match(record):
            words = not any(map(is_value, cells)) and not options.gaps.issuperset(cells)
            dated = len(cells) == len(layout.names) and any(map(STAMP.fullmatch, cells))
            if (dated or not FOOTER.match(cells[0])) and not (words and len(layout.names) > 1):
                break
            footers.insert(0, repr(record[:40]))
        elif record == '""':  # How pandas writes a gap in a single column.
            break
        end = start - 1
    leave_out("a footer", footers)
    del data  # Or truncating would copy it.
    text.truncate(end + 1)
