"""What a killed writer leaves is cleared, and what a live one holds is not."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import ROOT, python

import tvjax as tv
from tvjax._core import files

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX file locks")

# Running the one file spares the writer an import of JAX.
WRITER = """
import runpy, sys
with runpy.run_path(sys.argv[1])["replacing"]("state-1.npz") as file:
    print("writing", flush=True)
    import signal; signal.pause()
"""


@pytest.mark.parametrize("name", ["state-1.npz", "state-2.npz"])
def test_a_draft_is_kept_until_its_writer_is_killed(tmp_path, name):
    (tmp_path / ".notes.tmp").touch()
    with python("-c", WRITER, ROOT / "tvjax/_core/files.py", cwd=tmp_path) as writer:
        try:
            assert writer.stdout.readline() == "writing\n"
            (draft,) = tmp_path.glob(".state-1*")
            os.utime(draft, (0, 0))
            tv.save(tmp_path / name, np.ones(2))
            assert draft.exists()
            os.utime(draft)
        finally:
            writer.kill()
    tv.save(tmp_path / name, np.ones(2))
    assert sorted(os.listdir(tmp_path)) == [".notes.tmp", name]


def test_another_machines_draft_must_be_old(tmp_path):
    draft = tmp_path / ".seed-0.npz.0.elsewhere.tvjax.tmp"
    draft.touch()
    files.clear_drafts(tmp_path)
    assert draft.exists()
    os.utime(draft, (0, 0))
    files.clear_drafts(tmp_path)
    assert not draft.exists()


def test_writers_side_by_side_do_not_disturb_each_other(tmp_path):
    def write(number):
        with files.replacing(tmp_path / "file") as file:
            file.write(bytes([number]) * 100)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(100)))
    assert os.listdir(tmp_path) == ["file"]
    assert len(set((tmp_path / "file").read_bytes())) == 1


def test_a_draft_is_written_through_the_descriptor_that_locks_it(tmp_path, monkeypatch):
    """An SMB mount refuses a write through any other."""
    locked, flock = [], files.fcntl.flock
    monkeypatch.setattr(files.fcntl, "flock", lambda f, how: locked.append(f) or flock(f, how))
    with files.replacing(tmp_path / "file") as file:
        assert [holder.fileno() for holder in locked] == [file.fileno()]
