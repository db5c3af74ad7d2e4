import jax
import numpy as np
import pytest
from scipy.linalg import expm
from support import distance, waves

import tvjax as tv
from tvjax.problems import Problem, paper_trackers


@pytest.mark.parametrize(("dim", "rank"), [(100, 90), (5, 3)])
def test_the_quartic_matches_its_dense_form(dim, rank):
    rng = np.random.default_rng(3)
    square, omega = rng.normal(size=(dim, dim)), rng.uniform(size=dim)
    skew = (square - square.T) / np.linalg.norm(square - square.T, 2)
    spectrum = np.pad(10 ** -(np.arange(rank) / (rank - 1)), (0, dim - rank))
    problem, x = tv.problems.quartic(3, period=0.1, dim=dim, rank=rank), rng.uniform(-1, 1, dim)
    np.testing.assert_array_equal(problem.rounds, range(101))
    np.testing.assert_allclose(problem.smoothness, 12 * dim)
    for k in (-1, 0, 73):
        matrix = expm(0.1 * k * skew) @ np.diag(spectrum) @ expm(-0.1 * k * skew)
        r = x - np.sin(0.1 * k * omega)
        value, slope = jax.jit(tv.Objective.value_and_grad)(problem.objective(k), x)
        np.testing.assert_allclose(value, (r @ matrix @ r) ** 2 / 4, rtol=1e-12)
        np.testing.assert_allclose(slope, (r @ matrix @ r) * matrix @ r, atol=1e-10)


def test_a_hand_written_gradient_has_the_other_derivatives_too():
    f, x = tv.problems.quartic(0, dim=4, rank=3).objective(5), np.linspace(-1, 1, 4)

    def shifted(t):
        return f.loss(x + t, (*f.data[:3], f.data[3] + 3 * t))

    slope, curvature = jax.jit(jax.grad(shifted)), jax.jit(jax.hessian(shifted))
    np.testing.assert_allclose(slope(0.0), -2 * f.grad(x).sum())
    np.testing.assert_allclose(curvature(0.0), (slope(1e-6) - slope(-1e-6)) / 2e-6, rtol=1e-6)


@pytest.mark.parametrize("name", ["box_qp", "portfolio", "sparse_logistic"])
@pytest.mark.thorough
def test_the_constants_of_the_other_problems_hold(name):
    problem = getattr(tv.problems, name)(0, rounds=20)
    assert len(problem.rounds) == 20
    curvature = tv.estimate_smoothness(problem.objective(problem.rounds[-1]), problem.g, problem.x0)
    assert 0.7 * problem.smoothness < curvature <= problem.smoothness * (1 + 1e-12)
    best = tv.problems.optima(problem)
    assert best.converged.all()
    assert best.value[0] < problem.objective(problem.rounds[0])(problem.x0)


def test_a_problem_of_ones_own():
    data = waves(8, 3)
    problem = Problem(distance, np.zeros(3), data, tv.Box(-1, 1), smoothness=1.0)
    tracker = paper_trackers(problem, ["TV-PG", "TV-APGe"])["TV-PG"]
    np.testing.assert_allclose(problem[2:].track(tracker).solution, data[2:].clip(-1, 1))
    with pytest.raises(ValueError, match="no speed"):
        paper_trackers(problem)
    with pytest.raises(ValueError, match="no tracker is called 'APG'"):
        paper_trackers(problem, ["APG"])
    with pytest.raises(ValueError, match="0 to 7, not 8"):
        problem.objective(8)
    with pytest.raises(ValueError, match="rows of data"):
        Problem(distance, np.zeros(3), data, rounds=[7, 8])
