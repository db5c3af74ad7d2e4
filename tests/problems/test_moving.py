"""Problems with a moving g, constraints or a plant."""

import cvxpy as cp
import jax
import numpy as np
import pytest
from scipy.linalg import expm
from support import assert_same, distance, waves

import tvjax as tv
from tvjax.problems import Problem
from tvjax.problems.mpc import A, B

X0, TARGETS = np.zeros(3), waves(8, 3, speed=0.5)


def loss(x, data):
    return distance(x, data[0] + data[1])


def dynamics(plant, solution, target):
    return plant - solution[0] / 2 + target[1]


def ramp(solution, data):
    return tv.Box(solution - 0.5, solution + 0.5)


@pytest.mark.thorough
def test_a_problem_is_the_closed_loop_of_its_parts_and_its_optima_close_it_exactly():
    loop, exact = {"plant": 0, "dynamics": dynamics, "shift": tv.recede}, tv.TVPG(tv.Reals(), 1.0)
    problem = Problem(loss, X0, TARGETS, moving_g=ramp, **loop)
    run = tv.closed_loop(exact, loss, X0, TARGETS, g=ramp, **loop)
    assert_same(problem.track(exact), run, 1e-14)
    np.testing.assert_allclose(tv.problems.optima(problem).x, run.solution, atol=1e-9)
    assert problem.objective(3, run.plants[3])(run.x[3]) == pytest.approx(run.loss[3])
    with pytest.raises(ValueError, match="none can be skipped"):
        tv.problems.optima(problem, [3])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"plant": 0.0}, "both plant= and dynamics="),
        ({"dynamics": dynamics}, "both plant= and dynamics="),
        ({"moving_g": tv.Box(0, 1)}, "moving_g must be a function, not Box"),
        ({"minimizer": X0}, "minimizer must be a function"),
        ({"shift_dual": tv.recede}, "multipliers of constraints"),
    ],
)
def test_parts_that_do_not_fit_are_refused(fields, message):
    with pytest.raises(TypeError, match=message):
        Problem(distance, X0, TARGETS, **fields)


def test_the_masses_move_as_their_equations_say():
    springs = np.array([[-2, 1, 0, 1, 0], [1, -2, 1, 0, 0], [0, 1, -2, 0, 1]])
    flow = np.zeros((8, 8))
    flow[:3, 3:6], flow[3:6, [0, 1, 2, 6, 7]] = np.eye(3), springs
    np.testing.assert_allclose(np.hstack([A, B]), expm(flow / 4)[:6], atol=1e-15)


@pytest.mark.thorough
def test_dispatch_has_clarabels_optima():
    problem = tv.problems.dispatch(1, rounds=96)
    (costs, limits), rounds = problem.data, [0, 50]
    found = jax.device_get(tv.problems.optima(problem, rounds))
    for k, value in zip(rounds, found.value, strict=True):
        x = cp.Variable(50, bounds=[limits["lower"][k], limits["upper"][k]])
        cost = cp.Minimize(cp.quad_form(x, costs["P"]) / 2 + costs["q"] @ x)
        best = cp.Problem(cost, [x.sum() == limits["total"][k]]).solve(cp.CLARABEL)
        assert value == pytest.approx(best, rel=1e-7)


def test_a_grid_that_is_incomplete_or_numbered_from_1_is_refused():
    grid = tv.problems.power_flow(0).data[0]
    with pytest.raises(ValueError, match="grid has no line_limit, load"):
        tv.problems.power_flow(0, grid={"ptdf": grid["ptdf"]})
    with pytest.raises(ValueError, match="from 0 to 29"):
        tv.problems.power_flow(0, grid=grid | {"gen_bus": grid["gen_bus"] + 3})
