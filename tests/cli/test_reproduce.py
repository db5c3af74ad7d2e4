import shutil

import pandas as pd
import pytest
from cli.commands import SIZES, SMALL, refusal, series
from support import ROOT

import tvjax as tv
from tvjax.__main__ import main
from tvjax.study import SeriesSampler, reproduce, timing
from tvjax.study.reproduce import SharedProtocol


def one_method_under_every_label(problem):
    """It compiles once, where the paper's eight take minutes."""
    return dict.fromkeys(tv.problems.LABELS, tv.TVPG(problem.g, problem.smoothness))


@pytest.mark.parametrize(
    "trackers",
    [
        one_method_under_every_label,
        pytest.param(tv.problems.paper_trackers, marks=pytest.mark.slow),
    ],
)
@pytest.mark.thorough
def test_reproduce_makes_every_figure_and_the_table(folder, capsys, monkeypatch, trackers):
    monkeypatch.setattr(reproduce, "paper_trackers", trackers)
    monkeypatch.setattr(timing, "paper_trackers", trackers)
    command = [
        "reproduce",
        "load $x^.csv",
        *SMALL,
        "--seeds",
        "2",
        "--periods",
        "0.5",
        "--out",
        "o",
    ]
    assert main(command) == 0
    assert sorted(file.name for file in folder.glob("o/*.png")) == [
        f"figure{i}.png" for i in "1234"
    ]
    assert len(list(folder.glob("o/figure?.pdf"))) == 4
    assert pd.read_csv("o/table2.csv").shape == (8, 3)
    assert len(pd.read_csv("o/autoregression-summary.csv")) == 8
    printed = capsys.readouterr().out
    assert "SWORD++" in printed
    assert printed.count("over the recorded rounds alone") == 2


@pytest.mark.thorough
def test_data_sets_share_the_largest_radius_and_speed(folder):
    tables = {"a": series(0), "b": series(1)}
    protocol = SharedProtocol(tables, folder, **SIZES)
    radii = [SeriesSampler(table, **SIZES)(0).g.radius for table in tables.values()]
    first, second = protocol.problem("a", 0), protocol.problem("b", 0)
    assert first.g.radius == second.g.radius == max(radii) > min(radii)
    assert first.speed == second.speed > 0


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["reproduce", "--seeds", "100001"], "at most 100000"),
        (["reproduce", "absent.csv"], "absent.csv"),
    ],
)
def test_bad_input_gets_one_line(capsys, command, message):
    assert message in refusal(command, capsys)


@pytest.mark.thorough
def test_a_folder_of_other_data_is_refused_before_the_quartic_runs(folder, capsys, monkeypatch):
    monkeypatch.setattr(reproduce, "paper_trackers", one_method_under_every_label)
    monkeypatch.setattr(reproduce, "minimizer_speed", lambda problem: 1.0)
    shutil.copytree(ROOT / "tests/stored/v2/study", folder / "o/autoregression-1")
    before = sorted(folder.rglob("*"))
    command = ["reproduce", "load $x^.csv", *SMALL, "--seeds=1", "--periods=0.5", "--out=o"]
    assert "other settings or data" in refusal(command, capsys)
    assert sorted(folder.rglob("*")) == before
