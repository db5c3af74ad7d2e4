"""Write a table so that its text stays text."""

import re
from typing import Any

import pandas as pd

from tvjax._core.files import PathLike, replacing

# A spreadsheet that splits at semicolons or tabs starts a cell after each, and ignores the quotes.
_FORMULA = re.compile(r'(^|[;\t\r\n])(?=(?:"|[^\S\t\r\n])*[-+=@\uff0d\uff0b\uff1d\uff20])')


def write_csv(frame: pd.DataFrame, path: PathLike) -> None:
    """Write the columns of `frame`, with an apostrophe before text that would start a formula."""
    texts = frame.select_dtypes(exclude=["number", "datetime", "datetimetz"])
    quoted = {name: frame[name].map(_as_text) for name in texts}
    with replacing(path) as file:
        frame.assign(**quoted).rename(columns=_as_text).to_csv(file, index=False)


def _as_text(cell: object) -> Any:
    return _FORMULA.sub(r"\1'", cell) if isinstance(cell, str) else cell
