"""The solution of each round, against which a study measures."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.loops import when
from tvjax._core.points import (
    RESOLUTION,
    ROUND_OFF,
    as_point,
    cast,
    epsilon,
    flatten,
    inner,
    is_floating,
    norm,
)
from tvjax._core.tracing.compiled import compiled, compiled_whole
from tvjax._core.types import Point, PyTree
from tvjax.objective import Objective
from tvjax.problems.optima import solve_round
from tvjax.problems.problem import Problem
from tvjax.program.check import default_tolerance
from tvjax.program.flat_constraints import FlatConstraints, charge_of
from tvjax.solvers.minimize import Minimum, Solver

_CAUTION = 1000
"""The check's estimate of the gap is no proof, so it is raised this much."""


class Rounds(NamedTuple):
    """Some rounds as a tracker met them, with a row for each.

    Attributes:
        k: The problem's k.
        plant: The plant before the round, in a closed loop.
        last: The solution that the round's g was made from, if that matters.
    """

    k: Any
    plant: PyTree = None
    last: Point | None = None


class Reference(NamedTuple):
    """The references of some rounds, with a row for each.

    Attributes:
        minimum: `min F_k`. It is NaN where f is undefined or no feasible point was found.
        error: How far that may be from the true minimum.
        minimizer: A point at which it is reached, if one was asked for.
        displaced: A point as far from `minimizer` as the true one may be, or infinity.
    """

    minimum: np.ndarray
    error: np.ndarray
    minimizer: PyTree = None
    displaced: PyTree = None


def is_known(problem: Problem, minimizers: bool) -> bool:
    """Whether the problem gives its references itself, so that none is solved."""
    return problem.minimizer is not None or (problem.minimum is not None and not minimizers)


def reference(problem: Problem, rounds: Rounds, minimizers: bool = False) -> Reference:
    """The references of `rounds`, with their `minimizers` if those are wanted.

    The solver's default test is free of the units of f and of each entry of x. The error is the
    certificate `gap_bound` where that is finite, and otherwise an estimate.
    """
    problem = problem.traced()
    if problem.minimum is not None and not minimizers:
        return _known(problem.replace(minimizer=None), rounds)  # Points take memory.
    if problem.minimizer is not None:
        return _known(problem, rounds)
    value, error, x, converged = solved(problem, rounds)
    found = Reference(value, error) if problem.minimum is None else _known(problem, rounds)
    if not minimizers:
        return found

    # No gradient bounds a distance. So the rounds are solved again from the last to the first,
    # which comes to each from the other side, and also shows a minimizer that is not unique.
    _, _, again, confirmed = _reversed(solved(problem, _reversed(rounds)))

    def displace(first: Any, second: Any) -> np.ndarray:
        shift = 2 * np.abs(second - first) + default_tolerance(first) * np.abs(first)
        moved = first + np.copysign(shift, second - first)
        return np.where(converged & confirmed, moved.T, np.inf).T

    return found._replace(minimizer=x, displaced=jax.tree.map(displace, x, again))


def solved(problem: Problem, rounds: Rounds) -> tuple[Any, ...]:
    """For each round of a traced problem: the minimum, its error, x, and whether that converged."""
    solver = Solver(problem.g)
    solver.validate(as_point(problem.x0))
    return jax.device_get(_solve_each(solver, problem, rounds))


def _reversed(rows: Any) -> Any:
    return jax.tree.map(lambda leaf: np.asarray(leaf)[::-1], rows)


def _known(problem: Problem, rounds: Rounds) -> Reference:
    minimum, x = jax.device_get(_look_up(problem, rounds))
    rounding = ROUND_OFF * np.finfo(float).eps
    displaced = jax.tree.map(lambda leaf: leaf * (1 + rounding), x)
    return Reference(minimum, rounding * np.abs(minimum), x, displaced)


@compiled
def _look_up(problem: Problem, rounds: Rounds) -> tuple[jax.Array, PyTree]:
    def one(at: Rounds) -> tuple[jax.Array, PyTree]:
        f = problem.objective(at.k, at.plant)
        x: PyTree = problem.minimizer and cast(problem.minimizer(f.data), problem.x0)
        if problem.minimum is not None:
            minimum = jnp.asarray(problem.minimum(f.data), float)
            return jnp.where(_is_undefined(f, problem), jnp.nan, minimum), x
        g = problem.g if problem.moving_g is None else problem.moving_g(_last(problem, at), f.data)
        return f(x) + g.penalty(x) + charge_of(f, x), x

    return jax.lax.map(one, rounds)


def _is_undefined(f: Objective, problem: Problem) -> jax.Array:
    """Whether NaN in the data reaches the loss, which a known minimum need not show."""
    gaps = [jnp.isnan(leaf).any() for leaf in jax.tree.leaves(f.data) if is_floating(leaf)]
    start = as_point(problem.x0)
    return when(jnp.array(gaps).any(), lambda _: jnp.isnan(f(start)), jnp.asarray(False))


@compiled_whole
def _solve_each(solver: Solver, problem: Problem, rounds: Rounds) -> tuple[Any, ...]:
    def solve(warm: Any, at: Rounds) -> tuple[Any, tuple[Any, ...]]:
        f = problem.objective(at.k, at.plant)
        solution = solve_round(solver, problem, f, _last(problem, at), warm)
        found = solution.found
        if f.constraints is None:
            value, error = found.value, _bound(found, _CAUTION * solution.estimate)
        else:
            value, error = _constrained(f, found)
        # A round without a minimum has NaN, and not infinity, so that it is left out of means.
        error += RESOLUTION * epsilon(value) * jnp.abs(value)
        return solution.warm, (value, error, found.x, found.converged)

    return jax.lax.scan(solve, solver.start(as_point(problem.x0)), rounds)[1]


def _last(problem: Problem, at: Rounds) -> Point:
    return as_point(problem.x0) if at.last is None else at.last


def _constrained(f: Objective, found: Minimum) -> tuple[jax.Array, jax.Array]:
    constraints = FlatConstraints(f, found.x)
    rows, y = constraints.at(flatten(found.x)), constraints.flatten(found.dual)
    violation = jnp.where(rows.is_hard, rows.violation, 0)
    feasible = found.converged | jnp.all(violation <= default_tolerance(y) * rows.leaf_size)
    slackness = jnp.abs(rows.slackness(y))
    # To first order, a point just outside the limits is this far below the true minimum.
    below = inner(jnp.abs(y), violation + ROUND_OFF * epsilon(y) * jnp.abs(rows.value))
    error = _bound(found, found.mapping * norm(found.x) + slackness) + below
    return jnp.where(feasible, found.value, jnp.nan), error


def _bound(found: Minimum, estimate: jax.Array) -> jax.Array:
    return jnp.where(found.gap < jnp.inf, found.gap, jnp.where(found.converged, estimate, jnp.inf))
