"""The parts of the method of multipliers, each alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tvjax as tv
from tvjax.program.composite import Composite
from tvjax.solvers.augmented.jacobian import Jacobian
from tvjax.solvers.augmented.method import augmented_descent
from tvjax.solvers.augmented.penalties import Augmentation
from tvjax.solvers.augmented.units import probed_curvature, units_at
from tvjax.solvers.quasi_newton.search import Model, Search
from tvjax.solvers.quasi_newton.secant import Evaluation
from tvjax.solvers.standing import Goal, Standing

ZEROS, ONES, EYE = np.zeros(3), np.ones(3), np.eye(3)
MIXING = np.array([[1.0, 2, 1], [0, 1, -1], [2, 0, 1]])


def problem(A, lower, upper, slope=ZEROS, curvature=1.0):
    def loss(x, _):
        return x @ (curvature * x / 2 + slope)

    f = tv.Objective(loss, None, constraints=lambda x, _: tv.between(lower, A @ x, upper))
    return Composite(f, tv.Reals(), ZEROS)


def levels_after(errors, effort=1, **fields):
    """Relative to the first, after an update that follows errors of 1."""
    memory = Augmentation.start(ZEROS, ZEROS).replace(errors=ONES, effort=effort, **fields)
    return (memory.raised(np.array(errors), 1e-3).levels / memory.first).tolist()


def test_penalties_rise_where_errors_fall_slowly_and_updates_are_cheap():
    assert levels_after([0.9, 0.9, 0.4]) == [4, 4, 2]
    assert levels_after([0.9, 0.9, 0.4], effort=8) == [2, 2, 1]
    assert levels_after([0.9, 0.9, 0.4], effort=20) == [1, 1, 1]
    assert levels_after([0.9, 0.1, 0.1]) == [2, 1, 1]
    assert levels_after([0.9, 0.6, 0.1], effort=8, lagging=0.8) == [2, 1, 1]


def test_an_error_that_has_grown_comes_from_new_data():
    assert levels_after([5.0, 5.0, 5.0]) == [1, 1, 1]


def test_penalties_fall_when_updates_do_not_come():
    memory = Augmentation.start(ZEROS, ZEROS).replace(effort=40, levels=np.array([8, 1, 0.01]))
    assert memory.is_too_stiff
    assert memory.lowered().levels.tolist() == [4, 0.5, 0.01]
    assert not memory.lowered().is_too_stiff


def test_a_probe_reads_the_entries_that_moved_and_takes_round_off_for_a_line():
    old = Evaluation(ZEROS, 0.0, 0.0, ONES)
    new = Evaluation(np.array([1e-8, 1e-8, 0]), 0.0, 0.0, 1 + np.array([3e-8, 2e-16, 1e-8]))
    np.testing.assert_allclose(probed_curvature(7 * ONES, old, new, ONES), [3, 0, 7])


@jax.jit
def units(scale, worth, curvature, limit):
    """Those found for a problem whose x and f are in other units, taken back to the first."""
    x, rows = scale * np.array([1.0, 2, 3]), problem(MIXING / scale, -np.inf, limit)
    at = Evaluation(x, 0.0, 0.0, worth / scale)
    found = units_at(at, worth * curvature / scale**2, Jacobian.at(rows.constraints, x))
    return found / scale * jnp.sqrt(worth)


@pytest.mark.parametrize(
    ("curvature", "limit"), [(ONES, 1.0), (EYE[1], 1.0), (ZEROS, 1.0), (ZEROS, 0.0)]
)
def test_units_follow_those_of_x_and_f(curvature, limit):
    plain = units(ONES, 1.0, curvature, limit)
    scale = np.array([1e-4, 1e2, 1e6])
    np.testing.assert_allclose(units(scale, 1e8, curvature, limit), plain, rtol=1e-6)


@jax.jit
def descended(A, lower, upper, slope):
    search = Search.start(Model.start(ZEROS), ZEROS, ZEROS)
    start = Standing.start(search, ZEROS, Augmentation.start(ZEROS, ZEROS))
    return augmented_descent(problem(A, lower, upper, slope), start, Goal(1e-6, 0, 1000, 1000))


@pytest.mark.thorough
def test_the_method_finds_the_multipliers_without_the_newton_steps():
    end = descended(EYE, -ONES, ONES, np.array([3.0, 0.5, -2]))
    np.testing.assert_allclose(end.search.best.x, [-1, -0.5, 1], atol=1e-4)
    np.testing.assert_allclose(end.y, [-2, 0, 1], atol=1e-4)
    assert end.search.steps < 100


@pytest.mark.parametrize(("angle", "is_impossible"), [(0.0, True), (0.01, False)])
def test_it_gives_up_on_rows_that_conflict_and_not_on_nearly_parallel_ones(angle, is_impossible):
    limits = np.array([1.0, 2, 0])
    end = descended(np.array([EYE[0], EYE[0] + angle * EYE[1], EYE[2]]), limits, limits, ZEROS)
    assert end.is_hopeless == end.seems_impossible == is_impossible
    assert end.search.steps < 500
