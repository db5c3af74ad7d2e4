"""The errors of `forecast` on the EIA load, and how often its intervals hold the value."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.real_data import FILES
from benchmarks.tables import Rows
from tvjax.study import forecast, read_series

HORIZON = 24


def errors(data: Path) -> Rows:
    """The printed errors: for the two largest regions by the hour and the day, and for all."""
    load = read_series(data / FILES["eia"])
    two = load[["SOCO", "MISO-8910"]]
    hours, every = forecast(two, HORIZON), forecast(load).errors
    tables = {
        "1 hour": hours.errors,
        f"{HORIZON} hours": hours.horizon_errors,
        "1 day, of daily totals": forecast(two.resample("D").sum()[:750]).errors,
        "1 hour, all together": every.mean().to_frame(f"mean of {len(every)}").T,
    }
    worst = (every["tvjax"] / every.drop(columns="tvjax").min(axis=1)).idxmax()
    table = pd.concat(tables | {"1 hour, the one that gains least": every.loc[[worst]]})
    yield "Ahead", "Series", *table
    yield from ((*names, *row.round(2)) for names, row in table.iterrows())


def coverage(data: Path, rows: int = 4000, origins: int = 30) -> Rows:
    """In percent, by the step. Each run sees only the `rows` before its origin."""
    load, held = read_series(data / FILES["eia"]), []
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
    yield "Hours ahead | 80% interval | 95% interval"
    yield from ((step, *shares.loc[step].round(1)) for step in (1, HORIZON // 2, HORIZON))
    yield "All", *shares.mean().round(1)
