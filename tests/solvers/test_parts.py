"""Each part of the search, alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tvjax.solvers.quasi_newton.curvature import Curvature
from tvjax.solvers.quasi_newton.scaling import Probe, Scaling
from tvjax.solvers.quasi_newton.secant import Evaluation, Secant
from tvjax.solvers.quasi_newton.step_control import StepControl
from tvjax.solvers.quasi_newton.stop_rule import StopRule

NO, YES = np.False_, np.True_


def correlations(size, seed=0):
    factors = np.random.default_rng(seed).normal(size=(size + 4, size))
    return factors.T @ factors / len(factors)


@jax.jit
def probed(hessian):
    """The scaling after each of twelve probes of a quadratic, and their readings."""

    def probe(scaling, _):
        zeros, one = jnp.zeros(len(hessian)), jnp.ones(())
        move = scaling.next_probe(zeros, one, zeros, NO)
        change = scaling.scale * (hessian @ (scaling.scale * move))
        result = scaling.after_probe(Probe(move, change, zeros, one, YES, zeros > 0), abs, NO)
        return result[0], result

    return jax.lax.scan(probe, Scaling.start(hessian[0]), length=16)[1]


def test_probes_find_the_units():
    units = np.logspace(0, 10, 30)
    for coupling in (np.eye(30), correlations(30)):
        scaling, readings = probed(coupling / np.outer(units, units))
        found = scaling.scale[-1] / units
        assert found.max() / found.min() < 30
        assert not readings.confirmed[0]
        assert readings.confirmed[-3:].any()


def test_probes_leave_good_units_alone_and_grow_rare():
    second_differences = 2 * np.eye(30) - np.eye(30, k=1) - np.eye(30, k=-1)
    for hessian in (np.eye(30), correlations(30), second_differences @ second_differences):
        scaling, readings = probed(hessian)
        np.testing.assert_array_equal(scaling.scale, 1)
        assert scaling.interval.max() >= 96
        assert np.all(readings.step * np.linalg.norm(hessian, 2) > 0.3)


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


@jax.jit
def trial(kind, start, end, used):
    """The step control after a move on a parabola, an exponential wall or a rounded corner."""

    def at(x):
        shapes = [lambda x: 2 * x**2, lambda x: jnp.exp(x) - x, lambda x: jnp.hypot(x, 1)]
        value, slope = jax.value_and_grad(lambda x: jax.lax.switch(kind, shapes, x))(x)
        return Evaluation(x[None], value, 0.0, slope[None])

    secant = Secant.between(at(start), at(end), at(start).gradient, jnp.zeros(1))
    return StepControl.start(secant.change).after_trial(secant, used, jnp.zeros(()), NO, NO)


def test_the_step_fits_a_parabola_and_the_radius_a_wall_or_a_corner():
    control, surprised = trial(0, 1.0, -3.0, 1.0)
    assert (control.radius, control.failures, surprised) == (np.inf, 1, False)
    assert 1 / 5 < control.step <= 1 / 4
    assert trial(0, 1.0, 1 - 4e-6, 1e-6)[0].step == pytest.approx(1e-4)
    assert trial(0, 1.0, -3999.0, 1e3)[1]
    assert trial(1, -5.0, 35.0, 40.0)[0].radius == pytest.approx(10)
    assert trial(2, -10.0, 990.0, 1e3)[0].radius == pytest.approx(10, rel=0.02)


@jax.jit
def residuals(x, move, value=0.0, condition=1.0):
    at = Evaluation(x, jnp.asarray(value), 0.0, jnp.zeros(2))
    rule = StopRule.start(0 * x).replace(condition=condition)
    return rule.residuals(at, move, move, 1.0, abs(x).max(), Scaling.start(x))


def test_each_entry_is_judged_at_its_own_size():
    large = np.array([1e6, 1.0])
    np.testing.assert_allclose(residuals(large, np.array([1, 1e-3])), [1e-6, 1e-3], rtol=1e-2)
    # An entry at 0 borrows a size from F, but no more than the largest entry has.
    for value, expected in [(1e-2, 1e-5), (1e6, 1e-6)]:
        found = residuals(np.array([1.0, 0]), np.array([0, 1e-6]), value)
        np.testing.assert_allclose(found, [0, expected], rtol=1e-2)


def test_an_answer_at_zero_is_judged_by_what_f_can_show():
    assert residuals(np.full(2, 1e-17), np.full(2, 1e-17), 1.0).max() < 1e-8


def test_a_short_move_proves_little_on_an_ill_conditioned_problem():
    assert residuals(np.ones(2), np.full(2, 1e-9), 0.0, 1e8).min() > 1e-6


def test_a_condition_number_seen_in_poor_units_does_not_outlast_them():
    @jax.jit
    def condition(rescaled):
        old, new = (Evaluation(x, x @ x / 2, 0.0, x) for x in (jnp.ones(1), jnp.zeros(1)))
        secant = Secant.between(old, new, old.gradient, jnp.zeros(1))
        return StopRule.start(old.x).after_secant(secant, np.float64(1e-8), rescaled).condition

    assert condition(NO) == pytest.approx(1e8)
    assert condition(YES) == 1


def test_the_stop_rule_needs_a_step_that_stays_within_the_tolerance():
    rule = StopRule.start(np.ones(1)).after_point(YES, YES)
    assert not rule.after_point(YES, NO).holds
    assert rule.after_point(YES, YES).holds
    assert not rule.after_point(NO, YES).after_point(YES, YES).holds
