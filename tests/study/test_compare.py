import shutil
import socket

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from matplotlib import pyplot as plt
from scipy import stats
from support import ROOT, distance, output_of, python, waves

import tvjax as tv
from tvjax.study import Comparison, compare, runner


def problem(seed, shift=0.0, loss=distance):
    data = waves(21, 3, speed=0.1 + seed / 50) + shift
    return tv.problems.Problem(loss, np.zeros(3, "float32"), data, tv.Box(-1, 1), smoothness=8.0)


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
    return np.array(gaps)[[0, 6, 12, 18, 20]]


def test_gaps_summary_and_frame():
    result, expected = study(), np.array([true_gaps(seed) for seed in range(4)])
    assert result.rounds.tolist() == [0, 6, 12, 18, 20]
    np.testing.assert_allclose(result.gaps["slow"], expected, atol=1e-12)
    row = result.summary().loc["slow"]
    for name, sample in [("mean", expected[:, 1:].mean(axis=1)), ("last", expected[:, -1])]:
        interval = stats.t.interval(0.95, 3, sample.mean(), stats.sem(sample))
        assert [row[f"{name}_low"], row[f"{name}_high"]] == pytest.approx(interval)
    assert row["evaluations"] == 1
    assert row["seconds_per_round"] > 0
    frame = result.to_frame().set_index(["tracker", "seed", "round"])
    assert frame.loc[("slow", 2, 18), "gap"] == result.gaps["slow"][2, 3]


def test_one_compilation_a_tracker_and_none_a_seed(compilations):
    def fresh(x, y):
        return distance(x, y)

    def two(problem):
        return {"a": tv.TVPG(problem.g, 8.0), "b": tv.TVAPGr(problem.g, 8.0)}

    study(6, trackers=two, problem=lambda seed: problem(seed, loss=fresh))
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
    expected, runs, timed_run = study(3), [], runner.timed_run
    monkeypatch.setattr(runner, "timed_run", lambda *a: runs.append(a) or timed_run(*a))
    np.testing.assert_array_equal(study(3, folder=tmp_path).gaps["slow"], expected.gaps["slow"])
    assert len(runs) == 2


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"every": 5}, "every"),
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


def test_a_stored_version_1_folder_opens_and_goes_on(tmp_path):
    shutil.copytree(ROOT / "tests/stored/v1/study", tmp_path / "study")
    assert Comparison.load(tmp_path / "study").seeds == [0]
    gaps = study(2, folder=tmp_path / "study").gaps["slow"]
    np.testing.assert_allclose(gaps, [true_gaps(0), true_gaps(1)], atol=1e-12)


PROCESS = """
import sys, jax
address, rank = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(
    address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
)
import numpy as np, tvjax as tv
from tvjax.study import compare
built = {}
def problem(seed):
    built[seed] = next(iter(jax.numpy.zeros(()).devices())).id
    return tv.problems.quartic(seed, dim=4, rank=3, period=0.5)
result = compare(lambda p: {"pg": tv.TVPG(p.g, p.smoothness, steps=1)}, problem, 5, progress=False)
np.save(f"{rank}.npy", result.gaps["pg"])
print(sorted(built), len(set(built.values())))
"""


def test_two_processes_with_two_devices_each_give_the_results_of_one(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    settings = {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    settings |= {"no_proxy": "127.0.0.1", "no_grpc_proxy": "127.0.0.1"}
    both = [python("-c", PROCESS, address, rank, cwd=tmp_path, **settings) for rank in (0, 1)]
    try:
        shares = [output_of(process).splitlines()[-1] for process in both]
    finally:
        both[1].kill()
    assert shares == ["[0, 2, 4] 2", "[1, 3] 2"]
    alone = compare(
        lambda p: {"pg": tv.TVPG(p.g, p.smoothness, steps=1)},
        lambda seed: tv.problems.quartic(seed, dim=4, rank=3, period=0.5),
        5,
        progress=False,
    )
    for rank in (0, 1):
        np.testing.assert_allclose(np.load(tmp_path / f"{rank}.npy"), alone.gaps["pg"], rtol=1e-12)
