"""Reference solutions of a problem's rounds."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from tvjax._core.inputs import own_data
from tvjax._core.points import as_point, cast, nan_unless, select
from tvjax._core.tracing.compiled import compiled_whole
from tvjax._core.types import Point
from tvjax.objective import Objective
from tvjax.problems._dependence import is_reactive
from tvjax.problems.problem import Problem
from tvjax.solvers.minimize import MAX_STEPS, Minimum, Solution, Solver
from tvjax.solvers.quasi_newton.search import Model


def optima(
    problem: Problem,
    rounds: ArrayLike | None = None,
    *,
    tolerance: float | None = None,
    max_steps: int = MAX_STEPS,
) -> Minimum:
    """Solve rounds of a problem with `tv.minimize`, each started from the one before.

    A plant, or a `moving_g` that reads the last solution, follows these answers.

    Args:
        problem: The problem.
        rounds: The values of k, by default all of the problem's.
        tolerance: As in `tv.minimize`.
        max_steps: The most gradients for each round.

    Returns:
        The answers, with a row for each round. Nothing is raised for a round that falls short, so
        read `converged` and `gap`.

    Raises:
        ValueError: If `rounds` is given for a problem whose rounds depend on earlier answers.
    """
    solver = Solver(problem.g, tolerance, max_steps=max_steps)
    solver.validate(as_point(problem.x0))
    problem = problem.traced()
    if rounds is not None and is_reactive(problem):
        raise ValueError(
            "this problem's rounds depend on the answers before them, so none can be skipped; "
            "leave out rounds=, or pass problem[:n]"
        )
    rounds = problem.rounds if rounds is None else own_data(np.asarray(rounds), "rounds")
    return _solve_each(solver, problem, rounds)


def solve_round(
    solver: Solver, problem: Problem, f: Objective, last: Point, warm: tuple[Point, Model]
) -> Solution:
    """Solve f on the g that follows the solution `last`. An empty set gives NaN."""
    if problem.moving_g is None:
        return solver.solve(f, warm)
    g, (x, model) = problem.moving_g(last, f.data), warm
    sound = g.validate(x) == 0
    found, estimate, after = solver.replace(g=g).solve(f, (cast(g, x).restore(x), model))
    found = nan_unless(sound, found).replace(converged=found.converged & sound)
    return Solution(found, estimate, select(sound & found.converged, after, warm))


@compiled_whole
def _solve_each(solver: Solver, problem: Problem, rounds: jax.Array) -> Minimum:
    def solve(carry: Any, k: jax.Array) -> tuple[Any, Minimum]:
        warm, last, plant = carry
        f = problem.objective(k, plant)
        found, _, warm = solve_round(solver, problem, f, last, warm)
        applied = select(jnp.isnan(found.value), last, found.x)
        if problem.dynamics is not None:
            plant = problem.dynamics(plant, applied, f.data[1])
        return (warm, applied if problem.shift is None else problem.shift(applied), plant), found

    warm = solver.start(as_point(problem.x0))
    return jax.lax.scan(solve, (warm, warm[0], problem.plant), rounds)[1]
