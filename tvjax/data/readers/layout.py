"""Find a table's separator, column names and first row from the top of its file."""

import csv
import io
import re
import statistics
from collections.abc import Iterator
from itertools import dropwhile, pairwise, takewhile
from typing import NamedTuple

from .cells import STAMP, decimal_marks, is_value, leave_out
from .options import Options

MAX_COLUMNS = 50_000
# Spreadsheets write #N/A, #DIV/0! and ##### into cells, so those start no comment.
COMMENT = re.compile(r"```|\"?sep=|#(?!N/A|NV|[A-Z/0]+[!?]|#*[,;\t]|#{3,}$)")
TIME_NAME = re.compile(
    r"(date|datum|time|zeit|date.?time|time.?stamp|epoch|unix.?time|year|month|week|day|hour"
    r"|period|step|round|index|ds|(?-i:t))([ _]?[(\[].*|_(s|ms|utc))?",
    re.I,
)
_TIME_WORD = re.compile(rf"date|time|zeit|\b{TIME_NAME.pattern}\b", re.I)


class Row(NamedTuple):
    line: int
    cells: list[str]


class Layout(NamedTuple):
    sep: str
    names: list[str]  # Blank where the file gives none.
    fields: int  # The most that a row may have, with trailing separators.
    sample: list[Row]  # The first rows of data.


def records(text: io.BytesIO) -> Iterator[tuple[int, str]]:
    """Each record with the number of its first line. A quoted field may span lines."""
    text.seek(0)
    lines = enumerate(map(bytes.decode, text), 1)
    for line, record in lines:
        if '"' in record and record.count('"') % 2 and re.search(r'(^|[,;|\t]) *"[^"]*$', record):
            parts = [record]
            for _, part in lines:
                parts.append(part)
                if part.count('"') % 2:
                    break
            else:
                raise ValueError(f"line {line}: a quote is never closed")
            record = "".join(parts)
        yield line, record.removesuffix("\n")


def split(record: str, sep: str) -> list[str]:
    if sep == " ":
        record = record.replace("\t", " ").strip()
    cells = next(csv.reader([record.replace("\n", " ")], delimiter=sep, skipinitialspace=True))
    return [cell.strip() for cell in cells] or [""]


def filled(cells: list[str]) -> int:
    """The number of cells up to the last that holds something."""
    return next((i for i in range(len(cells), 0, -1) if cells[i - 1]), 0)


def find_layout(text: io.BytesIO, options: Options) -> Layout:
    top = dict(_top(text, options.header or 1))
    declared = re.fullmatch(r'"?sep=(.)"?[,;\s]*', top.get(1, ""))
    comments = {line for line in top if COMMENT.match(top[line]) and line != options.header}
    content = {line: record for line, record in top.items() if line not in comments}
    sep = options.sep or (declared[1] if declared else _separator(list(content.values())))
    if any(record.count(sep) > MAX_COLUMNS for record in content.values()):
        raise ValueError(f"the table is past the limit of {MAX_COLUMNS:,} columns")
    rows = [Row(line, split(record, sep)) for line, record in content.items()]

    typical = _typical(below := rows[1:] if options.header else rows)
    header = rows[0] if options.header else None
    if options.header is None:
        header = _header(rows, typical, options.gaps)
    if header:
        sample = _skip_units([row for row in rows if row.line > header.line], options.gaps)
    else:
        data = [any(map(is_value, c)) or (any(c) and options.gaps.issuperset(c)) for _, c in rows]
        sample = rows[data.index(True) :]
        start = sample[0].line
        if options.header is None and start - 1 in comments:  # As numpy.savetxt writes names.
            cells = split(top[start - 1].removeprefix("#"), sep)
            if len(cells) == len(typical) and top[start - 1].startswith("#"):
                header = Row(start - 1, cells)

    names = header.cells if header else [""] * len(typical)
    used = max(filled(row.cells) for row in below if len(row.cells) == len(typical))
    labelled = re.fullmatch(r"[01]|\d{6}|\d{8}", typical[0]) or STAMP.match(typical[0])
    short = filled(names) == used - 1 and len(names) < len(typical)
    named = _TIME_WORD.search(names[0]) and not re.match(r"\d+[-/:]\d", "".join(typical[1:2]))
    # The extra field may as well be the rest of a number, as in 1,5 or 1,231.5.
    parted = sep == "," and any(map(decimal_marks, map(",".join, pairwise(typical))))
    if short and labelled and not (named or parted):
        names = ["", *names]  # The labels of the rows have no name, nor a field for one.
    width = max(filled(names), min(used, len(names)))
    return Layout(sep, names[:width], max(len(names), len(typical)), sample)


def _top(text: io.BytesIO, start: int) -> Iterator[tuple[int, str]]:
    size = 0
    for line, record in records(text):
        if line >= start:
            yield line, record
            size += len(record)
            if line - start > (500 if size < 200_000 else 20):
                return


def _separator(records: list[str]) -> str:
    """Of the separators that split most rows, a tab, or the one that leaves most in values."""
    records = [record[:500] for record in records if record.strip()][-50:]

    def score(sep: str) -> tuple[bool, bool, int]:
        rows = [row for row in (split(r, sep) for r in records) if any(map(is_value, row))]
        values = sum(len(cell) + 1 for row in rows for cell in row if not cell or is_value(cell))
        splits = 2 * sum(len(row) > 1 for row in rows) > len(rows)
        return splits, splits and sep == "\t", values

    return max("|\t;, ", key=score)


def _typical(rows: list[Row]) -> list[str]:
    """The first of the rows with the usual number of fields that hold the most values."""
    valued = [cells for _, cells in rows if any(map(is_value, cells))]
    if not valued:
        raise ValueError("no row of numbers is near the top; pass sep= or header= if there is one")
    # Titles and metadata start with a word, and may outnumber the rows of a short table.
    valued = [cells for cells in valued if is_value(cells[0])] or valued
    width = statistics.mode(map(len, valued))
    usual = [cells for cells in valued if len(cells) == width]
    return max(usual, key=lambda cells: sum(map(is_value, cells)))


def _header(rows: list[Row], typical: list[str], gaps: set[str]) -> Row | None:
    """The best row of names in the block of text directly above the data."""
    stamps = [i for i, cell in enumerate(typical) if STAMP.fullmatch(cell)]
    columns = stamps[:1] or [i for i, cell in enumerate(typical) if is_value(cell)]

    def is_data(row: Row) -> bool:
        cells = [row.cells[i] for i in columns if i < len(row.cells) and row.cells[i] not in gaps]
        return bool(cells) and is_value(cells[0])

    def merit(row: Row) -> tuple[int, int, bool]:
        names = {cell for cell in row.cells if cell not in gaps and cell[0] not in "(["}
        if (timed := any(map(TIME_NAME.fullmatch, names))) and len(row.cells) == len(typical) - 1:
            names.add("clock time")  # One name may stand over a date and its time of day.
        return -abs(len(names) - len(typical)), sum(not is_value(name) for name in names), timed

    start = next(i for i, row in enumerate(rows) if is_data(row) or row.cells is typical)
    above = dropwhile(lambda row: gaps.issuperset(row.cells), reversed(rows[:start]))
    block = list(takewhile(lambda row: any(row.cells), above))
    if not block:
        return _numeric_header(rows[start:])
    block = [row for row in block if len(row.cells) >= min(len(block[0].cells), len(typical))]
    best, *others = sorted(block, key=merit, reverse=True)
    if others and merit(others[0]) == merit(best):
        raise ValueError(
            f"lines {others[0].line} and {best.line} could both hold the column names; "
            f"pass header={others[0].line} or header={best.line}"
        )
    return best


def _numeric_header(rows: list[Row]) -> Row | None:
    """Catch names that are numbers: pandas' 0, 1, 2, or years or meter numbers."""
    line, cells = rows[0]
    if len(cells) > 2 and all(map(STAMP.fullmatch, cells[1:])):
        raise ValueError(f"line {line}: time runs across the columns; transpose the table")
    counting = [str(i) for i in range(len(cells))]
    labels = cells == ["0"] or (all(map(str.isdigit, cells)) and len(set(cells)) == len(cells) > 1)
    whole = (cell.lstrip("-").isdigit() for row in rows[1:] for cell in row.cells)
    if labels and len(rows) > 1 and (not any(whole) or (cells == counting and len(cells) > 2)):
        raise ValueError(f"line {line}: may be names or data; pass header={line} or header=0")
    return rows[0] if cells == ["", *counting[:-1]] else None


def _skip_units(rows: list[Row], gaps: set[str]) -> list[Row]:
    words = takewhile(lambda row: not any(map(is_value, row.cells)), rows)
    units = [row for row in words if "-" in row.cells or not gaps.issuperset(row.cells)]
    leave_out("units", [f"line {line} {cells[:4]}" for line, cells in units])
    return [row for row in rows if not units or row.line > units[-1].line]
