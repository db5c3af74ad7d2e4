"""A call checks all that its folder holds before it writes, and trusts only what it can hash."""

import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import distance

import tvjax as tv
from tvjax.study import Comparison, Sweep, compare, sweep

PG = {"PG": tv.TVPG(tv.Reals(), 2.0, steps=1)}
OTHER = "holds a study made with other settings or data"
TUNE = {"tune": {"PG": {"smoothness": [1, 2]}}, "tuning_seeds": 1}


def ramp(seed, speed=1.0, gain=1.0, loss=distance):
    data = (1 + seed % 10) * speed * gain * np.arange(8.0)
    return tv.problems.Problem(loss, 0.0, data, minimum=lambda y: 0.0)


def steeper(seed, speed=1.0):
    return ramp(seed, speed, gain=100.0)


def contents(folder):
    return {at: at.is_file() and at.read_bytes() for at in folder.rglob("*")}


def assert_refused(folder, call, *arguments, message=OTHER, **options):
    before = contents(folder)
    with pytest.raises(ValueError, match=message):
        call(*arguments, folder=folder, progress=False, **options)
    assert contents(folder) == before


@pytest.mark.parametrize("values", [[0.5, 1], [0.5], [1.0]])
def test_a_sweep_checks_every_stored_value_first(tmp_path, values):
    sweep(PG, ramp, "speed", [1, 2], 1, folder=tmp_path, progress=False)
    assert_refused(tmp_path, sweep, PG, steeper, "speed", values, 1)
    sweep(PG, ramp, "speed", values, 1, folder=tmp_path, progress=False)
    assert Sweep.load(tmp_path, "speed").slope("PG").mean == pytest.approx(2)


def test_a_sweep_whose_labels_vary_writes_nothing(tmp_path):
    def trackers(problem, speed):
        return {f"PG at {speed}": PG["PG"]}

    assert_refused(tmp_path, sweep, trackers, ramp, "speed", [1, 2], 1, message="labels must be")


def test_of_two_sweeps_that_find_a_folder_empty_only_one_fills_it(tmp_path):
    def overtaken(seed, speed):
        if (tmp_path / "speed-1").exists() and not (tmp_path / "speed-2").exists():
            sweep(PG, steeper, "speed", [2], 1, folder=tmp_path, progress=False)
        return ramp(seed, speed)

    with pytest.raises(ValueError, match=OTHER):
        sweep(PG, overtaken, "speed", [1], 1, folder=tmp_path, progress=False)
    assert list(Sweep.load(tmp_path, "speed").results) == [2]


@pytest.mark.parametrize("seeds", [[0, 3], [2, 3], [3]])
def test_a_study_checks_the_seeds_that_it_does_not_ask_for(tmp_path, seeds):
    compare(PG, ramp, 3, folder=tmp_path, progress=False)
    assert_refused(tmp_path, compare, PG, lambda s: (steeper if s == 1 else ramp)(s), seeds)


def test_a_stored_seed_that_cannot_be_made_again_is_named(tmp_path):
    compare(PG, ramp, [7], folder=tmp_path, progress=False)
    with pytest.raises(IndexError, match="making seed 7 again"):
        compare(PG, [ramp(0)].__getitem__, 1, folder=tmp_path, progress=False)
    assert Comparison.load(tmp_path).seeds == [7]


def test_tuning_writes_nothing_beside_another_study(tmp_path):
    compare(PG, ramp, 1, folder=tmp_path, progress=False)
    assert_refused(tmp_path, compare, PG, steeper, 1, **TUNE)
    assert_refused(tmp_path, compare, PG, ramp, 1, message="changed: tune", **TUNE)


def test_a_tuned_study_goes_on_only_with_the_same_tuning(tmp_path):
    compare(PG, ramp, 1, folder=tmp_path, progress=False, **TUNE)
    again = compare(PG, ramp, 2, folder=tmp_path, progress=False, **TUNE)
    assert (again.seeds, again.tuned) == ([0, 1], {"PG": {"smoothness": 1}})
    for name, value in {"tuning_seeds": 2, "tune": {"PG": {"smoothness": [3, 4]}}}.items():
        options = TUNE | {name: value}
        assert_refused(tmp_path, compare, PG, ramp, 1, message=f"changed: {name}", **options)


def test_an_interrupted_tuning_holds_its_folder(tmp_path):
    sweep(PG, ramp, "speed", [1], 1, folder=tmp_path, progress=False, **TUNE)
    (tmp_path / "speed-1/seed-0.npz").unlink()
    assert_refused(tmp_path, sweep, PG, steeper, "speed", [2], 1, **TUNE)
    assert_refused(tmp_path / "speed-1", compare, PG, steeper, 1)


def test_a_seed_of_another_study_that_was_copied_in_is_found(tmp_path):
    compare(PG, ramp, [1], folder=tmp_path / "ours", progress=False)
    compare(PG, steeper, [0], folder=tmp_path / "theirs", progress=False)
    shutil.copy(tmp_path / "theirs/seed-0.npz", tmp_path / "ours")
    assert_refused(tmp_path / "ours", compare, PG, ramp, [1, 2])


def aiming_at(target):
    return lambda seed: ramp(seed, loss=lambda x, y: distance(x, target(y)))


def test_a_callback_is_stored_but_never_gone_on_from(tmp_path):
    problem = aiming_at(lambda y: jax.pure_callback(np.sqrt, y, y, vmap_method="sequential"))
    first = compare(PG, problem, 3, folder=tmp_path, progress=False)
    np.testing.assert_array_equal(Comparison.load(tmp_path).gaps["PG"], first.gaps["PG"])
    assert_refused(
        tmp_path, compare, PG, problem, 4, message="cannot hash pure_callback in the loss"
    )


def test_the_side_of_a_search_is_a_setting(tmp_path):
    def tariff(side):
        return aiming_at(lambda y: 1.0 * jnp.searchsorted(jnp.array([2.0, 5]), y, side=side))

    compare(PG, tariff("left"), 1, folder=tmp_path, progress=False)
    assert compare(PG, tariff("left"), 2, folder=tmp_path, progress=False).seeds == [0, 1]
    assert_refused(tmp_path, compare, PG, tariff("right"), 1, message="changed: the loss")
