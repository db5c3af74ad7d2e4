"""Solve one round's program, at the caller's precision and with derivatives."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from tvjax._core.points import flatten, map_floats, select
from tvjax._core.tracing.kernels import kernel
from tvjax._core.tracing.precision import in_float64
from tvjax._core.types import Point, PyTree, Scalar
from tvjax.prediction.predictor import Estimate
from tvjax.program.check import Verdict, tolerance_or_default
from tvjax.program.formulation import Formulation
from tvjax.program.saddle import as_solution
from tvjax.solvers.quasi_newton.scaling import WIDEST
from tvjax.solvers.recovery import LEAST_BUDGET, Allowance, Attempt, has_run_away, recovered
from tvjax.solvers.sqp.algebra import Algebra
from tvjax.solvers.sqp.iteration import iterate
from tvjax.solvers.sqp.memory import Factorization, WarmStart
from tvjax.solvers.sqp.model import Model
from tvjax.solvers.sqp.search import Search
from tvjax.solvers.sqp.task import Task
from tvjax.status import Info, Status

_UNLIMITED = 2**31 - 1


class Answer(NamedTuple):
    """A round's solution and the user's multipliers, in their own trees.

    Attributes:
        estimate: The solution as a predictor needs it.
    """

    x: Point
    dual: PyTree
    warm: WarmStart
    verdict: Verdict
    info: Info
    estimate: Estimate


class _Work(NamedTuple):
    """What a round's attempts pass on."""

    factored: Factorization
    iterations: jax.Array


def solve(
    program: Formulation,
    algebra: Algebra,
    x: Point,
    dual: PyTree,
    warm: WarmStart,
    tolerance: Scalar | None,
    budget: int,
    iterations: int | None = None,
) -> Answer:
    """Solve a program from a feasible x, within `budget` gradients and any `iterations`."""
    y = jnp.concatenate([warm.multipliers, program.constraints.flatten(dual)])
    start, multipliers = select(warm.is_spoiled, (warm.origin, 0 * y), (flatten(x), y))
    starts = program.lift(start), program.lift(warm.origin)
    allowed = tolerance_or_default(tolerance, multipliers)

    def run() -> tuple:
        kept = Factorization.opened(warm.factored, algebra)
        limits = allowed, budget, iterations or _UNLIMITED
        end, (factored, spent) = kernel(
            lambda: _search(program, algebra, starts, multipliers, kept, *limits)
        )
        model, users = factored.model, slice(program.own_rows, None)
        norms = model.row_lengths[users] / jnp.sqrt(model.energy)
        found = end, spent, _estimate(end, model, program), norms
        return *map_floats(lambda a: a.astype(program.dtype), found), factored.stored(program)

    (verdict, y, steps), spent, estimate, norms, factored = in_float64(run)
    own, users = jnp.split(y, [program.own_rows])
    found = verdict._replace(z=program.x_of(verdict.z))
    x, dual, info = as_solution(program, found, users, norms, steps)
    has_failed = (verdict.violation > 0) & (spent < (iterations or _UNLIMITED))
    is_spoiled = has_run_away(verdict, starts[0], has_failed) & (budget >= LEAST_BUDGET)
    warm = WarmStart(factored, own, warm.origin, is_spoiled)
    return Answer(x, dual, warm, verdict, info.replace(iterations=spent), estimate)


def _search(
    program: Formulation,
    algebra: Algebra,
    starts: tuple[jax.Array, jax.Array],
    multipliers: jax.Array,
    kept: Factorization,
    tolerance: Scalar,
    budget: int,
    iterations: int,
) -> tuple[Attempt, _Work]:
    z, origin, y, tolerance = (jnp.float64(a) for a in (*starts, multipliers, tolerance))
    task = Task.of(program, algebra, origin, tolerance, iterations)
    none = jnp.zeros_like(kept.fingerprint)
    fingerprint = task.evaluator.fingerprint() if task.evaluator.is_quadratic else none

    def attempt(work: _Work, allowance: Allowance) -> tuple[Attempt, _Work]:
        start = select(allowance.is_cold, (origin, jnp.zeros_like(y)), (z, y))
        search = Search.start(task, *start, allowance.spent, work.iterations)
        search = search._replace(outdated=jnp.any(work.factored.fingerprint != fingerprint))
        search, factored = iterate(task, allowance, search, work.factored)
        verdict, is_cut_short = search.verdict, search.iterations >= iterations
        # A conflict may show before the point of least violation is reached.
        is_early = is_cut_short & verdict.says(Status.INFEASIBLE)
        status = jnp.where(is_early, jnp.int32(Status.NOT_CONVERGED), verdict.status)
        # Multipliers at their caps measure the caps, and would spoil the next round's start.
        # A conflict that `within` allows is OK, and leaves the other rows their prices.
        in_conflict = task.yielded(search.y, search.caps).any() & ~is_cut_short
        is_void = ~verdict.says(Status.OK) | search.caps.have_set(search.y, task.rows)
        y_end = jnp.where(in_conflict & is_void, 0, search.y)
        end = Attempt(verdict._replace(status=status), y_end, search.steps)
        serves = (_is_exact(search.verdict) | is_cut_short) & ~search.damping.any()
        factored = factored.replace(fingerprint=jnp.where(serves, fingerprint, none))
        return end, _Work(factored, search.iterations)

    def has_time(work: _Work) -> jax.Array:
        return work.iterations < iterations

    is_warm = jnp.any(z != origin) | y.any() | kept.fingerprint.any()
    nothing = Attempt(Verdict.undefined(starts[0]), y, jnp.int32(0))
    work, is_affine = _Work(kept, jnp.int32(0)), task.evaluator.is_affine
    return recovered(attempt, work, nothing, is_warm, is_affine, budget, has_time)


def _is_exact(verdict: Verdict) -> jax.Array:
    return verdict.says(Status.OK) | verdict.says(Status.INFEASIBLE)


def _estimate(end: Attempt, model: Model, program: Formulation) -> Estimate:
    """The point of least violation in an impossible round says nothing of a trend."""
    of_g = end.y[: program.own_rows] @ model.matrix.first(program.own_rows)
    x, subgradient, lengths = map(program.x_of, (end.verdict.z, of_g, model.lengths))
    longest = jnp.max(lengths)
    scale = jnp.maximum(lengths / longest, float(jnp.finfo(program.dtype).tiny) ** WIDEST)
    step = longest / model.energy * longest
    is_exact, trusted = _is_exact(end.verdict), ~end.verdict.says(Status.INFEASIBLE)
    return Estimate(x, is_exact, trusted, jnp.zeros_like(x), subgradient, scale, step, jnp.ones(()))
