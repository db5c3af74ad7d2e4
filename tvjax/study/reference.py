"""The minimum of each round, against which a study measures gaps."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.points import as_point, flatten, norm
from tvjax.convex.base import gap_bound
from tvjax.problems.optima import optima
from tvjax.problems.problem import Problem

_TOLERANCE = 1e-10
"""What the reference solver aims for, as a share of its test's value at the start."""


def reference(problem: Problem, rounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`min F_k` for each of `rounds`, and its error."""
    if problem.minimum is not None:
        minimum = np.asarray(_known_minima(problem, rounds), float)
        return minimum, 4 * np.finfo(float).eps * np.abs(minimum)
    scale = float(_scale(problem))
    found = optima(problem, rounds, tolerance=_TOLERANCE * (scale if 0 < scale < np.inf else 1))
    minimum, gap, mapping = map(np.asarray, (found.value, found.gap, found.mapping))
    # Without a bounded domain nothing certifies a gap. It is at most the gradient mapping times
    # the distance to the minimizer, for which the size of the solutions stands in.
    reach = 1 + np.max(np.linalg.norm(jax.vmap(flatten)(found.x), axis=1))
    estimate = np.where(found.converged, mapping * reach, np.inf)
    return minimum, np.where(gap < np.inf, gap, estimate) + 16 * np.finfo(float).eps * abs(minimum)


@jax.jit
def _known_minima(problem: Problem, rounds: jax.Array) -> jax.Array:
    minimum: Any = problem.minimum
    return jax.lax.map(lambda k: jnp.asarray(minimum(problem.objective(k).data)), rounds)


@jax.jit
def _scale(problem: Problem) -> jax.Array:
    x = problem.g.project(as_point(problem.x0))
    f = problem.objective(problem.rounds[0])
    return jnp.where(problem.g.diameter(x) < jnp.inf, gap_bound(f, problem.g, x), norm(f.grad(x)))
