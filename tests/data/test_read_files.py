import gzip
import io
import os
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tvjax.data.readers import read_series, text

TABLE = b"a,b\n1,2\n"
DATA = os.environ.get("TVJAX_TEST_DATA", "")
real = pytest.mark.skipif(not DATA, reason="TVJAX_TEST_DATA is not set")


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "data").write_bytes(content)
        return read_series(tmp_path / "data", **options)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["Süd", "°C", "€/MWh", "µg/m³", "Zürich \N{EN DASH} Genève", "é"])
def test_encodings(read, encoding, name):
    assert read(f"{name};b\n1;2\n".encode(encoding)).to_dict("list") == {name: [1], "b": [2]}


@pytest.mark.parametrize("name", ["é", "Ø", "ß", "温度", "Δp", "m²", "Łódź", "ÅÄÖ", "№", "Ærø"])
@pytest.mark.parametrize("rest", ["\n1\n", ",b\n1,2\n", ";x\r\n1;2\r\n"])
def test_short_utf8_is_never_taken_for_cp1252(read, name, rest):
    assert read(f"{name}{rest}".encode()).columns[0] == name


def test_another_encoding_can_be_named(read):
    assert list(read("север,юг\n1,2\n".encode("cp1251"), encoding="cp1251")) == ["север", "юг"]
    with pytest.raises(ValueError, match="encoding='cp9' does not fit"):
        read(TABLE, encoding="cp9")


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(TABLE),
        zipped({"d/": "", "d/x.csv": TABLE, "d/.DS_Store": "", "__MACOSX/d/._x.csv": ""}),
        zipped({"x.csv": TABLE, "readme.txt": "Two columns"}),
    ],
    ids=["gzip", "mac zip", "zip with notes"],
)
def test_archives_are_known_by_their_content(read, content):
    assert read(content).to_dict("list") == {"a": [1], "b": [2]}


BAD = {
    "empty": b" \n",
    "2 data files": zipped({"x.csv": TABLE, "y.csv": TABLE}),
    "spreadsheet": zipped({"[Content_Types].xml": "", "xl/workbook.xml": ""}),
    "save a spreadsheet as CSV": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(16),
    "cannot be unpacked": zipped({"x.csv": TABLE})[:-30],
    "cut short|cannot be unpacked": gzip.compress(TABLE)[:-10],
    "not text": b"PAR1\0\0\1",
}


@pytest.mark.parametrize("message", BAD)
def test_files_that_hold_no_table(read, message):
    with pytest.raises(ValueError, match=f"data: .*({message})"):
        read(BAD[message])


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nothing\.csv"):
        read_series(tmp_path / "nothing.csv")


@pytest.mark.parametrize(
    "pack",
    [
        bytes,
        gzip.compress,
        lambda content: gzip.compress(content) + gzip.compress(b"1\n"),
        lambda content: zipped({"x.csv": content}),
    ],
)
def test_size_limit(read, monkeypatch, pack):
    monkeypatch.setattr(text, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="past the limit"):
        read(pack(b"1\n" * 501))


def test_a_declared_size_is_refused_before_unpacking(read):
    with pytest.raises(ValueError, match="past the limit of 1 GiB"):
        read(b"\x1f\x8b cannot be unpacked" + (2**31).to_bytes(4, "little"))


@real
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("traffic_20x17544.txt", {"sep": " ", "header": None}),
        ("electricity_3x10000.csv.gz", {}),
        ("solar_5x10000.csv.gz", {}),
        ("eia_load_119x43848.csv.gz", {"index_col": 0, "parse_dates": True}),
        ("sp500_dataset.csv.gz", {"index_col": 0, "parse_dates": True}),
    ],
)
def test_real_tables_match_pandas(name, options):
    table, expected = read_series(Path(DATA, name)), pd.read_csv(Path(DATA, name), **options)
    np.testing.assert_array_equal(table, expected)
    np.testing.assert_array_equal(table.index, expected.index)


@real
def test_real_tsf_files_keep_every_value():
    paths = list(Path(DATA, "tsf").glob("*.tsf"))
    assert paths
    for path in paths:
        lines = path.read_text("cp1252").split("@data")[1].strip().splitlines()
        for line, (name, column) in zip(lines, read_series(path).items(), strict=True):
            *attributes, values = line.split(":")
            assert name in attributes
            assert column.dropna().tolist() == [float(v) for v in values.split(",") if v != "?"]
