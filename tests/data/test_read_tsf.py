import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from tvjax.data.readers import long, read_series

HEADER = """# café
@relation demo
@attribute series_name string
@attribute start_timestamp date
@frequency hourly
@equallength true
@data
"""
START = "2024-03-01 00-00-00"


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "data.tsf").write_text(text, encoding="cp1252", newline="\r\n")
        return read_series(tmp_path / "data.tsf", **options)

    return read


def test_series_are_aligned_by_their_stamps(read):
    table = read(f"{HEADER}Côte:{START}:1,?,3\n\n# later\nb:2024-03-01 02-00-00:.5,6\n")
    assert list(table) == ["Côte", "b"]
    assert list(table.index) == list(pd.date_range("2024-03-01", periods=4, freq="h"))
    assert_array_equal(table.T, [[1, nan, 3, nan], [nan, nan, 0.5, 6]])


def test_series_without_stamps_start_together(read):
    table = read("@attribute horizon numeric\n@attribute id string\n@data\n6:a:1,2\n6:a:3\n")
    assert (list(table), list(table.index)) == (["a", "a (2)"], [0, 1])
    assert_array_equal(table.T, [[1, 2], [3, nan]])


@pytest.mark.parametrize(
    ("frequency", "later"),
    [
        ("5_minutes", ["2024-01-31 06:05", "2024-01-31 06:10"]),
        ("4_seconds", ["2024-01-31 06:00:04", "2024-01-31 06:00:08"]),
        ("minutely", ["2024-01-31 06:01", "2024-01-31 06:02"]),
        ("half_hourly", ["2024-01-31 06:30", "2024-01-31 07:00"]),
        ("10_minutes", ["2024-01-31 06:10", "2024-01-31 06:20"]),
        ("weekly", ["2024-02-07 06:00", "2024-02-14 06:00"]),
        ("monthly", ["2024-02-29 06:00", "2024-03-31 06:00"]),
        ("yearly", ["2025-01-31 06:00", "2026-01-31 06:00"]),
    ],
)
def test_frequencies(read, frequency, later):
    table = read(HEADER.replace("hourly", frequency) + "a:2024-01-31 06-00-00:1,2,3")
    assert list(table.index[1:]) == list(pd.to_datetime(later))


def test_options(read):
    text = f"{HEADER}a:{START}:1,-999,off\nb:{START}:1\n"
    assert_array_equal(read(text, missing="-999,off", drop="b").T, [[1, nan, nan]])
    with pytest.raises(ValueError, match="only missing, drop and encoding"):
        read(text, sep=";")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER}a:{START}:1,,2", "line 8: value 2 is ''"),
        (f"{HEADER}a:{START}:", "line 8: value 1 is ''"),
        (f"{HEADER}a:{START}:1,2,off", "line 8: value 3 is 'off'"),
        (f"{HEADER}a:{START}:inf", "line 8: value 1 is 'inf'"),
        (f"{HEADER}a:1,2", "line 8: expected 2 attributes, found 1"),
        (f"{HEADER}a:March:1,2", "line 8: .*'March'"),
        (HEADER, "no series"),
        (HEADER.replace("hourly", "often"), "line 5: frequency 'often'"),
        (HEADER.replace("@data", "a:1"), "line 7: 'a:1' is not valid above @data"),
        (
            HEADER.replace("@frequency", "#") + f"a:{START}:1\nb:2025-01-01 00-00-00:1",
            "no @frequency",
        ),
    ],
    ids=lambda value: value[-20:],
)
def test_bad_input_names_its_cause(read, text, message):
    with pytest.raises(ValueError, match=rf"data\.tsf: .*{message}"):
        read(text)


def test_a_table_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(long, "MAX_CELLS", 7)
    with pytest.raises(ValueError, match="2 series over 4 rows"):
        read(f"{HEADER}a:{START}:1,2\nb:2025-01-01 00-00-00:1,2")
