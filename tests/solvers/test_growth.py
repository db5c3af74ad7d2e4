"""When x counts as running away, and when the origin is tried again."""

import jax
import numpy as np

from tvjax.solvers.quasi_newton.growth import Growth
from tvjax.solvers.quasi_newton.search import Model, Search
from tvjax.solvers.quasi_newton.secant import Evaluation


def growth(size=1.0):
    """The origin is 0, where F was 1."""
    return Growth(np.full(1, size), np.zeros(1), np.float64(1))


@jax.jit
def judged(growth, x, value, slope, residual):
    """Whether an unconverged search proposes a ray, whether it is lost, and the growth after it."""
    x, slope = x[None], slope[None]
    search = Search.start(Model.start(1, x), x, x)
    search = search.replace(
        best=Evaluation(x, value, 0.0, slope),
        proposal=search.proposal.replace(mapping=slope),
        residual=residual,
    )
    return growth.ray(search).any(), growth.is_lost(search), growth.after_search(search)


def test_a_far_minimizer_is_no_runaway():
    assert judged(growth(), 1e20, -46.0, -1e-20, 0.1)[0]
    assert not judged(growth(), 1e20, -46.0, -1e-20, 1e-6)[0]


def test_steps_that_die_out_at_the_edge_of_the_floats_feign_no_minimizer():
    assert judged(growth(1e140), 1e153, -352.0, -1e-153, 1e-6)[0]


def test_a_round_of_short_steps_does_not_excuse_a_runaway_on_a_line():
    _, _, after = judged(growth(), 1e5, -1e5, -1.0, 1e-4)
    assert judged(after, 1e7, -1e7, -1.0, 0.1)[0]


def test_a_minimizer_that_looks_linear_may_drift_any_distance():
    after = growth()
    for x in np.logspace(0, 7, 40):
        _, _, after = judged(after, x, x, -1.0, 1e-4)
    assert not judged(after, 1e7, 1e7, -1.0, 0.1)[0]


def test_no_evaluation_goes_to_the_origin_if_the_tangent_shows_it_to_be_no_better():
    assert judged(growth(), 5.0, 10.0, 3.0, 0.1)[1]
    assert not judged(growth(), 5.0, 10.0, 0.1, 0.1)[1]
