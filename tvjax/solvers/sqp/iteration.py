"""The loop of one round: evaluate a trial, keep the model true, test, and solve for a step."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from tvjax._core.loops import when
from tvjax.solvers.quasi_newton.stop_rule import default_tolerance
from tvjax.solvers.sqp import qp
from tvjax.solvers.sqp.evaluation import Evaluation, Evaluator
from tvjax.solvers.sqp.line_search import Line
from tvjax.solvers.sqp.memory import Factored
from tvjax.solvers.sqp.model import Model
from tvjax.solvers.sqp.search import GOING, Search
from tvjax.solvers.sqp.task import Task
from tvjax.solvers.sqp.working_set import WorkingSet
from tvjax.status import Status

_PATIENCE = 6
"""The negligible steps after which round-off is taken to be all that is left."""
_MOST_FAILURES = 15
"""This many rejected trials have cut a step by more than 1e30."""


class Trial(NamedTuple):
    """An evaluated trial.

    Attributes:
        served: Whether the model that led to it is true there too.
        pending: Whether the search has yet to go on from it.
        needs_model: Whether that must wait for a new model.
    """

    at: Evaluation
    accepted: jax.Array
    served: jax.Array
    pending: jax.Array
    needs_model: jax.Array


class _Carry(NamedTuple):
    search: Search
    trial: Trial
    rows: WorkingSet


def iterate(
    evaluator: Evaluator, task: Task, budget: int, search: Search, factored: Factored
) -> tuple[Search, Factored]:
    """Search until there is a status. This runs inside `in_float64`.

    The inner loop does all that needs no factorization, so that XLA can make it one kernel.
    """

    def with_one_model(outer: tuple[Search, Trial, Factored]) -> tuple[Search, Trial, Factored]:
        search, trial, old = outer

        def build(_: Factored) -> Factored:
            rows = task.rows_at(trial.at)
            return Factored.build(
                evaluator, trial.at, rows, search.y, search.relief, search.damping
            )

        factored = when(trial.needs_model, build, old)

        def look(pair: tuple[Search, Trial]) -> tuple[Search, Trial]:
            return _evaluate(evaluator, task, pair[0], factored)

        def proceed(carry: _Carry) -> _Carry:
            return _proceed(evaluator, task, budget, carry, factored.model)

        def step(carry: _Carry) -> _Carry:
            search, trial = when(~carry.trial.pending, look, (carry.search, carry.trial))
            return when(~trial.needs_model, proceed, _Carry(search, trial, carry.rows))

        start = _Carry(search, trial._replace(needs_model=jnp.asarray(False)), factored.rows)
        last = jax.lax.while_loop(
            lambda carry: (carry.search.status == GOING) & ~carry.trial.needs_model, step, start
        )
        return last.search, last.trial, factored.replace(rows=last.rows)

    trial = Trial(search.at, *[jnp.asarray(False)] * 4)
    search, _, factored = jax.lax.while_loop(
        lambda outer: outer[0].status == GOING, with_one_model, (search, trial, factored)
    )
    return search, factored


def _evaluate(
    evaluator: Evaluator, task: Task, search: Search, factored: Factored
) -> tuple[Search, Trial]:
    """Evaluate the next trial, judge it, and see whether the model serves there."""
    new, first, y = evaluator.at(evaluator.restore(search.trial)), search.steps == 0, search.y
    if evaluator.is_quadratic:  # Then a full step is always right, and one probe a round enough.
        accepted = new.is_finite
        serves = when(first, lambda _: factored.serves(evaluator, new.z, y), ~first)
    else:
        accepted, search = search.judged(task, new, factored.model)
        serves = factored.serves(evaluator, new.z, y)
    return search, Trial(
        new, accepted, serves, jnp.asarray(True), accepted & (search.outdated | ~serves)
    )


def _proceed(evaluator: Evaluator, task: Task, budget: int, carry: _Carry, model: Model) -> _Carry:
    """Test an accepted trial and solve for the next step, or shorten the step to a rejected one."""
    trial, accepted = carry.trial, carry.trial.accepted
    search = when(accepted, lambda s: s.moved_to(task, trial.at, model, trial.served), carry.search)
    steps, line = search.steps + 1, search.line
    stuck = ~accepted & (evaluator.is_quadratic | (line.failures >= _MOST_FAILURES))
    search = search.ended_if(
        ((steps == 1) & ~accepted, Status.NONFINITE),
        ((steps >= budget) | (search.idle >= _PATIENCE) | stuck, Status.NOT_CONVERGED),
    )._replace(steps=steps, trial=search.at.z + line.share * line.d)
    search, rows = when(
        accepted & (search.status == GOING),
        lambda pair: _plan(evaluator, task, *pair, model),
        (search, carry.rows),
    )
    return _Carry(search, trial._replace(pending=jnp.asarray(False)), rows)


def _plan(
    evaluator: Evaluator, task: Task, search: Search, rows: WorkingSet, model: Model
) -> tuple[Search, WorkingSet]:
    """Solve the quadratic program for the next step."""
    at, limits, program = search.at, task.limits(search.caps), evaluator.program
    # A loose tolerance saves steps, and should not make each of them inexact.
    tolerance = jnp.minimum(task.tolerance, default_tolerance(jnp.zeros((), program.dtype))) / 10
    # A row of g that is left unmet is met by a projection, which would undo part of the step.
    allowed = jnp.where(task.may_yield & (search.y == 0), tolerance, task.eps)
    sizes = search.optimality.row_sizes
    precision = qp.Precision(sizes, allowed * sizes, tolerance * sizes, task.eps)
    step, solved = qp.solve(
        model, rows, limits, at.value, search.y, search.optimality.stationarity, precision
    )
    solved &= jnp.isfinite(jnp.sum(step.d) + jnp.sum(step.y))
    holds = solved & limits.holds(step.y) & (step.excused == 0)
    end = at.z + jnp.where(solved, step.d, 0)
    trial = program.snapped(end, holds, limits.target(step.value, step.y))
    return search._replace(
        y=jnp.where(solved, step.y, search.y),
        excused=step.excused,
        line=Line.along(trial - at.z, model),
        trial=trial,
        outdated=search.outdated | ~solved,
    ), step.rows
