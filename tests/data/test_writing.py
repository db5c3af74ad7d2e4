import csv
import re

import pandas as pd
import pytest

from tvjax.data.writing import write_csv

FORMULAS = ["=1+1", " +1", "@A1", "\uff1d1+1", "a;=1+1", "a\t-1", 'a;"=1', "a\n=1", "a; \uff0b1"]


@pytest.mark.parametrize("sep", ",;\t")
@pytest.mark.parametrize("name", FORMULAS)
def test_no_separator_makes_a_formula_of_a_name(tmp_path, name, sep):
    write_csv(pd.DataFrame({"first": [1], name: [name]}), tmp_path / "a.csv")
    with open(tmp_path / "a.csv", encoding="utf-8", newline="") as file:
        cells = [cell for row in csv.reader(file, delimiter=sep) for cell in row]
    assert not [cell for cell in cells if re.match(r'[\s"]*[-+=@\uff0b\uff1d]', cell)]
    assert pd.read_csv(tmp_path / "a.csv").iloc[0, 1].replace("'", "") == name


def test_other_text_and_numbers_stay_as_they_are(tmp_path):
    frame = pd.DataFrame({"a-b; c=d": ["x = 1", "e@f"], "n": [-1.5, 2]})
    write_csv(frame, tmp_path / "a.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "a.csv"), frame)
