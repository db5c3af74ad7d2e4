"""The public data sets that the benchmarks read from a folder."""

from pathlib import Path

import pandas as pd

import tvjax as tv
from tvjax.study import read_series

FILES = {
    "traffic": "traffic_20x17544.txt",
    "electricity": "electricity_3x10000.csv.gz",
    "solar": "solar_5x10000.csv.gz",
    "eia": "eia_load_119x43848.csv.gz",
    "sp500": "sp500_dataset.csv.gz",
}


def table(folder: Path, name: str) -> pd.DataFrame:
    series = read_series(folder / FILES[name])
    return series.iloc[:17544, ::4] if name == "eia" else series


def short_autoregression(folder: Path, name: str) -> tv.problems.Problem:
    return tv.problems.autoregression(table(folder, name), radius=4.0)[:1200]
