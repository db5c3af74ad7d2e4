"""What the step control makes of round-off, failures and probes."""

import jax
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
def compared(old, new, before):
    secant = Secant.between(old, new, old.gradient, 0 * new.x)
    return secant, *before.after_trial(secant, before.step, 0.0, NO, NO)


def after_probe(before, step=1.0, changed=NO, finite=YES):
    return jax.jit(StepControl.after_probe)(before, Reading(step, changed, NO, NO), 1.0, finite)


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


def test_near_a_barrier_a_new_scale_replaces_the_step_and_the_pairs():
    after, outdated = after_probe(control(), step=4.0, changed=YES)
    assert (after.step, outdated) == (1, False)
    after, outdated = after_probe(control(edge=1), step=0.25, changed=YES)
    assert (after.step, outdated) == (0.25, True)


def test_the_step_on_a_linear_f_does_not_overflow():
    step = jax.jit(StepControl.step_or_guess)(control(step=1e300), 1.0, 1e10, 1.0, 1.0)
    assert 1e10 < step < np.finfo(float).max / 1e10
