"""The L-BFGS model alone."""

import jax
import numpy as np

from tvjax.solvers.quasi_newton.curvature import Curvature

YES = np.True_


def correlations(size, seed=0):
    factors = np.random.default_rng(seed).normal(size=(size + 4, size))
    return factors.T @ factors / len(factors)


def test_conjugate_pairs_give_the_inverse_hessian_in_any_later_scale():
    hessian, scale, v = correlations(4), 2.0 ** np.arange(4), np.arange(1.0, 5)

    @jax.jit
    def solve(moves):
        model = Curvature.empty(4, v)
        for move in moves:
            model = model.learn(move, hessian @ move, np.ones(4), YES)
        return [m.solve(v * scale, scale, 0.5) * scale for m in (model, model.forget(YES))]

    learned, forgotten = solve(np.linalg.eigh(hessian)[1].T)
    np.testing.assert_allclose(learned, np.linalg.solve(hessian, v))
    np.testing.assert_allclose(forgotten, 0.5 * scale**2 * v)


def test_forgotten_pairs_have_no_effect_on_later_ones():
    rng = np.random.default_rng(0)
    moves = rng.normal(size=(9, 4))
    moves /= np.linalg.norm(moves, axis=1, keepdims=True)

    @jax.jit
    def learn(model, moves, hessian):
        for move in moves:
            model = model.learn(move, hessian @ move, np.ones(4), YES)
        return model

    fresh = Curvature.empty(4, moves[0])
    used = learn(fresh, moves[:7], np.diag([1e3, 1, 1, 1e-3])).forget(YES)
    first, second = (
        learn(model, moves[7:], correlations(4)).solve(moves[0], np.ones(4), 1.0)
        for model in (fresh, used)
    )
    np.testing.assert_allclose(first, second, rtol=1e-12)
