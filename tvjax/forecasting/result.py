"""A table's forecasts: their errors, summary, file and plot."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.figure import Figure

from tvjax._core.files import PathLike
from tvjax.data.writing import write_csv

_MOST_PRINTED = 20
_MOST_PLOTTED = 4


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """What `forecast` returns. Printed, it gives its settings and errors.

    Attributes:
        table: The series that were forecast.
        forecasts: In the table's units, for each of its rows after the calibration, and then for
            the horizon.
        errors: For each series, the mean absolute error one row ahead, in percent of its mean
            absolute value. The columns are `tvjax`, `naive` and `seasonal-naive`.
        settings: The arguments with which `tv.problems.autoregression` gives these forecasts.
        season: The rows that the seasonal-naive forecast goes back.
    """

    table: pd.DataFrame
    forecasts: pd.DataFrame
    errors: pd.DataFrame
    settings: dict[str, Any]
    season: int

    @property
    def ahead(self) -> pd.DataFrame:
        """The rows of `forecasts` past the table's end."""
        return self.forecasts[self.forecasts.index > self.table.index[-1]]

    def __repr__(self) -> str:
        shown = self.errors.head(_MOST_PRINTED)
        if len(self.errors) > 1:
            mean = self.errors.mean().to_frame(f"mean of all {len(self.errors)}").T
            shown = pd.concat([shown, mean])
        settings = ", ".join(f"{name}={value}" for name, value in self.settings.items())
        return (
            f"Autoregression with {settings}\n"
            f"Error one step ahead, in % of the mean value (a season is {self.season} rows)\n"
            f"{shown.to_string(float_format='{:.3f}'.format, na_rep='-')}"
        )

    def to_csv(self, path: PathLike) -> None:
        """Write the stamps, as the column `time`, and then `forecasts`.

        Args:
            path: The file.
        """
        name = "time"
        while name in self.forecasts.columns:
            name += "_"
        write_csv(self.forecasts.reset_index(names=name), path)

    def plot(self) -> Figure:
        """Draw the last rows of the first four series, with their forecasts.

        Returns:
            The figure.
        """
        count, ahead = min(self.table.shape[1], _MOST_PLOTTED), self.ahead
        figure = Figure(figsize=(9, 0.8 + 2 * count), layout="constrained", dpi=130)
        axes = figure.subplots(count, sharex=True, squeeze=False)[:, 0]
        actual = self.table.tail(max(self.settings["lags"], 3 * len(ahead), 90))
        past = self.forecasts.loc[actual.index[0] : actual.index[-1]]
        for i, ax in enumerate(axes):
            ax.plot(actual.iloc[:, i], ".-", color="0.2", lw=1.2, ms=2, label="actual")
            ax.plot(past.iloc[:, i], color="#CC6677", lw=1.2, label="forecast one step ahead")
            ax.plot(ahead.iloc[:, i], "o-", color="#332288", lw=1.2, ms=3, label="past the data")
            ax.set_title(str(actual.columns[i]), loc="left", parse_math=False, usetex=False)
            ax.grid(color="0.92")
        if isinstance(actual.index, pd.DatetimeIndex):
            axis = axes[-1].xaxis
            locator = axis.get_major_locator()
            axis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=actual.index.tz))
        handles = axes[0].get_lines()
        figure.legend(handles=handles, loc="outside upper right", ncols=3, frameon=False)
        return figure


def baseline_errors(
    values: np.ndarray, forecasts: np.ndarray, first: int, season: int
) -> pd.DataFrame:
    """`Forecast.errors` from row `first` on, over the cells for which all three have a forecast."""
    actual = pd.DataFrame(values)
    known = actual.ffill()
    # Where the row a season ago is a gap, the same row of an earlier season stands in.
    seasonal = actual.groupby(actual.index % season).ffill().shift(season)
    guesses = {"tvjax": forecasts, "naive": known.shift(), "seasonal-naive": seasonal}
    misses = {name: (actual - guess).abs().iloc[first:] for name, guess in guesses.items()}
    common = np.logical_and.reduce([miss.notna() for miss in misses.values()])
    size = actual.iloc[first:].abs().where(common).sum()
    return pd.DataFrame({n: 100 * miss.where(common).sum() / size for n, miss in misses.items()})
