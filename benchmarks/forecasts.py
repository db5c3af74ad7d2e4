"""The errors of `forecast` on the EIA load, and how often its intervals hold the value.

Run with `python -m benchmarks.forecasts DATA`, where DATA is the folder of the data files.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.real_data import FILES
from tvjax.study import forecast, read_series

HORIZON = 24
_ROWS, _ORIGINS = 4000, 30


def errors(load: pd.DataFrame) -> pd.DataFrame:
    """The printed errors: for the two largest regions by the hour and the day, and for all."""
    two = load[["SOCO", "MISO-8910"]]
    hours, every = forecast(two, HORIZON), forecast(load).errors
    tables = {
        "1 hour": hours.errors,
        f"{HORIZON} hours": hours.horizon_errors,
        "1 day": forecast(two.resample("D").sum()[:750]).errors,
        "1 hour, all together": every.mean().to_frame(f"mean of {len(every)}").T,
    }
    ratio = (every["tvjax"] / every.drop(columns="tvjax").min(axis=1)).max()
    print(f"The worst series has {ratio:.2f} times the error of its better plain forecast.")
    return pd.concat(tables)


def coverage(load: pd.DataFrame, rows: int = _ROWS, origins: int = _ORIGINS) -> pd.DataFrame:
    """In percent, by the step. Each run sees only the `rows` before its origin."""
    held = []
    for end in np.linspace(rows, len(load) - HORIZON, origins, dtype=int):
        ahead = forecast(load[end - rows : end], HORIZON).intervals
        actual = load.to_numpy()[load.index.get_indexer(ahead["time"]), ahead["series"].cat.codes]
        ahead = ahead.assign(actual=actual, step=np.arange(len(ahead)) % HORIZON + 1).dropna()
        inside = {
            level: ahead["actual"].between(ahead[f"lower_{level}"], ahead[f"upper_{level}"])
            for level in (80, 95)
        }
        held.append(pd.DataFrame(inside).set_axis(ahead["step"]))
    shares = 100 * pd.concat(held).groupby("step").mean()
    return pd.concat([shares.loc[[1, HORIZON // 2, HORIZON]], shares.mean().to_frame("all").T])


if __name__ == "__main__":
    table = read_series(Path(sys.argv[1]) / FILES["eia"])
    print(errors(table).round(3), coverage(table).round(1), sep="\n\n")
