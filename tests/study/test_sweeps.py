"""Sweeps and tuning, on a target that moves at a steady speed."""

import shutil

import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib import pyplot as plt
from support import RELEASES, ROOT, distance

import tvjax as tv
from tvjax.study import Comparison, Sweep, compare, measure, sweep
from tvjax.study.statistics import log_slope

SPEEDS = [0.1, 0.01, 1.0]


def ramp(seed, speed=1.0):
    data = (1 + seed % 10) * speed * np.arange(200.0)
    return tv.problems.Problem(distance, 0.0, data, minimizer=jnp.asarray)


def descent(rate, steps=1):
    return tv.PrimalDual(tv.Reals(), rate, steps=steps)


def steady_gap(seeds, speed, rate, steps=1):
    """Each round cuts the lag by `(1 - rate) ** steps`, and the target then moves on."""
    lags = (1 + np.asarray(seeds)) * speed / (1 - (1 - rate) ** steps)
    return np.mean(lags**2) / 2


def run(setting="speed", values=SPEEDS, **options):
    options = {"trackers": {"PG": descent(0.5)}, "problem": ramp, "seeds": 2} | options
    return sweep(setting=setting, values=values, progress=False, **options)


@pytest.mark.parametrize("release", RELEASES)
def test_a_stored_sweep_opens_whole(release):
    result = Sweep.load(ROOT / f"tests/stored/{release}/sweep", "speed")
    assert ("end of its grid" in str(result.results[1.0])) == (release != "0.2.0")
    np.testing.assert_allclose(
        result.curve("PG").mean, [steady_gap([0, 1], speed, 0.5) for speed in sorted(SPEEDS)]
    )
    assert result.slope("PG", "distance", last=True).mean == pytest.approx(1)


def test_a_problems_setting_and_its_slopes():
    result = run(metrics=["distance"])
    assert list(result.results) == [0.01, 0.1, 1.0]
    np.testing.assert_allclose(
        result.curve("PG").mean, [steady_gap([0, 1], v, 0.5) for v in result.results]
    )
    assert result.slope("PG")[:2] == pytest.approx((2, 0), abs=1e-9)
    assert result.slope("PG", "distance", last=True).mean == pytest.approx(1)
    assert result.summary().loc[(0.1, "PG"), "distance"] == pytest.approx(0.3)
    assert "| PG | 5.00e-04 ± 3.8e-03 | 5.00e-02 ± 3.8e-01 | " in result.to_markdown()
    assert r"& $2.00 \pm 0.00$ \\" in result.to_latex()

    (ax,) = result.plot().axes
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    assert ax.get_legend().get_texts()[0].get_text() == "PG, slope 2.00 ± 0.00"
    np.testing.assert_allclose(ax.lines[1].get_ydata(), result.curve("PG").mean)
    plt.close(ax.figure)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "trackers",
    [
        {"PG": descent(0.5)},
        lambda problem: {"PG": descent(0.5)},
        lambda problem, steps: {"PG": descent(0.5, steps)},
        lambda problem, **options: {"PG": descent(0.5, **options)},
    ],
)
def test_a_trackers_setting_against_gradients_and_time(trackers):
    result = run("steps", np.array([1, 3]), trackers=trackers)
    expected = [steady_gap([0, 1], 1, 0.5, steps) for steps in (1, 3)]
    np.testing.assert_allclose(result.curve("PG").mean, expected)
    slope = result.slope("PG", against="gradients").mean
    assert slope == pytest.approx(np.log(expected[1] / expected[0]) / np.log(3))
    assert np.isnan(result.slope("PG", against="seconds").margin)
    (ax,) = result.plot(against="seconds").axes
    seconds = [np.median(one.seconds["PG"]) for one in result.results.values()]
    assert (ax.get_xlabel(), list(ax.lines[0].get_xdata())) == ("seconds a round", seconds)
    plt.close(ax.figure)


def test_a_slopes_interval_covers_the_truth_although_the_points_share_their_seeds():
    rng, x, hits = np.random.default_rng(0), np.array([1.0, 2, 5, 10]), []
    for _ in range(300):
        values = x**1.5 * rng.exponential(size=(30, 1)) * rng.uniform(0.5, 1.5, (30, 4))
        slope = log_slope(x, values, 0 * values)
        hits.append(abs(slope.mean - 1.5) < slope.margin)
    assert 0.91 < np.mean(hits) < 0.99


@pytest.mark.thorough
def test_unresolved_points_are_left_out_of_a_slope():
    def lifted(seed, speed):
        return ramp(seed, speed).replace(loss=lambda x, y: distance(x, y) + 1)

    result = run(values=[1e-9, 0.1, 1.0], problem=lifted)
    assert result.curve("PG").resolved.tolist() == [False, True, True]
    assert result.slope("PG").mean == pytest.approx(2)


def test_an_interrupted_sweep_goes_on(tmp_path, monkeypatch):
    def interrupted(seed, speed):
        if (seed, speed) == (1, SPEEDS[1]):
            raise KeyboardInterrupt
        return ramp(seed, speed)

    options = {"folder": tmp_path, "metrics": ["distance"], "workers": 1}
    with pytest.raises(KeyboardInterrupt):
        run(problem=interrupted, **options)
    found = Sweep.load(tmp_path, "speed")
    assert {speed: one.seeds for speed, one in found.results.items()} == {0.01: [0], 0.1: [0, 1]}
    runs, original = [], measure.Bench.measure
    monkeypatch.setattr(measure.Bench, "measure", lambda *a: runs.append(a) or original(*a))
    assert run(**options).slope("PG").mean == pytest.approx(2)
    assert len(runs) == 3


def test_the_folder_of_a_released_reproduction_opens(tmp_path):
    for name in ("quartic-0.1", "quartic-0.001", "autoregression-1"):
        shutil.copytree(ROOT / "tests/stored/v1/study", tmp_path / name)
    result = Sweep.load(tmp_path, "quartic")
    assert list(result.results) == [0.001, 0.1]
    assert result.slope("slow", last=True).mean == pytest.approx(0, abs=1e-12)
    with pytest.raises(ValueError, match="no finished seed of a sweep over period"):
        Sweep.load(tmp_path, "period")


def stiff_when_tuned(seed, speed=1.0):
    """The best rate is 1 on the reported seeds, and a quarter on those from 100,000."""
    weight = np.array([4.0 if seed >= 100_000 else 1.0])
    return ramp(seed, speed).replace(loss=lambda x, y: (weight * distance(x, y)).sum())


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("trackers", "name"),
    [
        ({"PG": descent(1.0), "other": descent(1.0)}, "step_size"),
        (lambda problem, rate: {"PG": descent(rate), "other": descent(1.0)}, "rate"),
        (lambda problem, rate=1.0: {"PG": descent(rate), "other": descent(rate)}, "rate"),
    ],
)
def test_a_baseline_is_tuned_on_other_seeds(tmp_path, trackers, name):
    tune = {"PG": {name: [1.0, 0.25, 0.2]}}
    options = {"tune": tune, "tuning_seeds": 2, "folder": tmp_path, "problem": stiff_when_tuned}
    swept = run("regularization", [0], trackers=trackers, **options)
    for result in (swept.results[0], Comparison.load(tmp_path / "regularization-0")):
        assert result.tuned == {"PG": {name: 0.25}}
        assert result.mean_gap("PG").mean == pytest.approx(steady_gap([0, 1], 1, 0.25))
        assert result.mean_gap("other").mean == pytest.approx(steady_gap([0, 1], 1, 1.0))
        assert f"PG has {name}=0.25" in str(result)
        assert "end of its grid" not in str(result)
    assert Comparison.load(tmp_path / "regularization-0/tuning").seeds == [100_000, 100_001]


@pytest.mark.thorough
def test_tuning_by_another_metric_and_to_the_end_of_a_grid(tmp_path):
    options = {"metrics": {"move": lambda at: abs(at.solution - at.x) * (at.k < 60)}}
    options |= {"tune": {"PG": {"step_size": [0.001, 0.5, 1]}}, "tune_by": "move"}
    with pytest.warns(UserWarning, match="best step_size for PG, 0.001, is at an end"):
        compare({"PG": descent(1.0)}, ramp, 1, tuning_seeds=[7], folder=tmp_path, **options)
    assert "wider one may do better: step_size of PG." in str(Comparison.load(tmp_path))


@pytest.mark.thorough
def test_a_tie_in_tuning_goes_to_the_inside_of_the_grid():
    options = {"tune": {"PG": {"unused": [1, 2, 3]}}, "tuning_seeds": [7]}
    result = compare(lambda problem, unused: {"PG": descent(0.5)}, ramp, 1, **options)
    assert result.tuned == {"PG": {"unused": 2}}


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::tvjax.TrackingWarning")
def test_a_grid_on_which_all_diverge_is_pointed_out():
    options = {"tune": {"PG": {"step_size": [1e8, 1e9, 1e10]}}, "tuning_seeds": [7]}
    with pytest.warns(UserWarning, match="PG diverges on all of its grid"):
        compare({"PG": descent(1.0)}, ramp, 1, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"setting": "sped"}, "neither problem, trackers nor any tracker has a setting 'sped'"),
        ({"setting": "../speed"}, "name of an argument"),
        ({"values": []}, "one or more finite numbers"),
        ({"values": [1, 1.0]}, "each once"),
        ({"values": ["fast"]}, "finite numbers"),
        ({"setting": "step_size", "values": [-1]}, "step_size must be positive"),
        ({"tune": {"PG": {"step_size": [1]}}, "tuning_seeds": [1]}, "not among seeds"),
        ({"tune": {"PG": {"step_size": 1}}}, "list of numbers"),
        ({"tune": {"PG": [1]}}, "grids by label"),
        ({"tune": {"GP": {"step_size": [1]}}}, "tune names 'GP', but the trackers are PG"),
        ({"tune": {"PG": {"rate": [1]}}}, "constructor of PG takes no rate"),
        ({"tune": {"PG": {"step_size": [1]}}, "tune_by": "best"}, "no metric is called 'best'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run(**options)
