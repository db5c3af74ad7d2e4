import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import lsq_linear

import tvjax as tv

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


def test_minimize_says_when_it_falls_short():
    with pytest.raises(tv.ConvergenceError, match="gap bound is"):
        tv.minimize(F, tv.Box(-1, 1), X0, tolerance=1e-300)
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


def test_samples_are_feasible_and_differ():
    keys = jax.random.split(jax.random.key(0), 50)
    for g in (tv.Box(0, np.inf), tv.Box(2, 3), tv.Ball(1, 5), tv.Simplex()):
        points = jax.jit(jax.vmap(lambda key, g=g: g.sample(key, X0)))(keys)
        assert not jax.vmap(g)(points).any()
        assert len(np.unique(points, axis=0)) == 50
