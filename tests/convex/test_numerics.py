"""Inputs on which projections often fail, with answers from exact arithmetic."""

import jax
import numpy as np
import pytest
from convex.instances import quick_jit

import tvjax as tv

precisions = pytest.mark.parametrize("dtype", ["float32", "float64"])
THIRD, INF = 1 / 3, np.inf


def unit_prox(g, v):
    return g.prox(v, 1.0)


prox = quick_jit(unit_prox)


def capped(cap, total=1):
    return tv.BoxSum(0, cap, total)


def check(actual, expected, dtype):
    tolerance = 1e-5 if dtype == "float32" else 1e-12
    np.testing.assert_allclose(actual, expected, 0, tolerance * np.abs(expected).max())


def cases(dtype):
    single = dtype == "float32"
    big, offset, tie = (1e20, 1e8, 10000001) if single else (1e200, 1e17, 5000000000000001)
    huge, small, zero = [3 * big, -4 * big, 0], [0.25, -0.125, 0.5], [0, 0, 0]
    yield tv.Ball(2), small, small
    yield tv.Ball(1), huge, [0.6, -0.8, 0]
    yield tv.Ball(1 / big), np.divide([3, -4, 0], big), np.divide([0.6, -0.8, 0], big)
    yield tv.L1Ball(2), [3, -4, 1.5], [0.5, -1.5, 0]
    yield tv.L1Ball(2), small, small
    yield tv.L1Ball(1), [2, 2, -2], [THIRD, THIRD, -THIRD]
    yield tv.L1Ball(1), huge, [0, -1, 0]
    yield tv.L1Ball(1), [offset, offset / 2, 0], [1, 0, 0]
    for ball in (tv.Ball, tv.L1Ball):
        yield ball(1), zero, zero
        yield ball(0), zero, zero
        yield ball(INF), [3, -4, 0], [3, -4, 0]
    yield tv.Simplex(2), [3, -4, 1.5], [1.75, 0, 0.25]
    yield tv.Simplex(2), small, [17 / 24, THIRD, 23 / 24]
    yield tv.Simplex(1), huge, [1, 0, 0]
    yield tv.Simplex(0), [3, -4, 1], zero
    yield tv.Simplex(0), zero, zero
    yield tv.Simplex(1), [tie] * 3, [THIRD] * 3
    yield tv.Simplex(1), np.add(1e5, [0.25, 0.125, 0.5, 0]), [0.28125, 0.15625, 0.53125, 0.03125]
    share = (3e-5 - 2**-17) / 3
    yield tv.Simplex(3e-5), [100, 100, 100 + 2**-17], [share, share, share + 2**-17]
    yield capped(0.6), [0.9, 0.2, -0.3], [0.6, 0.4, 0]
    yield capped(0.5), [1, 1, 1], [THIRD] * 3
    yield capped(0.5, 1.5), [5, 0, -5], [0.5] * 3
    yield capped(6e-7, 1e-6), [9e-7, 2e-7, -3e-7], [6e-7, 4e-7, 0]
    yield capped(0.6), huge, [0.6, 0, 0.4]
    yield capped(0.4), [big, big, big], [THIRD] * 3
    yield tv.BoxSum(-1e30, 1e30, 3), [1, 2, 3], [0, 1, 2]
    yield tv.BoxSum(-INF, INF, 3), [1, 2, 3], [0, 1, 2]
    yield tv.Box(-1, 1), [big, -big, 1 / big], [1, -1, 1 / big]
    yield tv.Box(0.5, 0.5), [3, -2, 0], [0.5] * 3
    yield tv.GroupLasso(2), [3, -4, 1.5], np.multiply([3, -4, 1.5], 1 - 2 / np.sqrt(27.25))
    yield tv.GroupLasso(2), small, zero
    yield tv.GroupLasso(1), [2, 2, -2], np.multiply([1, 1, -1], 1.4226497308103743)
    yield tv.GroupLasso(1), huge, huge
    yield tv.GroupLasso(0), [3, -4, 1], [3, -4, 1]
    yield tv.L1(2), [3, -4, 1.5], [1, -2, 0]
    yield tv.L1(1), [2, 2, -2], [1, 1, -1]
    for penalty in (tv.GroupLasso, tv.L1):
        yield penalty(1), zero, zero
        yield penalty(0), zero, zero


@precisions
def test_hard_inputs(dtype):
    for g, v, expected in cases(dtype):
        x = prox(g, np.array(v, dtype))
        assert x.dtype == dtype
        check(x, expected, dtype)


@precisions
def test_nan_comes_through(dtype):
    for g in (tv.Ball(1), tv.L1Ball(1), tv.Simplex(), tv.Box(-1, 1), tv.GroupLasso(1)):
        assert np.isnan(prox(g, np.array([np.nan, 1, 2], dtype))).any()


@precisions
def test_a_pytree_is_one_vector(dtype):
    v = {"a": np.array([3], dtype), "b": np.array([[-4, 0]], dtype)}
    for g, expected in [
        (tv.Ball(1), [0.6, -0.8, 0]),
        (tv.L1Ball(3), [1, -2, 0]),
        (tv.Simplex(), [1, 0, 0]),
        (tv.Box(-1, 1), [1, -1, 0]),
        (tv.Box(0, 1), [1, 0, 0]),
        (tv.Box(0, INF), [3, 0, 0]),
        (tv.L1(1), [2, -3, 0]),
    ]:
        x = prox(g, v)
        assert x["b"].shape == (1, 2)
        check(np.append(x["a"], x["b"]), expected, dtype)


def test_integers_become_floats():
    v, shrunk = [3, 3, -1], np.array([3, 3, -1]) * 1.5 / np.sqrt(19)
    for g, point, expected in [
        (tv.Box(-1.5, 1.5), [3, -4, 0], [1.5, -1.5, 0]),
        (tv.Ball(1.5), v, shrunk),
        (tv.Ball(1), [30000, 40000, 0], [0.6, 0.8, 0]),
        (tv.L1Ball(1.5), v, [0.75, 0.75, 0]),
        (tv.Simplex(1.5), v, [0.75, 0.75, 0]),
        (tv.GroupLasso(1.5), v, v - shrunk),
        (tv.L1(1.5), v, [1.5, 1.5, 0]),
    ]:
        check(prox(g, np.array(point, "int32")), expected, "float64")


@precisions
def test_jacobians_at_kinks(dtype):
    jacobian = quick_jit(jax.jacrev(unit_prox, 1))
    for g, v, expected in [
        (tv.Ball(1), [0, 0, 0], np.eye(3)),
        (tv.L1Ball(1), [0, 0, 0], np.eye(3)),
        (tv.L1Ball(1), [2, -2, 0], [[0.5, 0.5, 0], [0.5, 0.5, 0], [0, 0, 0]]),
        (tv.Simplex(), [0, 0, 0], np.eye(3) - THIRD),
        (tv.GroupLasso(1), [0, 0, 0], np.zeros((3, 3))),
    ]:
        check(jacobian(g, np.array(v, dtype)), expected, dtype)
    for g, v in [
        (tv.Ball(5), [3, 4, 0]),
        (tv.L1Ball(1), [0.5, -0.5, 0]),
        (tv.Box(-1, 1), [1, -1, 0]),
    ]:
        matrix = jacobian(g, np.array(v, dtype))
        np.testing.assert_allclose(matrix, matrix.T, atol=1e-6, equal_nan=False)
        assert np.all(np.abs(np.linalg.eigvalsh(matrix) - 0.5) <= 0.5 + 1e-6)


@precisions
@pytest.mark.rounding
@pytest.mark.thorough
def test_a_projected_point_counts_as_feasible(dtype):
    points = (np.random.default_rng(0).normal(size=(1000, 169)) * 3).astype(dtype)
    points[:100] = points[:100, :1]  # Equal entries round the same way in a sum.
    points[0] = 2
    balls = tv.Ball(1), tv.Ball(1, 1e3), tv.L1Ball(1), tv.L1Ball(1, 1e3)
    for g in (*balls, tv.Simplex(), tv.HalfSpace(1, -1)):
        projected, raw = jax.jit(jax.vmap(lambda v, g=g: (g(g.project(v)), g(v))))(points)
        assert not projected.any()
        assert raw[0] == INF


def test_a_float64_parameter_keeps_float32():
    assert tv.Ball(np.float64(1)).project(np.float32([3, -4, 0])).dtype == "float32"
