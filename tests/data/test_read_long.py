import pandas as pd
import pytest
from numpy import nan

from tvjax.data.readers import read_series

pytestmark = pytest.mark.filterwarnings("error")

WIDE = {"a": [1, 2], "b": [10, 20]}
APART = {"a": [1, 2, nan, nan], "b": [nan, nan, 10, 20]}


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "data.csv").write_text(text, "utf-8")
        return read_series(tmp_path / "data.csv", **options)

    return read


def long(header, row="{name},{day},{value}", names="aabb", days=(1, 2, 1, 2)):
    rows = [
        row.format(name=name, day=f"2024-01-0{day}", value=value)
        for name, day, value in zip(names, days, (1, 2, 10, 20), strict=True)
    ]
    return "\n".join([header, *rows])


@pytest.mark.parametrize(
    ("text", "options", "columns"),
    [
        (long("unique_id,ds,y"), {}, WIDE),
        (long("Datum;Wert;Ort", "{day};{value};{name}"), {}, WIDE),
        (long("who,ds,y", days=(2, 1, 1, 2)), {}, {"a": [2, 1], "b": [10, 20]}),
        (long("unique_id,ds,y", days=(1, 2, 3, 4)), {}, APART),
        (long("station,date,rain", days=(1, 2, 3, 4)), {}, APART),
        (long("who,ds,y", days=(1, 2, 3, 4)), {"by": "who"}, APART),
        (long("meter_id,t,y", names=["7", "7", "A9", "A9"]), {}, {"7": [1, 2], "A9": [10, 20]}),
        (long("store,date,sales", names="7799"), {}, {"7": [1, 2], "9": [10, 20]}),
        (long("k,t,y", names=["a", "a", "Total", "Total"]), {}, {"a": [1, 2], "Total": [10, 20]}),
        (
            long("k,t,y", names=["NA", "NA", "007", "007"]),
            {"by": "k"},
            {"NA": [1, 2], "007": [10, 20]},
        ),
        (
            long("shop,item,t,y", "x,{name},{day},{value}"),
            {"by": "shop,item"},
            {"x a": [1, 2], "x b": [10, 20]},
        ),
        (
            long("symbol,date,low,high", "{name},{day},{value},{value}0"),
            {},
            {"a low": [1, 2], "a high": [10, 20], "b low": [10, 20], "b high": [100, 200]},
        ),
    ],
)
def test_each_name_becomes_a_column(read, text, options, columns):
    expected = pd.DataFrame(columns, dtype=float)
    expected.index = pd.date_range("2024-01-01", periods=len(expected), unit="us")
    pd.testing.assert_frame_equal(read(text, **options), expected, check_freq=False)


@pytest.mark.parametrize(("header", "options"), [("status,t,y", {}), ("name,t,y", {"by": "none"})])
def test_a_remark_does_not_split_a_series(read, header, options):
    with pytest.warns(UserWarning, match="text .*the option by"):
        table = read(long(header, days=(1, 2, 3, 4)), **options)
    assert table.to_dict("list") == {"y": [1, 2, 10, 20]}


@pytest.mark.parametrize(("header", "names"), [("Entity,Year,y", "ab"), ("unique_id,ds,y", "79")])
def test_whole_numbers_may_order_each_series(read, header, names):
    table = read("{}\n{a},2001,1\n{a},2002,2\n{b},2001,10\n".format(header, a=names[0], b=names[1]))
    expected = pd.DataFrame({names[0]: [1.0, 2], names[1]: [10, nan]}, [2001, 2002])
    pd.testing.assert_frame_equal(table, expected)


def test_the_autumn_hour_repeats_within_each_series(read):
    hours = pd.date_range("2024-10-27 01:00", periods=4, freq="h", tz="Europe/Berlin")
    rows = [f"{name},{hour:%F %R},{i}" for i, hour in enumerate(hours) for name in "ab"]
    table = read("\n".join(["site,time,y", *rows]), timezone="Europe/Berlin")
    assert list(table.index) == list(hours)
    assert table.to_dict("list") == {"a": [0, 1, 2, 3], "b": [0, 1, 2, 3]}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (long("k,t,y", days=(1, 2, 1, 1)), {"by": "k"}, "line 5: .*occurs twice"),
        (long("k,t,y", names="7799"), {}, "line 4: .*occurs twice.*by="),
        (long("k,y", "{name},{value}"), {"by": "k"}, "needs a column that orders"),
        (long("k,t,y"), {"by": "who"}, "no column is named 'who'"),
    ],
)
def test_bad_input_names_its_cause(read, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(text, **options)


@pytest.mark.parametrize("options", [{}, {"by": "name"}])
@pytest.mark.parametrize("other", ["Süd\xa0Shop", "Süd  Shop", "Su\u0308d\u202fShop"])
def test_names_that_look_alike_are_one_series(read, other, options):
    names = ["Süd Shop", other, "b", "b"]
    table = read(long("name,time,load", names=names), **options)
    assert table.to_dict("list") == {"Süd Shop": [1, 2], "b": [10, 20]}
    with pytest.raises(ValueError, match="occurs twice"):
        read(long("name,time,load", names=names, days=(1, 1, 1, 2)), by="name")
