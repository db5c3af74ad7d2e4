"""The loop of one round: evaluate, keep the model true, test, and solve for the next step."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from tvjax._core.points import Tree, divide, select
from tvjax.solvers.rows import Rows
from tvjax.solvers.secant import ROUND_OFF
from tvjax.solvers.sqp import qp
from tvjax.solvers.sqp.caps import Caps
from tvjax.solvers.sqp.evaluation import Evaluation, Evaluator
from tvjax.solvers.sqp.line_search import Line
from tvjax.solvers.sqp.memory import Factored
from tvjax.solvers.sqp.optimality import Optimality
from tvjax.solvers.sqp.runaway import Origin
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

    factored: Factored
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
            factored=factored,
            at=Evaluation(z, zero + jnp.nan, z, self.rows.value),
            y=y,
            optimality=Optimality(z, y, z, z, zero + jnp.inf),
            line=Line(z, z, no, zero + 1, jnp.int32(0), no),
            trial=z,
            caps=Caps(jnp.ones_like(y), zero),
            origin=Origin(zero, zero, z),
            outdated=no,
            relief=zero + 1,
            damping=zero,
            idle=jnp.int32(0),
            steps=jnp.int32(0),
            status=jnp.where(
                jnp.all(self.rows.is_defined), jnp.int32(_GOING), _code(Status.NONFINITE)
            ),
        )
        last = jax.lax.while_loop(lambda search: search.status == _GOING, self._iterate, first)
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
        is_built = last.factored.is_built & (last.status != _code(Status.UNBOUNDED))
        return outcome, last.factored.replace(is_built=is_built)

    def _iterate(self, search: _Search) -> _Search:
        """Evaluate the trial. Go on from it, or else try a shorter step."""
        new, first = self.evaluator.at(self.evaluator.restore(search.trial)), search.steps == 0
        model, limits = search.factored.model, self._limits(search.caps)
        accepted, shorter = search.line.judge(
            search.at, new, search.y, model, limits, search.optimality, self.evaluator.eps
        )
        accepted = jnp.where(first, new.is_finite, accepted)
        search = search._replace(steps=search.steps + 1)
        search = _when(accepted, lambda search: self._accept(search, new), search)

        hopeless = (search.steps >= self.budget) | (search.idle >= _PATIENCE)
        hopeless |= ~accepted & (shorter.failures >= _MOST_FAILURES)
        status = jnp.where(hopeless, _code(Status.NOT_CONVERGED), _GOING)
        status = jnp.where(first & ~accepted, _code(Status.NONFINITE), status)
        search = search._replace(
            status=jnp.where(search.status == _GOING, status, search.status),
            line=select(accepted, search.line, shorter),
            trial=search.at.z + shorter.share * shorter.d,
        )
        return _when(accepted & (search.status == _GOING), self._plan, search)

    def _accept(self, search: _Search, new: Evaluation) -> _Search:
        """Move to `new`, with a model that is true there, and see whether the round is over."""
        evaluator, first, line = self.evaluator, search.steps == 1, search.line
        rows, y = self._rows_at(new), search.y
        damping = line.damping_after(search.damping, search.factored.model)
        outdated = search.outdated | (damping != search.damping)
        outdated |= ~search.factored.serves(evaluator, new.z, y)
        factored = _when(
            outdated,
            lambda _: Factored.build(evaluator, new, rows, y, search.relief, damping),
            search.factored,
        )
        model = factored.model
        caps = search.caps.revised(first, model, new.gradient, rows)
        limits = self._limits(caps)
        optimality = Optimality.at(new, y, model, limits, rows.leaf_size, self.start, evaluator.eps)
        origin = select(first, Origin.at(new, rows, model), search.origin)

        negligible = jnp.all(jnp.abs(line.d) <= evaluator.eps**0.4 * optimality.sizes)
        # A step that only the added curvature stopped has not arrived anywhere.
        arrived = ~first & (~line.held | negligible | _is_flat(optimality, new, self.tolerance))
        violated = rows.is_hard & (rows.violation > self.tolerance * optimality.row_sizes)
        violated |= rows.is_hard & (rows.violation == jnp.inf)
        feasible, capped = ~jnp.any(violated), self._capped(y, limits)
        explained = jnp.all(
            ~violated | capped | (rows.lower > rows.upper) | (rows.violation == jnp.inf)
        )
        optimal = arrived & (optimality.residual <= self.tolerance)
        runs_away = origin.is_left_behind(new, rows, line, model, optimality, evaluator.eps)
        status = jnp.where(~first & feasible & runs_away, _code(Status.UNBOUNDED), _GOING)
        status = jnp.where(optimal & feasible & ~jnp.any(capped), _code(Status.OK), status)
        status = jnp.where(optimal & ~feasible & explained, _code(Status.INFEASIBLE), status)

        slow = optimality.residual > _SLOW * search.optimality.residual
        relieved = slow & line.held & (damping == 0)
        # A conflict that has gone leaves multipliers that would hide every other term.
        cleared = feasible & jnp.any(capped)
        return search._replace(
            factored=factored,
            at=new,
            y=jnp.where(cleared, 0, y),
            optimality=optimality._replace(
                stationarity=jnp.where(cleared, new.gradient, optimality.stationarity)
            ),
            caps=caps,
            origin=origin,
            outdated=slow,
            relief=jnp.maximum(jnp.where(relieved, _RELIEF, 1) * search.relief, _LEAST_RELIEF),
            damping=damping,
            idle=search.idle + (~first & negligible),
            status=status,
        )

    def _plan(self, search: _Search) -> _Search:
        """Solve the quadratic program for the next step."""
        at, model, optimality = search.at, search.factored.model, search.optimality
        limits, program = self._limits(search.caps), self.evaluator.program
        # A loose tolerance saves steps, and should not make each of them inexact.
        tolerance = jnp.minimum(self.tolerance, default_tolerance(jnp.zeros((), program.dtype)))
        step, solved = qp.solve(
            model,
            search.factored.rows,
            limits,
            at.value,
            search.y,
            optimality.stationarity,
            tolerance=tolerance / 10 * optimality.row_sizes,
            noise=ROUND_OFF * self.evaluator.eps * optimality.row_sizes,
        )
        solved &= jnp.isfinite(jnp.sum(step.d) + jnp.sum(step.y))
        d = jnp.where(solved, step.d, 0)
        holds = solved & step.rows.members & limits.holds(step.y)
        return search._replace(
            factored=search.factored.replace(rows=step.rows),
            y=jnp.where(solved, step.y, search.y),
            line=Line.along(d, model),
            trial=program.snapped(at.z + d, holds, limits.target(step.value, step.y)),
            outdated=search.outdated | ~solved,
        )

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


def _when(condition: jax.Array, change: Callable[[Tree], Tree], tree: Tree) -> Tree:
    """`change(tree)` if the condition holds. Unlike `cond`, it copies nothing if not."""
    return jax.lax.while_loop(
        lambda carry: carry[0],
        lambda carry: (jnp.asarray(False), change(carry[1])),
        (condition, tree),
    )[1]
