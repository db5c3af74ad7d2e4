"""The figure of a forecast."""

import pandas as pd
from matplotlib import dates
from matplotlib.figure import Figure

from tvjax.problems._forecaster.series import LEVELS

_MOST_PLOTTED = 4
_AHEAD = "#332288"


def draw(table: pd.DataFrame, past: pd.DataFrame, ahead: pd.DataFrame, lags: int) -> Figure:
    """A panel for each of the first series. `past` and `ahead` have a row for each forecast."""
    columns = ahead["series"].cat.codes.unique()[:_MOST_PLOTTED]
    figure = Figure(figsize=(9, 0.8 + 2 * len(columns)), layout="constrained", dpi=130)
    for ax, column in zip(figure.subplots(len(columns), squeeze=False).flat, columns, strict=True):
        before, after = (part[part["series"].cat.codes == column] for part in (past, ahead))
        actual = table.iloc[:, column].astype(float)
        shown = actual.dropna().tail(max(lags, 3 * len(after), 90)).index
        before = before[before["time"] >= shown[0]]
        actual = actual[shown.union(pd.Index(before["time"]))]
        ax.plot(actual, ".-", color="0.2", lw=1.2, ms=2, label="actual")
        ax.plot(
            "time", "forecast", "", data=before, color="#CC6677", lw=1.2, label="one step ahead"
        )
        ax.plot(
            "time", "forecast", "o-", data=after, color=_AHEAD, lw=1.2, ms=3, label="past the data"
        )
        for level, alpha in zip(LEVELS, (0.25, 0.12), strict=True):
            band = after["time"], after[f"lower_{level}"], after[f"upper_{level}"]
            edge = 0 if len(after) > 1 else 8  # A band of one step has no width.
            ax.fill_between(*band, color=_AHEAD, alpha=alpha, lw=edge, label=f"{level}% interval")
        ax.set_title(str(actual.name), loc="left", parse_math=False, usetex=False)
        ax.grid(color="0.92")
        if isinstance(shown, pd.DatetimeIndex):
            locator = ax.xaxis.get_major_locator()
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=shown.tz))
    handles, _ = ax.get_legend_handles_labels()
    figure.legend(handles=handles, loc="outside upper right", ncols=len(handles), frameon=False)
    return figure
