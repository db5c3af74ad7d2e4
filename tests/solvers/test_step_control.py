"""What the step control makes of round-off, failures and probes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tvjax.solvers.quasi_newton.scaling import Reading
from tvjax.solvers.quasi_newton.secant import Evaluation, Secant
from tvjax.solvers.quasi_newton.step_control import StepControl

NO, YES, EPS = np.False_, np.True_, np.finfo(float).eps


def control(radius=np.inf, failures=0, edge=0, step=1.0):
    return StepControl(np.float64(step), np.float64(radius), np.int32(failures), np.int32(edge))


def at(x, value, slope, held=0.0):
    """A point of a line, with a second entry that is `held` on a bound by a slope of 1."""
    return Evaluation(np.array([x, held], float), float(value), 0.0, np.array([slope, held > 0.0]))


@jax.jit
def compared(old, new, before, on_edge=NO, is_short=NO):
    secant = Secant.between(old, new, old.gradient, 0 * new.x)
    return secant, *before.after_step(secant, before.step, 0.0, on_edge, is_short)


def after_probe(before, step=1.0, changed=NO, finite=YES):
    return jax.jit(StepControl.after_probe)(before, Reading(step, changed), 1.0, finite)


def test_a_fall_that_is_lost_among_large_terms_of_f_is_still_taken():
    secant, _, _ = compared(at(0, 0, -1e-6, held=1e9), at(1e-3, 1e-7, 0.0, held=1e9), control())
    assert secant.accepted


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (at(0, 1e18, -1.0), at(1, 1e18, 9.0)),
        (at(1, 0, -1e-9), at(1 + 1e-8, 1e-18, 9e-9 + 1e-9)),
        (at(0, 0, -1e-9), at(1e-8, 1e-15, 9e-9)),
    ],
    ids=["a large offset", "a short move", "tangents that meet outside the move"],
)
def test_round_off_in_the_values_of_a_parabola_sets_no_radius(old, new):
    secant, after, _ = compared(old, new, control())
    assert secant.failed
    assert after.radius == np.inf


def test_round_off_in_the_gradient_is_no_curvature():
    secant, _, _ = compared(at(0, 0, -1.0), at(1, -1, EPS - 1), control())
    assert secant.accepted
    assert not secant.curved


def test_a_move_down_a_wall_and_across_a_plain_teaches_no_curvature():
    """The wall's would make the plain look solved. This is `exp(-x)` from -20 to 20."""
    secant, _, _ = compared(at(-20, np.exp(20), -np.exp(20)), at(20, 0, 0.0), control())
    assert secant.accepted
    assert not secant.curved


def test_the_edge_is_tried_again_some_time_after_f_was_not_finite_there():
    after, _ = after_probe(control(), finite=NO)
    assert after.to_boundary < 1
    for _ in range(60):
        _, after, _ = compared(at(1, 2, 4.0), at(0, 0, 0.0), after)
    assert after.to_boundary == 1


def test_a_new_scale_brings_its_step_and_near_a_barrier_drops_the_pairs():
    after, outdated = after_probe(control(), step=4.0, changed=YES)
    assert (after.step, outdated) == (4, False)
    after, outdated = after_probe(control(edge=1), step=0.25, changed=YES)
    assert (after.step, outdated) == (0.25, True)


def test_the_step_on_a_linear_f_does_not_overflow():
    step = jax.jit(StepControl.step_or_guess)(control(step=1e300), 1.0, 1e10, 1.0, 1.0)
    assert 1e10 < step < np.finfo(float).max / 1e10


@jax.jit
def trial(kind, start, end, used, before=None):
    """The step control after a move on a parabola, an exponential wall or a rounded corner."""

    def at(x):
        shapes = [lambda x: 2 * x**2, lambda x: jnp.exp(x) - x, lambda x: jnp.hypot(x, 1)]
        value, slope = jax.value_and_grad(lambda x: jax.lax.switch(kind, shapes, x))(x)
        return Evaluation(x[None], value, 0.0, slope[None])

    secant = Secant.between(at(start), at(end), at(start).gradient, jnp.zeros(1))
    return (before or control()).after_step(secant, used, jnp.zeros(()), NO, NO)


def test_the_step_fits_a_parabola_and_the_radius_a_wall_or_a_corner():
    after, surprised = trial(0, 1.0, -3.0, 1.0)
    assert (after.radius, after.failures, surprised) == (np.inf, 1, False)
    assert 1 / 5 < after.step <= 1 / 4
    assert trial(0, 1.0, 1 - 4e-6, 1e-6)[0].step == pytest.approx(1e-4)
    assert trial(0, 1.0, -3999.0, 1e3)[1]
    assert trial(1, -5.0, 35.0, 40.0)[0].radius == pytest.approx(10)
    assert trial(2, -10.0, 990.0, 1e3)[0].radius == pytest.approx(10, rel=0.02)


def test_the_step_keeps_its_margin_and_a_surprise_clears_the_pairs():
    assert trial(0, 1.0, -3.0, 1.0, control().replace(margin=2.0))[0].step == pytest.approx(1 / 8)
    assert trial(0, 1.0, -3.0, 1.0, control().replace(surprise=4.0))[1]


def test_failures_are_blamed_on_the_correction_before_the_step_is_cut():
    steps = [trial(0, 1.0, -3.0, 0.1, control(failures=count))[0].step for count in range(3)]
    np.testing.assert_allclose(steps, [0.1, 0.1, 0.025])
    assert trial(0, 1.0, -3.0, 0.1, control().replace(patience=1))[0].step == pytest.approx(0.025)


def test_a_success_widens_the_radius():
    assert trial(0, 1.0, 0.5, 0.1, control(radius=0.5))[0].radius == 2
    assert trial(0, 1.0, 0.5, 0.1, control(radius=0.5).replace(factor=2.0))[0].radius == 1


def test_a_wall_is_seen_beside_an_entry_so_large_that_the_move_is_short():
    old, new = at(-10, 1, -1.0, held=1e9), at(40, np.exp(40), np.exp(40), held=1e9 + 50)
    assert compared(old, new, control())[0].wall


def test_a_short_search_hands_its_failures_on_and_gives_up_its_pairs():
    none, first, before = at(0, np.inf, 0.0), at(1, 2, 4.0), control(radius=1.0, failures=1)
    assert compared(none, first, before)[1].failures == 0
    assert compared(none, first, before, is_short=YES)[1].failures == 1
    assert not compared(first, at(-3, 18, -12.0), before)[2]
    assert compared(first, at(-3, 18, -12.0), before, is_short=YES)[2]


def test_an_overflow_on_the_edge_is_blamed_on_the_edge_alone():
    _, after, _ = compared(at(1, 2, 4.0), at(0, np.inf, 0.0), control(), on_edge=YES)
    assert (after.step, after.failures, after.to_boundary) == (1, 0, after.fraction)


def test_a_probe_mends_a_step_that_is_far_too_short():
    after, outdated = after_probe(control(), step=1e6)
    assert (after.step, outdated) == (1e6, True)
