"""Covariance tracking, matrix completion and a limit on turnover, in float32, against cvxpy."""

import functools

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from support import distance

import tvjax as tv

pytestmark = pytest.mark.slow
ROUNDS = 40
TRACKERS = {
    "Adaptive": lambda g, L: tv.Adaptive(g, steps=20),
    "TVPG": lambda g, L: tv.TVPG(g, L, steps=200),
    "TVAPGr": lambda g, L: tv.TVAPGr(g, L, steps=200),
    "Newton": lambda g, L: tv.Newton(g),
}


def turning(*shape):
    """Random arrays that change a little from round to round."""
    first, second = np.random.default_rng(shape).normal(size=(2, *shape))
    return np.array([first * np.cos(t) + second * np.sin(t) for t in 0.02 * np.arange(ROUNDS)])


def fit(x, data):
    target, weights = data
    return jnp.sum((weights * (x - target)) ** 2) / 2


def rounds(targets, weights):
    return np.float32(targets), np.float32(np.broadcast_to(weights, targets.shape))


def best_fit(x, target, weights, penalty=0, constraints=()):
    cost = cp.sum_squares(cp.multiply(weights, x - target)) / 2 + penalty
    cp.Problem(cp.Minimize(cost), list(constraints)).solve(cp.SCS, eps=1e-10)
    return x.value


ESTIMATES = turning(5, 5) + turning(5, 5).mT + np.eye(5)
TRUST = 1 + np.cos(np.add.outer(range(5), range(5))) / 2
LOW_RANK = turning(7, 2) @ turning(2, 4)
SEEN = np.add.outer(range(7), range(4)) % 4 > 0


@functools.cache
def covariance():
    x = best_fit(cp.Variable((5, 5), PSD=True), ESTIMATES[-1], TRUST)
    assert 0 < np.linalg.matrix_rank(x, 1e-6) < 5
    return x


@functools.cache
def completion():
    x = cp.Variable((7, 4))
    x = best_fit(x, LOW_RANK[-1], SEEN, 0.5 * cp.normNuc(x))
    assert 0 < np.linalg.matrix_rank(x, 1e-6) < 4
    return x


@pytest.mark.parametrize("name", ["Adaptive", "TVPG", "TVAPGr"])
def test_a_covariance_and_a_completion_in_one_product(name):
    def loss(x, data):
        return sum(fit(x[part], data[part]) for part in x)

    unit = 1e5
    g = tv.Product({"cov": tv.PositiveSemidefinite(), "table": tv.NuclearNorm(0.5 * unit)})
    data = {"cov": rounds(unit * ESTIMATES, TRUST), "table": rounds(unit * LOW_RANK, SEEN)}
    x0 = {part: np.zeros_like(targets[0]) for part, (targets, _) in data.items()}
    state = tv.track(TRACKERS[name](g, 2.25), loss, x0, data).check().state
    np.testing.assert_allclose(state.solution["cov"] / unit, covariance(), atol=2e-5)
    np.testing.assert_allclose(state.solution["table"] / unit, completion(), atol=1e-4)


def test_a_covariance_of_series_in_unlike_units():
    unit = np.array([1e3, 1e-3, 1, 30, 0.05])
    g, units = tv.PositiveSemidefinite(), np.outer(unit, unit)
    data, x0 = rounds(units * ESTIMATES, TRUST / units), np.zeros((5, 5), "float32")
    run = tv.track(tv.Adaptive(g), fit, x0, data).check()
    np.testing.assert_allclose(run.solution[-1] / units, covariance(), atol=1e-4)
    found = tv.minimize(tv.Objective(fit, (data[0][-1], data[1][-1])), g, x0)
    np.testing.assert_allclose(found.x / units, covariance(), atol=1e-4)


def test_the_derivative_of_a_minimum_at_repeated_values():
    g = tv.Product([tv.PositiveSemidefinite(), tv.NuclearNorm(1)])
    x0, unflatten = ravel_pytree([np.zeros((4, 4)), np.zeros((4, 3))])
    target = np.append(np.diag([2.0, 2, -1, -1]), np.eye(4, 3) * [2.0, 2, 0])
    move = turning(target.size)[0]

    def loss(x, t):
        return distance(ravel_pytree(x)[0], target + t * move)

    def solve(t):
        found = tv.minimize(tv.Objective(loss, t), g, unflatten(x0))
        return ravel_pytree((found.x, found.value))[0]

    def exact(t):
        x = g.prox(unflatten(target + t * move), 1.0)
        return ravel_pytree((x, loss(x, t) + g(x)))[0]

    expected = (exact(1e-6) - exact(-1e-6)) / 2e-6
    np.testing.assert_allclose(jax.jit(jax.jacrev(solve))(0.0), expected, atol=1e-6)


@pytest.mark.parametrize("name", ["TVPG", "Adaptive", "Newton"])
def test_a_limit_on_turnover(name):
    def within_reach(held, data):
        return tv.L1Ball(2e5, center=held)

    targets, weights = 1e6 * (3 + turning(6)[::5]), np.linspace(1, 2, 6)
    held = np.full(6, 3e6, "float32")
    tracker = TRACKERS[name](tv.L1Ball(2e5, center=held), 4.0)
    run = tv.track(tracker, fit, held, rounds(targets, weights), g=within_reach).check()
    for target, ours in zip(targets, np.asarray(run.solution), strict=True):
        x = cp.Variable(6)
        best = best_fit(x, target / 1e6, weights, 0, [cp.norm1(x - held / 1e6) <= 0.2])
        np.testing.assert_allclose(ours / 1e6, best, atol=1e-5)
        idle = abs(best - held / 1e6) < 1e-8
        assert idle.any()
        np.testing.assert_array_equal(ours[idle], held[idle])
        held = ours
