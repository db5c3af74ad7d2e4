import jax
import numpy as np
import pytest
from forecasting.tables import SIZES, assert_identical, sales
from support import thorough_except

import tvjax as tv
from tvjax.problems._forecaster.fit import Fit
from tvjax.problems._forecaster.panel import Panel
from tvjax.study import forecast, read_series

pytestmark = pytest.mark.filterwarnings("error")


def misses(result, truth):
    """The error of each forecast, in parts of its series' mean."""
    return ((result.forecasts - truth).abs() / truth.mean()).loc[result.forecasts.index]


def damaged():
    table = sales()
    table.iloc[[3, 100, 101, 250]] = np.nan
    table.iloc[:90, 1] = table.iloc[0, 1]
    table.iloc[200, 0] = 1e12
    return table.drop(table.index[[120, 300]])


def test_forecasts_are_in_the_tables_units_and_go_past_its_end():
    result = forecast(sales()[:390], 10, **SIZES)
    assert result.forecasts.index.equals(sales().index[56:])
    assert result.ahead.index.equals(sales().index[390:])
    assert misses(result, sales())[-200:].max().max() < 0.05
    assert (result.errors["tvjax"] < result.errors["seasonal-naive"] * 1.2).all()


@pytest.mark.thorough
def test_the_models_forecasts_are_those_of_the_windows_minimizer():
    table = sales()
    mean, spread = table[-294:].mean(), (table.diff()[-294:] ** 2).mean() ** 0.5
    scaled = ((table - mean) / spread).to_numpy()
    runs = np.lib.stride_tricks.sliding_window_view(scaled[-294:], 15, axis=0).reshape(-1, 15)

    def loss(x, _):
        return tv.losses.pseudo_huber(x[0] + runs[:, :-1] @ x[1:] - runs[:, -1]).mean()

    x = np.asarray(tv.minimize(tv.Objective(loss), tv.Ball(4.0), np.zeros(15)).x)
    expected = mean + spread * (x[0] + x[1:] @ scaled[-14:])
    fit = Fit(Panel.of(table.to_numpy().T, np.arange(400)), tv.Ball(4.0), **SIZES)
    fit.finish()
    np.testing.assert_allclose(fit.paths(np.array([399, 799]), 1)[:, 0], expected, rtol=1e-3)


@pytest.mark.thorough
def test_the_errors_are_relative_to_the_size_and_over_the_same_cells():
    table = sales()
    table.iloc[390, 0] = np.nan
    result = forecast(table, **SIZES)
    north = table["north"]
    guesses = [
        result.forecasts["north"],
        north.ffill().shift(),
        north.shift(7).fillna(north.shift(14)),
    ]
    expected = [100 * (north - guess)[56:].abs().sum() / north[56:].sum() for guess in guesses]
    np.testing.assert_allclose(result.errors.loc["north"], expected)


@pytest.mark.parametrize("row", thorough_except([102], [56, 91, 102, 200, 397]))
def test_no_forecast_depends_on_its_own_row_or_a_later_one(row):
    table = damaged().reset_index(drop=True)  # Without stamps, the season is fitted too.
    changed = table.copy()
    changed.iloc[row:] = [-1e9, np.nan]
    changed.iloc[-1, 1] = 1.0  # A series that ends has no forecasts past its horizon.
    first, second = forecast(table, **SIZES), forecast(changed, **SIZES)
    assert_identical(first.forecasts.loc[:row], second.forecasts.loc[:row])
    assert not first.forecasts.loc[row + 1].equals(second.forecasts.loc[row + 1])
    assert (first.settings, first.season) == (second.settings, 7)


@pytest.mark.thorough
def test_autoregression_gives_the_same_in_any_precision():
    table = damaged()
    with jax.enable_x64(False):
        result = forecast(table, 3, **SIZES)
        same = tv.problems.autoregression(table, **result.settings).forecast(3)
    assert np.isnan(same[:56]).all()
    np.testing.assert_array_equal(same[56:], result.forecasts)
    assert_identical(forecast(table, 3, **SIZES).forecasts, result.forecasts)


@pytest.mark.thorough
def test_units_do_not_matter():
    scale, offset = np.array([1e-20, 1e15]), np.array([0, 1e17])
    moved = forecast(sales() * scale + offset, **SIZES).forecasts
    expected = forecast(sales(), **SIZES).forecasts
    np.testing.assert_allclose(((moved - offset) / scale)[-200:], expected[-200:], rtol=5e-3)


@pytest.mark.thorough
def test_a_gap_is_forecast_and_spoils_nothing_after_it():
    table = sales()
    table.iloc[[250, 251, 252, 300, 399]] = np.nan
    result = forecast(table, **SIZES)
    assert misses(result, sales(401))[-200:].to_numpy().max() < 0.06
    skipping = forecast(table.drop(table.index[[250, 251, 252, 300]]), **SIZES)
    assert_identical(skipping.forecasts, result.forecasts.loc[skipping.forecasts.index])


@pytest.mark.thorough
def test_a_spike_does_not_spoil_the_other_series():
    table = sales()
    table.iloc[250, 0] = 1e12
    errors = misses(forecast(table, **SIZES), sales())
    assert errors["south"][-200:].max() < 0.05
    assert errors["north"].loc[table.index[266] :].max() < 0.05


@pytest.mark.parametrize("before", [np.nan, 0.0])
@pytest.mark.thorough
def test_a_series_that_starts_late_joins_the_fit(before):
    table = sales()
    table.iloc[:150, 1] = before
    result = forecast(table, **SIZES)
    early = table.index[56:151]
    np.testing.assert_array_equal(result.forecasts["south"][early], table["south"].shift()[early])
    assert misses(result, sales())[-80:].max().max() < 0.25
    assert misses(result, sales())["south"][-80:].mean() < 0.05


@pytest.mark.thorough
def test_a_constant_series_stays_and_one_that_has_ended_stops_at_its_horizon():
    table = sales().assign(north=0.1)
    table.iloc[80:, 1] = np.nan
    result = forecast(table, 2, **SIZES)
    assert (result.forecasts["north"] == 0.1).all()
    assert result.forecasts["south"].last_valid_index() == table.index[79 + 2]


@pytest.mark.thorough
def test_an_array_gets_row_numbers():
    result = forecast(sales()["north"].to_numpy(), 2, **SIZES)
    assert (result.ahead.index.tolist(), result.ahead.shape) == ([400, 401], (2, 1))


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (sales(11), {}, "too short: it has 11 rows"),
        (sales(100), SIZES, "too short: it has 100 rows"),
        (sales() * np.nan, {}, "holds no values"),
        (sales(), {"horizon": 401}, "horizon must be at most"),
        (sales(), {"horizon": 0}, "horizon"),
        (sales(), {"lags": 0}, "lags"),
        (sales(), {"season": 10**30}, "season must be at most"),
        (sales().set_axis(["a", "a"], axis=1), {}, "two series are named 'a'"),
        (sales().set_axis(sales().index.astype(str)), {}, "must hold times or integers"),
    ],
)
def test_bad_input_names_its_cause(table, options, message):
    with pytest.raises(ValueError, match=message):
        forecast(table, **options)


@pytest.mark.slow
def test_the_defaults_on_750_days_with_blank_holidays_and_sundays():
    table = sales(750)
    table[(table.index.day_of_year % 25 == 0) | (table.index.day_of_week == 6)] = np.nan
    result = forecast(table)
    assert result.forecasts.notna().all().all()
    assert len(result.forecasts) > 600
    assert (result.errors["tvjax"] < 1.5).all()


@pytest.mark.slow
def test_the_hour_ahead_error_on_two_large_regions(data_dir):
    load = read_series(data_dir / "eia_load_119x43848.csv.gz")[["SOCO", "MISO-8910"]][:8784]
    result = forecast(load)
    assert ((result.forecasts / load - 1).abs().mean() < 0.01).all()
    assert (result.errors["tvjax"] < result.errors["naive"] / 3).all()


@pytest.mark.thorough
def test_a_series_without_a_name_is_forecast():
    result = forecast(sales().set_axis(["north", None], axis=1), **SIZES)
    assert result.ahead.notna().all().all()
