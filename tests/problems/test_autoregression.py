import jax
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import tvjax as tv
from tvjax.problems import autoregression
from tvjax.problems.autoregression import as_table

SIZES = {"lags": 5, "window": 6, "calibration": 20}


def table(series, rows=40):
    return np.random.default_rng(series).normal(size=(rows, series)).cumsum(axis=0) + 50


def design(values, targets):
    """The dense samples whose targets are in the given rows, less those that touch a gap."""
    z = (values - np.nanmean(values[:20], axis=0)) / np.nanstd(values[:20], axis=0)
    rows = np.array([[1, *series[t - 5 : t][::-1], series[t]] for series in z.T for t in targets])
    rows = rows[~np.isnan(rows).any(axis=1)]
    return rows[:, :-1], rows[:, -1]


def dense(x, a, b):
    r = a @ x - b
    return np.mean(np.hypot(1, r) - 1), a.T @ (r / np.hypot(1, r)) / len(b)


@pytest.mark.parametrize("series", [3, 35])
def test_it_matches_the_dense_form_with_gaps_and_constants(series):
    values = table(series)
    values[[3, 27], [0, 1]] = np.nan
    problem = autoregression(np.column_stack([values, np.full(40, 1e9 + 0.1)]), **SIZES, radius=2)
    np.testing.assert_array_equal(problem.rounds, range(25, 40))
    x, norms = np.linspace(-1, 1, 6), []
    for k in problem.rounds:
        a, b = design(values, range(k - 5, k + 1))
        value, slope = jax.jit(tv.Objective.value_and_grad)(problem.objective(k), x)
        np.testing.assert_allclose([value, *slope], np.hstack(dense(x, a, b)), atol=1e-12)
        norms.append(np.mean(np.sum(a * a, axis=1)))
    np.testing.assert_allclose(problem.smoothness, max(norms))


@pytest.mark.thorough
def test_the_radius_is_twice_the_calibration_fit():
    values = table(3)
    fit = minimize(dense, np.zeros(6), design(values, range(5, 20)), jac=True, tol=1e-12)
    radius = autoregression(values, **SIZES).g.radius
    assert radius == pytest.approx(2 * np.linalg.norm(fit.x), rel=1e-6)


def test_no_design_matrix_is_stored():
    problem = autoregression(table(128, 1000), radius=1)
    compiled = jax.jit(lambda p: p.track(tv.TVPG(p.g, p.smoothness)).loss).lower(problem).compile()
    memory = compiled.memory_analysis()
    assert memory.temp_size_in_bytes + memory.argument_size_in_bytes < 128 * 168 * 169 * 8 / 5


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2024-01-01", periods=40, freq="h"),
        pd.date_range("2024-03-10", periods=40, freq="D", tz="Europe/Berlin"),
        pd.date_range("2024-01-31", periods=40, freq="ME"),
        pd.period_range("2024Q1", periods=40, freq="Q"),
        pd.RangeIndex(0, 400, 10),
    ],
    ids=["hours", "days", "months", "quarters", "integers"],
)
def test_a_skipped_stamp_is_a_missing_row(index):
    values = table(3)
    skipping = pd.DataFrame(values, index).drop(index[[22, 30, 31]])
    values[[22, 30, 31]] = np.nan
    np.testing.assert_array_equal(as_table(skipping), values)


def test_weekends_are_not_gaps():
    days = pd.bdate_range("2024-01-01", periods=41).delete(7)
    np.testing.assert_array_equal(as_table(pd.DataFrame(table(3), days)), table(3))
    hours = pd.date_range("2024-01-01", periods=401, freq="bh").delete(3)
    assert np.flatnonzero(np.isnan(as_table(pd.Series(1.0, hours)))).tolist() == [3]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (table(2, 25), "too short: it has 25 rows"),
        (np.ones((40, 2)), "every series is constant"),
        (np.where(np.arange(40) % 4, table(1).T, np.nan).T, "without a gap"),
        (np.where(np.arange(40) == 9, np.inf, table(1).T).T, "infinite in row 9"),
        (pd.DataFrame(table(2))[::-1], "must rise"),
        (pd.DataFrame(table(2), [*range(39), 10**9]), "far more than it holds"),
    ],
)
def test_bad_tables_are_named(values, message):
    with pytest.raises(ValueError, match=message):
        autoregression(values, **SIZES)


def test_a_column_of_stamps_is_not_taken_for_a_series():
    frame = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=40), "load": table(1)[:, 0]})
    with pytest.raises(TypeError, match="time stamps as its index"):
        autoregression(frame, **SIZES)


@pytest.mark.slow
def test_the_constants_of_the_traffic_data(data_dir):
    problem = autoregression(np.loadtxt(data_dir / "traffic_20x17544.txt"))
    assert len(problem.rounds) == 16657
    assert problem.g.radius == pytest.approx(1.79179, abs=1e-5)
    assert problem.smoothness == pytest.approx(333.886, abs=1e-3)
    assert tv.problems.minimizer_speed(problem) == pytest.approx(0.10403, abs=1e-4)
    best = tv.problems.optima(problem, [887, 17543])
    np.testing.assert_allclose(best.value, [0.0565243187, 0.0184993246], atol=1e-9)
