"""Each series on its own terms: its blend, its horizon, its errors and its intervals."""

import numpy as np
import pandas as pd
import pytest
from forecasting.tables import SIZES, assert_identical, sales

from tvjax.problems._forecaster.trailing import trailing
from tvjax.study import forecast

pytestmark = pytest.mark.filterwarnings("error")


def ratios(errors):
    """Each series' error, over that of its better plain forecast."""
    return errors["tvjax"] / errors.drop(columns="tvjax").min(axis=1)


def walk(rng):
    return 500 + rng.normal(size=400).cumsum()


def showers(rng):
    return rng.exponential(3, 400) * np.repeat(rng.random(100) < 0.2, 4)


def exact_weeks(rng):
    return np.resize(rng.uniform(1, 9, 7), 400) + 1e-4 * rng.normal(size=400)


@pytest.mark.parametrize("other", [walk, showers, exact_weeks])
@pytest.mark.thorough
def test_unlike_series_are_each_about_as_good_as_their_plain_forecasts(other):
    tables = (sales().assign(south=other(np.random.default_rng(seed))) for seed in range(8))
    worst = [ratios(forecast(table, **SIZES).errors).max() for table in tables]
    assert np.median(worst) < 1.05
    assert max(worst) < 1.25


@pytest.mark.thorough
def test_a_rare_event_is_not_forecast_both_a_row_and_a_season_later():
    """A plain forecast misses each event and then repeats it, which is an error of 200%."""
    errors = []
    for rng in map(np.random.default_rng, range(8)):
        events = rng.exponential(3, 400) * np.isin(np.arange(400), rng.integers(60, 390, 3))
        errors.append(forecast(sales().assign(south=events), **SIZES).errors.loc["south", "tvjax"])
    assert np.mean(errors) < 200
    assert max(errors) < 250


def test_a_meter_that_is_idle_at_first_does_not_spoil_the_other():
    idle = sales()
    idle.iloc[:150, 1] = 0
    idle.iloc[20, 1] = 1e-7
    errors = [forecast(table, **SIZES).errors.loc["north", "tvjax"] for table in (idle, sales())]
    assert errors[0] < 1.2 * errors[1]


def test_a_series_that_has_never_been_negative_stays_so():
    falling = np.maximum(np.linspace(400, 0, 400) + np.random.default_rng(0).normal(size=400), 0)
    table = sales().assign(north=falling, south=falling - 1e-9)
    table.iloc[0, 1] = -1
    result = forecast(table, 30, **SIZES)
    least = result.intervals.drop(columns="time").groupby("series", observed=True).min()
    assert result.forecasts["north"].min() >= 0
    assert least.loc["north"].min() == 0
    assert least.loc["south", "forecast"] < 0


def test_each_series_gets_its_horizon_from_its_own_end():
    table = sales()
    table.iloc[300:, 0] = np.nan
    ahead = forecast(table, 5, **SIZES).ahead
    assert ahead["north"].dropna().index.equals(sales().index[300:305])
    assert ahead["south"].dropna().index.equals(sales(405).index[400:])
    np.testing.assert_allclose(ahead["north"].dropna(), sales()["north"][300:305], rtol=0.06)


@pytest.mark.thorough
def test_weeks_that_start_on_different_days_keep_their_own_stamps():
    weeks = [pd.date_range("2015-01-01", periods=403, freq=day) for day in ("W-MON", "W-THU")]
    columns = [one.set_axis(at[:400]) for (_, one), at in zip(sales().items(), weeks, strict=True)]
    result = forecast(pd.concat(columns, axis=1, sort=True), 3, **SIZES, season=7)
    for (name, column), stamps in zip(result.ahead.items(), weeks, strict=True):
        assert column.dropna().index.tolist() == stamps[400:].tolist()
        np.testing.assert_allclose(column.dropna(), sales(403)[name][400:], rtol=0.06)


@pytest.mark.thorough
def test_the_files_follow_the_values_and_not_the_calendar(tmp_path):
    values, starts = sales()["north"].to_numpy()[:40], range(0, 6000, 50)
    table = pd.DataFrame({at: pd.Series(values, range(at, at + 40)) for at in starts})
    result = forecast(table, 2, folder=tmp_path)
    result.to_csv(tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv")
    assert list(written) == ["series", "time", "forecast"]
    assert written.groupby("series")["time"].max().tolist() == [at + 41 for at in starts]
    assert result.intervals["forecast"].notna().sum() == 2 * len(starts)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 100 * table.count().sum()


@pytest.mark.thorough
def test_a_series_without_values_gets_no_forecast():
    result = forecast(sales().assign(south=np.nan), 2, **SIZES)
    assert result.forecasts.notna().mean().tolist() == [1, 0]
    assert result.errors.notna().mean(axis=1).tolist() == [1, 0]
    assert len(result.plot().axes) == 1


@pytest.mark.thorough
def test_the_horizons_errors_are_those_of_runs_that_stop_there():
    table = sales(344)
    last = forecast(table[:340], 4, **SIZES).ahead.iloc[-1]
    totals = [
        forecast(part, 4, **SIZES).horizon_errors["tvjax"] / 100 * part[56:].sum()
        for part in (table[:343], table)
    ]
    np.testing.assert_allclose(totals[1] - totals[0], (last - table.iloc[-1]).abs(), rtol=1e-6)
    naive = 100 * (table - table.shift(4))[56:].abs().sum() / table[56:].sum()
    np.testing.assert_allclose(forecast(table, 4, **SIZES).horizon_errors["naive"], naive)


def test_the_intervals_of_a_random_walk_have_its_quantiles():
    rng = np.random.default_rng(0)
    result = forecast(sales().assign(north=walk(rng), south=walk(rng)), 4, **SIZES)
    rows, deviations = result.intervals, np.tile(np.sqrt([1, 2, 3, 4]), 2)
    for level, quantile in ((80, 1.282), (95, 1.960)):
        lower, upper = rows[f"lower_{level}"], rows[f"upper_{level}"]
        np.testing.assert_allclose((lower + upper) / 2, rows["forecast"])
        np.testing.assert_allclose((upper - lower) / 2, quantile * deviations, rtol=0.2)


@pytest.mark.thorough
def test_an_interval_is_blank_while_its_errors_are_too_few():
    table = sales()
    table.iloc[:390, 1] = np.nan
    rows = forecast(table, **SIZES).intervals.set_index("series")
    assert rows.loc["south", ["upper_80", "upper_95"]].notna().tolist() == [True, False]


@pytest.mark.thorough
def test_a_longer_horizon_keeps_the_steps_of_a_shorter_one():
    short, long = (forecast(sales(), horizon, **SIZES) for horizon in (30, 100))
    assert_identical(short.forecasts, long.forecasts[:-70])
    assert (long.ahead / sales(500)[400:] - 1).abs().max().max() < 0.1


@pytest.mark.parametrize("width", [1, 2, 7, 20, 50])
def test_trailing_reduces_each_window_and_forgets_a_huge_value(width):
    values = np.random.default_rng(0).normal(size=(20, 2))
    values[3] = 1e30
    for reduction in (np.add, np.fmax):
        expected = [reduction.reduce(values[max(k - width, 0) : k]) for k in range(1, 21)]
        np.testing.assert_allclose(trailing(reduction, values, width), expected, rtol=1e-12)


def test_series_may_be_named_on_several_levels(tmp_path):
    flat = sales()
    names = pd.MultiIndex.from_product([["north"], flat.columns])
    for _ in range(2):
        result = forecast(flat.set_axis(names, axis=1), 3, **SIZES, folder=tmp_path)
    pd.testing.assert_frame_equal(result.ahead["north"], forecast(flat, 3, **SIZES).ahead)
    result.to_csv(tmp_path / "forecasts.csv")
    assert "north" in str(result)
    assert len(result.plot().axes) == min(len(names), 4)
