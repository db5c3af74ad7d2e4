"""`Live`: a tick is a round of `track`, compiles nothing, and can be exported."""

import collections
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from support import TRACKERS, assert_same, distance, output_of, python, thorough_except, waves

import tvjax as tv

BOX, X0, DATA = tv.Box(-1, 1), np.zeros(3), waves(6, 3)


def weighed(x, data):
    return data["weight"] * distance(x, data["target"]) + x[data["index"]] / 8


@pytest.fixture
def live():
    """In float32, as users have it."""
    like = {"weight": 1.0, "target": X0, "index": 0}
    with jax.enable_x64(False):
        yield tv.Live(tv.TVPG(BOX, 2.0, steps=1), weighed, X0, like=like)


@pytest.mark.parametrize("name", thorough_except(["TVAPGe"], TRACKERS))
def test_a_tick_is_a_round_of_track(name):
    tracker = TRACKERS[name](BOX, 2.0)
    run, live = tv.track(tracker, distance, X0, DATA), tv.Live(tracker, distance, X0, like=X0)
    ticks = [live.update(row) for row in DATA]
    assert all(type(tick.solution) is np.ndarray and tick.status == 0 for tick in ticks)
    np.testing.assert_allclose([tick.solution for tick in ticks], run.solution, atol=1e-7)
    np.testing.assert_allclose([tick.x for tick in ticks[:-1]], run.x[1:], atol=1e-7)
    np.testing.assert_array_equal([tick.info.steps for tick in ticks], run.info.steps)
    assert live.state.round == len(DATA)


def test_no_kind_of_number_compiles_anything(live, compilations):
    on_device = jnp.asarray(2.0), jnp.ones(3)
    weights = 2, 2.0, np.float64(2), np.int16(2), np.array(2), np.float32(2), on_device[0]
    ones = np.ones(3)
    targets = [1, 1, 1], ones, ones > 0, pd.Series(ones), np.ones(6)[::2], (1, 1, 1), on_device[1]
    compilations.clear()
    for weight, target, index in zip(weights, targets, [1, 1.0, np.uint8(1)] * 3, strict=False):
        tick = live.update({"weight": weight, "target": target, "index": index})
        np.testing.assert_array_equal(tick.solution, np.float32([1, 1 - 1 / 16, 1]), strict=True)
    assert (tick.info.steps, tick.dual, np.asarray(live.state.round)) == (1, None, 7)
    assert compilations == []


def test_a_gap_skips_the_round_and_bad_data_loses_nothing(live):
    sound = {"weight": 2, "target": np.ones(3), "index": 0}
    first = live.update(sound)
    for change, error, message in [
        ({"target": np.ones(4)}, ValueError, r"data\['target'\] has shape \(4,\)"),
        ({"target": 1.0}, ValueError, r"shape \(\), but like had \(3,\)"),
        ({"index": 1.5}, ValueError, "holds 1.5.*give it as a float"),
        ({"index": 2**40}, ValueError, "does not fit the int32"),
        ({"weight": 1e60}, ValueError, "beyond the range of float32"),
        ({"target": np.array([1, 1e60, 1])}, ValueError, "beyond the range of float32"),
        ({"target": np.ones(4, "f")}, ValueError, r"has shape \(4,\)"),
        ({"target": np.ones((3, 1), "f")}, ValueError, r"has shape \(3, 1\)"),
        ({"weight": "2"}, TypeError, "must hold numbers, not '2'"),
        ({"weight": None}, TypeError, "must hold numbers, not None"),
        ({"weight": 2j}, TypeError, "is complex"),
        ({"extra": 1}, ValueError, "structure of like"),
    ]:
        with pytest.raises(error, match=message):
            live.update(sound | change)
    with pytest.raises(ValueError, match="structure of like"):
        live.update({"weight": 2, "target": np.ones(3), "other": 0})
    assert live.state.round == 1
    tick = live.update(sound | {"target": np.ma.masked_array(np.zeros(3), [0, 1, 0])})
    assert tick.status is tv.Status.NONFINITE
    np.testing.assert_array_equal(tick.solution, first.solution)
    assert live.update(sound | {"target": (0, pd.NA, 0)}).status is tv.Status.NONFINITE


def test_a_field_of_a_packed_record_is_taken(live):
    packet = np.array((7, [0.125, -0.5, 0.75]), [("flag", "u1"), ("target", "f4", 3)])
    assert not packet["target"].flags.aligned
    tick = live.update({"weight": 2, "target": packet["target"], "index": 0})
    np.testing.assert_array_equal(tick.solution, [0.125, -0.5, 0.75] - np.array([1 / 16, 0, 0]))


def test_a_resumed_loop_is_identical(tmp_path):
    tracker = tv.TVAPG(BOX, 2.0, steps=2)
    whole = tv.Live(tracker, distance, X0, like=X0)
    whole.update(DATA[0]).solution[:] = np.nan  # The answer is the caller's own.
    tv.save(tmp_path / "state", whole.state)
    resumed = tv.Live(tracker, distance, tv.load(tmp_path / "state", like=whole.state), like=X0)
    for row in DATA[1:]:
        assert_same(resumed.update(row).solution, whole.update(row).solution)
    assert whole.state.status == tv.Status.OK


class Noisy(tv.State):
    key: jax.Array


class Jittery(tv.Tracker):
    def start(self, x):
        return Noisy(x, jax.random.key(2**31 + 1))

    def advance(self, state, f):
        key, draw = jax.random.split(state.key)
        return state.replace(x=state.x - f.grad(state.x) * jax.random.uniform(draw), key=key)


@pytest.mark.thorough
def test_a_state_with_a_random_key():
    live = tv.Live(Jittery(BOX), distance, X0, like=X0)
    run = tv.track(Jittery(BOX), distance, X0, DATA)
    np.testing.assert_allclose([live.update(row).solution for row in DATA], run.solution)
    assert live.state.key == run.state.key


Plant = collections.namedtuple("Plant", "state force")
WITHOUT_TVJAX = """
import json, sys
sys.modules["tvjax"] = None
import jax, numpy as np

program, *memory = np.load("tick.npz").values()
tick = jax.jit(jax.export.deserialize(bytearray(program)).call)
for state, force in json.loads(sys.argv[1]):
    memory, answer = tick(memory, {"plant": (np.float32(state), np.float32(force))})
    print(json.dumps(jax.tree.map(lambda leaf: leaf.tolist(), answer)))
"""


@pytest.mark.thorough
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_controller_and_its_export_run_without_tvjax(tmp_path):
    with jax.enable_x64(False):
        problem = tv.problems.mpc(0, stages=6, rounds=5)
        run = problem.track(tv.Newton(problem.g))
        plants = list(zip(*jax.device_get(run.plants), strict=True))
        live = tv.Live(
            tv.Newton(problem.g),
            lambda x, data: problem.loss(x, (data["plant"], None)),
            problem.x0,
            like={"plant": Plant(*problem.plant)},
            constraints=lambda x, data: problem.constraints(x, (data["plant"], None)),
            shift=tv.recede,
            shift_dual=tv.recede,
        )
        live.update({"plant": Plant(*plants[0])})
        live.export(tmp_path / "tick.npz")
        ticks = [live.update({"plant": Plant(*plant)}) for plant in plants[1:]]
    np.testing.assert_allclose([tick.solution for tick in ticks], run.solution[1:], atol=1e-5)
    assert run.dual["rate"][1:].any()
    np.testing.assert_allclose([t.dual["rate"] for t in ticks], run.dual["rate"][1:], atol=1e-2)

    feed = json.dumps(jax.tree.map(np.ndarray.tolist, plants[1:]))
    lines = output_of(python("-c", WITHOUT_TVJAX, feed, cwd=tmp_path)).splitlines()
    for tick, answer in zip(ticks, map(json.loads, lines), strict=True):
        assert (answer["status"], answer["info"]["converged"]) == (tick.status, True)
        np.testing.assert_allclose(answer["solution"], tick.solution, atol=1e-5)
        np.testing.assert_allclose(answer["dual"]["rate"], tick.dual["rate"], atol=1e-2)


def test_kept_ticks_hold_no_state_and_share_nothing():
    start = np.zeros(2000)
    live = tv.Live(tv.TVAPG(BOX, 1.0, steps=1), distance, start, like=start)
    arrays = len(jax.live_arrays())
    ticks = [live.update(start + target) for target in np.linspace(0.1, 0.9, 20)]
    assert len(jax.live_arrays()) <= arrays
    expected = np.array(live.state.x)
    ticks[-1].solution[:] = np.nan
    np.testing.assert_array_equal(ticks[-1].x, expected)
    np.testing.assert_array_equal(live.state.solution, expected)
    np.testing.assert_allclose(ticks[0].x, 0.1)


def test_threads_lose_no_round(live):
    data = {"weight": 1.0, "target": X0, "index": 0}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(live.update, [data] * 2000))
    assert live.state.round == 2000


FORKS = """
import os, signal, numpy as np, tvjax as tv

def make():
    return tv.Live(tv.TVPG(tv.Reals(), 2.0, steps=1), lambda x, t: (x - t) ** 2, 0.0, like=0.0)

def in_a_fork(action):
    if child := os.fork():
        return os.waitpid(child, 0)
    signal.alarm(120)
    try:
        print(action(), flush=True)
    except RuntimeError as error:
        print(error, flush=True)
    os._exit(0)

in_a_fork(lambda: make().update(1.0).solution)
live = make()
for action in (lambda: live.update(2.0), lambda: live.state, lambda: live.export("tick"), make):
    in_a_fork(action)
print(live.update(3.0).solution)
"""


@pytest.mark.thorough
@pytest.mark.skipif(sys.platform != "linux", reason="it needs a safe fork")
def test_a_fork_works_before_jax_starts_and_raises_after(tmp_path):
    before, *after, parent = output_of(python("-c", FORKS, cwd=tmp_path)).splitlines()
    assert (before, parent) == ("1.0", "3.0")
    assert ["forked after JAX had started" in line for line in after] == [True] * 4


def test_an_export_without_its_extra_says_what_to_install(live, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "flatbuffers", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[export\]"'):
        live.export(tmp_path / "tick.npz")
