import numpy as np
import pandas as pd
import pytest
from support import python

import tvjax as tv
from tvjax.__main__ import main
from tvjax.study import SeriesSampler, reproduce
from tvjax.study.reproduce import SharedProtocol

SIZES = {"lags": 3, "window": 5, "calibration": 12}
SMALL = [f"--{name}={value}" for name, value in SIZES.items()]
NAMES = ["a", "b", "=1+1", "d"]


def series(seed):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(60, 4)).cumsum(0), columns=NAMES)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    series(0).to_csv("load $x^.csv", index=False)
    return tmp_path


def test_compare_on_a_file(folder, capsys):
    command = ["compare", "load $x^.csv", *SMALL, "--trackers", "TV-PG", "--seeds", "3"]
    assert main([*command, "--out", "out"]) == 0
    assert "3 seeds, with 95% intervals" in capsys.readouterr().out
    assert (folder / "out/gaps.png").read_bytes().startswith(b"\x89PNG")
    assert len(pd.read_csv("out/gaps.csv")) == 3 * 44
    drawn = pd.read_csv("out/series.csv")
    assert drawn.groupby("seed").size().tolist() == [2, 2, 2]
    assert "'=1+1" in drawn["series"].tolist()

    assert main([*command, "--out", "out", "--steps", "3"]) == 1
    assert "other settings" in capsys.readouterr().err.splitlines()[-1]
    series(0)[["a", "b"]].to_csv("load $x^.csv", index=False)
    assert main([*command, "--series", "2"]) == 0
    assert "One run, so no intervals" in capsys.readouterr().out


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
def test_reproduce_makes_every_figure_and_the_table(folder, capsys, monkeypatch, trackers):
    monkeypatch.setattr(reproduce, "paper_trackers", trackers)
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
    assert pd.read_csv("o/table2.csv").shape == (8, 3)
    assert len(pd.read_csv("o/autoregression-summary.csv")) == 8
    printed = capsys.readouterr().out
    assert "SWORD++" in printed
    assert printed.count("over the recorded rounds alone") == 2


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
        (["compare", "absent.csv"], "neither a file nor one of quartic"),
        (["compare", "load $x^.csv"], "too short"),
        (["compare", "load $x^.csv", *SMALL, "--series", "9"], "only 4"),
        (["compare", "ambiguous.csv"], "pass --dayfirst or --no-dayfirst"),
        (["compare", "quartic", "--lags", "3"], "applies to a file"),
        (["compare", "quartic", "--seeds", "0"], "whole number"),
        (["compare", "quartic", "--seeds", "9" * 30], "at most 100000"),
        (["reproduce", "--seeds", "100001"], "at most 100000"),
        (["compare", "quartic", "--trackers", "FISTA"], "invalid choice"),
        (["compare", "quartic", "--steps", "1"], "at least 2"),
        (["reproduce", "absent.csv"], "absent.csv"),
    ],
)
def test_bad_input_gets_one_line(folder, capsys, command, message):
    (folder / "ambiguous.csv").write_text("t,a\n01/03/2024 00:00,1\n01/03/2024 01:00,2\n")
    try:
        code = main(command)
    except SystemExit as stop:
        code = stop.code
    assert code != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_without_the_extra_it_says_what_to_install(folder):
    code = (
        "import sys; sys.modules['pandas'] = None; import tvjax.__main__ as m; sys.exit(m.main([]))"
    )
    process = python("-c", code, cwd=folder)
    (line,) = process.communicate()[1].splitlines()
    assert process.returncode == 1
    assert 'pip install ".[study]"' in line
