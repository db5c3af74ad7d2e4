"""A count that would overflow an int32 or size an absurd array is refused by its name."""

import jax
import numpy as np
import pytest
from support import distance

import tvjax as tv
from tvjax import problems

BOX, SWORD = tv.Box(-1, 1), {"gradient_bound": 1, "horizon": 9}
F = tv.Objective(distance, 0.5)
COUNTS = [
    ("steps", 10**9, lambda n: tv.Adaptive(steps=n)),
    ("steps", 10**9, lambda n: tv.Newton(steps=n)),
    ("steps", 10**9, lambda n: tv.TVPG(BOX, 1.0, steps=n)),
    ("max_steps", 10**9, lambda n: tv.minimize(F, BOX, 0.0, max_steps=n)),
    ("size", 10**8, lambda n: tv.Window.empty(n, like=0.0)),
    ("samples", 10**8, lambda n: tv.estimate_smoothness(F, BOX, 0.0, samples=n)),
    ("rounds", 10**8, lambda n: problems.Problem(distance, 0.0, np.ones(2), rounds=range(n))),
    ("rounds", 10**8, lambda n: problems.box_qp(0, rounds=n)),
    ("rounds", 10**8, lambda n: problems.dispatch(0, rounds=n)),
    ("rounds", 10**8, lambda n: problems.mpc(0, rounds=n)),
    ("rounds", 10**8, lambda n: problems.portfolio(0, rounds=n)),
    ("rounds", 10**8, lambda n: problems.power_flow(0, rounds=n)),
    ("window", 10**8, lambda n: problems.sparse_logistic(0, window=n)),
    ("duration / period", 10**8, lambda n: problems.quartic(0, period=1.0, duration=n)),
    ("periods", 10**8, lambda n: problems.worst_case(delta=1e-3, periods=n)),
    ("delta come to", 10**8, lambda n: problems.worst_case(delta=1 / n**3)),
    ("steps", 10**5, lambda n: tv.Sword(BOX, 1.0, steps=n, **SWORD)),
    ("experts", 10**5, lambda n: tv.SwordPP(BOX, 1.0, experts=n, **SWORD)),
    ("dim", 10**5, lambda n: problems.box_qp(0, dim=n)),
    ("dim", 10**5, lambda n: problems.quartic(0, dim=n)),
    ("assets", 10**5, lambda n: problems.portfolio(0, assets=n)),
    ("features", 10**5, lambda n: problems.sparse_logistic(0, features=n)),
    ("stages", 10**5, lambda n: problems.mpc(0, stages=n)),
    ("memory", 10**4, lambda n: tv.Adaptive(memory=n)),
    ("order", 30, lambda n: tv.PredictionCorrection(BOX, 1.0, order=n)),
]


@pytest.mark.parametrize(("name", "most", "make"), COUNTS, ids=[row[0] for row in COUNTS])
def test_a_count_past_its_limit_is_refused_by_name(name, most, make):
    with pytest.raises(ValueError, match=f"{name} must be at most {most:,}"):
        make(most + 1)


def test_the_most_steps_overflow_nothing():
    tracker = tv.SwordPP(BOX, 1.0, steps=10**9, experts=2, **SWORD)
    with jax.enable_x64(False):
        assert jax.eval_shape(tracker.update, tracker.init(0.0), F).x.shape == ()


def test_a_count_that_sizes_nothing_may_be_huge():
    with jax.enable_x64(False):
        parts = tv.stream(
            tv.TVPG(BOX, 1.0), distance, 0.0, [0.1, 0.2, 0.5], chunk=2**40, every=2**40
        )
        np.testing.assert_allclose(next(parts).solution, [0.1, 0.5], rtol=1e-6)
