"""Run the forecaster over a table, from its checkpoint if it has one."""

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
from tvjax.forecasting.result import Forecast, baseline_errors
from tvjax.forecasting.settings import Settings, fit_settings
from tvjax.forecasting.timetable import following
from tvjax.problems._forecaster import Forecaster, require_horizon
from tvjax.problems._regular import grid_rows
from tvjax.problems.autoregression import as_table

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
    """Forecast each row of a table from the rows before it, and then rows past its end.

    It is `Autoregression.forecast` with stamps, a checkpoint, and defaults that fit the table's
    frequency and length.

    Args:
        table: A DataFrame, Series or array with one column a series, and NaN for gaps.
        horizon: The number of rows past the end.
        lags: The past values that a forecast uses.
        window: The rows to which the coefficients are fitted.
        calibration: The first rows, which set each series' scale and get no forecast.
        season: The rows in the table's shortest cycle, such as 24 for hours.
        folder: Where to keep a checkpoint. A later call on the grown table goes on from it, with
            the first call's settings.

    Returns:
        The forecasts, and their errors.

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
    values = as_table(table)[grid_rows(table)]
    frame = pd.DataFrame(table if isinstance(table, pd.DataFrame | pd.Series) else values)
    index = frame.index.to_timestamp() if isinstance(frame.index, pd.PeriodIndex) else frame.index
    if index.dtype.kind not in "iM":
        raise ValueError(f"the table's index must hold times or integers, not {index.dtype}")
    if (names := frame.columns.astype(str)).has_duplicates:
        raise ValueError(f"two series are named {names[names.duplicated()][0]!r}")
    return pd.DataFrame(values, index, frame.columns)


def _run(table: pd.DataFrame, horizon: int, given: dict[str, int], folder: Path | None) -> Forecast:
    stored = Checkpoint.load(folder) if folder and (folder / FILE).exists() else None
    if stored:
        try:
            table = stored.continued(table, given)
        except ValueError as error:
            raise ValueError(
                f"the forecast in {folder} cannot go on: {error}; start anew in another folder"
            ) from None
    values, rows = as_table(table), grid_rows(table)
    if np.isnan(values).all():
        raise ValueError("the table holds no values")
    require_horizon(horizon, len(values))
    settings = stored.settings if stored else fit_settings(values, table.index, given)
    lags, window, calibration, radius, season = settings
    forecaster = Forecaster(values, Ball(radius), lags=lags, window=window, calibration=calibration)
    if stored:
        forecaster.restore(stored.state, stored.forecasts)
    _read_settled_rows(forecaster, table, settled_rows(values, lags), settings, folder)
    forecaster.advance(len(values))

    shown = rows >= calibration
    forecasts = pd.DataFrame(
        np.vstack([forecaster.forecasts[rows[shown]], forecaster.ahead(horizon)]),
        table.index[shown].append(following(table.index, horizon)),
        table.columns,
    )
    errors = baseline_errors(values, forecaster.forecasts, calibration, season)
    arguments = {"lags": lags, "window": window, "calibration": calibration, "radius": radius}
    return Forecast(table, forecasts, errors.set_axis(table.columns), arguments, season)


def _read_settled_rows(
    forecaster: Forecaster,
    table: pd.DataFrame,
    settled: int,
    settings: Settings,
    folder: Path | None,
) -> None:
    """Advance to row `settled`, with a checkpoint now and then, and one at the end."""
    settled = max(settled, forecaster.row)

    def save() -> None:
        if folder:
            forecasts = forecaster.forecasts[: forecaster.row]
            Checkpoint(settings, table, settled, forecasts, forecaster.state).save(folder)

    saved = time.monotonic()
    for row in tqdm(range(forecaster.row, settled), unit="row", leave=False, disable=None):
        forecaster.advance(row + 1)
        if time.monotonic() - saved >= _SECONDS_BETWEEN_CHECKPOINTS:
            save()
            saved = time.monotonic()
    save()
