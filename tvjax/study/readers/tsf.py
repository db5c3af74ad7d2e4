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
from .options import Options

MAX_CELLS = 2**29
SECONDS = {
    "4_seconds": 4,
    "minutely": 60,
    "10_minutes": 600,
    "15_minutes": 900,
    "half_hourly": 1800,
    "hourly": 3600,
    "daily": 86400,
    "weekly": 604800,
}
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
    table = _align(series, starts, frequency).set_axis(unique_names(names), axis=1)
    return table.drop(columns=options.dropped(table.columns))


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
                if frequency not in (known := [*SECONDS, *MONTHS]):
                    raise ValueError(f"line {line}: frequency {frequency!r} is not among {known}")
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
            raise ValueError(f"value {place} is {cell[:40]!r}; a gap is '?' or named in missing")
    return values


def _align(series: list[np.ndarray], starts: list[datetime], frequency: str) -> pd.DataFrame:
    if starts and frequency:
        spans = [(start, len(values)) for start, values in zip(starts, series, strict=True)]
        stamps = {span: _stamps(*span, frequency) for span in set(spans)}
        index = pd.DatetimeIndex(np.unique(np.concatenate(list(stamps.values()))))
        rows = [index.to_numpy().searchsorted(stamps[span]) for span in spans]
    else:
        index = pd.RangeIndex(max(map(len, series)))
        rows = [slice(len(values)) for values in series]
    if len(index) * len(series) > MAX_CELLS:
        raise ValueError(
            f"{len(series)} series over {len(index)} rows are past the limit of {MAX_CELLS:,} cells"
        )
    table = np.full((len(series), len(index)), np.nan)
    for column, where, values in zip(table, rows, series, strict=True):
        column[where] = values
    return pd.DataFrame(table.T, index, copy=False)


def _stamps(start: datetime, count: int, frequency: str) -> np.ndarray:
    first, steps = np.datetime64(start, "us"), np.arange(count)
    if frequency in SECONDS:
        return first + steps * np.timedelta64(SECONDS[frequency], "s")
    months = first.astype("M8[M]") + (steps * MONTHS[frequency]).astype("m8[M]")
    last_days = months + np.timedelta64(1, "M") - np.timedelta64(1, "D")
    days = np.minimum(months + np.timedelta64(start.day - 1, "D"), last_days)
    return days + (first - first.astype("M8[D]"))
