"""Reference solutions of a problem's rounds."""

from typing import Any

import jax
import numpy as np

from tvjax._core.points import as_point
from tvjax.problems.problem import Problem
from tvjax.solvers.minimize import MAX_STEPS, Minimum, Solver


def optima(
    problem: Problem, rounds: Any = None, *, tolerance: float = 1e-9, max_steps: int = MAX_STEPS
) -> Minimum:
    """`tv.minimize` for each of `rounds`, with a row for each, each started from the last.

    Nothing is raised for a round that falls short: see `converged` and `gap`.
    """
    solver = Solver(problem.g, tolerance, max_steps=max_steps)
    solver.validate(as_point(problem.x0))
    return _solve_each(solver, problem, problem.rounds if rounds is None else np.asarray(rounds))


@jax.jit
def _solve_each(solver: Solver, problem: Problem, rounds: jax.Array) -> Minimum:
    def solve(warm: Any, k: jax.Array) -> tuple[Any, Minimum]:
        return solver.solve(problem.objective(k), warm)

    return jax.lax.scan(solve, solver.start(as_point(problem.x0)), rounds)[1]
