"""Put the series of a long table, which has a row for each name and stamp, side by side."""

import re

import numpy as np
import pandas as pd

from .cells import text_columns, unique_names

MAX_CELLS = 2**29
ID_NAME = re.compile(
    r"(.*[ _])?id|name|(series|variable|symbol|ticker|station|sensor|meter|device|site|store|item"
    r"|product|region|country|city|location)([ _]?(id|name|code))?",
    re.I,
)


def naming_column(table: pd.DataFrame, index: pd.Series) -> str | None:
    """The column that says to which series each row belongs, if there is one."""
    texts, repeats = text_columns(table), index.duplicated().mean()
    for name in sorted(table.columns, key=lambda name: not ID_NAME.fullmatch(name)):
        column, called_so = table[name], ID_NAME.fullmatch(name)
        if not (called_so or name in texts) or column.hasnans or column.nunique() < 2:
            continue
        # The column parts the stamps that repeat, and is not just a zone for the autumn hour.
        left = pd.concat([index, column], axis=1).duplicated().mean()
        if (called_so or repeats > 0.3) and left < repeats / 9:
            return name
        # Series that do not overlap look like one with a remark, but for the column's name.
        sole = table.shape[1] - len(texts) == 1 and 2 * column.nunique() <= len(column)
        if (called_so and name in texts and sole) or name.lower() in ("unique_id", "series_id"):
            return name
    return None


def widen(table: pd.DataFrame, index: pd.Series, names: pd.Series) -> pd.DataFrame:
    """A column for each name, or for each name and column of values if there are several."""
    series, labels = pd.factorize(names)
    wide = side_by_side(series, pd.Index(index), table.to_numpy())
    titles = [f"{a} {b}" if table.shape[1] > 1 else a for a in labels for b in table.columns]
    return wide.set_axis(unique_names(titles), axis=1)


def side_by_side(series: np.ndarray, stamps: pd.Index, values: np.ndarray) -> pd.DataFrame:
    """The table that has each row of values at its stamp, in the columns of its series."""
    rows, index = stamps.rename(None).factorize(sort=True)
    shape = len(index), int(series.max()) + 1, values.shape[1]
    if np.prod(shape) > MAX_CELLS:
        raise ValueError(f"{shape[1]} series over {shape[0]} rows exceed {MAX_CELLS:,} cells")
    table = np.full((*shape[1:], len(index)), np.nan)
    table[series, :, rows] = values
    return pd.DataFrame(table.reshape(-1, len(index)).T, index, copy=False)
