"""The loop of one round: evaluate, keep the model true, test, and solve for the next step."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from tvjax._core.kernels import in_one_kernel, when
from tvjax._core.points import divide, select
from tvjax.solvers.rows import Rows
from tvjax.solvers.sqp import qp
from tvjax.solvers.sqp.caps import Caps
from tvjax.solvers.sqp.evaluation import Evaluation, Evaluator
from tvjax.solvers.sqp.line_search import Line
from tvjax.solvers.sqp.memory import Factored
from tvjax.solvers.sqp.model import Model
from tvjax.solvers.sqp.optimality import Optimality
from tvjax.solvers.sqp.runaway import Origin
from tvjax.solvers.sqp.working_set import WorkingSet
from tvjax.solvers.stop_rule import default_tolerance
from tvjax.status import Status

_SLOW = 1e-2
"""A step that leaves more than this share of the residual calls for a new model."""
_RELIEF, _LEAST_RELIEF = 1e-2, 1e-4
"""If added curvature is what slows the steps, it is cut by the first, down to the second in all."""
_PATIENCE = 6
"""The negligible steps after which round-off is taken to be all that is left."""
_MOST_FAILURES = 15
"""This many rejected trials have cut a step by more than 1e30."""
_GOING = -1


class Outcome(NamedTuple):
    """The end of a round.

    Attributes:
        z: The last accepted point.
        y: Its multipliers.
        holds: The rows that those hold at a limit.
        in_conflict: Whether the multiplier of a hard row reached its cap.
        value: F, with the prices of soft rows.
        violation: That of the user's worst hard row.
        steps: The gradients taken.
    """

    z: jax.Array
    y: jax.Array
    holds: jax.Array
    in_conflict: jax.Array
    value: jax.Array
    violation: jax.Array
    residual: jax.Array
    steps: jax.Array
    status: jax.Array


class _Search(NamedTuple):
    """The state of the loop.

    Attributes:
        at: The last accepted point.
        y: The multipliers of the last step.
        trial: The point to evaluate next.
        outdated: Whether the next accepted point gets a new model, whatever the probe says.
        idle: The negligible steps so far.
    """

    at: Evaluation
    y: jax.Array
    optimality: Optimality
    line: Line
    trial: jax.Array
    caps: Caps
    origin: Origin
    outdated: jax.Array
    relief: jax.Array
    damping: jax.Array
    idle: jax.Array
    steps: jax.Array
    status: jax.Array


class Iteration:
    """One round's search from the feasible point `start`. It runs inside `in_float64`."""

    def __init__(
        self, evaluator: Evaluator, start: jax.Array, tolerance: jax.Array, budget: int
    ) -> None:
        self.evaluator, self.start, self.tolerance, self.budget = (
            evaluator,
            start,
            tolerance,
            budget,
        )
        self.rows = rows = evaluator.rows(start)
        self.is_users = jnp.arange(len(rows.value)) >= evaluator.program.own_rows
        self.is_impossible = (rows.lower > rows.upper) | (rows.violation == jnp.inf)
        # Between limits that cross, every value has the same violation.
        ends = jnp.minimum(rows.lower, rows.upper), jnp.maximum(rows.lower, rows.upper)
        self.ends = [
            jnp.where(jnp.isinf(e), sign * jnp.inf, e)
            for sign, e in zip((-1, 1), ends, strict=True)
        ]

    def run(self, factored: Factored, y: jax.Array) -> tuple[Outcome, Factored]:
        """Search from these multipliers, with this model for as long as it serves."""
        z, zero, no = self.start, jnp.zeros(()), jnp.asarray(False)
        y = qp.Limits(*self.ends, self.rows.price).admissible(jnp.where(jnp.isfinite(y), y, 0))
        first = _Search(
            at=Evaluation(z, zero + jnp.nan, z, self.rows.value),
            y=y,
            optimality=Optimality(z, y, z, z, zero + jnp.inf),
            line=Line(z, z, no, zero + 1, jnp.int32(0), no),
            trial=z,
            caps=Caps(jnp.ones_like(y), zero),
            origin=Origin(zero, zero, z, z),
            outdated=no,
            relief=zero + 1,
            damping=zero,
            idle=jnp.int32(0),
            steps=jnp.int32(0),
            status=jnp.where(
                jnp.all(self.rows.is_defined), jnp.int32(_GOING), _code(Status.NONFINITE)
            ),
        )
        last, factored = jax.lax.while_loop(
            lambda pair: pair[0].status == _GOING,
            lambda pair: self._iterate(*pair),
            (first, factored),
        )
        rows, limits = self._rows_at(last.at), self._limits(last.caps)
        outcome = Outcome(
            z=last.at.z,
            y=last.y,
            holds=limits.holds(last.y),
            in_conflict=jnp.any(self._capped(last.y, limits)),
            value=last.at.loss + rows.charge,
            violation=jnp.max(jnp.where(self.is_users & rows.is_hard, rows.violation, 0)),
            residual=last.optimality.residual,
            steps=last.steps,
            status=last.status,
        )
        # A model from far out has lengths that suit no later round.
        is_built = factored.is_built & (last.status != _code(Status.UNBOUNDED))
        return outcome, factored.replace(is_built=is_built)

    def _iterate(self, search: _Search, factored: Factored) -> tuple[_Search, Factored]:
        """Evaluate the trial. Go on from it with a model that is true there, or else back off."""
        evaluator, first, y = self.evaluator, search.steps == 0, search.y
        new = evaluator.at(evaluator.restore(search.trial))
        if evaluator.is_quadratic:
            accepted = new.is_finite
            serves = when(first, lambda _: factored.serves(evaluator, new.z, y), ~first)
        else:
            accepted, search = in_one_kernel(lambda: self._judge(search, new, factored.model))
            serves = factored.serves(evaluator, new.z, y)

        def build(_: Factored) -> Factored:
            rows = self._rows_at(new)
            return Factored.build(evaluator, new, rows, y, search.relief, search.damping)

        current = when(accepted & (search.outdated | ~serves), build, factored)
        after, rows = in_one_kernel(lambda: self._proceed(search, new, accepted, current))
        return after, current.replace(rows=rows)

    def _judge(self, search: _Search, new: Evaluation, model: Model) -> tuple[jax.Array, _Search]:
        """Whether the trial is accepted, and the search with its damping or its line revised."""
        limits, eps = self._limits(search.caps), self.evaluator.eps
        accepted, shorter = search.line.judge(
            search.at, new, search.y, model, limits, search.optimality, eps
        )
        accepted = jnp.where(search.steps == 0, new.is_finite, accepted)
        damping = jnp.where(
            accepted, search.line.damping_after(search.damping, model), search.damping
        )
        return accepted, search._replace(
            line=select(accepted, search.line, shorter),
            damping=damping,
            outdated=search.outdated | (damping != search.damping),
        )

    def _proceed(
        self, search: _Search, new: Evaluation, accepted: jax.Array, factored: Factored
    ) -> tuple[_Search, WorkingSet]:
        """Test an accepted point, and find the next trial unless the round is over."""
        search = when(accepted, lambda search: self._accept(search, new, factored.model), search)
        steps, line = search.steps + 1, search.line
        hopeless = (steps >= self.budget) | (search.idle >= _PATIENCE)
        hopeless |= ~accepted & (self.evaluator.is_quadratic | (line.failures >= _MOST_FAILURES))
        status = jnp.where(hopeless, _code(Status.NOT_CONVERGED), _GOING)
        status = jnp.where((steps == 1) & ~accepted, _code(Status.NONFINITE), status)
        status = jnp.where(search.status == _GOING, status, search.status)
        search = search._replace(
            steps=steps, status=status, trial=search.at.z + line.share * line.d
        )
        return when(
            accepted & (status == _GOING),
            lambda pair: self._plan(*pair, factored.model),
            (search, factored.rows),
        )

    def _accept(self, search: _Search, new: Evaluation, model: Model) -> _Search:
        """Move to `new`, and see whether the round is over."""
        first, line, y, eps = search.steps == 0, search.line, search.y, self.evaluator.eps
        rows = self._rows_at(new)
        caps = search.caps.revised(first, model, new.gradient, rows)
        limits = self._limits(caps)
        optimality = Optimality.at(new, y, model, limits, rows.leaf_size, self.start, eps)
        origin = search.origin.revised(first, new, rows, line, model)

        negligible = ~first & jnp.all(jnp.abs(line.d) <= eps**0.4 * optimality.sizes)
        # A step that only the added curvature stopped has not arrived anywhere.
        arrived = ~first & (~line.held | negligible | _is_flat(optimality, new, self.tolerance))
        optimal = arrived & (optimality.residual <= self.tolerance)
        violated = rows.is_hard & (rows.violation > self.tolerance * optimality.row_sizes)
        feasible, capped = ~jnp.any(violated), self._capped(y, limits)
        explained = jnp.all(~violated | capped | self.is_impossible)
        runs_away = origin.is_left_behind(new, rows, line, model, optimality, eps)
        status = jnp.where(~first & feasible & runs_away, _code(Status.UNBOUNDED), _GOING)
        status = jnp.where(optimal & feasible & ~jnp.any(capped), _code(Status.OK), status)
        status = jnp.where(optimal & ~feasible & explained, _code(Status.INFEASIBLE), status)

        slow = optimality.residual > _SLOW * search.optimality.residual
        relieved = slow & line.held & (search.damping == 0)
        # A conflict that has gone leaves multipliers that would hide every other term.
        cleared = feasible & jnp.any(capped)
        return search._replace(
            at=new,
            y=jnp.where(cleared, 0, y),
            optimality=optimality._replace(
                stationarity=jnp.where(cleared, new.gradient, optimality.stationarity)
            ),
            caps=caps,
            origin=origin,
            outdated=slow,
            relief=jnp.maximum(jnp.where(relieved, _RELIEF, 1) * search.relief, _LEAST_RELIEF),
            idle=search.idle + negligible,
            status=status,
        )

    def _plan(self, search: _Search, rows: WorkingSet, model: Model) -> tuple[_Search, WorkingSet]:
        """Solve the quadratic program for the next step."""
        at, optimality = search.at, search.optimality
        limits, program = self._limits(search.caps), self.evaluator.program
        # A loose tolerance saves steps, and should not make each of them inexact.
        tolerance = jnp.minimum(self.tolerance, default_tolerance(jnp.zeros((), program.dtype)))
        step, solved = qp.solve(
            model,
            rows,
            limits,
            at.value,
            search.y,
            optimality.stationarity,
            tolerance / 10,
            optimality.row_sizes,
            self.evaluator.eps,
        )
        solved &= jnp.isfinite(jnp.sum(step.d) + jnp.sum(step.y))
        d = jnp.where(solved, step.d, 0)
        holds = solved & step.rows.members & limits.holds(step.y)
        return search._replace(
            y=jnp.where(solved, step.y, search.y),
            line=Line.along(d, model),
            trial=program.snapped(at.z + d, holds, limits.target(step.value, step.y)),
            outdated=search.outdated | ~solved,
        ), step.rows

    def _rows_at(self, at: Evaluation) -> Rows:
        return self.rows._replace(value=at.value)

    def _limits(self, caps: Caps) -> qp.Limits:
        """The rows of g are never given up, and the user's hard rows only for each other."""
        soft_or_own = ~(self.rows.is_hard & self.is_users)
        return qp.Limits(*self.ends, jnp.where(soft_or_own, self.rows.price, caps.values))

    def _capped(self, y: jax.Array, limits: qp.Limits) -> jax.Array:
        return self.rows.is_hard & (jnp.abs(y) >= limits.cap)


def _is_flat(optimality: Optimality, at: Evaluation, tolerance: jax.Array) -> jax.Array:
    """Whether the multipliers balance the gradient itself, and not just to the size of its terms."""
    return jnp.max(divide(jnp.abs(optimality.stationarity), jnp.abs(at.gradient))) <= tolerance


def _code(status: Status) -> jax.Array:
    return jnp.int32(status)
