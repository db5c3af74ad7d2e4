"""The options with which every command reads a file of time series."""

import argparse
import re
from pathlib import Path
from typing import Any

import pandas as pd

from tvjax.cli.arguments import given
from tvjax.data.readers import read_series

READING = {
    "sep": "the character between fields, or tab or space",
    "decimal": "the decimal mark",
    "header": "the line of the column names, or 0 for none",
    "index": "the column that orders the rows, or none",
    "by": "in a long table, the columns that name each row's series, or none",
    "dayfirst": "whether 01/02/2024 is in February",
    "date_format": "the stamps' strptime format",
    "timezone": "the zone of local stamps",
    "missing": "more values that mark a gap, separated by commas",
    "drop": "columns to leave out, separated by commas",
    "encoding": "the encoding, if not UTF-8, UTF-16 or cp1252",
}


def add_reading(command: argparse.ArgumentParser) -> None:
    """Add the options in `READING`."""
    group = command.add_argument_group("reading a file, where it is ambiguous")
    kinds: dict[str, Any] = {
        "header": {"type": int},
        "dayfirst": {"action": argparse.BooleanOptionalAction},
    }
    for name, text in READING.items():
        group.add_argument(f"--{name.replace('_', '-')}", help=text, **kinds.get(name, {}))


def read(path: str | Path, args: argparse.Namespace) -> pd.DataFrame:
    """`read_series`, with the options in its messages spelled as on the command line."""

    def as_flag(match: re.Match[str]) -> str:
        flag = match[1].replace("_", "-")
        if match[2]:
            return f"--{flag}" if match[2] == "True" else f"--no-{flag}"
        # After a space, a value that starts with a minus would be taken for another flag.
        return f"--{flag}" + ("" if not match[3] else "=" if match[3].startswith("'-") else " ")

    try:
        return read_series(path, **given(args, READING))
    except ValueError as error:
        pattern = rf"(?<![\w/'])({'|'.join(READING)})=(?:(True|False)|(?=(\S+))|)"
        raise ValueError(re.sub(pattern, as_flag, str(error))) from None
