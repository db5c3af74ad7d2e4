"""Newton on seeded random programs. Each is played after an unrelated one, as the worst start."""

import functools

import numpy as np
import pytest
import random_programs as programs

import tvjax as tv

pytestmark = pytest.mark.filterwarnings("ignore::tvjax.TrackingWarning")
COUNT = 30
ACCURACY = {np.float64: 1e-6, np.float32: 1e-3}


@functools.cache
def solved(kind, curved):
    rng = np.random.default_rng([programs.KINDS.index(kind), curved])
    drawn = [programs.draw(rng, kind, curved) for _ in range(COUNT)]
    return drawn, [programs.clarabel(program) for program in drawn]


@pytest.mark.parametrize("unlike_units", [False, True])
@pytest.mark.parametrize("kind", programs.KINDS)
@pytest.mark.parametrize(
    ("dtype", "curved"),
    [
        (np.float32, False),
        (np.float32, True),
        (np.float64, False),
        pytest.param(np.float64, True, marks=pytest.mark.thorough),
    ],
)
def test_status_value_and_violation(dtype, curved, kind, unlike_units):
    drawn, references = solved(kind, curved)
    decades = unlike_units * (6 if dtype == np.float64 else 3)
    limits, accuracy = programs.curved_limits if curved else programs.limits, ACCURACY[dtype]
    run, points = programs.newton(drawn, np.random.default_rng(0), dtype, decades, limits)

    assert run.status.tolist() == [reference.status for reference in references]
    np.testing.assert_array_equal(run.info.converged, run.status == tv.Status.OK)
    for p, x, (status, value, distance) in zip(drawn, points, references, strict=True):
        rows, balls = programs.violations(p, x)
        if status == tv.Status.OK:
            worst = max(rows[p["price"] == np.inf].max(initial=0), balls.max())
            assert worst <= accuracy / 10 * (1 + np.abs(x).max())
            assert programs.value(p, x) == pytest.approx(value, rel=accuracy, abs=accuracy)
        if status == tv.Status.INFEASIBLE and not (curved or unlike_units):
            norms = np.linalg.norm(p["A"], axis=1)
            assert np.sum(rows[norms > 0] / norms[norms > 0]) == pytest.approx(distance, accuracy)


@pytest.mark.parametrize(("kind", "status"), [("conflicting", 6), ("unbounded", 7)])
def test_the_programs_hold_each_kind_of_failure(kind, status):
    statuses = [reference.status for reference in solved(kind, False)[1]]
    assert set(statuses) == {tv.Status.OK, status}


def test_multipliers_balance_the_gradient_with_the_documented_signs():
    drawn, _ = solved("priced", False)
    run, points = programs.newton(drawn, np.random.default_rng(0), np.float64, 0, programs.limits)
    for p, x, y in zip(drawn, points, run.dual, strict=True):
        slope, values = p["root"].T @ p["root"] @ x + p["q"] + y @ p["A"], p["A"] @ x
        assert np.all((slope <= 1e-4) | (x == p["low"]))
        assert np.all((slope >= -1e-4) | (x == p["high"]))
        assert np.all((y <= 0) | (values >= p["upper"] - 1e-7))
        assert np.all((y >= 0) | (values <= p["lower"] + 1e-7))
        assert np.all(np.abs(y) <= p["price"])
