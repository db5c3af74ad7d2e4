import argparse
import re
import shlex

import pandas as pd
import pytest
from numpy import nan

from tvjax.cli.reading import add_reading, read

HOURS = "t,x\n2024-10-27 01:00,1\n2024-10-27 02:00,2\n2024-10-27 02:00,3\n"
TSF = "@attribute series_name string\n@data\nx:1,off,3\n"


def read_with(flags):
    parser = argparse.ArgumentParser()
    add_reading(parser)
    return read("data", parser.parse_args(shlex.split(flags)))


@pytest.mark.parametrize(
    ("text", "advice", "columns"),
    [
        ("t,x\n01/03/2024,1\n02/02/2024,2\n", "--dayfirst", {"x": [2, 1]}),
        ("t,x\n01/03/2024,1\n02/02/2024,2\n", "--no-dayfirst", {"x": [1, 2]}),
        ("x\n1,5\n2,25\n", "--sep ';'", {"x": [1.5, 2.25]}),
        ("x;y\n1.234;2\n", "--decimal ','", {"x": [1234], "y": [2]}),
        ("7,9\n1.5,2.5\n", "--header 1", {"7": [1.5], "9": [2.5]}),
        ("x,y\n1,2\n-x,3\n", "--missing='-x'", {"x": [1, nan], "y": [2, 3]}),
        ("x;y\n1;2\nno, off;3\n", "--missing 'no, off'", {"x": [1, nan], "y": [2, 3]}),
        ("x,y\n1,2\nInfinity,3\n", "--missing 'inf,-inf'", {"x": [1, nan], "y": [2, 3]}),
        ("x,y\n5 kW,2\n", "--drop 'x'", {"y": [2]}),
        ("k,t,y\n1A,2024-03-01,5\n7B,2024-03-01,6\n", "--by 'k'", {"1A": [5], "7B": [6]}),
        (TSF, "--missing 'off'", {"x": [1, nan, 3]}),
        (HOURS, "--timezone {Europe/Berlin}", {"x": [1, 2, 3]}),
        ("x,t\n2,2024d062\n1,2024d061\n", "--index 't' --date-format {%Yd%j}", {"x": [1, 2]}),
        (
            "x,t\n2,24-03-02 1h\n1,24-03-01 1h\n",
            "--index 't' --date-format {%y-%m-%d %Hh}",
            {"x": [1, 2]},
        ),
    ],
)
def test_the_option_that_a_refusal_advises_works(folder, text, advice, columns):
    """A value in braces is the user's to choose."""
    (folder / "data").write_text(text)
    with pytest.raises(ValueError, match="pass") as refusal:
        read_with("")
    for flag in re.split(r" (?=--)", re.sub(r" \{.*", "", advice)):
        assert flag in str(refusal.value)
    table = read_with(re.sub("[{}]", "'", advice)).reset_index(drop=True)
    pd.testing.assert_frame_equal(table, pd.DataFrame(columns, dtype=float))


def test_advice_on_a_second_gap_word_keeps_the_first(folder):
    (folder / "data").write_text("x,y\n1,2\noff,3\ndown,4\n")
    with pytest.raises(ValueError, match="--missing 'off,down'"):
        read_with("--missing off")
