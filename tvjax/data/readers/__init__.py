"""Read time series from files as people save them."""

import csv
import os
import re
from pathlib import Path

import pandas as pd

from .options import Options
from .table import read_table
from .text import load_text
from .tsf import is_tsf, read_tsf


def read_series(
    path: str | os.PathLike[str],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    index: str | None = None,
    by: str | None = None,
    dayfirst: bool | None = None,
    date_format: str | None = None,
    timezone: str | None = None,
    missing: str = "",
    drop: str = "",
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read a Monash .tsf file or a text table, plain or in gzip or zip, of up to 1 GiB unpacked.

    The file decides every option left out. Where it cannot, the error names the one to pass.

    Under a name such as `time`, numbers like 20240301, Unix times and spreadsheet day counts become
    stamps. An interval stands for its start. A header may be one name short, unless its first name
    is that of stamps. A long table with several columns of values gets names such as `a low`. Where
    no stamp repeats in one, its names are only found under a header such as `unique_id` or
    `symbol`. The series of a .tsf file are aligned by their starts, and of the options only
    `missing`, `drop` and `encoding` apply to it.

    Args:
        path: The file.
        sep: The character between fields, or "tab" or "space".
        decimal: The decimal mark, "." or ",". The other one may then group thousands.
        header: The line that holds the column names, from 1, or 0 if none does.
        index: The column that orders the rows, or "none" to keep the file's order.
        by: In a long table, the columns that name each row's series, or "none".
        dayfirst: Whether 01/02/2024 is in February.
        date_format: The stamps' `strptime` format.
        timezone: The zone of local stamps, such as "Europe/Berlin".
        missing: More values that mark a gap, separated by commas.
        drop: Columns to leave out, separated by commas.
        encoding: The text encoding, if it is not UTF-8, UTF-16 or cp1252.

    Returns:
        One float64 column a series, with rows in time order and NaN for gaps. The index holds
        the file's stamps, or else integers. No row is inserted for a skipped stamp.

    Raises:
        ValueError: The file is malformed, ambiguous or too large.
        OSError: The file cannot be opened.

    Example:
        >>> from pathlib import Path
        >>> from tvjax.study import read_series
        >>> _ = Path("load.csv").write_text("day;north\\n2024-03-02;2,25\\n2024-03-01;1,5\\n")
        >>> read_series("load.csv")["north"].tolist()
        [1.5, 2.25]
    """
    options = Options(
        sep, decimal, header, index, by, dayfirst, date_format, timezone, missing, drop
    )
    try:
        text = load_text(Path(path).expanduser(), encoding)
        return (read_tsf if is_tsf(text) else read_table)(text, options)
    except (ValueError, csv.Error, re.error) as error:
        raise ValueError(f"{path}: {' '.join(str(error).splitlines())}") from None
