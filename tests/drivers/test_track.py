import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_same, distance, output_of, python, waves

import tvjax as tv

TRACKER, X0, DATA = (
    tv.TVAPG(tv.L1(0.1, domain=tv.Box(-1, 1)), 4, steps=2),
    np.zeros(3),
    waves(10, 3),
)


def leading(state, f):
    return {"z": state.z, "f": f(state.x)}


@pytest.mark.parametrize(("every", "rows"), [(3, [0, 3, 6, 9]), (4, [0, 4, 8, 9]), (50, [0, 9])])
def test_thinning_keeps_the_same_rows(every, rows):
    whole = tv.track(TRACKER, distance, X0, DATA, record=leading)
    thin = tv.track(TRACKER, distance, X0, DATA, record=leading, every=every)
    for field in ("round", "x", "loss", "solution", "status", "extra"):
        expected = jax.tree.map(lambda leaf: leaf[np.array(rows)], getattr(whole, field))
        assert_same(getattr(thin, field), expected, 1e-14)
    np.testing.assert_allclose(whole.loss, whole.extra["f"] + 0.1 * abs(whole.x).sum(axis=1))
    np.testing.assert_array_equal(whole.extra["z"][0], X0)


@pytest.mark.rounding
def test_resuming_is_exact():
    first = tv.track(TRACKER, distance, X0, DATA[:5])
    second = tv.track(TRACKER, distance, first.state, DATA[5:])
    assert_same(second.state, tv.track(TRACKER, distance, X0, DATA).state)


def test_failures_between_records_are_counted_and_warned_of_once():
    data = DATA.copy()
    data[[2, 5]] = np.nan
    with pytest.warns(tv.TrackingWarning) as caught:
        run = tv.track(TRACKER, distance, X0, data, record=leading, every=3)
    assert [warning.filename for warning in caught] == [__file__]
    assert not run.status.any()
    with pytest.raises(tv.TrackingError, match="2 rounds failed, first round 2 with NONFINITE"):
        run.check()
    with warnings.catch_warnings(action="error"):
        runs = jax.vmap(lambda d: tv.track(TRACKER, distance, X0, d))(np.stack([DATA, data]))
    with pytest.raises(tv.TrackingError, match="round 2 of instance 1"):
        runs.check()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"data": (DATA, DATA[:4])}, ValueError, "same length"),
        ({"data": DATA[:0]}, ValueError, "one row or more"),
        ({"data": 1.0}, ValueError, "leading axis"),
        ({"start": tv.Run(*[None] * 8)}, TypeError, "pass run.state"),
        ({"every": 0}, ValueError, "every"),
        ({"g": tv.Box(0, 1)}, TypeError, "must be a function"),
        ({"loss": jnp.subtract}, ValueError, "scalar"),
        ({"tracker": tv.TVPG}, TypeError, "tracker must be"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        tv.track(**{"tracker": TRACKER, "loss": distance, "start": X0, "data": DATA, **arguments})


def test_memory_and_code_do_not_grow_with_rounds_or_steps():
    def compiled(rounds, steps):
        def run(ticks):
            tracker = tv.TVPG(tv.Box(-1, 1), 1, steps=steps)
            return tv.track(tracker, distance, np.zeros(100), ticks, every=rounds // 4)

        return jax.jit(run).lower(np.zeros(rounds)).compile()

    small, large = compiled(100, 10), compiled(1_000_000, 1000)
    assert large.memory_analysis().temp_size_in_bytes == small.memory_analysis().temp_size_in_bytes
    assert large.as_text().count("\n") == small.as_text().count("\n")


def toward(plan, data):
    position, target = data
    return jnp.sum((position + jnp.cumsum(plan) - target) ** 2) / 2


def moved(position, plan, target):
    return position + plan[0]


def test_a_closed_loop_is_the_loop_written_out():
    tracker, targets = tv.TVAPG(tv.Box([-1, -1, 0], [1, 0.5, 2]), 6, steps=2), DATA[:, 0] * 3
    run = tv.closed_loop(tracker, toward, X0, targets, plant=0, dynamics=moved, shift=tv.recede)
    state, position = tracker.init(X0), np.float64(0)
    for k, target in enumerate(targets):
        np.testing.assert_allclose(run.plants[k], position, atol=1e-13)
        state = tracker.update(state, tv.Objective(toward, (position, target)))
        np.testing.assert_allclose(run.solution[k], state.solution, atol=1e-13)
        position, state = np.float64(position + state.solution[0]), tracker.shift(state, tv.recede)
    np.testing.assert_allclose(run.plant, position)
    assert not jax.vmap(tracker.g)(run.x).any()


def test_dynamics_must_keep_the_plants_shape():
    with pytest.raises(ValueError, match=r"dynamics returns shape \(3,\)"):
        tv.closed_loop(TRACKER, toward, X0, DATA, plant=0.0, dynamics=moved_by_all)


def moved_by_all(position, plan, target):
    return position + plan


@pytest.mark.rounding
def test_a_stream_is_track_in_chunks(capsys):
    read = []

    def source():
        buffer = np.zeros(3)
        for row in DATA:
            buffer[:] = row
            read.append(row)
            yield buffer
        raise OSError("the feed broke")

    runs = tv.stream(TRACKER, distance, X0, source(), chunk=4, progress=True)
    first = next(runs)
    assert len(read) == 4
    chunks = [first, next(runs), next(runs)]
    with pytest.raises(OSError, match="feed"):
        next(runs)
    whole = tv.track(TRACKER, distance, X0, DATA)
    np.testing.assert_array_equal(np.concatenate([run.x for run in chunks]), whole.x)
    assert "10 rounds" in capsys.readouterr().err
    *_, last = tv.stream(TRACKER, distance, X0, np.split(DATA, 2), chunk=None)
    assert_same(last.state, whole.state)


SHARDED = """
import jax, numpy as np, tvjax as tv
assert not jax.config.jax_enable_x64
rng = np.random.default_rng(0)
data = rng.normal(size=(6, 64, 5)), rng.normal(size=(6, 64))
mesh = jax.sharding.Mesh(jax.devices(), ["samples"])
spread = jax.device_put(data, jax.NamedSharding(mesh, jax.P(None, "samples")))
def loss(x, row): return tv.losses.pseudo_huber(row[0] @ x, row[1]).mean()
for tracker in (tv.TVAPG(tv.Ball(1), 3), tv.Adaptive(tv.Box(-1, 1))):
    here, there = (tv.track(tracker, loss, np.zeros(5), d).check() for d in (data, spread))
    assert len(there.x.sharding.device_set) == 4
    np.testing.assert_allclose(there.solution, here.solution, atol=1e-3)
print("agree")
"""


@pytest.mark.thorough
def test_data_sharded_over_devices(tmp_path):
    process = python("-c", SHARDED, cwd=tmp_path, JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu")
    assert output_of(process) == "agree\n"
