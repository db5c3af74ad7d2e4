"""The derivative of a minimizer, on quadratics that are built around a known answer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from convex import exact
from convex.instances import N, draw, quick_jit

import tvjax as tv
from tvjax.program.derivative import DENSE, as_minimizer


def quadratic(x, data):
    hessian, center, gradient = data
    return (x - center) @ hessian @ (x - center) / 2 + gradient @ x


def tilted(g, hessian, x, gradient):
    """The minimizer x as a function of the gradient that f has there."""
    return lambda t: as_minimizer(x, tv.Objective(quadratic, (hessian, x, gradient + t)), g, x)


@quick_jit
def jacobian(g, hessian, x, gradient):
    return jax.jacrev(tilted(g, hessian, x, gradient))(jnp.zeros_like(x))


@quick_jit
def both_modes(hessian, vector):
    zero = jnp.zeros_like(vector)
    _, linear = jax.linearize(tilted(tv.Reals(), hessian, zero + 1, zero), zero)
    return linear(vector), jax.linear_transpose(linear, zero)(vector)[0]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *[(name, "float32") for name in ("Ball", "L1Ball", "HalfSpace", "Affine", "GroupLasso")],
        *[(name, "float32") for name in ("ElasticNet on Box", "ElasticNet on BoxSum")],
        *[(name, "float64") for name in ("L1 on Box", "Simplex")],
    ],
)
def test_entries_in_unlike_units(name, dtype):
    rng = np.random.default_rng(0)
    for k in range(9):
        g, unit = draw(name, rng, dtype)
        v, steps = np.array([unit * rng.normal(size=N), unit**2], dtype)
        x, subgradient, prox = exact.prox_and_jacobian(g, v, steps)
        rows = rng.normal(size=(12, N)) / 12**0.5
        prox = prox * unit / unit[:, None]
        expected = -np.linalg.solve(np.eye(N) - prox + prox @ rows.T @ rows, prox)
        hessian = rows.T @ rows / np.outer(unit, unit)
        found = jacobian(g, *(each.astype(dtype) for each in (hessian, x, -subgradient)))
        tolerance = 1e3 * np.finfo(dtype).eps + 1e-10
        np.testing.assert_allclose(found / np.outer(unit, unit), expected, 0, tolerance, err_msg=k)


def test_curvature_that_comes_from_g():
    # A ridge dwarfs the curvature of features in small units, and f ignores the last entry.
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(12, N)) * [1, 1, 1e-3, 1e-6, 1e-6, 0]
    hessian, x, wide = rows.T @ rows, rng.normal(size=N), np.full(N, 9.0)
    g = tv.ElasticNet(np.zeros(N), 2, tv.Box(-wide, wide))
    found = jacobian(g, *map(np.float32, (hessian, x, -2 * x)))
    expected = -np.linalg.inv(hessian + 2 * np.eye(N))
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=2e-7)

    # A linear f on a ball.
    g, normal = tv.Ball(2, np.zeros(N)), x / np.linalg.norm(x)
    found = jacobian(g, *map(np.float32, (0 * hessian, 2 * normal, -1e4 * normal)))
    np.testing.assert_allclose(found, 2e-4 * (np.outer(normal, normal) - np.eye(N)), atol=1e-9)


def test_a_slack_entry_without_curvature():
    curvature, x = np.array([1e6, 1, 1e-4, 3, 4, 0]), np.full(N, 1 / N)
    inverse = np.diag(1 / curvature[:-1])
    expected = np.vstack([np.eye(N - 1), -np.ones(N - 1)])
    expected = -expected @ inverse @ expected.T
    found = jacobian(tv.Simplex(), np.diag(curvature), x, np.full(N, 7.0))
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-10)


sizes = pytest.mark.parametrize("size", [20, DENSE + 50])
precisions = pytest.mark.parametrize("dtype", ["float32", "float64"])


@sizes
@precisions
@pytest.mark.thorough
def test_an_ill_conditioned_hessian_in_unlike_units(size, dtype):
    rng, (condition, ratio) = np.random.default_rng(0), (1e4, 1e6) if "32" in dtype else (1e8, 1e10)
    basis, unit = np.linalg.qr(rng.normal(size=(size, size)))[0], np.geomspace(1, ratio, size)
    scaled, vector = basis * np.geomspace(1, condition, size) @ basis.T, rng.normal(size=size)
    hessian, expected = scaled / np.outer(unit, unit), -np.linalg.solve(scaled, vector)
    for found in both_modes(hessian.astype(dtype), (vector / unit).astype(dtype)):
        error = np.linalg.norm(found / unit - expected) / np.linalg.norm(expected)
        assert error < 10 * condition * np.finfo(dtype).eps


@sizes
@precisions
def test_a_singular_hessian_gives_the_least_norm(size, dtype):
    rng = np.random.default_rng(0)
    for _ in range(10):
        rows, vector = rng.normal(size=(size * 4 // 5, size)), rng.normal(size=size)
        expected = -np.linalg.pinv(rows) @ np.linalg.pinv(rows).T @ vector
        for found in both_modes(rows.astype(dtype).T @ rows.astype(dtype), vector.astype(dtype)):
            error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
            assert error < 100 * np.finfo(dtype).eps ** (0.5 if size > DENSE else 0.8)


def test_memory_is_linear_in_a_large_x():
    def total(target):
        f = tv.Objective(lambda x, t: jnp.sum(jnp.diff(x - t) ** 2) + jnp.sum((x - t) ** 2), target)
        return as_minimizer(target, f, tv.Reals(), target).sum()

    target = np.ones(20_000, "float32")
    compiled = quick_jit(jax.grad(total)).lower(target).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 100 * target.nbytes
    np.testing.assert_allclose(compiled(target), 1, rtol=1e-4)


def test_a_g_of_ones_own_that_closes_over_a_parameter_under_vmap():
    def answer(floor, target):
        class Above(tv.ConvexSet):
            def project(self, v):
                return jnp.maximum(v, floor)

        def loss(x, target):
            return jnp.sum((jnp.float32([1, 1e-3, 1e3]) * (x - target)) ** 2)

        x = jnp.maximum(target, floor)
        return as_minimizer(x, tv.Objective(loss, target), Above(), x).sum()

    targets = np.float32([[2, 3, -1], [4, 5, 6]])
    by_floor, by_target = quick_jit(jax.vmap(jax.grad(answer, (0, 1))))(targets[:, 0] * 0, targets)
    np.testing.assert_allclose(by_floor, [1, 0], atol=1e-5)
    np.testing.assert_allclose(by_target, [[1, 1, 0], [1, 1, 1]], atol=1e-5)


def test_the_second_derivative():
    def root(square):
        f = tv.Objective(lambda x, square: jnp.sum(x**3 / 3 - square * x), square)
        return as_minimizer(jnp.sqrt(square)[None], f, tv.Box(0, 9), jnp.ones(1))[0]

    assert quick_jit(jax.grad(jax.grad(root)))(4.0) == pytest.approx(-1 / 32)


def test_nothing_is_differentiated_unless_asked():
    class Opaque(tv.ConvexSet):
        def project(self, v):
            return jax.pure_callback(lambda v: calls.append(v) or v, v, v)

    calls, x = [], np.ones(3)
    f = tv.Objective(quadratic, (np.eye(3), x, 0 * x))
    np.testing.assert_array_equal(jax.jit(lambda x: as_minimizer(x, f, Opaque(), x))(x), x)
    assert not calls
