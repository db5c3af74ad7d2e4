"""Probes that are blocked, spoiled or misleading."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tvjax.solvers.quasi_newton.scaling import Probe, Scaling

SIZE = 30
EYE, ZEROS, ONES = np.eye(SIZE), np.zeros(SIZE), np.ones(SIZE)
FACTORS = np.random.default_rng(0).normal(size=(SIZE + 4, SIZE))
COUPLED = FACTORS.T @ FACTORS / len(FACTORS)


class Case(NamedTuple):
    """A quadratic around `x`, which is not finite if an entry moves further than its `reach`.

    g stops a move at `lower`, lets an entry make a `share` of it, and may need steps `tied`.
    """

    hessian: np.ndarray = EYE
    x: np.ndarray = ONES
    gradient: np.ndarray = ZEROS
    lower: np.ndarray = -np.inf * ONES
    share: np.ndarray = ONES
    reach: np.ndarray = np.inf * ONES
    tied: bool = False
    barrier: bool = False
    earlier_probes: int = 1


@jax.jit
def _probed(case):
    def admissible(steps):
        return jnp.where(case.tied, steps.min(), steps)

    def probe(scaling, _):
        scale = scaling.scale
        x, gradient = case.x / scale, case.gradient * scale
        size = jnp.abs(x).max()
        move = scaling.next_probe(x, size, gradient, case.barrier)
        move = case.share * jnp.maximum(move, case.lower / scale - x)
        change = scale * (case.hessian @ (scale * move))
        finite = jnp.all(jnp.abs(scale * move) < case.reach)
        made = Probe(move, change, gradient, size, finite, gradient != 0)
        scaling, reading = scaling.after_probe(made, admissible, case.barrier)
        return scaling, (scaling, reading, scale * move)

    start = Scaling.start(case.x).replace(probes=jnp.int32(case.earlier_probes))
    return jax.lax.scan(probe, start, length=8)[1]


def probed(hessian=EYE, **case):
    """The scaling, the reading and the move of each of eight probes."""
    return jax.device_get(_probed(Case(hessian, **case)))


def first(value, rest=1.0):
    return np.r_[value, np.full(SIZE - 1, rest)]


def with_first_row(curvature, hessian=EYE):
    """The Hessian with its first entry in other units."""
    return hessian * np.outer(first(curvature**0.5), first(curvature**0.5))


def test_a_probe_stays_clear_of_a_barrier_at_zero():
    x = first(1, rest=1e-12)
    _, _, moves = probed(x=x, barrier=True)
    assert np.all(x + moves > 0)


def test_a_probe_that_overflowed_in_a_small_entry_is_shortened_there():
    scaling, _, _ = probed(with_first_row(1e24), x=first(1e-12), reach=first(1e-10, rest=np.inf))
    assert scaling.scale[-1, 0] / scaling.scale[-1, 1] < 1e-11


def test_entries_that_press_away_from_a_bound_are_measured_before_the_scale_is_confirmed():
    _, readings, moves = probed(lower=ONES, gradient=-1e-3 * ONES)
    assert not moves[0].all()
    assert not readings.confirmed[0]
    assert moves[1].all()
    assert readings.confirmed[1]


def test_an_entry_that_g_nearly_holds_is_not_taken_for_a_stiff_one():
    scaling, _, _ = probed(COUPLED, share=first(1e-6))
    np.testing.assert_array_equal(scaling.scale, 1)


def test_round_off_in_a_large_gradient_is_not_taken_for_coupling():
    """Coupled entries are excused the round-off of the largest, which may exceed a small one."""
    last_place = np.diag(first(-1e-8))  # Over a move of 1e-8, in a gradient of 1.
    scaling, _, _ = probed(last_place, gradient=first(1, rest=0))
    assert not scaling.coupled.any()


def test_no_scale_is_confirmed_that_hides_a_weak_entry():
    assert not probed(with_first_row(1e-12), tied=True)[1].confirmed.any()


def test_a_scale_that_was_far_off_is_confirmed_only_by_another_probe():
    _, readings, _ = probed(with_first_row(1e4))
    assert readings.confirmed[:2].tolist() == [False, True]


def test_the_very_first_probe_confirms_no_coupled_rows():
    """A row 1000 times too weak reads only 30 times too low, as some row often does by chance."""
    assert not probed(with_first_row(1e-3, COUPLED), earlier_probes=0)[1].confirmed[0]


def test_a_low_reading_short_of_proof_withholds_confirmation_and_hastens_the_next_probe():
    hessian = COUPLED.copy()
    hessian[0] = hessian[:, 0] = first(1e-4, rest=0)
    scaling, readings, _ = probed(hessian)
    assert not readings.changed[0]
    assert not readings.confirmed[0]
    assert scaling.wait[0] == Scaling.start(ONES).wait


def test_a_weak_row_that_others_rule_is_corrected_by_more_than_it_reads():
    scaling, _, _ = probed(with_first_row(1e-12, COUPLED))
    assert 1e4 < scaling.scale[0, 0] / scaling.scale[0, 1] < 1e6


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
