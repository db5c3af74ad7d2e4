"""PrimalDual, against its formulas in NumPy and against Clarabel."""

import jax
import numpy as np
import pytest
from support import assert_same
from trackers.limited import INF, ROUNDS, ROWS, SIZE, clarabel, draw, limits, loss, row, violations

import tvjax as tv

pytestmark = pytest.mark.filterwarnings("ignore::tvjax.TrackingWarning")
BOX, X0, STEPS = tv.Box(-0.8, 0.8), np.zeros(SIZE), 50


def play(data, start=X0, a=0.05, b=0.05, r=0.0, d=0.0):
    tracker = tv.PrimalDual(
        BOX, a, steps=STEPS, dual_step_size=b, regularization=r, dual_regularization=d
    )
    return tv.track(tracker, loss, start, data, constraints=limits)


def transcribed(data, a, b, r, d):
    """For rows that have an upper limit, a lower limit or a target, each with its own formula."""
    x, y, z = X0, np.zeros(ROWS), 0.0
    for now in (row(data, k) for k in range(ROUNDS)):
        for _ in range(STEPS):
            slope = now["P"] @ x + now["q"] + now["A"].T @ y + 2 * z * x + r * x
            limit = np.where(now["upper"] < INF, now["upper"], now["lower"])
            y = y + b * (now["A"] @ x - limit - d * y)
            y = np.clip(y, -now["price"], now["price"])
            y = np.where(now["lower"] == -INF, y.clip(min=0), y)
            y = np.where(now["upper"] == INF, y.clip(max=0), y)
            z = max(z + b * (x @ x - now["ball"] - d * z), 0)
            x = np.clip(x - a * slope, -0.8, 0.8)
        yield x, y, z


@pytest.mark.parametrize(("r", "d"), [(0.0, 0.0), (0.3, 0.1)])
def test_the_iterates_are_those_of_the_formulas(r, d):
    data = draw(0, ball=1.0, price=np.where(np.arange(ROWS) % 3 == 0, 0.2, INF))
    data["lower"][:, 2:6], data["upper"][:, 6:] = -INF, INF
    run, (x, y, z) = (
        play(data, b=0.02, r=r, d=d),
        zip(*transcribed(data, 0.05, 0.02, r, d), strict=True),
    )
    assert min(np.max(z), np.max(y), -np.min(y)) > 0, "each kind of row must come into play"
    assert_same(
        (run.solution, run.dual), (np.array(x), {"rows": np.array(y), "ball": np.array(z)}), 1e-11
    )
    np.testing.assert_allclose(run.info.violation, violations(data, run.solution), atol=1e-12)
    assert np.all(run.info.steps == STEPS)


def test_it_converges_and_is_ok_only_once_feasible():
    data = draw(1, q=draw(1)["q"][0])
    first = run = play(data)
    for _ in range(30):
        run = play(data, run.state)
    assert first.status[0] == tv.Status.NOT_CONVERGED
    assert not run.status.any()
    np.testing.assert_allclose(run.solution[-1], clarabel(row(data, 0))[0], atol=1e-6)
    np.testing.assert_array_less(violations(data, run.solution), 1e-8)


@pytest.mark.parametrize("part", ["A", "lower", "price", "ball"])
def test_nan_in_a_limit_skips_the_round(part):
    data = draw(0)
    data[part][3] = np.nan
    run = play(data)
    assert (run.status == tv.Status.NONFINITE).tolist() == [k == 3 for k in range(ROUNDS)]
    assert_same(*(jax.tree.map(lambda a, k=k: a[k], (run.solution, run.dual)) for k in (2, 3)))


@pytest.mark.thorough
def test_grad_in_the_step_sizes_with_infinite_limits():
    data = draw(0, ball=1.0, lower=-INF)
    both = jax.jit(jax.value_and_grad(lambda t: play(data, a=0.05 + t, b=0.02 + t).loss.sum()))
    np.testing.assert_allclose(both(0.0)[1], (both(1e-8)[0] - both(-1e-8)[0]) / 2e-8, rtol=1e-4)
