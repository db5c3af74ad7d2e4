"""The semidefinite cone and the nuclear norm, where values repeat and units differ."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from convex.instances import quick_jit

import tvjax as tv

CONE, NORM = tv.PositiveSemidefinite(), tv.NuclearNorm(1.0)
EPS32 = np.finfo("float32").eps


def clipped(v):
    values, Q = np.linalg.eigh((v + v.T) / 2)
    return Q * np.maximum(values, 0) @ Q.T


def shrunk(v, threshold=1.0):
    U, values, Vt = np.linalg.svd(v, full_matrices=False)
    return U * np.maximum(values - threshold, 0) @ Vt


def with_values(values, shape, turned, symmetric=False):
    """A matrix with these eigenvalues or singular values. Unless it is turned, ties are exact."""
    rng = np.random.default_rng(0)
    U, V = (np.linalg.qr(rng.normal(size=(n, n)))[0] if turned else np.eye(n) for n in shape)
    return U[:, : len(values)] * values @ (U if symmetric else V)[:, : len(values)].T


def differences(function, v, h=1e-6):
    moves = h * np.eye(v.size).reshape(-1, *v.shape)
    columns = np.stack([function(v + move) - function(v - move) for move in moves], axis=-1)
    return columns.reshape(columns.shape[:-1] + v.shape) / (2 * h)


def unit_prox(g, v):
    return g.prox(v, 1.0)


@quick_jit
def jacobians(g, v):
    return [mode(unit_prox, (0, 1))(g, v) for mode in (jax.jacfwd, jax.jacrev)]


def test_the_derivative_of_the_projection_at_repeated_eigenvalues():
    for values in ([2, 2, 2, 2], [2, 2, -1, -1], [-1, -1, -1, -1], [3, 1, 1, -2]):
        for turned in (False, True):
            v = with_values(values, (4, 4), turned, symmetric=True)
            for _, jacobian in jacobians(CONE, np.float32(v)):
                np.testing.assert_allclose(jacobian, differences(clipped, v), atol=1e-6)


def test_at_zero_eigenvalues_the_derivative_is_one_from_nearby():
    v = with_values([2, 0, 0, -1], (4, 4), False)
    for _, jacobian in jacobians(CONE, np.float32(v)):
        inside = differences(clipped, v + 1e-7 * np.eye(4), 1e-8)
        np.testing.assert_allclose(jacobian, inside, atol=1e-6)


@pytest.mark.parametrize(
    "shape", [(3, 5), *(pytest.param(s, marks=pytest.mark.thorough) for s in [(3, 3), (5, 3)])]
)
def test_the_derivative_of_shrinking_at_repeated_singular_values(shape):
    for values in ([2, 2, 2], [3, 0, 0], [0, 0, 0], [2, 2, 0], [3, 0.5, 0.5]):
        for turned in (False, True):
            v = with_values(values, shape, turned)
            by_weight = (shrunk(v, 1 + 1e-6) - shrunk(v, 1 - 1e-6)) / 2e-6
            for of_g, jacobian in jacobians(NORM, np.float32(v)):
                np.testing.assert_allclose(jacobian, differences(shrunk, v), atol=1e-6)
                np.testing.assert_allclose(of_g.weight, by_weight, atol=1e-6)
            for _, jacobian in jacobians(tv.NuclearNorm(0), np.float32(v)):
                np.testing.assert_allclose(jacobian.reshape(v.size, -1), np.eye(v.size), atol=1e-6)


def test_the_gradient_of_the_nuclear_norm_is_its_least_subgradient():
    gradient = quick_jit(jax.grad(NORM))
    for values in ([2, 2, 2], [3, 1, 0], [0, 0, 0]):
        x, expected = (with_values(v, (3, 5), True) for v in (values, np.sign(values)))
        np.testing.assert_allclose(gradient(np.float32(x)), expected, atol=1e-6)


@pytest.mark.thorough
@pytest.mark.parametrize(("g", "shape"), [(CONE, (3, 3)), (NORM, (2, 3)), (NORM, (3, 2))])
def test_second_derivatives_at_distinct_values(g, shape):
    v, weights = np.random.default_rng(1).normal(size=(2, *shape))

    def total(v):
        return jnp.sum(weights * g.prox(v, 1.0) ** 2) + g.penalty(v)

    expected = differences(quick_jit(jax.grad(total)), v)
    np.testing.assert_allclose(quick_jit(jax.hessian(total))(v), expected, atol=1e-7)


@quick_jit
@jax.vmap
def projections(v, steps):
    x, y, taken = CONE.project(v), CONE.diagonal_prox(v, steps), CONE.admissible_steps(steps)
    return x, y, taken, CONE.admissible_steps(taken), CONE.contains(x) & CONE.contains(y)


def test_rows_in_unlike_units():
    rng = np.random.default_rng(0)
    unit = 10 ** rng.uniform(-2, 2, (100, 8, 1)) * 10 ** rng.uniform(-2, 2, (100, 1, 1))
    units = unit * unit.mT
    v, steps = np.float32([units * rng.normal(size=units.shape), units**2])
    steps *= np.float32(rng.uniform(1, 4, steps.shape))
    x, y, taken, again, feasible = jax.device_get(projections(v, steps))
    assert feasible.all()
    np.testing.assert_array_equal([x, y], [x.mT, y.mT])
    np.testing.assert_array_equal(again, taken)
    assert np.all((steps / 64 < taken) & (taken <= steps))
    metric = np.sqrt(np.float64(taken))
    for ours, scale in [(x, np.ones_like(metric)), (y, metric)]:
        expected = scale * np.array(list(map(clipped, v / scale)))
        assert np.all(abs(ours - expected) <= 16 * EPS32 * (units + abs(expected)))


def test_a_large_variance_does_not_excuse_a_small_one():
    unit = np.array([1e6, 1e-6, 1e-6, 0])
    sound = np.array([[1, 0.5, 0.5, 0], [0.5, 1, 0.9, 0], [0.5, 0.9, 1, 0], [0, 0, 0, 0]])
    contains = quick_jit(CONE.contains)
    assert contains(np.float32(sound * np.outer(unit, unit)))
    for entries, value in [(([1, 2], [2, 1]), 1.001), ((1, 1), -1), ((1, 2), 0.899)]:
        broken = sound.copy()
        broken[entries] = value
        assert not contains(np.float32(broken * np.outer(unit, unit)))
    definite = (sound * np.outer(unit, unit))[:3, :3]
    np.testing.assert_array_equal(CONE.project(definite), definite)


@quick_jit
def linear_gap(g, x, gradient):
    return g.linear_gap(x, gradient)


def test_the_gap_is_finite_just_where_the_tangent_is_bounded_below():
    rng = np.random.default_rng(0)
    for size in 10.0 ** np.arange(-12, 13, 2):
        factor, skew = rng.normal(size=(2, 4, 4))
        x = np.float32(size * factor @ factor.T)
        # The least eigenvalue, or the largest singular value, is on either side of its limit.
        for room in (1e-5, -1e-5):
            gradient = with_values([3, 2, 1, room], (4, 4), True, symmetric=True) + skew - skew.T
            turned = with_values([1 - room, 0.5, 0, 0], (4, 4), True)
            norm = np.linalg.norm(np.float64(x), "nuc")
            for g, slope, penalty in [(CONE, gradient, 0), (NORM, turned, norm)]:
                bound = float(linear_gap(g, x, np.float32(slope)))
                gap = np.sum(np.float64(x) * np.float32(slope)) + penalty
                assert gap <= bound <= gap + 8 * EPS32 * norm if room > 0 else bound == np.inf
    assert linear_gap(CONE, x, np.diag(np.float32([1, 0, 0, 0]))) == x[0, 0]
    assert linear_gap(CONE, x, np.eye(4, k=1, dtype="float32")) == np.inf


@pytest.mark.parametrize("g", [CONE, NORM])
def test_infinity_shows(g):
    assert np.isnan(g.prox(np.diag([np.inf, 1, 1]), 1.0)).all()
