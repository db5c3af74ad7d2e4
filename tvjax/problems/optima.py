"""Reference solutions of a problem's rounds."""

import jax
import numpy as np
from numpy.typing import ArrayLike

from tvjax._core.compiled import compiled
from tvjax._core.inputs import own_data
from tvjax._core.points import Point, as_point
from tvjax.problems.problem import Problem
from tvjax.solvers.minimize import MAX_STEPS, Minimum, Solver
from tvjax.solvers.search import Model


def optima(
    problem: Problem,
    rounds: ArrayLike | None = None,
    *,
    tolerance: float | None = None,
    max_steps: int = MAX_STEPS,
) -> Minimum:
    """Solve rounds of a problem with `tv.minimize`, each started from the one before.

    Args:
        problem: The problem.
        rounds: The values of k, by default all of the problem's.
        tolerance: As in `tv.minimize`.
        max_steps: The most gradients for each round.

    Returns:
        The answers, with a row for each round. Nothing is raised for a round that falls short, so
        read `converged` and `gap`.
    """
    return solve_each(Solver(problem.g, tolerance, max_steps=max_steps), problem, rounds)[0]


def solve_each(
    solver: Solver, problem: Problem, rounds: ArrayLike | None
) -> tuple[Minimum, jax.Array]:
    """Each round's answer, and the gap that the solver's model expects it to have."""
    solver.validate(as_point(problem.x0))
    rounds = problem.rounds if rounds is None else own_data(np.asarray(rounds), "rounds")
    return _solve_each(solver, problem.traced(), rounds)


@compiled
def _solve_each(solver: Solver, problem: Problem, rounds: jax.Array) -> tuple[Minimum, jax.Array]:
    def solve(
        warm: tuple[Point, Model], k: jax.Array
    ) -> tuple[tuple[Point, Model], tuple[Minimum, jax.Array]]:
        solution = solver.solve(problem.objective(k), warm)
        return solution.warm, (solution.found, solution.estimate)

    return jax.lax.scan(solve, solver.start(as_point(problem.x0)), rounds)[1]
