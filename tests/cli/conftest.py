import pytest
from cli.commands import series


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    series(0).to_csv("load $x^.csv", index=False)
    return tmp_path
