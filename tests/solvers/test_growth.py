"""When x counts as running away, and when the origin is tried again."""

import jax
import numpy as np

from tvjax.solvers.growth import Growth
from tvjax.solvers.quasi_newton.search import Model, Search
from tvjax.solvers.quasi_newton.secant import Evaluation

START = Growth(np.ones(1), np.zeros(1), np.float64(1))
"""The origin is 0, where F was 1, and x has had the size 1."""


@jax.jit
def judged(growth, x, value, slope, residual):
    """The growth after a search that stayed at x, whether it gives a ray, and if it is lost."""
    at = Evaluation(x[None], value, 0.0, slope[None])
    search = Search.start(Model.start(at.x), at.x, at.x)
    proposal = search.proposal.replace(mapping=at.gradient)
    search = search.replace(best=at, proposal=proposal, residual=residual)
    after, ray = growth.after_search(at, search)
    return after, ray.any(), growth.is_lost(search)


def test_a_ray_is_offered_past_the_limit_unless_a_minimizer_is_near():
    assert judged(START, 1e7, -1e7, -1.0, 0.1)[1]
    assert not judged(START, 1e7, -1e7, -1.0, 1e-6)[1]
    assert not judged(START.replace(limit=1e8), 1e7, -1e7, -1.0, 0.1)[1]
    assert not judged(START.replace(settled=0.2), 1e7, -1e7, -1.0, 0.1)[1]


def test_growth_adds_up_over_rounds_but_a_refused_ray_is_not_offered_again():
    growth, offers = START, []
    for x in [1e3, 1e5, 1e7, 1e7, 1e7]:
        growth, offered, _ = judged(growth, x, -x, -1.0, 0.1)
        offers.append(offered)
    assert offers == [False, False, True, False, False]


def test_a_minimizer_may_drift_any_distance():
    growth = START
    for x in np.logspace(0, 7, 8):
        growth = judged(growth, x, -x, -1.0, 1e-4)[0]
    assert not judged(growth, 1e7, -1e7, -1.0, 0.1)[1]


def test_no_evaluation_goes_to_the_origin_if_the_tangent_shows_it_to_be_no_better():
    assert judged(START, 5.0, 10.0, 3.0, 0.1)[2]
    assert not judged(START, 5.0, 10.0, 0.1, 0.1)[2]


def test_the_origin_is_tried_if_the_step_has_overflowed():
    assert judged(START, 5.0, 10.0, np.nan, 0.1)[2]
