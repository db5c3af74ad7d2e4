"""Solve one fixed problem to a checked tolerance."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from tvjax._core.module import Module, static
from tvjax._core.parameters import Parametrized, parameter, require_count
from tvjax._core.points import (
    Point,
    Scalar,
    as_point,
    cast,
    dtype_of,
    epsilon,
    is_traced,
    nan_unless,
    norm,
    select,
)
from tvjax.convex._flat import trusted
from tvjax.convex.base import Convex, require_convex
from tvjax.objective import Objective, require_objective
from tvjax.solvers.descent import Model, Search, descend

MAX_STEPS = 20_000
_PAIRS = 100
_PATIENCE = 50
"""The steps in a row that may end in round-off before the search gives up."""


class ConvergenceError(RuntimeError):
    """`minimize` did not reach its tolerance."""


class Minimum(Module):
    """The answer of `minimize`.

    Attributes:
        x: The best point found.
        value: `f(x) + g(x)`.
        gap: `gap_bound` at x, a certified bound on `value - min F`. It may be infinite.
        mapping: The norm of the gradient mapping at x, with a step that fits the curvature there.
        converged: Whether `gap`, or `mapping` on an unbounded domain, is within the tolerance.
        steps: The evaluations of value and gradient that were made.
    """

    x: Point
    value: jax.Array
    gap: jax.Array
    mapping: jax.Array
    converged: jax.Array
    steps: jax.Array


def minimize(
    f: Objective,
    g: Convex,
    x0: Point,
    *,
    tolerance: float | None = None,
    max_steps: int = MAX_STEPS,
) -> Minimum:
    """Minimize `f + g` with `Adaptive`'s steps, until a test of optimality passes.

    On a bounded domain the test is `gap_bound <= tolerance`. On an unbounded one it is G.3's: the
    norm of the gradient mapping is at most `tolerance`. The default tolerance is 1e-8 in float64
    and 1e-4 in float32.

    Raises:
        ConvergenceError: If the test does not pass. Under `jit`, read `converged` instead.
    """
    require_objective(f)
    x0 = as_point(x0, "x0")
    if tolerance is None:
        tolerance = 1e-8 if dtype_of(x0) == np.float64 else 1e-4
    solver = Solver(g, tolerance, max_steps=max_steps)
    found = _minimize(solver, f, x0, solver.validate(x0))
    if not is_traced(found) and not found.converged:
        cause = (
            "f is not finite at x0"
            if jnp.isnan(found.value)
            else (
                f"the gap bound is {found.gap:.3g} and the gradient mapping {found.mapping:.3g}; "
                "raise tolerance or max_steps, or use float64"
            )
        )
        raise ConvergenceError(f"minimize stopped short after {found.steps} steps: {cause}")
    return found


class Solver(Parametrized):
    """`minimize` in two parts, so that a sequence of problems can share a warm start."""

    g: Convex
    tolerance: Scalar = parameter("non-negative")
    max_steps: int = static(default=MAX_STEPS, kw_only=True)

    def __post_init__(self) -> None:
        require_convex(self.g)
        require_count(self.max_steps, "max_steps")
        super().__post_init__()

    def start(self, x0: Point) -> tuple[Point, Model]:
        x = cast(self.g, x0).restore(x0)
        return x, Model.start(_PAIRS, ravel_pytree(x)[0])

    def solve(self, f: Objective, warm: tuple[Point, Model]) -> tuple[tuple[Point, Model], Minimum]:
        """The next warm start, and the answer."""
        x0, model = warm
        g, (flat, unflatten) = trusted(cast(self.g, x0)), ravel_pytree(x0)
        bounded = g.diameter(x0) < jnp.inf

        def gap(search: Search) -> jax.Array:
            return jnp.maximum(
                g.linear_gap(unflatten(search.best.x), unflatten(search.best.slope)), 0
            )

        def mapping(search: Search) -> jax.Array:
            # A step too short to change x hides the gradient, and proves nothing.
            x, slope = search.best.x, search.best.slope
            hidden = jnp.minimum(jnp.abs(slope), epsilon(x) * jnp.abs(x) / search.step)
            return norm(jnp.maximum(jnp.abs(search.mapping), hidden))

        def step(carry: Any) -> Any:
            search, count, idle, _ = carry
            after = descend(search, f, g, x0)
            error = jnp.where(bounded, gap(after), mapping(after))
            stuck = after.model.stalled | (after.model.failures > 0)
            return after, count + 1, jnp.where(stuck, idle + 1, 0), error <= self.tolerance

        def unfinished(carry: Any) -> jax.Array:
            search, count, idle, converged = carry
            defined = (count == 0) | (search.best.value < jnp.inf)
            return ~converged & defined & (count < self.max_steps) & (idle < _PATIENCE)

        carry = (Search.start(model, flat, flat), jnp.int32(0), jnp.int32(0), False)
        search, count, _, converged = jax.lax.while_loop(unfinished, step, carry)
        defined, x = search.best.value < jnp.inf, unflatten(search.best.x)
        figures = nan_unless(defined, (search.best.value, gap(search), mapping(search)))
        return select(defined, (x, search.model), warm), Minimum(
            x, *figures, converged & defined, count
        )


@jax.jit
def _minimize(solver: Solver, f: Objective, x0: Point, fault: Any) -> Minimum:
    _, found = solver.solve(f, solver.start(x0))
    return nan_unless(fault == 0, found).replace(converged=found.converged & (fault == 0))
