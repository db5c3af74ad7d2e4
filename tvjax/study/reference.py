"""The minimum of each round, against which a study measures gaps."""

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.compiled import compiled
from tvjax.problems.optima import solve_each
from tvjax.problems.problem import Problem
from tvjax.solvers.minimize import Solver
from tvjax.solvers.secant import RESOLUTION, ROUND_OFF

_CAUTION = 1000
"""The solver's model may not know the flattest directions, so its estimate is raised this much."""


def reference(problem: Problem, rounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`min F_k` for each of `rounds`, and its error.

    The solver's default test is free of the units of f and of each entry of x. The error is the
    certificate `gap_bound` where that is finite, and otherwise an estimate.
    """
    eps = np.finfo(float).eps
    if problem.minimum is not None:
        minimum = np.asarray(_known_minima(problem.traced(), rounds), float)
        return minimum, ROUND_OFF * eps * np.abs(minimum)
    found, expected = jax.device_get(solve_each(Solver(problem.g), problem, rounds))
    estimate = np.where(found.converged, _CAUTION * expected, np.inf)
    error = np.where(found.gap < np.inf, found.gap, estimate)
    # A round whose f is not defined has NaN, and not infinity, so that it is left out of means.
    return found.value, error + RESOLUTION * eps * np.abs(found.value)


@compiled
def _known_minima(problem: Problem, rounds: jax.Array) -> jax.Array:
    def minimum(k: jax.Array) -> jax.Array:
        assert problem.minimum is not None
        return jnp.asarray(problem.minimum(problem.objective(k).data))

    return jax.lax.map(minimum, rounds)
