"""Run the forecaster over a table, from its checkpoint if it has one."""

import dataclasses
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout
from tqdm import tqdm

from tvjax._core.files import PathLike
from tvjax.convex.balls import Ball
from tvjax.forecasting.checkpoint import FILE, Checkpoint, settled_rows
from tvjax.forecasting.result import Forecast, gathered
from tvjax.forecasting.settings import fit_settings
from tvjax.forecasting.timetable import calendar
from tvjax.problems._forecaster.fit import Fit
from tvjax.problems._forecaster.panel import Panel
from tvjax.problems._forecaster.series import forecast_series, require_horizon
from tvjax.problems._regular import stamps_of
from tvjax.problems.autoregression import as_floats

_SECONDS_BETWEEN_CHECKPOINTS = 30


def forecast(
    table: Any,
    horizon: int = 1,
    *,
    lags: int | None = None,
    window: int | None = None,
    calibration: int | None = None,
    season: int | None = None,
    folder: PathLike | None = None,
) -> Forecast:
    """Forecast each row of a table from the rows before it, and then past the end of each series.

    It is `Autoregression.forecast` with stamps, a checkpoint, and defaults that fit the table's
    frequency and length.

    Args:
        table: A DataFrame, Series or array with one column a series, and NaN for gaps.
        horizon: The number of steps past the last value of each series.
        lags: The past values that a forecast uses. By default they are a week for hours and
            minutes, and otherwise four seasons. A short table gets fewer: one for every 20 values
            of up to three series. No default exceeds 336.
        window: The rows to which the coefficients are fitted. By default they hold 20 values a
            lag, and are at least 256 if the table is that long.
        calibration: The first rows, which get no forecast: by default four times the lags, or 8.
        season: The rows in the table's shortest cycle. By default it is a day for hours and
            minutes, a week for days, and a year for longer steps. Without stamps it is the lag at
            which the changes in the calibration rows repeat best.
        folder: Where to keep a checkpoint. A later call on the grown table goes on from it, with
            the first call's settings.

    Returns:
        The forecasts, with their errors and intervals.

    Raises:
        ValueError: If the table is too short or is infinite somewhere, or if it or a setting
            contradicts the folder's checkpoint.

    Example:
        >>> import pandas as pd
        >>> from tvjax.study import forecast
        >>> days = pd.date_range("2024-01-01", "2024-12-31")
        >>> sales = pd.DataFrame({"shop": np.where(days.day_of_week < 5, 200, 350)}, days)
        >>> print(forecast(sales, horizon=4).ahead.round())
                     shop
        2025-01-01  200.0
        2025-01-02  200.0
        2025-01-03  200.0
        2025-01-04  350.0
    """
    table = _as_frame(table)
    sizes = {"lags": lags, "window": window, "calibration": calibration, "season": season}
    given = {name: size for name, size in sizes.items() if size is not None}
    if folder is None:
        return _run(table, horizon, given, None)
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / ".forecasts.lock", timeout=0):
            return _run(table, horizon, given, folder)
    except Timeout:
        raise ValueError(f"another forecast is running in {folder}") from None


def _as_frame(table: Any) -> pd.DataFrame:
    """The table in float64, indexed by times or integers."""
    if isinstance(table, pd.DataFrame) and (table.dtypes == np.float64).all():
        frame = table  # It may be huge and mostly blank, so pandas decides whether to copy it.
        as_floats(table, copy=False)
    else:
        values = as_floats(table)
        like = pd.DataFrame(table if isinstance(table, pd.DataFrame | pd.Series) else values)
        frame = pd.DataFrame(values, like.index, like.columns)
    index = frame.index.to_timestamp() if isinstance(frame.index, pd.PeriodIndex) else frame.index
    if index.dtype.kind not in "iM":
        raise ValueError(f"the table's index must hold times or integers, not {index.dtype}")
    if (names := pd.Index(map(str, frame.columns))).has_duplicates:
        raise ValueError(f"two series are named {names[names.duplicated()][0]!r}")
    return frame.set_axis(index)


def _run(table: pd.DataFrame, horizon: int, given: dict[str, int], folder: Path | None) -> Forecast:
    table, start = _start(table, given, folder)
    panel, (lags, window, calibration, radius, season) = start.panel, start.settings
    require_horizon(horizon, panel)
    fit = Fit(panel, Ball(radius), lags, window, calibration)
    if start.state is not None:
        fit.restore(start.state, start.history)
    settled = _play_settled_rounds(fit, start, folder)
    fit.finish()

    first_row = panel.first_row_after(calibration)
    spans = tqdm(panel.spans, unit="series", leave=False, disable=None)
    series = [forecast_series(fit, at, season, horizon, first_row, start.issued) for at in spans]
    past = np.concatenate([one.past for one in series])
    if folder:
        issued = np.where(panel.rows < start.settled, past, np.nan)
        dataclasses.replace(settled, issued=issued).save(folder)
    return gathered(table, panel, series, first_row, start.settings)


def _start(
    table: pd.DataFrame, given: dict[str, int], folder: Path | None
) -> tuple[pd.DataFrame, Checkpoint]:
    """The table with its series in the first run's order, and where its forecast stands."""
    if not (folder and (folder / FILE).exists()):
        panel = _panel(table)
        settings = fit_settings(panel, calendar(table.index, panel), given)
        settled, issued = settled_rows(panel, settings.lags), np.full(len(panel.values), np.nan)
        about = settings, table.columns, table.index, panel, settled, issued
        return table, Checkpoint(*about, history=np.empty(0), state=None)
    stored = Checkpoint.load(folder)
    try:
        table = stored.continued(table, given)
        issued = stored.issued_in(panel := _panel(table))
    except ValueError as error:
        raise ValueError(
            f"the forecast in {folder} cannot go on: {error}; start anew in another folder"
        ) from None
    settled = max(settled_rows(panel, stored.settings.lags), stored.settled)
    changes = {"index": table.index, "panel": panel, "settled": settled, "issued": issued}
    return table, dataclasses.replace(stored, **changes)


def _panel(table: pd.DataFrame) -> Panel:
    return Panel.of((column.to_numpy() for _, column in table.items()), stamps_of(table))


def _play_settled_rounds(fit: Fit, start: Checkpoint, folder: Path | None) -> Checkpoint:
    """Play the rounds that read settled rows alone, and save now and then."""

    def reached() -> Checkpoint:
        return dataclasses.replace(start, history=fit.history[: fit.played], state=fit.state)

    saved, count = time.monotonic(), np.searchsorted(fit.rounds, start.settled)
    for _ in tqdm(range(fit.played, count), unit="round", leave=False, disable=None):
        fit.play_round()
        if folder and time.monotonic() - saved >= _SECONDS_BETWEEN_CHECKPOINTS:
            reached().save(folder)
            saved = time.monotonic()
    return reached()
