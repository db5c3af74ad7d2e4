"""The loop of a search: evaluate a trial, build a model if need be, and solve for a step."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from tvjax._core.loops import when
from tvjax.program.evaluation import Evaluation
from tvjax.solvers.recovery import Allowance
from tvjax.solvers.sqp.memory import Factorization
from tvjax.solvers.sqp.model import Model
from tvjax.solvers.sqp.search import Search
from tvjax.solvers.sqp.subproblem import WorkingSet
from tvjax.solvers.sqp.task import Task

_MOST_FAILURES = 15
"""This many rejected trials have cut a step by more than 1e30."""


class _Trial(NamedTuple):
    """An evaluated trial.

    Attributes:
        pending: Whether the search has yet to go on from it.
        needs_model: Whether that must wait for a new model.
    """

    at: Evaluation
    accepted: jax.Array
    pending: jax.Array
    needs_model: jax.Array


class _Carry(NamedTuple):
    search: Search
    trial: _Trial
    rows: WorkingSet


def iterate(
    task: Task, allowance: Allowance, search: Search, factored: Factorization
) -> tuple[Search, Factorization]:
    """Search until the check gives a status, or no step is left. This runs inside `in_float64`.

    The inner loop does all that needs no factorization, and so only reads the model.
    """

    def with_one_model(outer: tuple[Search, _Trial, Factorization]) -> tuple:
        search, trial, old = outer

        def build(old: Factorization) -> Factorization:
            at, rows = trial.at, task.rows_at(trial.at)
            return old.rebuilt(
                task.algebra, task.evaluator, at, rows, search.y, search.relief, search.damping
            )

        factored = when(trial.needs_model, build, old)
        search = search._replace(iterations=search.iterations + trial.needs_model)

        def look(pair: tuple[Search, _Trial]) -> tuple[Search, _Trial]:
            return _evaluate(task, pair[0], factored.model)

        def proceed(carry: _Carry) -> _Carry:
            return _proceed(task, allowance, carry, factored.model)

        def step(carry: _Carry) -> _Carry:
            search, trial = when(~carry.trial.pending, look, (carry.search, carry.trial))
            return when(~trial.needs_model, proceed, _Carry(search, trial, carry.rows))

        start = _Carry(search, trial._replace(needs_model=jnp.asarray(False)), factored.rows)
        last = jax.lax.while_loop(
            lambda carry: ~carry.search.is_over & ~carry.trial.needs_model, step, start
        )
        return last.search, last.trial, factored.replace(rows=last.rows)

    trial = _Trial(search.at, *[jnp.asarray(False)] * 3)
    search, _, factored = jax.lax.while_loop(
        lambda outer: ~outer[0].is_over, with_one_model, (search, trial, factored)
    )
    return search, factored


def _evaluate(task: Task, search: Search, model: Model) -> tuple[Search, _Trial]:
    """Evaluate the next trial, and judge it."""
    new = task.evaluator.at(task.evaluator.restore(search.trial))
    if task.evaluator.is_quadratic:  # Then the model is exact, and a full step is always right.
        accepted, outdated = new.is_finite, search.outdated
    else:
        (accepted, search), outdated = search.judged(task, new, model), jnp.asarray(True)
    accepted &= task.rows_at(new).is_defined.all()
    needs_model = accepted & outdated & (search.iterations < task.iterations)
    return search, _Trial(new, accepted, jnp.asarray(True), needs_model)


def _proceed(task: Task, allowance: Allowance, carry: _Carry, model: Model) -> _Carry:
    """Go on from an accepted trial, or shorten the step to a rejected one."""
    search, trial, line = carry.search, carry.trial, carry.search.line
    steps = search.steps + 1
    is_stuck = task.evaluator.is_quadratic | (line.failures >= _MOST_FAILURES)
    search = search._replace(
        steps=steps,
        trial=search.at.z + line.share * line.d,
        is_over=~trial.accepted & (is_stuck | (search.accepted == 0)),
    )
    # If no later point may be accepted, the first is the answer.
    needs_verdict = (steps >= allowance.budget) | (not task.evaluator.is_quadratic)
    search, rows = when(
        trial.accepted,
        lambda pair: pair[0].moved_to(task, trial.at, model, pair[1], needs_verdict),
        (search, carry.rows),
    )
    # A feasible point below the origin has made headway, though its residual may not show it.
    verdict = search.verdict
    matters = (steps >= allowance.review) & (verdict.violation == 0)
    is_ahead = when(matters, lambda _: verdict.value < task.value_at_origin(), jnp.asarray(False))
    is_over = search.is_over | allowance.is_over(steps, jnp.where(is_ahead, 0, verdict.residual))
    is_over |= (search.iterations >= task.iterations) & (search.accepted > 1)
    trial = trial._replace(pending=jnp.asarray(False))
    return _Carry(search._replace(is_over=is_over), trial, rows)
