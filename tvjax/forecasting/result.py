"""A table's forecasts: their errors, summary and files."""

import dataclasses
import functools
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tvjax._core.files import PathLike
from tvjax.data.writing import write_csv
from tvjax.forecasting.plot import draw
from tvjax.forecasting.settings import Settings
from tvjax.forecasting.timetable import stamps_ahead
from tvjax.problems._forecaster.panel import Panel
from tvjax.problems._forecaster.series import LEVELS, SeriesForecast

_MOST_PRINTED = 20
_MOST_BLANKS_A_VALUE = 100
"""With more, a file with a column for each series would be mostly commas."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """What `forecast` returns. Printed, it gives its settings and errors.

    Attributes:
        table: The series that were forecast.
        intervals: A row for each series and step of the horizon. The columns are `series`, `time`,
            `forecast`, `lower_80`, `upper_80`, `lower_95` and `upper_95`.
        errors: For each series, the mean absolute error one row ahead, in percent of its mean
            absolute value. The columns are `tvjax`, `naive` and `seasonal-naive`.
        horizon_errors: The same for the forecasts that were made `horizon` rows ahead.
        settings: The arguments with which `tv.problems.autoregression` gives these forecasts.
        season: The rows that the seasonal-naive forecast goes back.
        horizon: The steps past the last value of each series.
    """

    table: pd.DataFrame
    intervals: pd.DataFrame
    errors: pd.DataFrame
    horizon_errors: pd.DataFrame
    settings: dict[str, Any]
    season: int
    horizon: int
    _past: pd.DataFrame
    _shown: pd.Index

    @functools.cached_property
    def forecasts(self) -> pd.DataFrame:
        """One-step forecasts for the rows after the calibration, and each series' horizon."""
        return self._side_by_side(self._cells, self._shown)

    @functools.cached_property
    def ahead(self) -> pd.DataFrame:
        """The horizon of each series alone, with NaN at the stamps that only others have."""
        return self._side_by_side(self.intervals, self._shown[:0])

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self.settings.items())
        lines = [f"Autoregression with {settings}", _summary("one step", self.errors)]
        if self.horizon > 1:
            lines.append(_summary(f"{self.horizon} steps", self.horizon_errors))
        return "\n".join(lines)

    def to_csv(self, path: PathLike) -> None:
        """Write the stamps, as the column `time`, and then `forecasts`.

        If that would have over 100 blanks for each value, it writes a row for each forecast
        instead, with the columns `series`, `time` and `forecast`.

        Args:
            path: The file.
        """
        if self.table.size > _MOST_BLANKS_A_VALUE * self.table.count().sum():
            write_csv(self._cells, path)
            return
        name = "time"
        while name in self.table.columns:
            name += "_"
        write_csv(self.forecasts.reset_index(names=name), path)

    def plot(self) -> Figure:
        """Draw the last rows of the first four series, with their forecasts and intervals.

        Returns:
            The figure.
        """
        return draw(self.table, self._past, self.intervals, self.settings["lags"])

    @property
    def _cells(self) -> pd.DataFrame:
        cells = pd.concat([self._past, self.intervals[self._past.columns]])
        return cells.sort_values("series", kind="stable")

    def _side_by_side(self, cells: pd.DataFrame, rows: pd.Index) -> pd.DataFrame:
        index = rows.union(pd.Index(cells["time"].unique())).sort_values().rename(None)
        values = np.full((len(index), self.table.shape[1]), np.nan)
        values[index.get_indexer(cells["time"]), cells["series"].cat.codes] = cells["forecast"]
        return pd.DataFrame(values, index, self.table.columns, copy=False)


def gathered(
    table: pd.DataFrame,
    panel: Panel,
    series: list[SeriesForecast],
    first_row: int,
    settings: Settings,
) -> Forecast:
    """The forecasts of each series, under the table's names and stamps."""

    def cells(owners: np.ndarray, stamps: pd.Index, values: np.ndarray) -> pd.DataFrame:
        names = pd.Categorical.from_codes(owners, table.columns.to_flat_index().fillna(""))
        return pd.DataFrame({"series": names, "time": stamps, "forecast": values})

    past, ahead, margins, _ = map(np.concatenate, zip(*series, strict=True))
    horizon, has_values = len(series[0].ahead), panel.lengths > 0
    first, *others = stamps_ahead(table.index, panel, horizon)
    owners = np.repeat(np.flatnonzero(has_values), horizon)
    ahead, margins = (part[np.repeat(has_values, horizon)] for part in (ahead, margins))
    intervals = cells(owners, first.append(others), ahead)
    signed = panel.owners[panel.values < 0]
    floor = np.where(np.isin(owners, signed), -np.inf, 0)
    for level, margin in zip(LEVELS, margins.T, strict=True):
        intervals[f"lower_{level}"] = np.maximum(ahead - margin, floor)
        intervals[f"upper_{level}"] = ahead + margin

    columns = ["tvjax", "naive", "seasonal-naive"]
    one_step, at_horizon = np.stack([one.errors for one in series], axis=1)
    shown = panel.is_stamped & (panel.rows >= first_row)
    return Forecast(
        table,
        intervals,
        errors=pd.DataFrame(one_step, table.columns, columns),
        horizon_errors=pd.DataFrame(at_horizon, table.columns, columns),
        settings=settings._asdict(),
        season=settings.season,
        horizon=horizon,
        _past=cells(panel.owners[shown], table.index[panel.rows[shown]], past[shown]),
        _shown=table.index[first_row:],
    )


def _summary(steps: str, errors: pd.DataFrame) -> str:
    shown = errors.head(_MOST_PRINTED)
    if len(errors) > 1:
        shown = pd.concat([shown, errors.mean().to_frame(f"mean of all {len(errors)}").T])
    table = shown.to_string(float_format="{:.3f}".format, na_rep="-")
    return f"Error {steps} ahead, in % of the mean value\n{table}"
