import shutil

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from forecasting.tables import SIZES, assert_identical, sales
from support import ROOT

import tvjax as tv
from tvjax.forecasting import runner
from tvjax.problems._forecaster.fit import Fit
from tvjax.study import forecast

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def rows_read(monkeypatch):
    """The last row of each round that is played."""
    rows, play = [], Fit.play_round
    monkeypatch.setattr(Fit, "play_round", lambda f: rows.append(f.rounds[f.played]) or play(f))
    return rows


def with_gaps():
    table = sales().tz_localize("Europe/Berlin")
    table.iloc[[70, 330, 345]] = np.nan
    table.iloc[:320, 1] = np.nan
    return table.drop(table.index[340])


def changed(row, value):
    table = sales()
    table.iloc[row, 0] = value
    return table


def test_a_stored_forecast_goes_on(tmp_path, rows_read):
    stored = ROOT / "tests/stored/0.2.0/forecasts.npz"
    with np.load(stored) as file:
        issued = next(file[key] for key in file if file[key].shape == (349, 2))[56:]
    shutil.copy(stored, tmp_path)
    fresh = forecast(sales(), **SIZES).forecasts
    for end in (380, 400):
        rows_read.clear()
        grown = forecast(sales()[:end], folder=tmp_path).forecasts
        np.testing.assert_array_equal(grown[: len(issued)], issued)
    assert min(rows_read) >= 379
    assert_identical(grown[len(issued) :], fresh[len(issued) :])


def test_a_forecast_of_the_third_release_goes_on_from_its_last_round(tmp_path, rows_read):
    shutil.copy(ROOT / "tests/stored/0.3.0/forecasts.npz", tmp_path)
    grown = forecast(sales(), folder=tmp_path).forecasts
    assert min(rows_read) >= 349
    np.testing.assert_allclose(grown, forecast(sales(), **SIZES).forecasts, rtol=1e-2)


def test_a_grown_table_goes_on_with_the_first_settings(tmp_path, rows_read):
    table = with_gaps()
    forecast(table[:350], **SIZES, folder=tmp_path)
    rows_read.clear()
    for end in (351, 351, 399):
        grown = forecast(table[["south", "north"]][:end], 2, folder=tmp_path)
    assert min(rows_read) >= 349
    whole = forecast(table, 2, **SIZES)
    assert_identical(grown.forecasts, whole.forecasts)
    assert_identical(grown.errors, whole.errors)


@pytest.mark.parametrize(
    ("rows", "column", "value"),
    [(slice(349, 350), 0, 5.0), (slice(346, 350), 1, np.nan), (slice(320, 350), [0, 1], np.nan)],
    ids=["a partial sum", "a series that lags", "rows kept for the future"],
)
@pytest.mark.thorough
def test_the_last_rows_may_be_filled_in(tmp_path, rows, column, value):
    partial = sales()[:350].copy()
    partial.iloc[rows, column] = value
    forecast(partial, **SIZES, folder=tmp_path)
    with pytest.warns(UserWarning, match=f"changed from {partial.index[rows.start]}"):
        grown = forecast(sales(), folder=tmp_path)
    assert_identical(grown.forecasts, forecast(sales(), **SIZES).forecasts)


@pytest.mark.thorough
def test_an_interrupted_run_goes_on(tmp_path, monkeypatch, rows_read):
    play = Fit.play_round

    def until_interrupted(fit):
        if fit.played == 150:
            raise KeyboardInterrupt
        play(fit)
        monkeypatch.setattr(runner, "_SECONDS_BETWEEN_CHECKPOINTS", 1e9 * (fit.played != 140))

    monkeypatch.setattr(Fit, "play_round", until_interrupted)
    with pytest.raises(KeyboardInterrupt):
        forecast(with_gaps(), **SIZES, folder=tmp_path)
    monkeypatch.setattr(Fit, "play_round", play)
    first_unsaved = rows_read[140]
    rows_read.clear()
    resumed = forecast(with_gaps(), folder=tmp_path)
    assert rows_read[0] == first_unsaved
    assert_identical(resumed.forecasts, forecast(with_gaps(), **SIZES).forecasts)


def test_a_table_that_contradicts_the_checkpoint_changes_nothing(tmp_path):
    forecast(sales(350), **SIZES, folder=tmp_path)
    before = (tmp_path / "forecasts.npz").read_bytes()
    hours = pd.DataFrame(1.0, pd.date_range("2024-03-01", periods=900, freq="h"), sales().columns)
    cases = [
        (changed(348, 7.0), {}, r"'north' at 2023-12-16 00:00:00 was \d+.\d+, and is now 7.0"),
        (changed(9, np.nan), {}, "is now nan"),
        (sales()[1:], {}, "row 1 was at 2023-01-02 00:00:00, and is now at 2023-01-03"),
        (sales().tz_localize("UTC"), {}, "row 1 was at"),
        (sales().reset_index(drop=True), {}, "row 1 was at"),
        (sales(349), {}, "had 350 rows, and now has 349"),
        (sales().assign(east=1.0), {}, "'east' is new"),
        (sales()[["north"]], {}, "'south' is gone"),
        (pd.concat([sales(), hours]), {}, "spaced unlike"),
        (sales(), {"lags": 7}, "lags was 14, and is now 7"),
    ]
    for table, options, message in cases:
        with pytest.raises(ValueError, match=f"cannot go on: .*{message}"):
            forecast(table, **options, folder=tmp_path)
    assert (tmp_path / "forecasts.npz").read_bytes() == before


def test_another_file_under_the_checkpoints_name_is_kept(tmp_path):
    path = tmp_path / "forecasts.npz"
    for write in (lambda: tv.save(path, np.ones(3)), lambda: np.savez(path, mine=np.ones(3))):
        write()
        before = path.read_bytes()
        with pytest.raises(ValueError, match=r"forecasts\.npz is .*not a"):
            forecast(sales(), folder=tmp_path)
        assert path.read_bytes() == before


def test_two_runs_do_not_share_a_folder(tmp_path):
    with FileLock(tmp_path / ".forecasts.lock"), pytest.raises(ValueError, match="is running"):
        forecast(sales(), folder=tmp_path)
