import warnings

import numpy as np
import pandas as pd
import pytest
from cli.commands import refusal
from forecasting.tables import FLAGS, SIZES, assert_identical, sales

from tvjax.__main__ import main
from tvjax.cli import forecast as command
from tvjax.study import forecast, read_series


def test_it_writes_prints_and_draws(folder, capsys):
    sales().set_axis(["=1+1", r"$\x^ é"], axis=1).to_csv("sales.csv")
    assert main(["forecast", "sales.csv", "--out", "a/b", "--horizon", "3", *FLAGS]) == 0
    expected = forecast(read_series("sales.csv"), 3, **SIZES)
    written = pd.read_csv("a/b/forecasts.csv", dtype=str)
    assert list(written) == ["time", "'=1+1", r"$\x^ é"]
    assert written["time"].iloc[[0, -1]].tolist() == ["2023-02-27", "2024-02-08"]
    np.testing.assert_array_equal(written.iloc[:, 1:].map(float), expected.forecasts)
    assert (folder / "a/b/forecasts.png").read_bytes().startswith(b"\x89PNG")
    printed = capsys.readouterr()
    rows = [line.split()[1:] for line in printed.out.splitlines() if line.startswith("=1+1")]
    tables = expected.errors, expected.horizon_errors
    assert rows == [[f"{error:.3f}" for error in table.iloc[0]] for table in tables]
    intervals = pd.read_csv("a/b/forecasts.intervals.csv", dtype=str)
    assert intervals["series"].tolist() == 3 * ["'=1+1"] + 3 * [r"$\x^ é"]
    assert_identical(intervals.iloc[:, 2:].map(float), expected.intervals.iloc[:, 2:])
    assert not printed.err


@pytest.mark.thorough
def test_a_later_run_keeps_the_options_and_the_folders_other_files(folder):
    table = sales().rename(columns={"south": "time"}).assign(flag=1)
    (folder / "out").mkdir()
    (folder / "out/notes.txt").write_text("mine")
    table[:350].to_csv("sales.csv", index=False)
    first = ["--drop", "flag", "--horizon", "2", *FLAGS]
    assert main(["forecast", "sales.csv", "--out", "out", *first]) == 0
    table.to_csv("sales.csv", index=False)
    assert main(["forecast", "sales.csv", "--out", "out"]) == 0
    written = pd.read_csv("out/forecasts.csv")
    assert list(written) == ["time_", "north", "time"]
    assert written["time_"].tolist() == list(range(56, 402))
    assert (folder / "out/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["csv", "intervals.csv", "png", "json"])
def test_it_writes_over_no_file_of_the_users(folder, capsys, name):
    sales().to_csv(name := f"forecasts.{name}")
    before = {file: file.read_bytes() for file in folder.iterdir()}
    assert f"{name} exists" in refusal(["forecast", name, "--out", "."], capsys)
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv"], "absent.csv"),
        (["short.csv"], "too short: it has 5 rows"),
        (["short.csv", "--horizon", "0"], "whole number"),
        (["short.csv", "--out", "short.csv"], "short.csv"),
    ],
)
def test_bad_input_gets_one_line(capsys, arguments, message):
    sales(5).to_csv("short.csv")
    assert message in refusal(["forecast", *arguments], capsys)


@pytest.mark.filterwarnings("always")
def test_a_repeated_warning_comes_once(capsys, monkeypatch):
    def run(_):
        for text in ("late", "other", "late"):
            warnings.warn(text, stacklevel=1)

    monkeypatch.setattr(command, "run", run)
    assert main(["forecast", "any.csv"]) == 0
    assert capsys.readouterr().err == "tvjax: late\ntvjax: other\n"
