"""What users of first-order trackers rely on in dispatch, rebalancing and control."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import lsq_linear

import tvjax as tv


@pytest.mark.thorough
def test_a_set_point_out_of_reach_is_flagged_and_every_other_is_met():
    wear, totals = np.linspace(0.1, 1, 8), np.array([3.0, 7.5, 8.5, 9.0, 0.5, 8.0])

    def reach(solution, total):
        return tv.BoxSum(0, 1, total)

    with pytest.warns(tv.TrackingWarning, match="EMPTY_SET"):
        run = tv.track(tv.Adaptive(), lambda x, _: wear @ x**2, np.zeros(8), totals, g=reach)
    np.testing.assert_array_equal(run.status, np.where(totals > 8, tv.Status.EMPTY_SET, 0))
    np.testing.assert_allclose(run.solution.sum(axis=1)[totals <= 8], totals[totals <= 8], 1e-12)
    assert run.solution.min() >= 0
    assert run.solution.max() == 1


@pytest.mark.parametrize(
    "tracker", [tv.Adaptive(), tv.TVPG(tv.Reals(), 10.0)], ids=["Adaptive", "TVPG"]
)
@pytest.mark.thorough
def test_an_untraded_name_keeps_every_bit_of_its_weight(tracker):
    variances = 2 * np.exp(np.random.default_rng(0).normal(0, 0.02, (100, 12)).cumsum(axis=0))
    x0 = np.full(12, 1 / 12)

    def costs(held, _):
        return tv.L1(0.02, center=held, domain=tv.BoxSum(0, 0.15, 1))

    run = tv.track(tracker, lambda x, variance: variance @ x**2, x0, variances, g=costs).check()
    trades = np.abs(np.diff(np.vstack([x0, run.solution]), axis=0))
    assert 0.4 < np.mean(trades == 0) < 0.99
    assert trades[trades > 0].min() > 1e-12


@pytest.mark.thorough
def test_adaptive_has_the_closed_loop_cost_of_exact_mpc():
    A, B = np.array([[0.97, 0.25], [-0.25, 0.97]]), np.array([0.03, 0.25])
    free = np.vstack([np.linalg.matrix_power(A, k) for k in range(21)])
    forced = np.column_stack([np.append(np.zeros(2 * k), free @ B)[:40] for k in range(20)])
    by_plan, by_plant = np.vstack([forced, 0.3 * np.eye(20)]), np.pad(free[2:], ((0, 20), (0, 0)))
    first, gusts = np.array([2.0, 0]), np.random.default_rng(0).normal(0, 0.03, (60, 2))

    def loss(plan, data):
        return jnp.sum((by_plan @ plan + by_plant @ data[0]) ** 2)

    def dynamics(plant, plan, gust):
        return A @ plant + B * plan[0] + gust

    loop = {"plant": first, "dynamics": dynamics, "shift": tv.recede}
    run = tv.closed_loop(tv.Adaptive(tv.Box(-0.5, 0.5)), loss, np.zeros(20), gusts, **loop).check()
    plant, exact = first, 0.0
    for gust in gusts:
        best = lsq_linear(by_plan, -by_plant @ plant, (-0.5, 0.5), "bvls").x
        exact, plant = exact + plant @ plant + (0.3 * best[0]) ** 2, dynamics(plant, best, gust)
    ours = np.sum(run.plants**2) + np.sum((0.3 * run.solution[:, 0]) ** 2)
    assert ours == pytest.approx(exact, rel=0.005)
    assert np.abs(run.solution).max() == 0.5
