"""The .tsf format of the Monash forecasting archive."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd

from .cells import number, unique_names
from .long import side_by_side
from .options import Options, find_columns

PERIODS = {"minutely": "1m", "half_hourly": "30m", "hourly": "1h", "daily": "1D", "weekly": "7D"}
COUNTED = re.compile(r"[1-9]\d{0,3}_(second|minute|hour|day)s?")
MONTHS = {"monthly": 1, "quarterly": 3, "yearly": 12}


def is_tsf(text: io.BytesIO) -> bool:
    _, first = next(_lines(text), (0, ""))
    return bool(re.match(r"@(relation|attribute|frequency|horizon|data)\b", first, re.I))


def read_tsf(text: io.BytesIO, options: Options) -> pd.DataFrame:
    """Put the series side by side, aligned by their stamps or else by their first values."""
    if replace(options, missing="", drop="") != Options():
        raise ValueError("only missing, drop and encoding apply to a .tsf file")
    lines = _lines(text)
    kinds, frequency = _header(lines)
    names, starts, series = [], [], []
    for line, content in lines:
        *attributes, values = (field.strip() for field in content.split(":"))
        try:
            if len(attributes) != len(kinds):
                raise ValueError(f"expected {len(kinds)} attributes, found {len(attributes)}")
            first = dict(reversed(list(zip(kinds.values(), attributes, strict=True))))
            named = dict(zip(kinds, attributes, strict=True))
            names.append(named.get("series_name", first.get("string", "")))
            if "date" in first:
                starts.append(datetime.strptime(first["date"], "%Y-%m-%d %H-%M-%S"))
            series.append(_values(values, options))
        except ValueError as error:
            raise ValueError(f"line {line}: {error}") from None
    text.close()
    if not series:
        raise ValueError("no series follows an @data line")
    if not frequency and len(set(starts)) > 1:
        raise ValueError("the series start at different times, and no @frequency aligns them")
    lengths = [len(values) for values in series]
    if starts and frequency:
        stamps = [_stamps(*span, frequency) for span in zip(starts, lengths, strict=True)]
    else:
        stamps = [np.arange(length) for length in lengths]
    owners, index = np.repeat(np.arange(len(series)), lengths), pd.Index(np.concatenate(stamps))
    table = side_by_side(owners, index, np.concatenate(series)[:, None])
    table.columns = unique_names(names)
    return table.drop(columns=find_columns(options.drop, table.columns))


def _lines(text: io.BytesIO) -> Iterator[tuple[int, str]]:
    text.seek(0)
    for line, raw in enumerate(text, 1):
        if (content := raw.decode().strip()) and not content.startswith("#"):
            yield line, content


def _header(lines: Iterator[tuple[int, str]]) -> tuple[dict[str, str], str]:
    kinds: dict[str, str] = {}
    frequency = ""
    for line, content in lines:
        match content.lower().split():
            case ["@data"]:
                break
            case ["@attribute", name, "string" | "numeric" | "date" as kind]:
                kinds[name] = kind
            case ["@frequency", frequency]:
                if frequency not in PERIODS | MONTHS and not COUNTED.fullmatch(frequency):
                    raise ValueError(f"line {line}: frequency {frequency!r} is unknown")
            case [tag, *_] if tag in ("@attribute", "@frequency") or not tag.startswith("@"):
                raise ValueError(f"line {line}: {content[:40]!r} is not valid above @data")
    return kinds, frequency


def _values(text: str, options: Options) -> np.ndarray:
    with suppress(ValueError):  # The slower way below finds the cell to blame.
        values = np.array(text.replace("?", "nan").split(","), dtype=float)
        if not options.missing and not np.isinf(values).any():
            return values
    cells = [cell.strip() for cell in text.split(",")]
    values = np.array([np.nan if cell in options.gaps else number(cell, ".") for cell in cells])
    for place, (cell, value) in enumerate(zip(cells, values, strict=True), 1):
        if not cell or (cell not in options.gaps and not np.isfinite(value)):
            fix = f"pass missing={cell[:40]!r}" if cell else "write ?"
            raise ValueError(f"value {place} is {cell[:40]!r}; {fix} if it is a gap")
    return values


def _stamps(start: datetime, count: int, frequency: str) -> np.ndarray:
    first, steps = np.datetime64(start, "us"), np.arange(count)
    if frequency not in MONTHS:
        period = pd.Timedelta(PERIODS.get(frequency, frequency.replace("_", " ")))
        return first + steps * period.as_unit("us").to_timedelta64()
    months = first.astype("M8[M]") + (steps * MONTHS[frequency]).astype("m8[M]")
    last = months + np.timedelta64(1, "M") - np.timedelta64(1, "D")
    days = np.minimum(months + np.timedelta64(start.day - 1, "D"), last)
    return days + (first - first.astype("M8[D]"))
