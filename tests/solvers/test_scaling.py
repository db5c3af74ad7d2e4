"""Probes find the units, also if they are blocked, spoiled or misleading."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tvjax.solvers.quasi_newton.scaling import Probe, Scaling
from tvjax.solvers.quasi_newton.secant import Evaluation

SIZE = 30
EYE, ZEROS, ONES = np.eye(SIZE), np.zeros(SIZE), np.ones(SIZE)
FACTORS = np.random.default_rng(0).normal(size=(SIZE + 4, SIZE))
COUPLED = FACTORS.T @ FACTORS / len(FACTORS)


class Case(NamedTuple):
    """A quadratic around `x`, which is not finite if an entry moves further than its `reach`.

    g lets an entry make a `share` of a move, and may need steps `tied`.
    """

    hessian: np.ndarray = EYE
    x: np.ndarray = ONES
    gradient: np.ndarray = ZEROS
    share: np.ndarray = ONES
    reach: np.ndarray = np.inf * ONES
    tied: bool = False
    barrier: bool = False
    scaling: Scaling = Scaling.start(ONES)


@jax.jit
def _probed(case):
    def admissible(steps):
        return jnp.where(case.tied, steps.min(), steps)

    def probe(scaling, _):
        scale = scaling.scale
        x, gradient = case.x / scale, case.gradient * scale
        size = jnp.abs(x).max()
        move = case.share * scaling.next_probe(x, size, case.barrier)
        change = scale * (case.hessian @ (scale * move))
        finite = jnp.all(jnp.abs(scale * move) < case.reach)
        made = Probe(Evaluation(x, 0.0, 0.0, gradient), move, change, size, finite)
        scaling, reading = scaling.after_probe(made, admissible, case.barrier)
        return scaling, (scaling, reading, scale * move)

    return jax.lax.scan(probe, case.scaling, length=16)[1]


def probed(hessian=EYE, **case):
    """The scaling, the reading and the move of each of sixteen probes."""
    return jax.device_get(_probed(Case(hessian, **case)))


def first(value, rest=1.0):
    return np.r_[value, np.full(SIZE - 1, rest)]


def with_first_row(curvature, hessian=EYE):
    """The Hessian with its first entry in other units."""
    return hessian * np.outer(first(curvature**0.5), first(curvature**0.5))


def changed(**fields):
    return Scaling.start(ONES).replace(**fields)


@pytest.mark.parametrize("coupling", [EYE, COUPLED])
def test_probes_find_the_units(coupling):
    units = np.logspace(0, 10, SIZE)
    found = probed(coupling / np.outer(units, units), x=units)[0].scale[-1] / units
    assert found.max() / found.min() < 30


def test_probes_leave_good_units_alone_and_grow_rare():
    second_differences = 2 * EYE - np.eye(SIZE, k=1) - np.eye(SIZE, k=-1)
    for hessian in (EYE, COUPLED, second_differences @ second_differences):
        scaling, readings, _ = probed(hessian)
        np.testing.assert_array_equal(scaling.scale, 1)
        assert scaling.interval.max() >= 96
        assert np.all(readings.step * np.linalg.norm(hessian, 2) > 0.3)
    assert probed(COUPLED, scaling=changed(slack=1.5, rare=1.5))[1].changed.any()


def test_a_high_reading_is_believed_at_once():
    assert probed(with_first_row(1e4, COUPLED))[1].changed[0]


def test_a_low_reading_short_of_proof_hastens_the_next_probe():
    hessian = COUPLED.copy()
    hessian[0] = hessian[:, 0] = first(1e-4, rest=0)
    scaling, readings, _ = probed(hessian)
    assert readings.changed[:2].tolist() == [False, True]
    assert not scaling.is_quiet[0]
    assert probed(hessian, scaling=changed(proof=10.0))[1].changed[0]


def test_an_entry_that_g_holds_is_still_seen_to_be_stiff():
    scaling, _, _ = probed(with_first_row(1e8, COUPLED), share=first(0))
    assert scaling.scale[-1, 0] / scaling.scale[-1, 1] < 1e-2


def test_entries_that_g_ties_keep_one_scale():
    assert np.ptp(probed(with_first_row(1e8), tied=True)[0].scale[-1]) == 0


def test_a_linear_entry_is_scaled_by_its_own_size():
    scale = probed(0 * EYE, x=first(1e6), gradient=ONES)[0].scale[-1]
    assert (scale[0] / scale[1]) ** 2 == pytest.approx(1e6, rel=0.9)


def test_a_wall_narrows_the_scales():
    wide = changed(scale=first(2.0**8))
    assert [wide.after_step(True, walled).scale[0] for walled in (False, True)] == [2**8, 2**4]


def test_a_probe_stays_clear_of_a_barrier_at_zero():
    x = first(1, rest=1e-12)
    _, _, moves = probed(x=x, barrier=True)
    assert np.all(x + moves > 0)


def test_a_probe_that_overflowed_in_a_small_entry_is_shortened_there():
    scaling, _, _ = probed(with_first_row(1e24), x=first(1e-12), reach=first(1e-10, rest=np.inf))
    assert scaling.scale[-1, 0] / scaling.scale[-1, 1] < 1e-11


def test_an_entry_that_g_nearly_holds_is_not_taken_for_a_stiff_one():
    scaling, _, _ = probed(COUPLED, share=first(1e-6))
    np.testing.assert_array_equal(scaling.scale, 1)


def test_separate_rows_are_scaled_on_less_evidence():
    assert probed(with_first_row(8))[1].changed[0]
    assert probed(with_first_row(1 / 16))[1].changed[:2].tolist() == [False, True]


def test_near_a_barrier_the_scale_follows_each_reading_at_once():
    for curvature in (3, 1 / 3):
        assert not probed(with_first_row(curvature))[1].changed.any()
        assert probed(with_first_row(curvature), barrier=True)[1].changed[0]


def test_scales_leave_room_for_their_squares_in_a_step():
    scaling, _, _ = probed(np.diag(first(1e-280, rest=1e280)))
    assert 1e50 < scaling.scale.max() < np.finfo(float).max ** (1 / 3)
