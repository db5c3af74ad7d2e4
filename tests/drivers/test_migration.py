"""Checkpoints of earlier releases, and working memories of other versions."""

import json

import jax
import numpy as np
import pytest
from support import RELEASES, ROOT, TRACKERS, assert_same, distance, stored_states

import tvjax as tv
from tvjax._core.files import write_archive
from tvjax.trackers._learned import AdaptiveMemory

BOX, X0 = tv.Box(-1, 1), np.zeros(3)
RESTARTED = ".predictor.", ".look_ahead.", ".factored"
UNUSED = ".degree.", ".stop_rule.", ".coupled", ".missed"


def stored(name):
    """The leaves of a file of format 1, read without tvjax."""
    with np.load(ROOT / f"tests/stored/v1/{name}.npz") as file:
        paths = json.loads(file["json"].tobytes())["header"]
        return {path: file[str(i)] for i, path in enumerate(paths)}


def write_format_1(path, leaves):
    header = {name: f"{leaf.dtype}{list(leaf.shape)}" for name, leaf in leaves.items()}
    with path.open("wb") as file:
        write_archive(
            file,
            "checkpoint",
            1,
            header,
            dict(zip(map(str, range(99)), leaves.values(), strict=False)),
        )
    return path


def by_path(tree):
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def like(name):
    return jax.eval_shape(TRACKERS[name](BOX, 3.0).init, X0)


@pytest.mark.parametrize(
    "name", [name for name in TRACKERS if stored_states(name)[0].match("v1/*")]
)
def test_all_that_a_user_could_read_is_unchanged(name):
    state = tv.load(ROOT / f"tests/stored/v1/{name}.npz", like=like(name))
    leaves = by_path(state)
    for path, leaf in stored(name).items():
        if ".model." not in path and ".predictor." not in path:
            np.testing.assert_array_equal(leaves[path], leaf)
    assert (state.info.steps, state.info.residual, state.info.converged) == (0, np.inf, False)


def test_what_adaptive_had_learned_is_carried_over():
    old = stored("Adaptive")
    learned = tv.load(ROOT / "tests/stored/v1/Adaptive.npz", like=like("Adaptive")).learned
    assert old[".model.memory.lengths"].any()
    for path, leaf in by_path(learned.model.curvature).items():
        np.testing.assert_array_equal(leaf, old[".model.memory" + path])
    assert learned.model.control.step == old[".model.step"] > 0
    np.testing.assert_array_equal(learned.model.scaling.scale, 1)


def leaves_of(path):
    with np.load(path) as file:
        paths = json.loads(file["json"].tobytes())["header"]["leaves"]
        return {path: file[str(i)] for i, path in enumerate(paths)}


@pytest.mark.parametrize("name", ["Adaptive", "Newton", "PredictionCorrection", "Safeguarded"])
def test_a_state_of_the_second_release_opens_whole(name):
    path = ROOT / f"tests/stored/0.2.0/{name}.npz"
    leaves = by_path(tv.load(path, like=like(name)))
    for leaf, value in leaves_of(path).items():
        if not any(part in leaf for part in RESTARTED + UNUSED):
            np.testing.assert_array_equal(leaves[leaf], value)
    if name == "Newton":
        np.testing.assert_array_equal(leaves[".learned.origin"], leaves[".solution"])


@pytest.mark.parametrize("name", ["Adaptive", "Newton", "PredictionCorrection", "Safeguarded"])
def test_a_state_of_the_third_release_opens_whole(name):
    path = ROOT / f"tests/stored/0.3.0/{name}.npz"
    assert_same(by_path(tv.load(path, like=like(name))), leaves_of(path))


def exported(name, release="0.2.0"):
    file = ROOT / f"tests/stored/{release}/exported/{name}"
    return jax.export.deserialize(bytearray(file.read_bytes()))


def at_most_one(x, target):
    return {"sum": tv.at_most(x.sum(), 1.0)}


@pytest.mark.parametrize(
    ("name", "tracker", "solution", "following"),
    [
        ("Adaptive", tv.Adaptive(BOX, steps=4, memory=2), [1, 0.5], [0.5, 1]),
        ("Adaptive-constrained", tv.Adaptive(BOX, steps=100, memory=2), [1, 0], [0, 1]),
        ("Newton-constrained", tv.Newton(BOX), [1, 0], [0, 1]),
    ],
)
@pytest.mark.parametrize("release", RELEASES)
def test_a_state_from_a_released_export_goes_on(
    release, name, tracker, solution, following, tmp_path
):
    limits = at_most_one if "constrained" in name else None
    with jax.enable_x64(False):
        state = exported(f"{name}.state", release).call()
        np.testing.assert_allclose(state.solution, solution, atol=1e-6)
        f = tv.Objective(distance, np.float32([0.5, 2]), constraints=limits)
        tv.save(tmp_path / "state", state)
        state = tv.load(tmp_path / "state", like=tracker.init(np.zeros(2), f))
        np.testing.assert_allclose(tracker.update(state, f).solution, following, atol=1e-5)


def test_a_released_export_of_an_update_takes_todays_states():
    with jax.enable_x64(False):
        tracker, target = tv.TVAPG(BOX, 1.0, steps=2), np.float32([0.5, 2])
        for state in (exported("TVAPG.state").call(), tracker.init(np.zeros(2))):
            after = tracker.update(state, tv.Objective(distance, target))
            assert_same(exported("TVAPG.update").call(state, target), after, 1e-6)


def test_a_batch_of_states_inside_a_users_tree(tmp_path):
    leaves = {f"['live']{path}": np.stack([x, x]) for path, x in stored("Safeguarded").items()}
    path = write_format_1(tmp_path / "old", {**leaves, "['tick']": np.array(7)})
    one = tv.load(ROOT / "tests/stored/v1/Safeguarded.npz", like=like("Safeguarded"))
    both = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), one)
    loaded = tv.load(path, like={"live": jax.tree.map(np.zeros_like, both), "tick": 0})
    assert_same(loaded, {"live": both, "tick": 7})


def test_a_whole_run(tmp_path):
    run = tv.track(tv.TVPG(BOX, 2, steps=1), lambda x, y: y @ x, X0, np.ones((4, 3)))
    old = {path: np.asarray(leaf) for path, leaf in by_path(run).items() if ".info." not in path}
    loaded = tv.load(write_format_1(tmp_path / "old", old), like=run)
    np.testing.assert_array_equal(loaded.x, run.x)
    assert loaded.info.residual.tolist() == [np.inf] * 4


def test_an_old_file_of_another_tracker_or_size_is_named():
    for name, state in [("TVPG", like("Adaptive")), ("Adaptive", tv.Adaptive(memory=2).init(X0))]:
        with pytest.raises(ValueError, match="does not match like"):
            tv.load(ROOT / f"tests/stored/v1/{name}.npz", like=state)


def test_a_working_memory_carries_its_own_version(tmp_path, monkeypatch):
    path, state = tmp_path / "state", tv.Adaptive().init(X0 + 2)
    tv.save(path, state)

    def migrated(self, version, solution, old):
        step = version * solution[0] * old[".learned.model.scaling.scale"][0]
        return self.replace(model=self.model.replace(control=self.model.control.replace(step=step)))

    with monkeypatch.context() as later:
        later.setattr(AdaptiveMemory, "version", AdaptiveMemory.version + 1)
        later.setattr(AdaptiveMemory, "migrated", migrated)
        state = tv.load(path, like=state)
        assert state.learned.model.control.step == 2 * (AdaptiveMemory.version - 1)
        tv.save(path, state)
    with pytest.raises(ValueError, match=r"tree\.learned from a later release"):
        tv.load(path, like=state)


def test_a_key_loads_into_an_abstract_tree(tmp_path):
    key = jax.random.key(1)
    tv.save(tmp_path / "key", key)
    assert tv.load(tmp_path / "key", like=jax.eval_shape(lambda: key)) == key
