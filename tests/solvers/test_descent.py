"""Which trial the descent proposes in rare cases, and how it gets down an exponential wall."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tvjax as tv
from tvjax.program.composite import Composite
from tvjax.solvers.quasi_newton.descent import descend, evaluate
from tvjax.solvers.quasi_newton.search import Model, Search

ROOT, ONES = np.array([[1.0, 0.9, 0.8], [0, 0.5, 0.4], [0, 0, 0.3]]), np.ones(3)
ANSWER, BUDGET = np.array([1.0, 2, 3]), 10


def loss(x, data):
    curvature, slope, reach = data
    value = jnp.sum((curvature * ROOT @ (x - ANSWER)) ** 2 + slope * x)
    return jnp.where(jnp.abs(x).max() > reach, jnp.inf, value)


@jax.jit
def _advanced(search, data, upper, budget):
    problem = Composite(tv.Objective(loss, data), tv.Box(-np.inf, upper), ONES)
    return descend(search, evaluate(search, problem), problem, 1e-8, budget)


def advanced(search, count=1, curvature=1.0, slope=0.0, reach=np.inf, upper=np.inf, budget=BUDGET):
    for _ in range(count):
        search = _advanced(search, (curvature, slope, reach), upper * ONES, budget)
    return jax.device_get(search)


@jax.jit
def _fresh(x):
    return Search.start(Model.start(x), x, x)


def start(x, model=None, **control):
    search = _fresh(x)
    model = model or search.model
    model = model.replace(control=model.control.replace(**jax.tree.map(np.asarray, control)))
    return search.replace(model=model, proposal=search.proposal.replace(step=model.control.step))


def learned():
    """A model with secant pairs, and with no probe due."""
    model = advanced(start(5 * ONES), 8).model
    return model.replace(scaling=model.scaling.replace(wait=np.int32(100)))


def test_a_correction_that_fails_is_shortened_and_then_dropped():
    search = advanced(start(ONES, learned()))
    corrections = []
    for _ in range(3):
        corrections.append(np.linalg.norm(search.proposal.trial - search.proposal.plain))
        wrong = search.proposal.replace(trial=search.best.x - ONES)
        search = advanced(search.replace(proposal=wrong))
    assert corrections[0] > 2 * corrections[1] > 1e-3
    assert corrections[2] < 1e-12


@pytest.mark.thorough
def test_a_move_that_a_limit_cuts_short_is_found_anew_for_the_other_entries():
    """With exact pairs and one limit in the way, the trial is the minimizer on that limit."""
    hessian, upper, model = 2 * ROOT.T @ ROOT, np.array([9, 9, 2.75]), learned()
    for move in np.linalg.eigh(hessian)[1].T:
        pairs = model.curvature.learn(move, hessian @ move, model.scaling.scale, np.True_)
        model = model.replace(curvature=pairs)
    assert np.all(model.scaling.scale == 1)
    free = ANSWER[:2] + 0.25 * np.linalg.solve(hessian[:2, :2], hessian[:2, 2])
    trial = advanced(start(ONES, model), upper=upper).proposal.trial
    np.testing.assert_allclose(trial, [*free, 2.75], rtol=1e-9)
    model = model.replace(control=model.control.replace(blocked=1.0))
    trial = advanced(start(ONES, model), upper=upper).proposal.trial
    np.testing.assert_allclose(trial, [1, 2, 2.75], rtol=1e-9)


def test_an_answer_is_probed_at_once_but_probes_never_crowd_out_the_steps():
    assert advanced(start(ANSWER)).proposal.is_probe
    search = advanced(start(ANSWER))
    again = search.model.scaling.replace(intervals=(0, 0))
    assert not advanced(search.replace(model=search.model.replace(scaling=again))).proposal.is_probe


def test_a_short_search_spends_no_step_on_a_probe_while_it_can_still_move():
    search = start(ANSWER + 1e-10, learned())
    assert advanced(search).proposal.is_probe
    assert not advanced(search, budget=2).proposal.is_probe


def test_a_search_has_converged_once_a_second_trial_agrees():
    assert [advanced(start(ANSWER), count).converged for count in (1, 2)] == [False, True]


def test_the_last_proposal_is_a_step_for_the_predictor_even_if_a_probe_is_due():
    model = learned()
    search = start(ONES, model.replace(scaling=model.scaling.replace(wait=np.int32(0))))
    assert advanced(search).proposal.is_probe
    assert not advanced(search, budget=1).proposal.is_probe


def test_no_move_leaves_the_trust_radius():
    search = advanced(start(ONES, radius=1e-3))
    assert np.linalg.norm(search.proposal.plain - ONES) <= 1e-3
    search = advanced(start(ANSWER, radius=1e-10))
    assert search.proposal.is_probe
    assert np.linalg.norm(search.proposal.trial - ANSWER) <= 1e-10


def test_a_radius_too_small_to_move_x_is_outgrown():
    search = start(ONES, radius=1e-18)
    for _ in range(10):
        search = advanced(start(search.best.x, search.model), BUDGET)
    np.testing.assert_allclose(search.best.x, ANSWER, rtol=1e-4)


def test_an_overflow_inside_the_domain_cuts_the_step_and_is_no_barrier():
    control = advanced(start(ONES, step=1e3), 2, reach=10.0).model.control
    assert control.step < 1e3 / 2
    assert not control.near_barrier


def test_a_step_that_overflows_is_not_proposed():
    search = advanced(start(1e300 * ONES, step=1e308), curvature=0.0, slope=10.0)
    assert search.defined
    assert np.isfinite([search.proposal.trial, search.proposal.plain]).all()


@pytest.mark.rounding
@pytest.mark.thorough
def test_nearly_all_starts_far_up_or_down_an_exponential_wall_reach_the_answer():
    """An entry that overshoots onto the flat side gets a scale that takes it back into the wall."""
    answer, rng = np.arange(5, dtype="f"), np.random.default_rng(1)
    f = tv.Objective(lambda x, answer: jnp.mean(jnp.exp(x - answer) - x), answer)

    @jax.jit
    def solve(starts):
        return jax.lax.map(lambda x0: tv.minimize(f, tv.Reals(), x0), starts)

    level = rng.uniform(15, 50, (100, 1)) * np.ones(5)
    found = solve(np.float32([*level, *rng.uniform(-300, 50, (100, 5))]))
    assert found.converged.mean() > 0.97
    assert np.abs(found.x - answer)[found.converged].max() < 1e-2
