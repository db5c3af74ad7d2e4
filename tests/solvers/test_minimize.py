import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import lsq_linear

import tvjax as tv
from tvjax.study.reference import Rounds, reference

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(40, 20)) * np.logspace(0, -2, 20), RNG.normal(size=40)


def squares(x, data):
    return jnp.sum((data[0] @ x - data[1]) ** 2) / 2


F, X0 = tv.Objective(squares, (A, B)), np.zeros(20)


@pytest.mark.parametrize("bound", [1.0, np.inf])
def test_minimize_meets_its_tolerance(bound):
    found = tv.minimize(F, tv.Box(-bound, bound), X0, tolerance=1e-10)
    exact = lsq_linear(A, B, (-bound, bound), method="bvls", tol=1e-15)
    np.testing.assert_allclose(found.x, exact.x, atol=1e-7)
    assert found.value == pytest.approx(exact.cost, abs=1e-10)
    assert (found.gap if bound == 1 else found.mapping) <= 1e-10


@pytest.mark.thorough
def test_minimize_says_when_it_falls_short():
    with pytest.raises(tv.ConvergenceError, match="gap bound is"):
        tv.minimize(F, tv.Box(-1, 1), X0, max_steps=2)
    with pytest.raises(tv.ConvergenceError, match="not finite"):
        tv.minimize(tv.Objective(squares, (A, B * np.nan)), tv.Box(-1, 1), X0)


def test_estimates_come_from_below_and_close():
    true = np.linalg.norm(A, 2) ** 2
    assert 0.99 * true <= tv.estimate_smoothness(F, tv.Reals(), X0) <= true * (1 + 1e-12)
    after = tv.Objective(squares, (A, B + 0.01))
    tilt = 0.01 * A.sum(axis=0)
    for g, reach in [(tv.Box(-1, 1), np.abs(tilt).sum()), (tv.Ball(2), 2 * np.linalg.norm(tilt))]:
        assert reach / 10 < tv.estimate_delta(F, after, g, X0) <= reach / 2
    corner = np.sign(tilt)
    at_corner = tv.estimate_delta(F, after, tv.Box(-1, 1), corner)
    np.testing.assert_allclose(at_corner, np.abs(tilt).sum() / 2)


@pytest.mark.thorough
def test_samples_are_feasible_and_differ():
    keys = jax.random.split(jax.random.key(0), 50)
    for g in (tv.Box(0, np.inf), tv.Box(2, 3), tv.Ball(1, 5), tv.Simplex()):
        points = jax.jit(jax.vmap(lambda key, g=g: g.sample(key, X0)))(keys)
        assert not jax.vmap(g)(points).any()
        assert len(np.unique(points, axis=0)) == 50


def single(*arrays):
    return tuple(np.float32(array) for array in arrays)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_the_default_test_is_free_of_units(scale):
    exact = lsq_linear(A, B, (-1, 1), method="bvls", tol=1e-15).x
    for units in (np.ones(20), np.full(20, 1e-6), np.logspace(-3, 3, 20)):
        f = tv.Objective(squares, single(scale**0.5 * A / units, scale**0.5 * B))
        found = tv.minimize(f, tv.Box(-units, units), np.float32(X0))
        np.testing.assert_allclose(found.x / units, exact, atol=2e-3)


@pytest.mark.parametrize(
    ("matrix", "best", "x0"),
    [
        (A, np.zeros(20), np.ones(20)),
        (A, np.arange(20.0) % 3, np.zeros(20)),
        (A / np.logspace(0, -2, 20), 1e3 + np.arange(20.0), np.full(20, 1e3)),
        (A * (np.arange(40) < 16)[:, None], np.ones(20), np.zeros(20)),
    ],
    ids=["at zero", "with zero entries", "with an offset", "not unique"],
)
def test_an_exact_fit_is_found_and_accepted(matrix, best, x0):
    f = tv.Objective(squares, single(matrix, matrix @ best))
    found = tv.minimize(f, tv.Box(-np.full(20, np.inf), np.full(20, np.inf)), np.float32(x0))
    np.testing.assert_allclose(matrix @ found.x, matrix @ best, atol=1e-5 * (1 + best.max()))


@pytest.mark.thorough
def test_a_small_variance_on_the_simplex_and_a_weight_that_changes():
    def variance(x, risks):
        return risks @ x**2 + weight * x[0] ** 2

    f = tv.Objective(variance, np.float32([1e-5, 4e-5]))
    for weight, expected in [(np.float32(0), 0.8), (np.float32(3e-5), 0.5)]:  # noqa: B007
        assert tv.minimize(f, tv.Simplex(), np.ones(2, "f")).x[0] == pytest.approx(expected, 1e-5)


def test_no_minimizer_is_an_error():
    def falling(x, weights):
        return -weights[0] * x - weights[1] * jnp.log(x)

    for weights in np.eye(2, dtype="f"):
        with pytest.raises(tv.ConvergenceError, match="check that there is a minimizer"):
            tv.minimize(tv.Objective(falling, weights), tv.Reals(), np.float32(1))


@pytest.mark.parametrize("derivative", [jax.jacrev, jax.jacfwd])
@pytest.mark.thorough
def test_the_answer_is_differentiable(derivative):
    def answer(target, bound, x0):
        f = tv.Objective(lambda x, y: jnp.sum((x - y) ** 2), target)
        found = tv.minimize(f, tv.Box(-bound, bound), x0)
        return found.x, found.value

    jacobians, target = jax.jit(derivative(answer, (0, 1))), np.array([0.5, 3.0])
    for x0 in (np.zeros(2), np.array([0.5, 1.0])):
        (x_by_target, x_by_bound), value = jacobians(target, 1.0, x0)
        np.testing.assert_allclose(x_by_target, [[1, 0], [0, 0]], atol=1e-9)
        np.testing.assert_allclose([*x_by_bound, *value[0], value[1]], [0, 1, 0, 4, -4], atol=1e-9)


@pytest.mark.thorough
def test_a_studys_reference_finds_a_feature_in_small_units():
    matrices = np.stack([A, A]) * np.where(np.arange(20) == 3, 1e-10, 1)
    problem = tv.problems.Problem(squares, X0, (matrices, np.stack([B, B + A[:, 3]])))
    minimum, error, *_ = reference(problem, Rounds(np.arange(2)))
    np.testing.assert_allclose(minimum, np.linalg.lstsq(A, B)[1][0] / 2, rtol=1e-12)
    assert error.max() < 1e-9


@pytest.mark.thorough
def test_a_search_that_jams_at_the_edge_of_the_domain_of_f_is_given_time():
    def gamma(x, data):
        return jnp.sum(data[1] * (data[0] @ x) - jnp.log(data[0] @ x))

    @jax.jit
    def solved(*data):
        return tv.minimize(tv.Objective(gamma, data), tv.Reals(), 10 * np.eye(10, dtype="f")[0])

    rng = np.random.default_rng(0)
    inputs = rng.normal(rng.uniform(0, 3, (20, 1, 10)), size=(20, 90, 10))
    inputs *= 10 ** rng.uniform(-2, 3, (20, 1, 10))
    inputs[..., 0] = 1
    found = map(solved, np.float32(inputs), np.float32(rng.exponential(100, (20, 90))))
    assert np.mean([each.converged for each in found]) >= 0.9
