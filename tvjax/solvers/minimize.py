"""Solve one fixed problem to a checked tolerance."""

import contextlib
import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from tvjax._core.module import Module, static
from tvjax._core.parameters import Parametrized, parameter, require_count
from tvjax._core.points import (
    ROUND_OFF,
    as_point,
    cast,
    epsilon,
    flatten,
    inner,
    nan_unless,
    norm,
    select,
)
from tvjax._core.tracing.compiled import compiled_whole
from tvjax._core.tracing.derivatives import without_derivative
from tvjax._core.tracing.values import is_traced
from tvjax._core.types import Point, PyTree, Scalar
from tvjax.constraints import Constraints
from tvjax.convex._flat import trusted
from tvjax.convex.base import Convex, require_convex
from tvjax.objective import Objective, require_objective
from tvjax.program.check import Verdict, balanced, tolerance_or_default
from tvjax.program.composite import Composite
from tvjax.program.formulation import Formulation, refusal
from tvjax.program.saddle import as_solution
from tvjax.program.structure import TooLargeError
from tvjax.solvers.augmented.penalties import Augmentation
from tvjax.solvers.checked import solve_checked
from tvjax.solvers.quasi_newton.search import Model, Search
from tvjax.solvers.recovery import Attempt
from tvjax.solvers.sqp.algebra import algebra_for
from tvjax.solvers.sqp.memory import WarmStart
from tvjax.solvers.sqp.solve import solve
from tvjax.solvers.standing import Standing
from tvjax.status import Info, Status

MAX_STEPS = 20_000
_MOST_NEWTON_STEPS = 500
"""Each may take a factorization, and a problem that needs more is not smooth."""


class ConvergenceError(RuntimeError):
    """`minimize` did not reach its tolerance."""


class Minimum(Module):
    """The answer of `minimize`. `x`, `value` and `dual` have the derivatives of the exact ones.

    Attributes:
        x: The best point found.
        value: `f(x) + g(x)`, with the prices of any soft limits.
        gap: `gap_bound` at x, a certified bound on `value - min F`. It may be infinite.
        mapping: The norm of the gradient mapping at x, with a step that fits the curvature there.
        converged: Whether x is optimal and feasible within the tolerance.
        steps: The evaluations of value and gradient that were made.
        dual: The multipliers, in the tree that the constraints return. With constraints, `gap` and
            `mapping` are those of the Lagrangian at these multipliers.
        violation: That of the worst hard constraint. Without constraints both are `None`.
    """

    x: Point
    value: jax.Array
    gap: jax.Array
    mapping: jax.Array
    converged: jax.Array
    steps: jax.Array
    dual: PyTree = dataclasses.field(default=None, kw_only=True)
    violation: jax.Array | None = dataclasses.field(default=None, kw_only=True)


def minimize(
    f: Objective,
    g: Convex,
    x0: Point,
    *,
    constraints: Constraints | None = None,
    tolerance: float | None = None,
    max_steps: int = MAX_STEPS,
) -> Minimum:
    """Minimize `f + g` until the check passes, as a tracker with a tolerance does in a round.

    The steps are `Adaptive`'s, or with constraints `Newton`'s where it takes the problem.

    Args:
        f: The smooth convex function, with any constraints.
        g: The set or penalty.
        x0: The start, which gives the shape and dtype.
        constraints: The same as `Objective`'s, for an `f` that has none.
        tolerance: The residual to reach, which is free of all units. By default it is 1e-5 in
            float32 and 1e-8 in float64.
        max_steps: The most gradients to take.

    Returns:
        The answer. It is differentiable in both modes, in all that f and g depend on.

    Raises:
        ConvergenceError: If the check does not pass. Under `jit`, read `converged` instead.

    Example:
        >>> f = tv.Objective(lambda x, risks: risks @ x**2, jnp.array([1e-5, 4e-5]))
        >>> print(tv.minimize(f, tv.Simplex(), jnp.ones(2)).x.round(3))
        [0.8 0.2]
    """
    require_objective(f)
    if constraints is not None:
        if f.constraints is not None:
            raise TypeError("f has constraints already; give them to Objective or to minimize")
        f = Objective(f.loss, f.data, constraints=constraints)
    x0 = as_point(x0, "x0")
    solver = Solver(g, tolerance, max_steps=max_steps)
    found = _minimize(solver, f.traced(x0), x0, solver.validate(x0))
    if not is_traced(found.converged) and not found.converged:
        raise ConvergenceError(f"minimize stopped short after {found.steps} steps: {_cause(found)}")
    return found


def _cause(found: Minimum) -> str:
    # The value may be traced for its derivative, but `gap` is NaN along with it.
    if jnp.isnan(found.gap):
        return f"f is not finite at x0{'' if found.dual is None else ', or a constraint is not'}"
    figures = f"the gap bound is {found.gap:.3g} and the gradient mapping {found.mapping:.3g}"
    advice = "there is a minimizer, raise tolerance or max_steps, or use float64"
    if found.violation:
        figures = f"a constraint is violated by {found.violation:.3g}, {figures}"
        advice = f"the constraints can be met and that {advice}"
    if found.dual is not None:
        advice += ", and write any limit on a norm as tv.norm_at_most"
    return f"{figures}; check that {advice}"


class Solution(NamedTuple):
    """What `Solver.solve` returns.

    Attributes:
        found: The answer.
        estimate: The gap that the check expects. Unlike `found.gap` it is finite.
        warm: The start for the next problem of a sequence.
    """

    found: Minimum
    estimate: jax.Array
    warm: tuple[Point, Model]


class Solver(Parametrized):
    """`minimize` in two parts, so that a sequence of problems can share a warm start."""

    g: Convex
    tolerance: Scalar | None = parameter("non-negative", default=None)
    max_steps: int = static(default=MAX_STEPS, kw_only=True)

    def __post_init__(self) -> None:
        require_convex(self.g)
        require_count(self.max_steps, "max_steps")
        super().__post_init__()

    def start(self, x0: Point) -> tuple[Point, Model]:
        x = cast(self.g, x0).restore(x0)
        return jax.lax.stop_gradient((x, Model.start(flatten(x))))

    def solve(self, f: Objective, warm: tuple[Point, Model]) -> Solution:
        like, model = warm
        g = trusted(cast(self.g, like))
        end = None
        if f.constraints is not None and not refusal(g, like):
            with contextlib.suppress(TooLargeError):
                end = self._by_newton(Formulation(f, g, like), model)
        end = end or self._without_matrices(Composite(f, g, like), model)
        x, info, dual = end.x, end.info, end.dual
        certificates = without_derivative(lambda: _certificates(Composite(f, g, like), end))
        defined = ~end.verdict.says(Status.NONFINITE)
        figures = nan_unless(defined, (info.value, *certificates))
        violation = None if f.constraints is None else info.violation
        return Solution(
            Minimum(x, *figures, info.converged, info.steps, dual=dual, violation=violation),
            end.verdict.gap,
            select(info.converged, (jax.lax.stop_gradient(x), end.model), warm),
        )

    def _without_matrices(self, problem: Composite, model: Model) -> "_End":
        def run() -> tuple[Attempt, Standing]:
            x, y = flatten(problem.like), problem.zeros()[1]
            memory = None if problem.f.constraints is None else Augmentation.start(x, y)
            start = Standing.start(Search.start(model, x, x), y, memory)
            tolerance = tolerance_or_default(self.tolerance, x)
            return solve_checked(problem, start, x, tolerance, self.max_steps)

        (verdict, y, steps), last = without_derivative(run)
        model = last.search.model if last.augmentation is None else model
        found = as_solution(problem, verdict, y, last.norms, steps)
        return _End(*found, verdict, last.search.step_sizes, model)

    def _by_newton(self, program: Formulation, model: Model) -> "_End":
        x0, budget = program.like, min(self.max_steps, _MOST_NEWTON_STEPS)
        algebra = algebra_for(program, "auto")
        cold = WarmStart.cold(program, algebra, flatten(x0))
        end = solve(program, algebra, x0, program.constraints.zeros(), cold, self.tolerance, budget)
        steps = end.estimate.step * end.estimate.scale**2
        return _End(end.x, end.dual, end.info, end.verdict, steps, model)


class _End(NamedTuple):
    """What either method finds. `steps` fit the curvature of each entry."""

    x: Point
    dual: PyTree
    info: Info
    verdict: Verdict
    steps: jax.Array
    model: Model


def _certificates(problem: Composite, end: _End) -> tuple[jax.Array, jax.Array]:
    """The gap bound and the gradient mapping, which are those of the Lagrangian.

    Its minimum over g is below that of F, for any multipliers that are within the prices.
    """
    x, y = flatten(end.x), problem.constraints.flatten(end.dual)
    gradient = jax.grad(lambda x: problem.loss(x) + inner(y, problem.rows(x).value))(x)
    rows = problem.rows(x)
    terms = inner(jnp.abs(y), jnp.abs(rows.value) + jnp.abs(rows.value - rows.beyond(y)))
    slackness = rows.slackness(y) + ROUND_OFF * epsilon(x) * terms
    gap = problem.g.linear_gap(end.x, problem.unflatten(gradient)) + slackness
    _, mapping = balanced(problem, x, gradient, problem.admissible(end.steps))
    return jnp.maximum(gap, 0), norm(mapping)


@compiled_whole
def _minimize(solver: Solver, f: Objective, x0: Point, fault: jax.Array) -> Minimum:
    found = solver.solve(f, solver.start(x0)).found
    return nan_unless(fault == 0, found).replace(converged=found.converged & (fault == 0))
