"""Every metric against a hand computation: on fixed and moving sets, and in closed loops."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from support import ROOT, distance, waves

import tvjax as tv
from tvjax.problems import Problem
from tvjax.study import Comparison, compare
from tvjax.study.measure import Bench, _run
from tvjax.study.metrics import BUILT_IN

pytestmark = pytest.mark.filterwarnings("ignore::tvjax.TrackingWarning")
ROUNDS, RECORDED, BOX = 21, [0, 6, 12, 18, 20], tv.Box(-1, 1)
RATES = {"slow": 1 / 8, "fast": 1 / 2}
TRACKERS = {label: tv.TVPG(BOX, 1 / rate, steps=1) for label, rate in RATES.items()}
OWN = {
    "lag": lambda at: jnp.sum(at.solution - at.x) + at.k + sum(jax.tree.leaves(at.data)).sum(),
    "excess": lambda at: jnp.sum(at.solution - at.minimizer) + at.minimum,
}
EVERYWHERE = [name for name in BUILT_IN if name != "static_regret"]
EVERYTHING = [*EVERYWHERE, OWN]


def targets(seed):
    return waves(ROUNDS, 3, speed=0.3 + seed / 50)


def by_hand(seed, rate, bounds, dynamics=None, shift=lambda x: x):
    """Each metric in every round, for projected gradient steps towards `target + plant`."""
    held, plant, rows = np.zeros(3), 0.0, []
    for k, row in enumerate(targets(seed)):
        y, (lower, upper) = row + plant, bounds(held, row)
        x, best = held.clip(lower, upper), y.clip(lower, upper)
        solution = np.clip(x - rate * (x - y), lower, upper)
        loss, solved, least = (np.sum((point - y) ** 2) / 2 for point in (x, solution, best))
        rows.append(
            {
                "gap": loss - least,
                "solution_gap": solved - least,
                "distance": np.linalg.norm(x - best),
                "violation": np.linalg.norm(held - x),
                "solution_violation": 0,
                "regret": loss - least,
                "cost": solved,
                "lag": np.sum(solution - x) + k + y.sum(),
                "excess": np.sum(solution - best) + least,
            }
        )
        held, plant = shift(solution), dynamics(plant, solution, row) if dynamics else 0.0
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return columns | {name: columns[name].cumsum() for name in ("regret", "cost")}


def check(result, **world):
    for label, rate in RATES.items():
        runs = [by_hand(seed, rate, **world) for seed in result.seeds]
        row = result.summary().loc[label]
        for name, values in result.metrics.items():
            expected = np.array([run[name] for run in runs])
            np.testing.assert_allclose(
                values[label], expected[:, RECORDED], atol=1e-9, err_msg=name
            )
            sample = expected[:, -1] if name in ("regret", "cost") else expected[:, 5:].mean(axis=1)
            margin = stats.t.ppf(0.975, len(sample) - 1) * stats.sem(sample)
            prefix = "mean" if name == "gap" else name
            ends = [row[f"{prefix}_low"], row[f"{prefix}_high"]]
            assert ends == pytest.approx(sample.mean() + np.array([-margin, margin]), abs=1e-8), (
                name
            )


def study(problem, seeds=3, **options):
    options = {"trackers": TRACKERS, "metrics": EVERYTHING, "every": 6} | options
    return compare(problem=problem, seeds=seeds, progress=False, **options)


def fixed(seed, **fields):
    return Problem(distance, np.zeros(3), targets(seed), BOX, **fields)


def clipped(y):
    return y.clip(-1, 1)


def tank(plant, solution, row):
    return 0.5 * plant - solution.sum() / 4


def tank_loop(seed, **fields):
    def loss(x, data):
        return distance(x, data[1] + data[0])

    fields = {"plant": 0, "dynamics": tank, "shift": tv.recede} | fields
    return Problem(loss, np.zeros(3), targets(seed), BOX, **fields)


def known_loop(seed, **fields):
    return tank_loop(seed, minimizer=lambda data: clipped(data[1] + data[0]), **fields)


LOOP = {"bounds": lambda *_: (-1, 1), "dynamics": tank, "shift": lambda x: x[[1, 2, 2]]}


@pytest.mark.parametrize(
    "problem", [known_loop, pytest.param(tank_loop, marks=pytest.mark.thorough)]
)
def test_in_a_closed_loop_each_tracker_is_measured_against_its_own_problems(problem, tmp_path):
    result = study(problem, folder=tmp_path)
    assert list(result.metrics) == [*EVERYWHERE, *OWN]
    check(result, **LOOP)
    assert not np.array_equal(result.errors["slow"], result.errors["fast"])
    np.testing.assert_array_equal(result.error, np.maximum(*result.errors.values()))
    assert Comparison.load(tmp_path).to_frame().equals(result.to_frame())
    frame = result.to_frame().set_index(["tracker", "seed", "round"])
    assert frame.loc[("fast", 1, 18), "regret"] == result.metrics["regret"]["fast"][1, 3]


@pytest.mark.thorough
@pytest.mark.parametrize("follows", [True, False], ids=["ramp", "band"])
def test_a_moving_set(follows):
    def bounds(solution, row):
        center = solution if follows else row[::-1] / 2
        return center - 0.3, center + 0.3

    result = study(lambda seed: fixed(seed, moving_g=lambda *a: tv.Box(*bounds(*a))))
    check(result, bounds=bounds)
    assert result.metrics["violation"]["slow"].any() != follows
    assert np.array_equal(result.errors["slow"], result.errors["fast"]) != follows


@pytest.mark.thorough
def test_an_empty_set_is_left_out_and_reported():
    def band(_, row):
        return tv.Box(-1, jnp.where(row[0] == targets(0)[12, 0], -2, 1))

    result = study(fixed(0, moving_g=band), metrics=["regret", "violation", "distance"], every=1)
    for name in ("gap", "violation", "distance"):
        assert np.flatnonzero(np.isnan(result.metrics[name]["slow"])).tolist() == [12]
    assert result.estimate("slow", "regret").mean == pytest.approx(np.nansum(result.gaps["slow"]))
    assert "left out: 1 for slow, 1 for fast" in str(result)


@pytest.mark.thorough
@pytest.mark.parametrize("references", [20, "recorded"])
def test_regret_sums_the_rounds_that_are_neither_recorded_nor_sampled(references):
    long = Problem(distance, np.zeros(3), waves(300, 3), BOX)
    result = study(long, metrics="regret", every=100, references=references)
    whole = study(long.replace(minimizer=clipped), metrics=None, every=1).gaps["slow"].cumsum()
    np.testing.assert_allclose(result.metrics["regret"]["slow"][0], whole[[0, 100, 200, 299]])


@pytest.mark.thorough
def test_a_minimizer_that_is_not_unique_leaves_the_distance_unresolved():
    def ridge(x, y):
        return (x[0] + y[1] * x[1] - y[0]) ** 2

    problem = Problem(ridge, np.zeros(3), targets(0), tv.Box(-9, 9))
    exact = {"exact": tv.TVPG(problem.g, 7.0, steps=60)}
    metrics = ["gap", {"own": lambda at: jnp.abs(at.solution - at.minimizer).sum()}, "distance"]
    result = study(problem, trackers=exact, metrics=metrics)
    assert result.mean_gap("exact").resolved
    assert not result.estimate("exact", "distance").resolved
    assert not result.estimate("exact", "own").resolved


@pytest.mark.thorough
def test_a_plant_that_runs_away_has_an_infinite_cost():
    def unstable(plant, solution, row):
        return 1e60 * (plant + 1) - plant

    result = study(known_loop(0, dynamics=unstable))
    assert result.estimate("slow", "cost").mean == np.inf
    assert result.left_out["slow"] > 0


def capped(bound):
    """The sum of x may be at most `y[0]`, which a box of size 1 cannot meet in round 12."""
    data = targets(0)
    data[12, 0] = -4
    g, limits = tv.Box(-bound, bound), lambda x, y: tv.at_most(x.sum(), y[0])
    return Problem(distance, np.zeros(3), data, g, constraints=limits)


@pytest.mark.thorough
@pytest.mark.parametrize("bound", [1.0, np.inf])
def test_constraints(bound):
    problem = capped(bound)
    trackers = {
        "fair": tv.PrimalDual(problem.g, 0.5, steps=100, dual_step_size=0.1),
        "cheat": tv.PrimalDual(problem.g, 0.5, steps=100, dual_step_size=1e-9),
    }
    result = study(problem, trackers=trackers, metrics=["solution_gap", "regret"], every=1)
    y, low, high = problem.data, np.zeros(ROUNDS), np.full(ROUNDS, 9.0)
    for _ in range(60):  # Bisection on the multiplier.
        best = np.clip(y - (middle := (low + high) / 2)[:, None], -bound, bound)
        low, high = np.where(best.sum(axis=1) > y[:, 0], (middle, high), (low, middle))
    possible = best.sum(axis=1) <= y[:, 0] + 1e-9
    assert possible.sum() == ROUNDS - (bound == 1)
    least = np.where(possible, np.sum((best - y) ** 2, axis=1) / 2, np.nan)
    for label, tracker in trackers.items():
        run = problem.track(tracker)
        np.testing.assert_allclose(result.gaps[label][0], run.loss - least, atol=1e-12)
        for name, points in (("violation", run.x), ("solution_violation", run.solution)):
            expected = np.maximum(points.sum(axis=1) - y[:, 0], 0)
            np.testing.assert_allclose(result.metrics[name][label][0], expected, atol=1e-12)
        assert result.left_out[label] == np.sum(~possible)
    assert np.nanmax(result.error) < 1e-12

    # Ignoring the limit gives negative gaps, which neither cancel nor pass for small ones.
    gaps = result.metrics["solution_gap"]["cheat"][0, 5:]
    assert np.nanmin(gaps) < -0.1
    assert result.estimate("cheat", "solution_gap").mean == pytest.approx(np.nanmean(abs(gaps)))
    worst = np.max(result.metrics["violation"]["cheat"])
    assert "mean |gap|" in str(result)
    assert f" | {worst:.2e} |" in result.to_markdown(metrics="regret")


@pytest.mark.thorough
def test_the_prices_of_soft_limits_count():
    def least(y):
        return jnp.where(y > 0.5, y - 0.5, jnp.minimum(y, 0))

    def limits(x, y):
        return tv.at_most(x, 0, price=0.5)

    problem = Problem(distance, np.zeros(3), targets(0), constraints=limits, minimizer=least)
    trackers = {"PD": tv.PrimalDual(tv.Reals(), 0.5, steps=200)}
    result = study(problem, trackers=trackers, metrics=None, every=1)
    assert list(result.metrics) == ["gap", "solution_gap", "violation", "solution_violation"]
    assert result.gaps["PD"].min() > 1e-3
    assert abs(result.metrics["solution_gap"]["PD"]).max() < 1e-9
    assert not result.metrics["violation"]["PD"].any()


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"problem": known_loop(0, plant=1)}, "plant"),
        ({"problem": known_loop(0, dynamics=lambda *a: -tank(*a))}, "dynamics"),
        ({"problem": known_loop(0, shift=None)}, "shift"),
        ({"problem": known_loop(0, stage_cost=lambda x, _: x[0])}, "stage_cost"),
        ({"metrics": None}, "metrics"),
        ({"metrics": [*EVERYTHING, {"lag": lambda at: at.k}]}, "the metric lag"),
    ],
)
def test_a_folder_of_another_loop_is_refused(tmp_path, change, named):
    study(known_loop(0), folder=tmp_path)
    with pytest.raises(ValueError, match=f"other settings or data .*{named}"):
        study(folder=tmp_path, **{"problem": known_loop(0)} | change)


def test_a_stored_closed_loop_opens_whole():
    result = Comparison.load(ROOT / "tests/stored/v2/closed-loop")
    assert list(result.metrics) == [*EVERYWHERE, *OWN]
    assert result.tuned == {"fast": {"smoothness": 2.0}}
    check(result, **LOOP)


@pytest.mark.thorough
def test_a_run_keeps_no_points_unless_a_metric_needs_them():
    size = rounds = 1000
    problem = Problem(distance, np.zeros(size), np.zeros(rounds), BOX).traced()
    program, arguments = Bench().prepare(problem, TRACKERS["slow"], frozenset(["loss", "move"]), 0)
    memory = jax.jit(_run.__wrapped__).lower(program, arguments).compile().memory_analysis()
    assert memory.temp_size_in_bytes + memory.output_size_in_bytes < size * rounds


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        (["error"], "no metric is called 'error'; choose from gap"),
        ([np.sum], "names, and dicts of functions"),
        ({"seed": np.sum}, "cannot be called 'seed'"),
        ({"all": lambda at: at.x}, "'all' must return one number"),
    ],
)
def test_bad_metrics_are_refused(metrics, message):
    with pytest.raises((TypeError, ValueError), match=message):
        study(fixed(0), metrics=metrics)


def static_regret(problem, tracker=TRACKERS["slow"]):
    """That of a study, and the tracker's decisions."""
    result = study(problem, trackers={"one": tracker}, metrics="static_regret")
    assert result.estimate("one", "static_regret").error < 1e-5
    return result.metrics["static_regret"]["one"][0], np.asarray(problem.track(tracker).x)


def test_static_regret_is_against_the_best_fixed_point_of_the_rounds_that_have_data():
    data = targets(0) + np.array([0, 0, 3])
    data[7] = np.nan
    found, x = static_regret(Problem(distance, np.zeros(3), data, BOX))
    best = np.nanmean(data, axis=0).clip(-1, 1)
    excess = np.sum((x - data) ** 2 - (best - data) ** 2, axis=1) / 2
    np.testing.assert_allclose(found, np.nancumsum(excess)[RECORDED], atol=1e-7)


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["hard", "priced", "norm"])
def test_the_best_fixed_point_meets_the_constraints_of_every_round(kind):
    caps, wanted = 0.5 + 0.01 * np.arange(ROUNDS)[::-1], np.array([0.9, 0, 0])

    def limits(x, cap):
        if kind == "norm":
            return tv.norm_at_most(x, cap)
        return tv.at_most(x, cap, price=None if kind == "hard" else 0.1)

    problem = Problem(lambda x, _: distance(x, wanted), np.zeros(3), caps, BOX, constraints=limits)
    found, x = static_regret(problem, tv.PrimalDual(BOX, 0.1, steps=1))
    price, best = (0.1, 0.8) if kind == "priced" else (0, 0.5)
    ours, least = ((at - 0.9) ** 2 / 2 + price * (at - caps).clip(0) for at in (x[:, 0], best))
    np.testing.assert_allclose(found, np.cumsum(ours - least)[RECORDED], atol=1e-6)


@pytest.mark.thorough
def test_seeds_with_no_point_for_all_rounds_are_counted_and_cannot_tune():
    def problem(seed):
        levels = seed * np.arange(8.0)
        return Problem(distance, 0.0, levels, constraints=tv.equal)

    options = {"trackers": {"one": tv.PrimalDual(tv.Reals(), 0.1)}, "metrics": "static_regret"}
    assert "leaves out 1 of 2 seeds" in str(compare(problem=problem, seeds=2, **options))
    options |= {"tune": {"one": {"step_size": [0.1, 0.2]}}, "tune_by": "static_regret"}
    with pytest.raises(ValueError, match="one cannot be tuned by static_regret"):
        compare(problem=problem, seeds=1, tuning_seeds=[1], **options)


def test_static_regret_is_refused_where_no_point_is_fixed():
    for problem in (tank_loop(0), fixed(0, moving_g=lambda *_: BOX)):
        with pytest.raises(ValueError, match="static_regret needs"):
            study(problem, metrics="static_regret")


@pytest.mark.thorough
def test_a_reference_on_a_cone_resolves_the_gap():
    problem = Problem(
        distance, np.zeros(2), np.ones((4, 2)), constraints=lambda x, _: tv.norm_at_most(x, 1)
    )
    result = compare({"slow": tv.PrimalDual(tv.Reals(), 0.1, steps=1)}, problem, every=1)
    assert result.error.max() < 1e-5
    least = distance(np.full(2, 0.5**0.5), np.ones(2))
    np.testing.assert_allclose(result.gaps["slow"][0, 0], distance(np.zeros(2), np.ones(2)) - least)


def test_a_round_with_nan_data_is_left_out_though_its_minimum_is_known():
    data = np.insert(targets(0), 12, np.nan, axis=0)
    problem = Problem(distance, np.zeros(3), data, minimum=lambda _: 0.0)
    result = compare(TRACKERS, problem, metrics=["regret"])
    assert result.left_out["slow"].tolist() == [1]
    regret = np.nansum(problem.track(TRACKERS["slow"]).loss)
    np.testing.assert_allclose(result.estimate("slow", "regret").mean, regret)
