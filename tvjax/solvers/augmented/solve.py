"""Solve one fixed problem with constraints, for any size and any g."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from tvjax._core.points import Point, Scalar, flatten, norm
from tvjax._core.tracing.derivatives import without_derivative
from tvjax.convex.base import Convex
from tvjax.objective import Objective
from tvjax.program.rows import FlatConstraints
from tvjax.solvers.augmented.memory import Augmentation
from tvjax.solvers.augmented.method import MethodOfMultipliers, Outcome
from tvjax.solvers.quasi_newton.descent import evaluate
from tvjax.solvers.quasi_newton.growth import edge_of_floats
from tvjax.solvers.quasi_newton.search import Model, Search
from tvjax.solvers.quasi_newton.stop_rule import default_tolerance


class ConstrainedMinimum(NamedTuple):
    """What `minimize_augmented` returns. The first two have the exact solution's derivatives.

    Attributes:
        x: The last point, flattened.
        multipliers: One for each row of `FlatConstraints`.
        residual: As in `Info`. It is infinite if the objective was nowhere finite.
        converged: Whether x is optimal and feasible, within the tolerance.
        steps: The gradients of f that were taken.
    """

    x: jax.Array
    multipliers: jax.Array
    residual: jax.Array
    converged: jax.Array
    steps: jax.Array


def minimize_augmented(
    f: Objective, g: Convex, x0: Point, max_steps: int, tolerance: Scalar | None = None
) -> ConstrainedMinimum:
    """Minimize `f + g` within the constraints of f, from an x0 in the domain of g.

    `tolerance` is relative, as a tracker's is.
    """
    constraints, x = FlatConstraints(f, x0), flatten(x0)
    tolerance = default_tolerance(x) if tolerance is None else tolerance
    method = MethodOfMultipliers(f, g, constraints, x0, tolerance, max_steps, stops_early=True)

    def run() -> Outcome:
        search = Search.start(Model.for_one_objective(x), x, x)
        zeros = jnp.zeros(constraints.count, x.dtype)
        return method.run(search, evaluate(search, f, g, x0), zeros, Augmentation.start(x, zeros))

    end = without_derivative(run)
    # Where F falls without end, x stops at the edge of the floats.
    converged = end.converged & (norm(end.search.best.x) < edge_of_floats(x))
    return ConstrainedMinimum(*method.solution(end), end.residual, converged, end.search.steps)
