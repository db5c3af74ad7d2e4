import hashlib
import io
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tvjax.data import monash
from tvjax.data.readers import read_series

FILE = "solar_10_minutes_dataset.zip"


@pytest.fixture
def server(monkeypatch):
    """A loopback archive that lists what it is `asked`, and the `waits` of its client.

    It answers with each of `faults` in turn, and from then on with `status` and `content`.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            server.agent = self.headers["User-Agent"]
            answer = server.faults.pop(0) if server.faults else server.status
            if answer == "silence":
                self.rfile.read()  # Until the client hangs up.
            if answer in ("silence", "hang up"):
                return
            self.send_response(200 if answer == "cut" else answer)
            self.send_header("Content-Length", str(len(server.content)))
            if answer == 429:
                self.send_header("Retry-After", "17")
            self.end_headers()
            self.wfile.write(server.content[: 9 if answer == "cut" else None])

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("solar.tsf", "@attribute series_name string\n@data\nT1:1,2\n")
    md5 = hashlib.md5(buffer.getvalue()).hexdigest()
    monkeypatch.setitem(monash.DATASETS, "solar", monash.DATASETS["solar"]._replace(md5=md5))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.status, server.content = [], 200, buffer.getvalue()
        server.faults, server.waits = [], []
        monkeypatch.setattr(time, "sleep", server.waits.append)
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_file_is_downloaded_once(server, tmp_path, monkeypatch):
    monkeypatch.setenv("TVJAX_CACHE", str(tmp_path / "cache"))
    for _ in range(2):
        path = monash.fetch("solar", archive=server.url)
    assert path == tmp_path / "cache" / FILE
    assert server.asked == [f"/4656144/files/{FILE}?download=1"]
    assert server.agent.startswith("tvjax")
    assert read_series(path).to_dict("list") == {"T1": [1, 2]}


def test_a_damaged_copy_is_replaced(server, tmp_path):
    (tmp_path / FILE).write_bytes(b"half")
    path = monash.fetch("solar", cache=tmp_path, archive=server.url, progress=True)
    assert path.read_bytes() == server.content


@pytest.mark.parametrize("faults", [[429, 503], ["cut", "cut"], ["hang up", 503], ["silence"]])
def test_a_passing_fault_is_outlasted(server, tmp_path, monkeypatch, faults):
    if "silence" in faults:
        monkeypatch.setattr(monash, "TIMEOUT", 0.5)
    server.faults = list(faults)
    assert monash.fetch("solar", cache=tmp_path, archive=server.url).read_bytes() == server.content
    assert len(server.asked) > len(faults)
    assert (17 in server.waits) == (429 in faults)


@pytest.mark.parametrize(
    ("status", "cause", "tries"),
    [
        (200, "MD5 is wrong", 4),
        ("cut", "was cut", 4),
        (503, "503 Service Unavailable", 4),
        (429, "429 Too Many Requests", 4),
        (403, "403 Forbidden", 1),
        (404, "404 Not Found", 1),
    ],
)
def test_a_bad_download_is_not_kept(server, tmp_path, status, cause, tries):
    server.status, server.content = status, b"something else"
    with pytest.raises(OSError, match=cause):
        monash.fetch("solar", cache=tmp_path, archive=server.url)
    assert not list(tmp_path.iterdir())
    assert len(server.asked) == tries


def test_offline_it_says_where_to_put_the_file(server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(OSError, match="by hand") as error:
        monash.fetch("solar", cache=tmp_path, archive=server.url)
    assert str(tmp_path / FILE) in str(error.value)
    (tmp_path / FILE).write_bytes(server.content)
    assert monash.fetch("solar", cache=tmp_path, archive=server.url) == tmp_path / FILE


def test_an_unknown_name_lists_the_known_ones(server):
    with pytest.raises(ValueError, match=r"electricity.*traffic.*solar"):
        monash.fetch("wind", archive=server.url)
