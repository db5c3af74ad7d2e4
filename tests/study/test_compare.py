import itertools
import shutil
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from matplotlib import pyplot as plt
from scipy import stats
from support import ROOT, assert_same, distance, waves

import tvjax as tv
from tvjax._core import files
from tvjax.study import Comparison, compare, measure

RECORDED = [0, 6, 12, 18, 20]


def problem(seed, shift=0.0, loss=distance):
    data = waves(21, 3, speed=0.1 + seed / 50) + shift
    return tv.problems.Problem(loss, np.zeros(3, "float32"), data, tv.Box(-1, 1), smoothness=8.0)


def zero(data):
    """A stand-in for the minimum, where a test has no need to compile the solver."""
    return 0.0


def trackers(problem, steps=1):
    return {
        "slow": tv.TVPG(problem.g, problem.smoothness, steps=steps),
        "=exact $x": tv.TVPG(problem.g, 1.0, steps=1),
    }


def study(seeds=4, **options):
    arguments = {"trackers": trackers, "problem": problem, "every": 6, "progress": False}
    return compare(seeds=seeds, **arguments | options)


def true_gaps(seed):
    data, x, gaps = waves(21, 3, speed=0.1 + seed / 50), np.zeros(3), []
    for y in data:
        gaps.append((np.sum((x - y) ** 2) - np.sum((y.clip(-1, 1) - y) ** 2)) / 2)
        x = np.clip(x - (x - y) / 8, -1, 1)
    return np.array(gaps)


def test_gaps_summary_and_frame():
    result, expected = study(), np.array([true_gaps(seed) for seed in range(4)])
    assert result.rounds.tolist() == RECORDED
    np.testing.assert_allclose(result.gaps["slow"], expected[:, RECORDED], atol=1e-12)
    row = result.summary().loc["slow"]
    for name, sample in [("mean", expected[:, 5:].mean(axis=1)), ("last", expected[:, -1])]:
        interval = stats.t.interval(0.95, 3, sample.mean(), stats.sem(sample))
        assert [row[f"{name}_low"], row[f"{name}_high"]] == pytest.approx(interval)
    assert row["evaluations"] == 1
    assert row["seconds_per_round"] > 0
    frame = result.to_frame().set_index(["tracker", "seed", "round"])
    assert frame.loc[("slow", 2, 18), "gap"] == result.gaps["slow"][2, 3]


def test_one_compilation_a_tracker_and_none_a_seed(compilations):
    def drawn(seed):
        weights = np.arange(3.0) + seed + 1  # A loss of its own for each seed.
        return problem(seed, loss=lambda x, y: distance(weights * x, y) / 61)

    def two(problem):
        return {"a": tv.TVPG(problem.g, 8.0), "b": tv.TVAPGr(problem.g, 8.0)}

    study(6, trackers=two, problem=drawn)
    study(1, trackers=two, problem=drawn)
    assert compilations.count("jit(_run)") == 2
    assert compilations.count("jit(_solve_each)") == 1


def test_one_seed_and_gaps_below_the_references_error(tmp_path):
    result = study(problem=problem(0, shift=9.0))
    assert result.seeds == [0]
    assert result.resolved["=exact $x"].tolist() == [[True, False, False, False, False]]
    summary = result.summary()
    assert summary["mean_low"].isna().all()
    assert not summary.loc["=exact $x", "last_resolved"]
    assert "(unresolved)" in str(result)

    figure = result.plot(title="$\\oops$")
    figure.savefig(tmp_path / "gaps.png")
    assert figure.axes[0].get_yscale() == "log"
    legend = [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    assert legend == ["slow", "=exact $x", "at most this (unresolved)"]
    plt.close(figure)
    result.to_csv(tmp_path / "gaps.csv")
    assert "\n'=exact $x,0,20," in (tmp_path / "gaps.csv").read_text()


def test_rounds_with_no_objective_are_left_out_and_reported():
    def holed(seed):
        return problem(seed, shift=np.where(np.arange(21) == 12, np.nan, 0)[:, None])

    with pytest.warns(tv.TrackingWarning, match="slow"):
        result = study(2, problem=holed)
    assert np.isnan(result.gaps["slow"]).tolist() == [[False, False, True, False, False]] * 2
    assert result.summary().loc["slow", "failed_rounds"] == 2
    assert result.summary()["mean_gap"].notna().all()


def test_a_tracker_that_was_not_given_the_problems_g_is_refused():
    with pytest.raises(ValueError, match="slip has no set or penalty"):
        study(trackers={"slip": tv.Adaptive()})


def test_an_interrupted_study_goes_on(tmp_path, monkeypatch):
    def interrupted(seed):
        if seed == 2:
            raise KeyboardInterrupt
        return problem(seed)

    with pytest.raises(KeyboardInterrupt):
        study(3, problem=interrupted, folder=tmp_path, workers=1)
    assert Comparison.load(tmp_path).seeds == [0, 1]
    expected, runs, run = study(3), [], measure.Bench.measure
    monkeypatch.setattr(measure.Bench, "measure", lambda *a: runs.append(a) or run(*a))
    np.testing.assert_array_equal(study(3, folder=tmp_path).gaps["slow"], expected.gaps["slow"])
    assert len(runs) == 2


def test_a_killed_writers_draft_is_cleared_even_if_no_seed_is_left_to_run(tmp_path):
    study(1, folder=tmp_path)
    with files.replacing(tmp_path / "other"):
        (draft,) = tmp_path.glob(".other*")
    draft.write_bytes(b"half")  # The name of a real draft, with no writer to hold its lock.
    study(1, folder=tmp_path)
    assert not draft.exists()


def steeper_near_the_edge(x, y):
    return distance(x, y) + jnp.sum(jnp.maximum(x - 0.99, 0) ** 2)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"every": 5}, "every"),
        ({"references": "recorded"}, "references"),
        ({"problem": lambda s: problem(s).replace(x0=np.full(3, 0.5))}, "x0"),
        ({"problem": lambda s: problem(s).replace(rounds=np.arange(21)[::-1])}, "rounds"),
        ({"problem": lambda s: problem(s).replace(minimum=zero)}, "minimum"),
        ({"problem": lambda s: problem(s, loss=steeper_near_the_edge)}, "loss"),
        ({"trackers": lambda p: trackers(p, steps=2)}, "slow.steps"),
        ({"trackers": lambda p: {"other": tv.Adaptive(p.g)}}, "trackers"),
        ({"problem": lambda s: problem(s).replace(g=tv.Box(-1, 2))}, "g.upper"),
        ({"problem": lambda s: problem(s, 1e-6 * (np.arange(21) == 7)[:, None])}, "data"),
        ({"problem": lambda s: problem(s, loss=lambda x, y: jnp.sum((x - y) ** 4))}, "data"),
        ({"problem": lambda s: problem(s, 1.0), "seeds": [8, 9]}, "data"),
    ],
)
def test_a_folder_of_another_study_is_refused_and_kept(tmp_path, change, named):
    study(1, folder=tmp_path)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(ValueError, match=f"other settings or data .*{named}"):
        study(folder=tmp_path, **change)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_an_optimizers_rate_is_a_setting(tmp_path):
    def at(rate):
        return {"sgd": tv.OptaxTracker(tv.Box(-1, 1), optax.sgd(rate), steps=1)}

    study(1, trackers=at(0.1), folder=tmp_path)
    study(1, trackers=at(0.1), folder=tmp_path)
    with pytest.raises(ValueError, match="optimizer"):
        study(1, trackers=at(0.2), folder=tmp_path)


@pytest.mark.parametrize("part", ["loss", "minimum", "start", "advance"])
def test_a_changed_attribute_is_used_and_its_old_folder_refused(tmp_path, part):
    knobs = types.SimpleNamespace(loss=np.ones(3), minimum=0.0, start=0.0, advance=0.125)

    class Own(tv.Tracker):
        def start(self, x):
            return tv.State(x + knobs.start)

        def advance(self, state, f):
            return state.replace(x=tv.prox_step(self.g, state.x, f.grad(state.x), knobs.advance))

    fixed = problem(0, loss=lambda x, y: knobs.loss @ (x - y) ** 2 / 2)
    fixed = fixed.replace(minimum=lambda y: knobs.minimum)
    arguments = {"trackers": {"own": Own(fixed.g)}, "problem": fixed}
    study(folder=tmp_path, **arguments)
    setattr(knobs, part, getattr(knobs, part) + 0.25)
    with pytest.raises(ValueError, match=part if part in ("loss", "minimum") else "code.* of own"):
        study(folder=tmp_path, **arguments)

    x, expected = np.full(3, knobs.start), []
    for y in np.asarray(fixed.data):
        expected.append(knobs.loss @ (x - y) ** 2 / 2 - knobs.minimum)
        x = np.clip(x - knobs.advance * knobs.loss * (x - y), -1, 1)
    np.testing.assert_allclose(study(**arguments).gaps["own"][0], np.array(expected)[RECORDED])


def test_a_seed_may_set_what_the_loss_reads():
    model = types.SimpleNamespace()

    def drawn(seed):
        model.shift = np.full(3, seed / 10)
        return problem(0, loss=lambda x, y: distance(x, y + model.shift)).replace(minimum=zero)

    gaps = study(problem=drawn, workers=4).gaps["slow"]
    np.testing.assert_allclose(gaps[:, 0], [distance(0, waves(1, 3) + s / 10) for s in range(4)])


@pytest.mark.parametrize("seeds", [([0], [0]), ([0], [1])])
def test_of_two_studies_that_find_a_folder_empty_only_one_fills_it(tmp_path, seeds):
    both_began = threading.Barrier(2)

    def attempt(seeds, shift):
        calls = itertools.count()

        def drawn(seed):
            if next(calls) == 0:
                both_began.wait(60)
            return problem(seed, shift)

        return study(seeds, problem=drawn, folder=tmp_path)

    with ThreadPoolExecutor(2) as pool:
        futures = list(map(pool.submit, [attempt] * 2, seeds, [0.0, 0.5]))
    winner, loser = sorted(futures, key=lambda future: future.exception() is not None)
    assert "other settings or data" in str(loser.exception())
    stored = Comparison.load(tmp_path)
    np.testing.assert_array_equal(stored.gaps["slow"], winner.result().gaps["slow"])


def test_a_stored_version_1_folder_opens_whole_but_cannot_go_on(tmp_path):
    shutil.copytree(ROOT / "tests/stored/v1/study", tmp_path / "study")
    result, expected = Comparison.load(tmp_path / "study"), true_gaps(0)[RECORDED]
    assert (result.seeds, result.rounds.tolist()) == ([0], RECORDED)
    assert result.steps == {"slow": 1, "=exact $x": 1}
    np.testing.assert_allclose(result.gaps["slow"], [expected], atol=1e-12)
    assert result.mean_gap("slow").mean == pytest.approx(expected[1:].mean())
    assert "recorded rounds alone" in str(result)
    with pytest.raises(ValueError, match=r"format 1.*another folder"):
        study(2, folder=tmp_path / "study")


def test_a_stored_version_2_folder_opens_whole():
    result, expected = Comparison.load(ROOT / "tests/stored/v2/study"), true_gaps(0)
    assert (result.seeds, result.rounds.tolist()) == ([0], RECORDED)
    assert result.steps == {"slow": 1, "=exact $x": 1}
    np.testing.assert_allclose(result.gaps["slow"], [expected[RECORDED]], atol=1e-12)
    assert result.mean_gap("slow").mean == pytest.approx(expected[5:].mean())


def test_the_mean_can_keep_to_the_recorded_rounds():
    def least(y):
        return distance(y.clip(-1, 1), y)

    result = study(1, references="recorded", problem=problem(0).replace(minimum=least))
    assert result.mean_gap("slow").mean == pytest.approx(true_gaps(0)[RECORDED[1:]].mean())


def test_the_losses_are_those_of_track():
    fixed = problem(1).replace(g=tv.L1(0.3), minimum=zero)
    tracker = tv.PredictionCorrection(fixed.g, 8.0, steps=2)
    gaps = study(problem=fixed, trackers={"a": tracker}).gaps["a"][0]
    np.testing.assert_allclose(gaps, fixed.track(tracker, start=np.zeros(3), every=6).loss)


def test_a_seed_gives_the_same_problem_inside_and_outside():
    def drawn(seed):
        targets = jax.random.uniform(jax.random.key(seed), (21, 3))
        return problem(0).replace(data=targets, minimum=zero)

    with jax.enable_x64(False):
        gaps = study(2, problem=drawn).gaps["slow"]
        firsts = [np.float64(drawn(seed).data[0]) for seed in range(2)]
    np.testing.assert_allclose(gaps[:, 0], [y @ y / 2 for y in firsts], rtol=1e-12)


@pytest.mark.parametrize(
    "name", ["quartic", "box_qp", "portfolio", "sparse_logistic", "dispatch", "power_flow", "mpc"]
)
def test_built_in_problems_do_not_depend_on_the_callers_precision(name):
    with jax.enable_x64(False):
        narrow = getattr(tv.problems, name)(0)
    assert_same(narrow, getattr(tv.problems, name)(0))


def test_the_callers_settings_reach_the_workers():
    seen = set()

    def note():
        seen.add((jax.default_matmul_precision.value, jax.numpy_rank_promotion.value))

    def drawn(seed):
        note()
        return problem(seed, loss=lambda x, y: note() or distance(x, y)).replace(minimum=zero)

    with jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("warn"):
        study(2, problem=drawn, trackers=lambda p: note() or {"slow": trackers(p)["slow"]})
    assert seen == {("highest", "warn")}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": 10**30}, "at most 100000 seeds"),
        ({"seeds": range(10**12)}, "at most 100000 seeds"),
        ({"seeds": itertools.count()}, "at most 100000 seeds"),
        ({"references": 3}, "references.*at least 20"),
        ({"references": "all"}, "references.*recorded"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        study(**options)
