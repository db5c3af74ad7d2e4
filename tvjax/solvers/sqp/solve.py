"""Solve one round's program, at the caller's precision and with derivatives."""

from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.memory import WorkingMemory
from tvjax._core.points import Point, Scalar, flatten, map_floats
from tvjax._core.tracing.derivatives import with_derivative_of
from tvjax._core.tracing.kernels import fused
from tvjax._core.tracing.precision import in_float64, packed, unpacked
from tvjax._core.types import PyTree
from tvjax.prediction.predictor import Estimate
from tvjax.program.formulation import Formulation
from tvjax.solvers.quasi_newton.scaling import WIDEST
from tvjax.solvers.quasi_newton.stop_rule import tolerance_or_default
from tvjax.solvers.sqp.evaluation import Evaluator
from tvjax.solvers.sqp.iteration import iterate
from tvjax.solvers.sqp.memory import Factored
from tvjax.solvers.sqp.model import Model
from tvjax.solvers.sqp.search import Search
from tvjax.solvers.sqp.sensitivity import as_solution
from tvjax.solvers.sqp.task import Task
from tvjax.status import Info, Status


class WarmStart(WorkingMemory):
    """What a round passes to the next, besides x and the user's multipliers.

    Attributes:
        factored: The model and its working set, which are `packed` unless x is in float64.
        multipliers: Those of the rows that describe g.
    """

    factored: Factored
    multipliers: jax.Array

    version: ClassVar[int] = 1

    @classmethod
    def cold(cls, program: Formulation) -> Self:
        factored = in_float64(
            lambda: _stored(Factored.blank(program.size, program.row_count), program)
        )
        return cls(factored, jnp.zeros(program.own_rows, program.dtype))

    def suits(self, program: Formulation) -> bool:
        rows = self.factored.rows
        sizes = len(rows.row_in), len(rows.slot_of), len(self.multipliers)
        return sizes == (program.size, program.row_count, program.own_rows)


class Answer(NamedTuple):
    """A round's solution and the user's multipliers, in their own trees.

    Attributes:
        estimate: The solution as a predictor needs it.
    """

    x: Point
    dual: PyTree
    warm: WarmStart
    status: jax.Array
    info: Info
    estimate: Estimate


def solve(
    program: Formulation,
    x: Point,
    dual: PyTree,
    warm: WarmStart,
    tolerance: Scalar | None,
    budget: int,
) -> Answer:
    """Solve a program from a feasible x, with at most `budget` gradients."""
    start, evaluator = program.lift(flatten(x)), Evaluator(program)
    multipliers = jnp.concatenate([warm.multipliers, program.constraints.flatten(dual)])
    allowed = tolerance_or_default(tolerance, start)

    def run() -> tuple[_Outcome, Factored]:
        z, y, bound = (jnp.asarray(a, jnp.float64) for a in (start, multipliers, allowed))
        task = Task.of(evaluator, z, bound)
        first = Search.start(task, y)
        kept = unpacked(warm.factored)
        search, factored = fused(lambda: iterate(evaluator, task, budget, first, kept))
        outcome = _Outcome.of(task, search, factored.model, program)
        # A model from far out has lengths that suit no later round.
        is_built = factored.is_built & (search.status != int(Status.UNBOUNDED))
        return outcome, _stored(factored.replace(is_built=is_built), program)

    found, factored = in_float64(run)
    z, y = as_solution(program, found.z, found.y, found.holds, found.lengths)
    # Multipliers at their caps measure the caps, and would spoil the next round's start.
    own, users = jnp.split(jnp.where(found.in_conflict, 0, y), [program.own_rows])
    value = with_derivative_of(lambda: program.loss(z) + program.rows(z).charge, found.info.value)
    return Answer(
        program.unflatten(program.x_of(z)),
        program.constraints.unflatten(users),
        WarmStart(factored, jax.lax.stop_gradient(own)),
        found.status,
        found.info.replace(value=value),
        jax.lax.stop_gradient(found.estimate),
    )


class _Outcome(NamedTuple):
    """The end of a search, at the caller's precision.

    Attributes:
        holds: The rows that the multipliers y hold at a limit.
        in_conflict: Whether the multiplier of a hard row reached its cap.
        lengths: A typical size for each unknown.
        estimate: The solution as a predictor needs it.
    """

    z: jax.Array
    y: jax.Array
    holds: jax.Array
    in_conflict: jax.Array
    lengths: jax.Array
    estimate: Estimate
    status: jax.Array
    info: Info

    @classmethod
    def of(cls, task: Task, search: Search, model: Model, program: Formulation) -> Self:
        at, y, rows = search.at, search.y, task.rows_at(search.at)
        info = Info(
            steps=search.steps,
            residual=search.optimality.residual,
            value=at.loss + rows.charge,
            violation=jnp.max(jnp.where(task.may_yield, rows.violation, 0)),
            converged=search.status == int(Status.OK),
        )
        holds, yielded = task.limits(search.caps).holds(y), task.yielded(y, search.caps)
        in_conflict = jnp.any(yielded)
        estimate = _estimate(search, model, program, in_conflict)
        outcome = cls(at.z, y, holds, in_conflict, model.lengths, estimate, search.status, info)
        return map_floats(lambda leaf: leaf.astype(program.dtype), outcome)


def _estimate(search: Search, model: Model, program: Formulation, conflict: jax.Array) -> Estimate:
    """The point of least violation in an impossible round says nothing of a trend."""
    own = slice(program.own_rows)
    subgradient = jnp.where(conflict, 0, search.y[own] @ model.matrix[own])
    x, subgradient, lengths = map(program.x_of, (search.at.z, subgradient, model.lengths))
    longest = jnp.max(lengths)
    scale = jnp.maximum(lengths / longest, float(jnp.finfo(program.dtype).tiny) ** WIDEST)
    step = longest / model.energy * longest
    is_exact = search.status != int(Status.NOT_CONVERGED)
    return Estimate(
        x, is_exact, is_exact, ~conflict, jnp.zeros_like(x), subgradient, scale, step, jnp.ones(())
    )


def _stored(factored: Factored, program: Formulation) -> Factored:
    return factored if program.dtype == np.float64 else packed(factored)
