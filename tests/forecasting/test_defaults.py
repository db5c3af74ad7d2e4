import numpy as np
import pandas as pd
import pytest

from tvjax.forecasting.settings import fit_settings
from tvjax.forecasting.timetable import Timetable
from tvjax.problems._forecaster.panel import Panel
from tvjax.problems.autoregression import require_rows

BERLIN = "Europe/Berlin"


def until(end, freq, tz=None, periods=400):
    return pd.date_range(end=end, periods=periods, freq=freq, tz=tz)


def zeros(rows, series):
    return Panel.of(np.zeros((series, rows)), np.arange(rows))


FUTURES = {
    "hours into spring": until("2024-03-31 04:00", "h", BERLIN),
    "hours into autumn": until("2024-10-27 03:00", "h", BERLIN),
    "days into spring": until("2024-04-02", "D", BERLIN),
    "days into a first autumn": until("2024-10-29", "D", BERLIN, 60),
    "six hours by the clock": until("2024-10-27 18:00", "6h", periods=1000).tz_localize(BERLIN),
    "weekdays": until("2024-03-12", "B"),
    "weekdays in a zone": until("2024-04-02", "B", BERLIN),
    "office hours": until("2024-03-11 10:00", "bh"),
    "weeks": until("2024-03-31", "W"),
    "month starts": until("2024-04-01", "MS"),
    "month ends": until("2024-05-31", "ME"),
    "last weekdays": until("2024-06-28", "BME"),
    "mid-months": until("2024-04-01", "MS") + pd.Timedelta(days=14),
    "quarters": until("2024-12-31", "QE"),
    "years": until("2024-01-01", "YS", periods=40),
    "minutes": until("2024-01-01", "7min"),
    "numbers": pd.Index(range(1900, 2030, 5)),
}


@pytest.mark.parametrize("index", FUTURES.values(), ids=FUTURES)
def test_the_stamps_past_the_data(index):
    known = index[:-4].delete([5, 11])
    assert list(map(str, Timetable(known).after(known[-1], 4))) == list(map(str, index[-4:]))


@pytest.mark.parametrize(
    ("freq", "rows", "series", "season", "lags"),
    [
        ("h", 9000, 2, 24, 168),
        ("h", 1000, 1, 24, 48),
        ("15min", 9000, 1, 96, 192),
        ("5min", 9000, 1, 288, 289),
        ("min", 9000, 1, 1440, 168),
        ("bh", 2000, 1, 8, 40),
        ("D", 750, 1, 7, 28),
        ("B", 750, 1, 5, 20),
        ("W", 400, 1, 52, 53),
        ("MS", 144, 1, 12, 13),
        ("QE", 80, 3, 4, 8),
    ],
)
def test_the_defaults_fit_the_frequency(freq, rows, series, season, lags):
    settings = fit_settings(zeros(rows, series), until("2024", freq, periods=rows), {})
    assert (settings.season, settings.lags) == (season, lags)


@pytest.mark.parametrize("freq", ["min", "h", "D", "W", "MS"])
@pytest.mark.parametrize("given", [{}, {"lags": 2}, {"calibration": 6}, {"window": 4}])
def test_the_defaults_fit_any_length(freq, given):
    for rows in (12, 13, 30, 47, 48, 200, 750):
        settings = fit_settings(zeros(rows, 1), until("2024", freq, periods=rows), given)
        require_rows(range(rows), *settings[:3])
        assert settings.season <= rows // 2
        assert given.items() <= settings._asdict().items()
