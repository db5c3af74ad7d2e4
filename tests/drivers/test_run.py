"""What a run reports of its rounds, and its passage through `jax.export`."""

import jax
import numpy as np
import pytest
from support import ROOT, TRACKERS, assert_same, distance, waves

import tvjax as tv

TRACKER, X0, DATA = tv.TVPG(tv.Box(-1, 1), 4.0, steps=2), np.zeros(3), waves(4, 3)


def looped(tracker=TRACKER, data=DATA, **options):
    def loss(x, pair):
        return distance(x, pair[1])

    return tv.closed_loop(tracker, loss, X0, data, plant=0.0, dynamics=lambda p, *_: p, **options)


def test_every_driver_records_the_info_after_each_update():
    state, rows = TRACKER.init(X0), []
    for target in DATA:
        state = TRACKER.update(state, tv.Objective(distance, target))
        rows.append(state.info)
    expected = tv.problems.stack(rows)
    assert len(set(expected.residual.tolist())) > 1
    assert_same(tv.track(TRACKER, distance, X0, DATA).info, expected, 1e-12)
    assert_same(next(tv.stream(TRACKER, distance, X0, DATA)).info, expected, 1e-12)
    assert_same(tv.problems.Problem(distance, X0, DATA).track(TRACKER).info, expected, 1e-12)
    thinned = jax.tree.map(lambda column: column[np.array([0, 2, 3])], expected)
    assert_same(looped(every=2).info, thinned, 1e-12)


def test_statuses_are_shown_by_name():
    data = np.array([0.5, -1.0, np.nan, -1.0])
    message = "first round 1 with EMPTY_SET.*1 OK, 1 NONFINITE, 2 EMPTY_SET"
    with pytest.warns(tv.TrackingWarning, match=message):
        run = tv.track(TRACKER, distance, X0, data, g=lambda _, d: tv.Box(0, 1 - 2.0 * (d < 0)))
    assert run.status_names.tolist() == ["OK", "EMPTY_SET", "NONFINITE", "EMPTY_SET"]
    assert run.status_counts == {"OK": 1, "NONFINITE": 1, "EMPTY_SET": 2}
    with pytest.raises(tv.TrackingError, match=message):
        run.check()


S = tv.Status
MIXED = np.array([0.5, np.nan, np.nan, 0.5, -1.0, -1.0, 0.5])


def mixed(data, every=1):
    """NaN makes a round NONFINITE, and a negative number makes its set empty."""

    def limits(_, d):
        return tv.Box(0, 1 - 2.0 * (d < 0))

    return jax.jit(lambda d: tv.track(TRACKER, distance, X0, d, g=limits, every=every))(data)


@pytest.mark.parametrize("every", [1, 3])
def test_check_allows_the_statuses_that_it_is_given(every):
    run = mixed(MIXED, every)
    assert every == 1 or run.status_counts == {"OK": 3}
    assert run.check(allow=[S.EMPTY_SET, S.NONFINITE]) is run
    assert run.check(allow=S) is run
    with pytest.raises(tv.TrackingError, match=r"^2 rounds failed, first round 4 with EMPTY_SET"):
        run.check(allow=S.NONFINITE)
    with pytest.raises(tv.TrackingError, match=r"^2 rounds failed, first round 1 with NONFINITE"):
        run.check(allow=iter({S.EMPTY_SET, S.UNBOUNDED}))
    for allow in ((), S.OK, S.NOT_CONVERGED):
        with pytest.raises(tv.TrackingError, match=r"^4 rounds failed, first round 1 with NONF"):
            run.check(allow=allow)


def test_check_allows_statuses_in_every_lane():
    runs = jax.vmap(lambda data: mixed(data, 3))(np.stack([np.abs(MIXED), MIXED]))
    runs.check(allow=(S.NONFINITE, S.EMPTY_SET))
    with pytest.raises(tv.TrackingError, match="first round 4 of instance 1 with EMPTY_SET"):
        runs.check(allow=S.NONFINITE)


@pytest.mark.parametrize("allow", ["NONFINITE", 1, True, None, [S.OK, 5], np.array(1), [[S.OK]]])
def test_check_allows_nothing_but_statuses(allow):
    with pytest.raises(TypeError, match="allow must be a Status or several"):
        tv.track(TRACKER, distance, X0, DATA).check(allow=allow)


@pytest.mark.parametrize("every", [1, 3])
def test_a_stored_run_without_a_tally_by_status(every, tmp_path):
    run = mixed(MIXED, every)
    old = run.replace(failures=run.failures.replace(counts=None, rounds=None))
    tv.save(tmp_path / "run.npz", old)
    for opened in (old, tv.load(tmp_path / "run.npz", like=run)):
        with pytest.raises(tv.TrackingError, match=r"^4 rounds failed, first round 1 with NONF"):
            opened.check()
        with pytest.raises(tv.TrackingError, match="first round 1 with NONFINITE"):
            opened.check(allow=S.EMPTY_SET)
        if every == 1:
            opened.check(allow=[S.EMPTY_SET, S.NONFINITE])
        with pytest.raises(tv.TrackingError, match="round 4" if every == 1 else "^3 .* unrecorded"):
            opened.check(allow=S.NONFINITE)


def test_a_run_from_an_export_of_the_second_release():
    """That release exported `track(TVPG(Reals(), 1.0, steps=1), distance, 0.0, data)`."""
    pytest.importorskip("flatbuffers")
    stored = bytearray((ROOT / "tests/stored/0.2.0/exported/TVPG.track").read_bytes())
    with jax.enable_x64(False):
        run = jax.export.deserialize(stored).call(np.float32([1, np.nan, 3]))
    np.testing.assert_array_equal(run.check(allow=S.NONFINITE).solution, [1, 1, 3])
    with pytest.raises(tv.TrackingError, match="first round 1 with NONFINITE"):
        run.check(allow=S.EMPTY_SET)


def reloaded(function, *arguments):
    pytest.importorskip("flatbuffers")  # JAX needs it to serialize, and does not install it.
    return jax.export.deserialize(jax.export.export(jax.jit(function))(*arguments).serialize())


def assert_serializes(tree):
    assert reloaded(lambda tree: tree, tree).out_tree == jax.tree.structure(tree)


@pytest.mark.parametrize("name", TRACKERS)
def test_every_state_serializes(name):
    tracker = TRACKERS[name](tv.Box(-1, 1), 4.0)
    assert_serializes(jax.eval_shape(lambda: tracker.init(X0)))


def test_runs_and_windows_serialize():
    assert_serializes(jax.eval_shape(looped))
    assert_serializes(jax.eval_shape(lambda: tv.track(TRACKER, distance, X0, DATA)))
    assert_serializes(tv.Window.empty(2, {"inputs": X0}))


def test_an_exported_update_gives_the_same_state():
    def tick(state, target):
        return TRACKER.update(state, tv.Objective(distance, target))

    state = TRACKER.init(X0)
    assert_same(reloaded(tick, state, DATA[0]).call(state, DATA[1]), tick(state, DATA[1]), 1e-14)


def test_a_users_state_that_is_defined_twice():
    def cell():
        class Counted(tv.State):
            count: int
            label: tuple = tv.static(default=("a", 1))

        return Counted(X0, 1)

    for state in (cell(), cell()):
        assert_serializes(state)


def test_a_static_function_is_refused_by_name():
    with pytest.raises(TypeError, match="Objective cannot be serialized"):
        assert_serializes(tv.Objective(distance, X0))
