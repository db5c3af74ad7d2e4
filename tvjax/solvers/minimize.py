"""Solve one fixed problem to a checked tolerance."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from tvjax._core.module import Module, static
from tvjax._core.parameters import Parametrized, parameter, require_count
from tvjax._core.points import (
    Point,
    Scalar,
    as_point,
    cast,
    epsilon,
    flatten,
    is_traced,
    nan_unless,
    norm,
    select,
)
from tvjax._core.tracing.compiled import compiled
from tvjax._core.tracing.derivatives import without_derivative
from tvjax._core.types import PyTree
from tvjax.constraints import Constraints
from tvjax.convex._flat import trusted
from tvjax.convex.base import Convex, require_convex
from tvjax.objective import Objective, require_objective
from tvjax.program.derivative import as_minimizer
from tvjax.solvers.constrained import minimize_within_limits
from tvjax.solvers.quasi_newton.descent import descend, evaluate
from tvjax.solvers.quasi_newton.growth import edge_of_floats
from tvjax.solvers.quasi_newton.search import Model, Search
from tvjax.solvers.quasi_newton.secant import RESOLUTION
from tvjax.solvers.quasi_newton.stop_rule import default_tolerance

MAX_STEPS = 20_000
_PATIENCE = 100
"""The steps that may pass with no new low in F or in the test, before the search gives up."""
_POLISH = 10
"""Steps taken beyond the default test, so that an x with a large offset gets its last digits."""


class ConvergenceError(RuntimeError):
    """`minimize` did not reach its tolerance."""


class Minimum(Module):
    """The answer of `minimize`. `x`, `value` and `dual` have the derivatives of the exact ones.

    Attributes:
        x: The best point found.
        value: `f(x) + g(x)`, with the prices of any soft limits.
        gap: `gap_bound` at x, a certified bound on `value - min F`. It may be infinite.
        mapping: The norm of the gradient mapping at x, with a step that fits the curvature there.
        converged: Whether the test of optimality passed.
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
    """Minimize `f + g` with `Adaptive`'s steps, until a test of optimality passes.

    The default test is `Adaptive`'s, and is free of the units of f and of each entry of x: the
    residual must be within 1e-5 in float32 and 1e-8 in float64, or else F must be as low as
    round-off lets it show. With constraints, the method and the test are `Newton`'s where it takes
    the problem.

    Args:
        f: The smooth convex function, with any constraints.
        g: The set or penalty.
        x0: The start, which gives the shape and dtype.
        constraints: The same as `Objective`'s, for an `f` that has none.
        tolerance: An absolute test instead. On a bounded domain it is `gap_bound <= tolerance`,
            and on an unbounded one that the norm of the gradient mapping is at most `tolerance`.
            It is also the violation that a hard constraint may keep.
        max_steps: The most gradients to take.

    Returns:
        The answer. It is differentiable in both modes, in all that f and g depend on.

    Raises:
        ConvergenceError: If the test does not pass. Under `jit`, read `converged` instead.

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
    return f"{figures}; check that {advice}"


class Solution(NamedTuple):
    """What `Solver.solve` returns.

    Attributes:
        found: The answer.
        estimate: The gap that the quasi-Newton model expects. Unlike `found.gap` it is finite.
        warm: The start for the next problem of a sequence.
    """

    found: Minimum
    estimate: jax.Array
    warm: tuple[Point, Model]


class _Progress(NamedTuple):
    """A search, its lowest error, the step of its last new low, and its steps since passing."""

    search: Search
    lowest: jax.Array
    improved: jax.Array
    passed: jax.Array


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
        return jax.lax.stop_gradient((x, Model.for_one_objective(flatten(x))))

    def solve(self, f: Objective, warm: tuple[Point, Model]) -> Solution:
        like, unflatten = warm[0], ravel_pytree(warm[0])[1]
        g = trusted(cast(self.g, like))
        if f.constraints is not None:
            return self._solve_within_limits(f, g, warm)
        search, converged, figures = without_derivative(lambda: self._search(f, g, warm))
        x = unflatten(as_minimizer(search.best.x, f, g, like))
        value, gap, mapping = nan_unless(search.defined, (cast(f(x) + g.penalty(x), x), *figures))
        model = search.model.replace(stop_rule=search.model.stop_rule.after_round(search.best.x))
        return Solution(
            Minimum(x, value, gap, mapping, converged & search.defined, search.steps),
            jnp.abs(search.proposal.decrease),
            select(converged & search.defined, (unflatten(search.best.x), model), warm),
        )

    def _solve_within_limits(self, f: Objective, g: Convex, warm: tuple[Point, Model]) -> Solution:
        found = minimize_within_limits(f, g, warm[0], self.max_steps)
        converged = found.converged
        if self.tolerance is not None:
            error = jnp.where(g.diameter(found.x) < jnp.inf, found.gap, found.mapping)
            feasible = converged | (found.violation <= self.tolerance)
            converged = found.defined & feasible & (error <= self.tolerance)
        figures = nan_unless(found.defined, (found.value, found.gap, found.mapping))
        minimum = Minimum(
            found.x, *figures, converged, found.steps, dual=found.dual, violation=found.violation
        )
        start = select(converged, jax.lax.stop_gradient(found.x), warm[0])
        return Solution(minimum, minimum.gap, (start, warm[1]))

    def _search(
        self, f: Objective, g: Convex, warm: tuple[Point, Model]
    ) -> tuple[Search, jax.Array, tuple[jax.Array, jax.Array]]:
        """The finished search, whether it converged, and its gap bound and gradient mapping."""
        like, model = warm
        x0, unflatten = ravel_pytree(like)

        def gap(search: Search) -> jax.Array:
            best = search.best
            return jnp.maximum(g.linear_gap(unflatten(best.x), unflatten(best.gradient)), 0)

        def step(old: _Progress) -> _Progress:
            relative = self.tolerance is None
            search = descend(
                old.search,
                evaluate(old.search, f, g, like),
                g,
                like,
                default_tolerance(x0),
                self.max_steps,
                relative,
            )
            if self.tolerance is None:
                error, passes = search.residual, search.converged
            else:
                error = jnp.where(g.diameter(like) < jnp.inf, gap(search), _mapping(search))
                passes = error <= self.tolerance
            improved = (error < old.lowest) | (search.best.value < old.search.best.value)
            return _Progress(
                search,
                jnp.fmin(error, old.lowest),
                jnp.where(improved, search.steps, old.improved),
                jnp.where(passes | (relative & (old.passed > 0)), old.passed + 1, 0),
            )

        def unfinished(progress: _Progress) -> jax.Array:
            search = progress.search
            done = progress.passed > (_POLISH if self.tolerance is None else 0)
            done &= (self.tolerance is not None) | search.converged
            hopeful = (search.steps == 0) | search.defined
            hopeful &= search.steps - progress.improved < _PATIENCE
            return ~done & hopeful & (search.steps < self.max_steps)

        zero = jnp.int32(0)
        first = _Progress(Search.start(model, x0, x0), jnp.full((), jnp.inf, x0.dtype), zero, zero)
        search, _, improved, passed = jax.lax.while_loop(unfinished, step, first)
        converged = passed > 0
        if self.tolerance is None:
            stuck = search.steps - improved >= _PATIENCE
            converged = search.converged | (stuck & search.confirmed & _at_round_off(search))
            # Where F falls without end, x stops at the edge of the floats.
            converged &= norm(search.best.x) < edge_of_floats(x0)
        return search, converged, (gap(search), _mapping(search))


def _mapping(search: Search) -> jax.Array:
    """The norm of the gradient mapping. A step too short to change x hides the gradient."""
    best, proposal = search.best, search.proposal
    resolution = epsilon(best.x) * jnp.abs(best.x) / (proposal.step * search.scale**2)
    hidden = jnp.minimum(jnp.abs(best.gradient), resolution)
    return norm(jnp.maximum(jnp.abs(proposal.mapping), hidden))


def _at_round_off(search: Search) -> jax.Array:
    """Whether the fall in F that is left is below the round-off of F, or that of rounding x."""
    at, precision = search.best.scaled(search.scale), RESOLUTION * epsilon(search.best.x)
    of_value = precision * (jnp.abs(at.value) + jnp.sum(jnp.abs(at.gradient * at.x)))
    of_x = (precision * norm(at.x)) ** 2 / search.proposal.step
    return search.proposal.decrease < jnp.where(of_x < jnp.inf, of_value + of_x, 0)


@compiled
def _minimize(solver: Solver, f: Objective, x0: Point, fault: jax.Array) -> Minimum:
    found = solver.solve(f, solver.start(x0)).found
    return nan_unless(fault == 0, found).replace(converged=found.converged & (fault == 0))
