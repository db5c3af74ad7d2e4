"""Write a table so that its text stays text."""

from typing import Any

import pandas as pd

from tvjax._core.files import PathLike, replacing


def write_csv(frame: pd.DataFrame, path: PathLike) -> None:
    """Write the columns of `frame`, with an apostrophe before text that would start a formula."""
    quoted = {name: frame[name].map(_as_text) for name in frame.select_dtypes(exclude=["number"])}
    with replacing(path) as file:
        frame.assign(**quoted).rename(columns=_as_text).to_csv(file, index=False)


def _as_text(cell: object) -> Any:
    starts_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if starts_formula else cell
