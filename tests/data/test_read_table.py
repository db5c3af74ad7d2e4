import re
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy import nan

from tvjax.data.readers import read_series

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = """time,north,south
2024-03-01 00:00,1.5,10
2024-03-01 01:00,2.25,20.5
2024-03-01 02:00,,30
2024-03-01 03:00,4,40.75
"""
HEADER, *ROWS = CLEAN.splitlines()
EXPECTED = pd.DataFrame(
    {"north": [1.5, 2.25, nan, 4], "south": [10, 20.5, 30, 40.75]},
    pd.date_range("2024-03-01", periods=4, freq="h", unit="us"),
)


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "data.csv").write_bytes(text.encode())
        return read_series(tmp_path / "data.csv", **options)

    return read


def assert_clean(table):
    pd.testing.assert_frame_equal(table, EXPECTED, check_freq=False, check_exact=True)


def each_line(change):
    return "\n".join(map(change, CLEAN.splitlines()))


def stamped(*stamps, name="time"):
    return f"{name};x\n" + "".join(f"{stamp};{i}\n" for i, stamp in enumerate(stamps))


SAME = {
    "clean": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",,", ",nan,").replace(",", "  "),
    "padded": CLEAN.replace(",", " , "),
    "german": "Lastgang;;\n;;\n"
    + CLEAN.replace(",", ";").replace(".", ",").replace("2024-03-01", "01.03.2024")
    + ";;\n",
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "quoted": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "trailing separators": each_line(lambda line: line + ",,"),
    "trailing separator on rows": "\n".join([HEADER, *(row + "," for row in ROWS)]),
    "trailing separator on header": "\n".join([HEADER + ",", *ROWS]),
    "newest first": "\n".join([HEADER, *reversed(ROWS)]),
    "stamps last": each_line(lambda line: ",".join([*line.split(",")[1:], line.split(",")[0]])),
    "title": "Load, by region\n\n" + CLEAN,
    "metadata": "Station,12,\nExported,2024-04-01,\n" + CLEAN,
    "group names": "Details,Values,\n" + CLEAN,
    "comments": "# A, B, C\n" + CLEAN.replace("20.5\n", "20.5\n# restarted\n"),
    "fence": f"```csv\n{CLEAN}```\n",
    "empty rows": CLEAN.replace("20.5\n", "20.5\n\n  \n,,\n"),
    "date and clock": CLEAN.replace("time", "date,time").replace(" ", ","),
    "row labels": "\n".join([f",{HEADER}", *(f"{i},{row}" for i, row in enumerate(ROWS))]),
    "left margin": each_line(lambda line: "," + line),
    "row counter": "\n".join([f"No,{HEADER}", *(f"{2 * i},{row}" for i, row in enumerate(ROWS))]),
    "row counter last": "\n".join([f"{HEADER},Nr", *(f"{row},{i}" for i, row in enumerate(ROWS))]),
    "short header, trailing": each_line(lambda line: line + ",").removeprefix("time,"),
    "short header": CLEAN.removeprefix("time,"),
    "intervals": re.sub(r"(\S+ 0)(\d):00", lambda m: f"{m[0]} - {m[1]}{int(m[2]) + 1}:00", CLEAN),
    "dotted clock": CLEAN.replace(":00", ".00.00"),
    "dotted clock apart": CLEAN.replace("time", "date,time").replace(" ", ",").replace(":", ".00."),
    "gap words": CLEAN.replace(",,", ",#N/A,"),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_saved_forms_give_the_clean_table(read, text):
    assert_clean(read(text))


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (CLEAN + "Total,7.75,101.25\n", "footer: 'Total"),
        (CLEAN + "\nSource: the utility, 2024\n", "footer: 'Source"),
        ("\n".join([HEADER, "UTC,kW,kW", *ROWS]), "units: line 2"),
        ("\n".join([HEADER, ",-,-", *ROWS]), "units: line 2"),
        (each_line(lambda line: line + ",2 meters swapped"), "text.*2 meters"),
        (each_line(lambda line: line.replace(",", "\t") + "\t2 of 3 off"), "text.*2 of 3"),
        ("\n".join([HEADER + ",note", *(row + ',"a,\nb"' for row in ROWS)]), "text.*'note'"),
    ],
)
def test_what_is_left_out_is_named(read, text, warning):
    with pytest.warns(UserWarning, match=warning):
        assert_clean(read(text))


@pytest.mark.parametrize(
    ("text", "options", "columns"),
    [
        ("1.5 10\nnan 30\n", {}, {"column_1": [1.5, nan], "column_2": [10, 30]}),
        ("nan nan\n1.5 10\n", {}, {"column_1": [nan, 1.5], "column_2": [nan, 10]}),
        (",10\n2.5,30\n", {}, {"column_1": [nan, 2.5], "column_2": [10, 30]}),
        ("# a b\n1 2\n3 4\n", {}, {"a": [1, 3], "b": [2, 4]}),
        ('"a" "b"\n"1" 5 2\n"2" 3 4\n', {}, {"a": [5, 3], "b": [2, 4]}),
        ("peak load\n1.5\n\n3.5\n\n", {}, {"peak load": [1.5, nan, 3.5]}),
        ('a\n""\n1.5\n""\n', {}, {"a": [nan, 1.5, nan]}),
        ("a,b\n1,2\n,\n\n3,4\n,\n", {}, {"a": [1, nan, 3], "b": [2, nan, 4]}),
        ("a,b\n1,\n2,\n", {}, {"a": [1, 2], "b": [nan, nan]}),
        ("a,b\n20240102,0.5,1\n20240103,2,3\n", {}, {"a": [0.5, 2], "b": [1, 3]}),
        ("NO,b\n7,1\n5,2\n", {}, {"NO": [7, 5], "b": [1, 2]}),
        ("a,a,\n1,2,3\n", {}, {"a": [1], "a (2)": [2], "column_3": [3]}),
        ('"a\n(kW)",b\n1,2\n', {}, {"a (kW)": [1], "b": [2]}),
        ("time,101,102\n2024-03-01,1,2\n", {}, {"101": [1], "102": [2]}),
        (",101,102\n2024-03-01,1,2\n", {}, {"101": [1], "102": [2]}),
        (",0,1\n0,5,6\n1,7,8\n", {}, {"0": [5, 7], "1": [6, 8]}),
        ("0,1\n1.5,2.5\n", {"header": 1}, {"0": [1.5], "1": [2.5]}),
        ("0,1\n1.5,2.5\n", {"header": 0}, {"column_1": [0, 1.5], "column_2": [1, 2.5]}),
        ("2024\n7,8\na,b\n1,2\n", {"header": 3}, {"a": [1], "b": [2]}),
        ("time,T\n5,1\n3,2\n4,3\n", {}, {"time": [5, 3, 4], "T": [1, 2, 3]}),
        ("t,x\n0.2,1\n0.1,2\n", {}, {"x": [2, 1]}),
        ("t,x\n2,1\n1,2\n", {"index": "none"}, {"t": [2, 1], "x": [1, 2]}),
        ('a,b\n"1,234.5","$2,000"\n', {}, {"a": [1234.5], "b": [2000]}),
        ("a,b\n(1.5),2-\n", {}, {"a": [-1.5], "b": [-2]}),
        ("a, b\n14, 1069\n", {}, {"a": [14], "b": [1069]}),
        ("a;b\n1.234;2,5\n", {}, {"a": [1234], "b": [2.5]}),
        ("a;b\n1 234,5;1'000\n", {}, {"a": [1234.5], "b": [1000]}),
        ("a;b\n1.234;\N{MINUS SIGN}2\n", {"decimal": "."}, {"a": [1.234], "b": [-2]}),
        ("a;b\n1.234;2\n", {"decimal": ","}, {"a": [1234], "b": [2]}),
        ("a,b\n1.234,2\n", {}, {"a": [1.234], "b": [2]}),
        ("1,5 10,25\n2,5 3,5\n", {}, {"column_1": [1.5, 2.5], "column_2": [10.25, 3.5]}),
        ("a\n1,5\n2,25\n", {"sep": ";"}, {"a": [1.5, 2.25]}),
        ("a,b\noff,-999.0\n1,2\n", {"missing": "off,-999"}, {"a": [nan, 1], "b": [nan, 2]}),
        ("a,b\n1,x\n2,3\n", {"drop": "b"}, {"a": [1, 2]}),
    ],
)
def test_columns(read, text, options, columns):
    table = read(text, **options).reset_index(drop=True)
    pd.testing.assert_frame_equal(table, pd.DataFrame(columns, dtype=float), check_exact=True)


@pytest.mark.parametrize(
    ("text", "options", "index"),
    [
        (",x\n7,1\n5,2\n9,3\n", {}, [5, 7, 9]),
        ("Year,x\n2001,1\n2003,2\n", {}, [2001, 2003]),
        ("x,k\n1,20\n2,10\n", {"index": "k"}, [10, 20]),
    ],
)
def test_an_integer_index_keeps_its_values(read, text, options, index):
    table = read(text, **options)
    assert (table.index.tolist(), table.index.dtype, list(table)) == (index, "int64", ["x"])


def test_a_row_counter_of_unknown_name_is_no_series(read):
    table = read("".join(f"{i} 0.5\n" for i in range(1, 21)))
    assert (list(table), list(table.index)) == (["column_2"], list(range(1, 21)))


def test_a_named_column_that_counts_from_one_is_a_series(read):
    doses = list(range(1, 13))
    table = read("dose,response\n" + "".join(f"{k},{k * k % 7}\n" for k in doses))
    assert table["dose"].tolist() == doses
    dated = read("dose,day\n" + "".join(f"{k},2024-01-{k:02}\n" for k in doses))
    assert dated["dose"].tolist() == doses


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("date,price", "2024-01-0{0},1,23{0}.5"),
        ("fecha,precio", "2024-01-0{0},1,23{0}.5"),
        ("fecha,a,b", "2024-01-0{0},0.5,7,{0}"),
        ("price", "{0},23{0}.5"),
        ("date;price", "2024-01-0{0};123{0};5"),
        ("SettlementDate\tprice", "2024010{0}\t123{0}\t5"),
        ("Day of sale price", "2024-01-0{0} 1 2 3 23{0}.5"),
    ],
)
def test_a_field_too_many_does_not_shift_the_names(read, header, row):
    with pytest.raises(ValueError, match=r"line 2: expected \d fields"):
        read("\n".join([header, *map(row.format, (1, 2, 3))]))


@pytest.mark.parametrize("row", ["{0} 2024-01-0{0} 23{0}.5", "2024-01-0{0} 00:00 23{0}.5"])
def test_the_stamps_name_may_stand_over_the_second_field(read, row):
    table = read("\n".join(["date price", *map(row.format, (1, 2, 3))]))
    assert table["price"].to_dict() == {pd.Timestamp(2024, 1, k): 230.5 + k for k in (1, 2, 3)}


SENTENCE = "Values in this file come from the mast by the old gate unless a note says otherwise."
NAMES, UNITS = "  year  month  tmax  rain", "               degC    mm"


@pytest.mark.parametrize(
    "head",
    [
        ["Northfield", SENTENCE, NAMES, UNITS],
        [SENTENCE, NAMES],
        [SENTENCE, UNITS, NAMES],
        [NAMES, SENTENCE],
        ["Opened in 1989, 63 metres above the sea", NAMES, UNITS],
    ],
)
def test_a_spaced_table_under_sentences_and_units(read, head):
    rows = (f"  1990  {m:5}  {m + 0.5:4}  40.0" for m in range(1, 13))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "left out as units")
        table = read("\n".join([*head, *rows]))
    assert table.to_dict("list") == {"tmax": [m + 0.5 for m in range(1, 13)], "rain": [40] * 12}


def test_a_title_is_no_header_for_having_a_word_for_each_field(read):
    table = read("Hourly load of plant\n" + CLEAN.replace(",,", ",nan,").replace(",", " "))
    pd.testing.assert_frame_equal(table, EXPECTED, check_freq=False)


def test_parts_of_one_kind_share_a_warning(read):
    text = each_line(lambda line: line + ",p,q,r,s,u") + "\nTotal,1,2\nSource: us\n"
    with pytest.warns(UserWarning, match="left out") as caught:
        assert_clean(read(text))
    footer, words = (str(warning.message) for warning in caught)
    assert footer.endswith("'Total,1,2', 'Source: us'")
    assert words.endswith("'p' ('p'), 'q' ('q'), 'r' ('r') and 2 more")


@pytest.mark.parametrize(
    ("text", "options", "last"),
    [
        (stamped("12/03/2024", "13/03/2024"), {}, "2024-03-13"),
        (stamped("3/12/24", "3/13/24 1:30 PM"), {}, "2024-03-13 13:30"),
        (stamped("3/13/2024 12:00:05 AM"), {}, "2024-03-13 00:00:05"),
        (stamped("01/02/2024"), {"dayfirst": True}, "2024-02-01"),
        (stamped("01/02/2024"), {"dayfirst": False}, "2024-01-02"),
        (stamped("2024/03/01 23:00", "2024/03/01 24:00"), {}, "2024-03-02"),
        (stamped("2024-03-01 23:00", "2024-03-01 24:00"), {}, "2024-03-02"),
        (stamped("1 Mar 2024", "02-Mar-2024"), {}, "2024-03-02"),
        (stamped("Friday, March 1, 2024"), {}, "2024-03-01"),
        (stamped("2024-02", "2024-03"), {}, "2024-03-01"),
        (stamped("2024Q1", "2024Q2"), {}, "2024-04-01"),
        (stamped("2024-03-01T01:00:00.25Z"), {}, "2024-03-01 01:00:00.25Z"),
        (stamped("2024-03-01 01:00-05:30"), {}, "2024-03-01 06:30Z"),
        (stamped(20240229, 20240301), {}, "2024-03-01"),
        (stamped(1709251200, 1709254800), {}, "2024-03-01 01:00Z"),
        (stamped(1709251200000, 1709254800000), {}, "2024-03-01 01:00Z"),
        (stamped(45352, 45352.0416666667), {}, "2024-03-01 01:00"),
        (stamped(45352, 45353, name="Date"), {}, "2024-03-02"),
        (stamped("2024.061"), {"date_format": "%Y.%j"}, "2024-03-01"),
        ("Year,Month,Day,x\n2024,3,1,0\n2024,3,2,1\n", {}, "2024-03-02"),
        ("Date,Hour,x\n2024-03-01,0,0\n2024-03-01,1,1\n", {}, "2024-03-01 01:00"),
        ("Date,Time,x\n20240301,00:00,0\n20240301,01:00,1\n", {}, "2024-03-01 01:00"),
    ],
)
def test_date_spellings(read, text, options, last):
    table = read(text, **options)
    assert table.index[-1] == pd.Timestamp(last)
    assert table.to_dict("list") == {"x": list(range(len(table)))}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("offsets", [True, False])
def test_clocks_going_back(read, order, offsets):
    hours = pd.date_range("2024-10-27 01:00", periods=4, freq="h", tz="Europe/Berlin")
    stamps = hours if offsets else hours.tz_localize(None)
    rows = [f"{stamp},{i}" for i, stamp in enumerate(stamps)][::order]
    table = read("\n".join(["time,x", *rows]), timezone=None if offsets else "Europe/Berlin")
    assert list(table.index) == list(hours)
    assert table["x"].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("order", [1, -1])
def test_stamps_that_end_their_hour(read, order):
    spring = ["2023-03-12 01:00", "2023-03-12 02:00", "2023-03-12 04:00"]
    autumn = ["2023-11-05 01:00", "2023-11-05 02:00", "2023-11-05 02:00", "2023-11-05 03:00"]
    for stamps, first in ((spring, "2023-03-12 06:00Z"), (autumn, "2023-11-05 05:00Z")):
        rows = [f"{stamp},{i}" for i, stamp in enumerate(stamps)][::order]
        table = read("\n".join(["time,x", *rows]), timezone="America/New_York")
        assert list(table.index) == list(pd.date_range(first, periods=len(rows), freq="h"))
        assert table["x"].tolist() == list(range(len(rows)))


def test_a_blank_row_may_stand_for_the_hour_that_clocks_skip(read):
    text = "Time (CET/CEST),x\n" + "".join(
        f"31.03.2024 0{hour}:00 - 31.03.2024 0{hour + 1}:00,{value}\n"
        for hour, value in ((1, 5), (2, "n/e"), (3, 6))
    )
    table = read(text, timezone="Europe/Berlin")
    assert list(table.index) == list(pd.date_range("2024-03-31 00:00Z", periods=2, freq="h"))
    assert table["x"].tolist() == [5, 6]
    with pytest.raises(ValueError, match=r"line 3: .*does not exist"):
        read(text.replace("n/e", "7"), timezone="Europe/Berlin")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("2.25", "2,25"), "line 3: expected 3 fields, found 4"),
        (CLEAN.replace("2.25,20.5", "2,25,"), "line 3: expected 3 fields, found 4"),
        (CLEAN.replace(",2.25", ""), "line 3: expected 3 fields, found 2"),
        (CLEAN[:-7], "line 5: expected 3 fields, found 2"),
        ("when,a\n2024-03-01,1,5\n2024-03-02,2,25\n", "line 2: expected 2 fields, found 3"),
        ("a b\n1 2\n3\n5 6\n", "line 3: expected 2 fields, found 1"),
        ("load\n1,5\n2,25\n", "line 2: expected 1 fields.*sep"),
        (CLEAN.replace("2.25", "offline"), "line 3: 'offline' in column 'north'.*missing="),
        ("a,b\noffline,1\n2,3\n", "line 2: 'offline' in column 'a'"),
        ("a,b\nabout 14,1069\n18,92\n", "line 2: 'about 14'"),
        ("a\n1\n2\noffline\n", "line 4: 'offline'"),
        ("a\n1\n#DIV/0!\n2\n", "line 3: '#DIV/0!'"),
        (stamped("2024-03-01").replace(";0", ";5 kW"), "line 2: '5 kW' in column 'x'.*drop='x'"),
        ('"a\nb",c\n\n1,2\n3,x\n', "line 5: 'x'"),
        (CLEAN.replace("2.25", "inf"), "line 3: 'inf' in column 'north' is infinite"),
        (CLEAN.replace("2.25", '"2.25'), "line 3: a quote is never closed"),
        (CLEAN + CLEAN, "line 6: 'north'"),
        ("a;b\n987;1\n1.234;2\n", "line 3: '1.234' in column 'a'.*decimal="),
        ('a,b\n"1,234",1\n', "line 2: '1,234'.*decimal="),
        ("a;b\n1.5;1\n2,25;2\n", "line 3: '2,25'.*the decimal mark is '.'"),
        ("0,1\n1.5,2.5\n", "line 1: .*header=1 or header=0"),
        ("load\noffline\n1.5\n", "lines 1 and 2.*header=1 or header=2"),
        ("name,2024-01-01,2024-01-02\na,1,2\nb,3,4\n", "line 1: .*transpose"),
        (stamped("01/01/2024", "01/02/2024"), "line 3: '01/02/2024'.*dayfirst"),
        (stamped("24-03-13", "24-03-14"), "line 2: '24-03-13'.*two readings"),
        (stamped("13/01/2024", "01/14/2024"), "line 3: '01/14/2024'"),
        (stamped("2024-02-28", "2024-02-30"), "line 3: '2024-02-30'"),
        (stamped("2024-02-28", "NaT", "2024-03-01"), "line 3: 'NaT'"),
        (stamped("2024-02-28", "", "2024-03-01"), "line 3: '' in column 'time'"),
        (stamped("30.12.68", "31.12.68", "01.01.69"), "line 4: '01.01.69'.*century"),
        (stamped("2024-03-01 00:00", "2024-03-01 01:00Z"), "line 3: .*UTC offset"),
        (stamped("2024-03-01 00:00", "2024-03-01 01:00+01:00"), "line 3: .*UTC offset"),
        (stamped("2024-03-01 00:00", "2024-03-01 01:00-05:00"), "line 3: .*UTC offset"),
        (stamped("2024-10-27 02:00", "2024-10-27 02:00"), "line 3: .*twice.*timezone"),
        (HEADER, "no row of numbers"),
        ("2024-03-01\n2024-03-02\n", "no column holds a series"),
        ("1," * 60_000, "limit of 50,000 columns"),
    ],
    ids=lambda value: value[-30:],
)
def test_bad_input_names_its_cause(read, text, message):
    with pytest.raises(ValueError, match=r"data\.csv: ") as error:
        read(text)
    assert error.match(message)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sep": "::"}, "sep must"),
        ({"decimal": ";"}, "decimal must"),
        ({"header": -1}, "header must"),
        ({"header": 99}, "no row of numbers"),
        ({"timezone": "Berlin"}, "timezone must"),
        ({"index": "when"}, "no column is named 'when'"),
        ({"drop": "north,east"}, "no column is named 'east'"),
        ({"date_format": "%Y"}, "line 2: .*does not fit date_format"),
    ],
)
def test_bad_options(read, options, message):
    with pytest.raises(ValueError, match=message):
        read(CLEAN, **options)


def test_the_decimal_mark_may_show_only_far_down(read):
    table = read("a;b\n" + "0;0\n" * 300_000 + "1.234;2,5\n")
    assert table.sum().tolist() == [1234, 2.5]


@pytest.mark.parametrize("sep", ",;\t|")
def test_round_trip_through_pandas(read, sep):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(0, 1e3, (700, 3)).round(4), columns=["a", "b;c", 'd "e"'])
    table = table.mask(rng.random(table.shape) < 0.3)
    text = table.to_csv(sep=sep, decimal="," if sep == ";" else ".")
    pd.testing.assert_frame_equal(read(text), table, check_exact=True)
