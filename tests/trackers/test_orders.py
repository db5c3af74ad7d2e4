"""`PredictionCorrection` and `TaylorPrediction`: their orders in the sampling period h."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit
from support import distance, thorough_except

import tvjax as tv

METHODS = {
    **{
        p: lambda g, L, p=p, **kw: tv.PredictionCorrection(g, L, order=p, **kw) for p in range(1, 5)
    },
    "Taylor": tv.TaylorPrediction,
}
ORDERS = {1: 1, 2: 2, 3: 3, 4: 4, "Taylor": 2}
H = np.array([[2.0, 1.0], [1.0, 2.0]])


def order_of(error, h):
    return np.log2(error(h) / error(h / 2))


def coupled(x, data):
    return (x - data[0]) @ H @ (x - data[0]) / 2


@pytest.mark.parametrize("name", thorough_except([3], METHODS))
def test_the_order_on_the_scalar_example(name):
    """From "A Class of Prediction-Correction Methods for Time-Varying Convex Optimization"."""

    def loss(x, target):
        return (x - target) ** 2 / 2 + 7.5 * jnp.logaddexp(0, 1.75 * x)

    def minimizer(target):
        return brentq(lambda x: x - target + 7.5 * 1.75 * expit(1.75 * x), -5, 5, xtol=1e-15)

    def error(h):
        targets = np.cos(0.02 * np.pi * h * np.arange(300))
        run = tv.track(METHODS[name](tv.Reals(), 6.75), loss, 0.0, targets).check()
        return np.abs(run.x - np.array(list(map(minimizer, targets))))[100:].max()

    assert order_of(error, 1.0) == pytest.approx(ORDERS[name], abs=0.1)


@pytest.mark.thorough
@pytest.mark.parametrize("name", [2, 3, "Taylor"])
def test_the_order_on_a_limit_that_moves_in_and_out(name):
    """The first entry is on the limit, and the second follows it through the Hessian."""

    def error(h):
        limit = np.sin(h * np.arange(200))
        data, tracker = (np.full((200, 2), 3.0), limit), METHODS[name](tv.Reals(), 3.0)
        run = tv.track(tracker, coupled, np.zeros(2), data, g=below).check()
        assert np.all(run.x[:, 0] <= limit)
        return np.abs(run.x - np.column_stack([limit, 3 + (3 - limit) / 2]))[40:].max()

    def below(_, data):
        return tv.Box(-np.inf, jnp.array([data[1], np.inf]))

    assert order_of(error, 0.1) == pytest.approx(ORDERS[name], abs=0.1)


@pytest.mark.thorough
@pytest.mark.parametrize("name", [2, 3, "Taylor"])
def test_a_live_loop_follows_a_limit_through_shifts_and_a_checkpoint(name, tmp_path):
    """The limit rises by 1 a round, and each shift moves the origin down by 10."""
    tracker = METHODS[name](tv.Box(-np.inf, 0), 1.0)
    state, f = tracker.init(0.0), tv.Objective(distance, 100.0)
    for k in range(4):
        state = tracker.update(state, f, tv.Box(-np.inf, 11.0 * k))
        assert state.x == state.solution == 11 * k
        tv.save(tmp_path / "state", tracker.shift(state, lambda x: x + 10))
        state = tv.load(tmp_path / "state", like=tracker.init(0.0))
    assert state.predicted_in(tv.Box(-np.inf, 50)).x == 44
    assert state.predicted_in(tv.Box(-np.inf, 43.5)).predicted_in(tv.Box(-np.inf, 50)).x == 44


def test_the_order_grows_with_the_solutions_until_a_cubic_is_exact():
    run = tv.track(METHODS[4](tv.Reals(), 1.0, steps=1), distance, 0.0, np.arange(1.0, 7) ** 3)
    np.testing.assert_array_equal(run.x, [0, 2, 21, 64, 125, 216])


@pytest.mark.thorough
@pytest.mark.parametrize(("order", "most_left"), [(3, 1 / 2), (4, 1 / 5)])
def test_high_orders_are_stable_just_as_far_as_documented(order, most_left):
    def last_error(left):
        tracker = METHODS[order](tv.Reals(), 1 / (1 - left), steps=1)
        return abs(tv.track(tracker, distance, 1.0, np.zeros(500)).state.x)

    assert last_error(0.9 * most_left) < 1e-3 < 1e3 < last_error(1.1 * most_left)


@pytest.mark.thorough
def test_taylor_foresees_that_a_limit_is_reached_and_left():
    """The minimizer has a kink, which an extrapolation of solutions misses by first order."""
    targets = np.column_stack([np.linspace(-1, 1, 21) - 0.03, np.zeros(21)])
    for path in (targets, targets[::-1]):
        over = np.maximum(path[:, :1], 0)
        best, g = path + over * [-1, 0.5], tv.Box(-np.inf, [0, np.inf])
        runs = (
            tv.track(METHODS[m](g, 3.0, steps=100), coupled, best[0], (path,))
            for m in ("Taylor", 2)
        )
        of_taylor, of_line = (np.abs(run.x - best)[2:].max() for run in runs)
        assert of_taylor < 1e-8 < 1e-2 < of_line


@pytest.mark.thorough
def test_taylor_forms_no_hessian_and_counts_its_products():
    tracker, x = tv.TaylorPrediction(tv.L1(0.1), 1.0, steps=7), np.ones(1000)
    program = jax.make_jaxpr(tracker.update)(tracker.init(x), tv.Objective(distance, x))
    assert "1000,1000" not in str(program)
    assert tracker.update(tracker.init(x), tv.Objective(distance, x)).info.steps == 7


@pytest.mark.parametrize(("order", "error"), [(0, ValueError), (2.0, TypeError)])
def test_a_bad_order_is_named(order, error):
    with pytest.raises(error, match="order must be"):
        tv.PredictionCorrection(tv.Reals(), 1.0, order=order)


def test_the_state_of_another_order_is_refused():
    state = METHODS[3](tv.Reals(), 1.0).init(0.0)
    with pytest.raises(TypeError, match="another kind of tracker"):
        METHODS[4](tv.Reals(), 1.0).update(state, tv.Objective(distance, 1.0))
