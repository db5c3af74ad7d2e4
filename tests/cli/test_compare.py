import pandas as pd
import pytest
from cli.commands import SMALL, refusal, series

from tvjax.__main__ import main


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


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["compare", "absent.csv"], "neither a file nor one of quartic"),
        (["compare", "load $x^.csv"], "too short"),
        (["compare", "load $x^.csv", *SMALL, "--series", "9"], "only 4"),
        (["compare", "quartic", "--lags", "3"], "applies to a file"),
        (["compare", "quartic", "--seeds", "0"], "whole number"),
        (["compare", "quartic", "--seeds", "9" * 30], "at most 100000"),
        (["compare", "quartic", "--trackers", "FISTA"], "invalid choice"),
        (["compare", "quartic", "--steps", "1"], "at least 2"),
    ],
)
def test_bad_input_gets_one_line(capsys, command, message):
    assert message in refusal(command, capsys)
