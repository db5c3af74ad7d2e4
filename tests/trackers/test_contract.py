"""The promises of every tracker. The tests share their shapes, and so their compilations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import TRACKERS, assert_same, stored_states, thorough_except, waves

import tvjax as tv

pytestmark = pytest.mark.filterwarnings("ignore::tvjax.TrackingWarning")
BOX, X0, DATA = tv.Box(-1, 1), np.array([-2.0, 1.0, -0.5]), waves(6, 3, speed=0.3)
H = np.array([[2.0, 1.0, 0.0], [1.0, 1.0, 0.0], [0.0, 0.0, 0.25]])
WITHOUT_SMOOTHNESS = {"Adaptive", "OptaxTracker", "PrimalDual", "Newton"}


def loss(x, y):
    return (x - y) @ H @ (x - y) / 2


@pytest.fixture(params=thorough_except(TRACKERS.keys() - {"Safeguarded"}, TRACKERS), scope="module")
def name(request):
    return request.param


@pytest.fixture
def tracker(name):
    return TRACKERS[name](BOX, 3.0)


def test_a_run_is_feasible_improves_and_resumes(tracker):
    run = tv.track(tracker, loss, X0, DATA).check()
    np.testing.assert_array_equal(run.x[0], [-1, 1, -0.5])
    np.testing.assert_array_equal(run.round, range(6))
    assert np.abs([run.x, run.solution]).max() <= 1
    np.testing.assert_allclose(run.loss, jax.vmap(loss)(run.x, DATA), rtol=1e-13)
    assert loss(run.solution[0], DATA[0]) < run.loss[0]
    assert tv.track(tracker, loss, run.state, DATA).round[0] == 6


def test_new_data_constants_and_bounds_compile_nothing(name, tracker, compilations):
    tv.track(tracker, loss, X0, DATA)
    other = TRACKERS[name](tv.Box(-2.5, np.float64(3)), jnp.asarray(7))
    compilations.clear()
    tv.track(other, loss, [0, 1, 0], 2 * DATA)
    assert not compilations


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("k", [0, 3])
def test_a_bad_round_is_skipped(name, tracker, bad, k):
    clean = tv.track(tracker, loss, X0, DATA)
    run = tv.track(tracker, loss, X0, np.insert(DATA[:5], k, bad, axis=0))
    assert run.status.tolist() == [tv.Status.NONFINITE * (i == k) for i in range(6)]
    np.testing.assert_array_equal(run.x[k + 1], run.x[k])
    # These two leave out one comparison of consecutive rounds, and so may differ.
    if k == 0 or name not in ("TVAPGe", "Safeguarded"):
        rtol = 1e-15 * (name == "Newton")  # It factors its matrices anew, which rounds otherwise.
        np.testing.assert_allclose(np.delete(run.solution, k, axis=0), clean.solution[:5], rtol)
    assert np.isfinite(run.state.x).all()


def test_a_set_of_one_point(name):
    run = tv.track(TRACKERS[name](tv.Box(0.5, 0.5), 3.0), loss, X0, DATA).check()
    np.testing.assert_array_equal([run.x, run.solution], 0.5)


def test_too_small_a_smoothness_is_flagged_and_not_skipped(name):
    run = tv.track(TRACKERS[name](BOX, 0.2), loss, X0, DATA)
    expected = tv.Status.OK if name in WITHOUT_SMOOTHNESS else tv.Status.SMOOTHNESS_TOO_SMALL
    assert run.status[0] == expected
    assert not np.array_equal(run.x[1], run.x[0])


def test_live_updates_match_track_and_checkpoints(name, tracker, tmp_path, compilations):
    def play(state, rows):
        for y in rows:
            state = tracker.update(state, tv.Objective(loss, y))
        return state

    fresh = tracker.init(X0)
    play(fresh, DATA[:1])
    compilations.clear()
    halfway = play(fresh, DATA[:3])
    whole = play(halfway, DATA[3:])
    assert not compilations
    assert_same(whole.x, tv.track(tracker, loss, X0, DATA).state.x, 1e-9)

    tv.save(tmp_path / "state", halfway)
    assert_same(play(tv.load(tmp_path / "state", like=fresh), DATA[3:]), whole)

    for file in stored_states(name):
        stored = tv.load(file, like=fresh)
        assert stored.round == 3
        resumed = play(stored, DATA[3:])
        if name in ("Adaptive", "Safeguarded"):  # Its algorithm may change between releases.
            rested = play(resumed, [DATA[-1]] * 6)
            assert resumed.status == tv.Status.OK
            # It makes nine tenths of an unbroken run's gain on the stale decision.
            unbroken, stale = (loss(x, DATA[-1]) for x in (whole.solution, stored.x))
            assert stale - loss(resumed.solution, DATA[-1]) >= 0.9 * (stale - unbroken) > 0
            np.testing.assert_allclose(rested.solution, DATA[-1], atol=1e-6)
        elif name == "Newton":  # Its predictor may.
            assert_same(resumed.solution, whole.solution, 1e-6)
        else:
            assert_same(resumed.x, whole.x, 1e-6)


@pytest.mark.parametrize("name", thorough_except(["TVAPG", "SwordPP"], TRACKERS))
def test_vmap_and_the_count_of_gradients(name):
    calls = []

    @jax.custom_vjp
    def counted(x):
        return x

    def backward(_, cotangent):
        jax.debug.callback(calls.append, cotangent)
        return (cotangent,)

    counted.defvjp(lambda x: (x, None), backward)

    def run(x0, data, upper, smoothness):
        tracker = TRACKERS[name](tv.Box(-1, upper), smoothness)
        return tv.track(tracker, lambda x, y: loss(counted(x), y), x0, data)

    lanes = [
        (X0, DATA, 1.0, 3.0),
        (-X0, -DATA, 0.5, 4.0),
        (X0, DATA, -2.0, 3.0),
        (X0, DATA, 1.0, -1.0),
    ]
    runs = jax.vmap(run)(*map(np.stack, zip(*lanes, strict=True)))
    jax.block_until_ready(runs)
    jax.effects_barrier()
    if name == "Newton":  # It stops when it is done: a QP takes a step, and a gradient to check it.
        np.testing.assert_array_equal(runs.info.steps[:2], 2)
    else:
        assert len(calls) == len(lanes) * len(DATA) * 5

    for i, (x0, data, upper, L) in enumerate(lanes[:2]):
        alone = tv.track(TRACKERS[name](tv.Box(-1, upper), L), loss, x0, data)
        assert_same((runs.x[i], runs.status[i]), (alone.x, alone.status), 1e-9)
    assert np.isnan([runs.x[2], runs.solution[2]]).all()
    assert np.isnan(runs.loss[2]).all()
    assert set(runs.status[2].tolist()) == {tv.Status.EMPTY_SET}
    if name not in WITHOUT_SMOOTHNESS:
        assert np.isnan(runs.solution[3]).all()
        assert set(runs.status[3].tolist()) == {tv.Status.INVALID_PARAMETER}


# Adaptive has the derivative of the exact minimizers, which test_adaptive.py checks.
@pytest.mark.parametrize(
    "name",
    thorough_except(
        ["TVPG", "TVAPG", "Sword", "OptaxTracker"],
        sorted(TRACKERS.keys() - {"Adaptive", "Safeguarded"}),
    ),
)
def test_grad_through_a_run(name):
    def total(t):
        tracker = TRACKERS[name](tv.Box(-1, 1 + 0.3 * t), 3.0 + t)
        return jnp.sum(tv.track(tracker, loss, 0.4 * X0 + t, DATA + t).loss)

    both = jax.jit(jax.value_and_grad(total))
    np.testing.assert_allclose(both(0.0)[1], (both(1e-7)[0] - both(-1e-7)[0]) / 2e-7, rtol=1e-4)


def test_a_moving_set_on_a_float32_pytree(name):
    def tree_loss(x, data):
        return loss(jnp.append(x["a"], x["b"]), data[0])

    def moving(solution, data):
        return tv.Box(data[1], data[2])

    lower = np.array([-1, 0.5, 2.0, -1, -0.9, 0.0])
    upper = np.array([1, 0.9, 1.0, -0.6, 0.0, 0.1])
    x0 = {"a": np.float32([-2, 1]), "b": np.float32(-0.5)}
    tracker = TRACKERS[name](BOX, np.float64(3))
    run = tv.track(tracker, tree_loss, x0, (DATA, lower, upper), g=moving)
    assert run.status.tolist() == [0, 0, tv.Status.EMPTY_SET, 0, 0, 0]
    assert {leaf.dtype.name for leaf in jax.tree.leaves(run)} <= {"float32", "int32", "bool"}
    for points in (run.x, run.solution):
        rows = np.column_stack([points["a"], points["b"]])
        inside = (rows >= np.float32(lower)[:, None]) & (rows <= np.float32(upper)[:, None])
        assert inside.all(axis=1).tolist() == [True, True, False, True, True, True]
    np.testing.assert_array_equal(run.solution["a"][2], run.solution["a"][1])


def test_shift_moves_every_stored_point(name):
    wide = TRACKERS[name](tv.Box(-50, 50), 3.0)
    state = tv.track(wide, loss, X0, DATA).state
    shifted = wide.shift(state, lambda x: x + 1)
    np.testing.assert_array_equal(shifted.solution, state.solution + 1)
    if name not in ("ORPG", "TVAPGe", "Safeguarded"):  # Their reference point does not move.
        ahead = tv.track(wide, loss, shifted, DATA + 1).solution
        np.testing.assert_allclose(ahead, tv.track(wide, loss, state, DATA).solution + 1, atol=1e-7)
