import pickle
import signal

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import python

import tvjax as tv
from tvjax.drivers import checkpoint

TREE = {
    "x": np.arange(40.0),
    "tick": 7,
    "half": jnp.ones(2, jnp.bfloat16),
    "key": jax.random.key(3),
}


@pytest.fixture
def path(tmp_path):
    tv.save(tmp_path / "saved.ckpt", TREE)
    return tmp_path / "saved.ckpt"


def test_leaves_come_back_as_they_were(path):
    loaded = tv.load(path, like={**TREE, "x": np.zeros(40), "tick": 0, "key": jax.random.key(0)})
    for name, leaf in TREE.items():
        assert type(loaded[name]) is type(leaf)
        assert np.all(loaded[name] == leaf)
    assert list(path.parent.iterdir()) == [path]


def test_every_cut_and_a_flipped_bit_are_refused(path):
    whole = path.read_bytes()
    flipped = whole.replace(np.float64(39).tobytes(), np.float64(38).tobytes())
    for content in [*(whole[:n] for n in range(0, len(whole), 37)), flipped, pickle.dumps([1])]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="cut short, damaged or not a tvjax checkpoint"):
            tv.load(path, like=TREE)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.zeros(3)}, r"float64\[40\] in the file and float64\[3\] in like"),
        ({"x": np.zeros(40, "float32")}, "float32"),
        ({"more": 1.0}, "absent in the file"),
        ({"x": None}, "absent in like"),
    ],
)
def test_a_mismatch_is_named(path, change, message):
    with pytest.raises(ValueError, match=message):
        tv.load(path, like={**TREE, **change})


def test_a_newer_format_is_refused(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT_VERSION", 3)
        tv.save(path, TREE)
    with pytest.raises(ValueError, match="format version 3"):
        tv.load(path, like=TREE)


KILLED = """
import os, signal, numpy as np, tvjax as tv
def half_written(file, **arrays):
    file.write(b"PK"); file.flush(); os.kill(os.getpid(), signal.SIGKILL)
np.savez = half_written
tv.save("saved.ckpt", 1.0)
"""


def test_a_kill_or_a_refusal_leaves_the_old_file_whole(path):
    process = python("-c", KILLED, cwd=path.parent)
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    with pytest.raises(TypeError, match="only arrays and numbers"):
        tv.save(path, {"name": "text"})
    assert tv.load(path, like=TREE)["tick"] == 7
