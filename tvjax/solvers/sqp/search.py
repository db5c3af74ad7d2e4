"""The state of a round's search, and what each evaluated trial does to it."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax._core.points import divide, select
from tvjax.solvers.quasi_newton.secant import RESOLUTION
from tvjax.solvers.sqp.caps import Caps
from tvjax.solvers.sqp.evaluation import Evaluation
from tvjax.solvers.sqp.line_search import Line
from tvjax.solvers.sqp.model import Model
from tvjax.solvers.sqp.optimality import Optimality
from tvjax.solvers.sqp.runaway import Origin
from tvjax.solvers.sqp.task import Task
from tvjax.status import Status

GOING = -1
"""The status of a search that is not over."""
_SLOW = 1e-2
"""A step that leaves more than this share of the residual calls for a new model."""
_RELIEF, _LEAST_RELIEF = 1e-2, 1e-4
"""If added curvature is what slows the steps, it is cut by the first, down to the second in all."""
_RIVAL = 0.1
"""A step gains less than a digit if round-off is this share of the gradient that it removes."""
_STALLED = 0.9
"""A step that leaves more than this share of the residual has gained nothing."""
_NEGLIGIBLE = 0.4
"""A relative step of the precision to this power is above round-off, but its square is not far."""


class Search(NamedTuple):
    """The state of the loop.

    Attributes:
        at: The last accepted point.
        y: The multipliers of the last step.
        optimality: That of `at`.
        line: The last step.
        excused: The violations that this step left as round-off; see `qp.Step`.
        trial: The point to evaluate next.
        outdated: Whether the next accepted point gets a new model, whatever the probe says.
        relief: For that model; see `Model.build`.
        damping: Likewise.
        idle: The negligible steps so far that gained nothing.
        steps: The evaluations that were judged.
    """

    at: Evaluation
    y: jax.Array
    optimality: Optimality
    line: Line
    excused: jax.Array
    trial: jax.Array
    caps: Caps
    origin: Origin
    outdated: jax.Array
    relief: jax.Array
    damping: jax.Array
    idle: jax.Array
    steps: jax.Array
    status: jax.Array

    @classmethod
    def start(cls, task: Task, y: jax.Array) -> Self:
        z, zero, no, none = task.start, jnp.zeros(()), jnp.asarray(False), jnp.int32(0)
        y = task.limits(None).admissible(jnp.where(jnp.isfinite(y), y, 0))
        return cls(
            at=Evaluation(z, zero + jnp.nan, z, task.rows.value),
            y=y,
            optimality=Optimality(z, y, y, z, z, zero + jnp.inf),
            line=Line(z, z, z, no, zero + 1, none),
            excused=jnp.zeros_like(y),
            trial=z,
            caps=Caps(jnp.ones_like(y), zero),
            origin=Origin(zero, zero, z, z),
            outdated=no,
            relief=zero + 1,
            damping=jnp.zeros_like(z),
            idle=none,
            steps=none,
            status=jnp.where(jnp.all(task.rows.is_defined), GOING, jnp.int32(Status.NONFINITE)),
        )

    def judged(self, task: Task, new: Evaluation, model: Model) -> tuple[jax.Array, Self]:
        """Whether the trial `new` is accepted, and the search with its damping or line revised."""
        limits, line = task.limits(self.caps), self.line
        accepted, shorter = line.judge(
            self.at, new, self.y, model, limits, self.optimality, task.eps
        )
        accepted = jnp.where(self.steps == 0, new.is_finite, accepted)
        damping = jnp.where(accepted, line.damping_after(self.damping, model), self.damping)
        return accepted, self._replace(
            line=select(accepted, line, shorter),
            damping=damping,
            outdated=self.outdated | jnp.any(damping != self.damping),
        )

    def moved_to(self, task: Task, new: Evaluation, model: Model, served: jax.Array) -> Self:
        """The search at an accepted point, with a status if the round is over.

        `served` is whether the model there is the one that gave the step.
        """
        first, rows, before = self.steps == 0, task.rows_at(new), self.optimality.residual
        caps = self.caps.revised(first, model, new.gradient, rows)
        noise = jnp.where(first, 0, self._noise(task, new, model, served))
        optimality = Optimality.at(task, new, self.y, model, self.excused, task.limits(caps), noise)
        negligible = jnp.all(jnp.abs(self.line.d) <= task.eps**_NEGLIGIBLE * optimality.sizes)
        idle = ~first & negligible & (optimality.residual > _STALLED * before)
        slow = optimality.residual >= _SLOW * before
        relieved = slow & self.line.held & jnp.all(self.damping == 0)
        return self._replace(
            at=new,
            optimality=optimality,
            caps=caps,
            origin=self.origin.revised(first, new, rows, self.line, model),
            outdated=slow,
            relief=jnp.maximum(jnp.where(relieved, _RELIEF, 1) * self.relief, _LEAST_RELIEF),
            idle=self.idle + idle,
        )._concluded(task, model, negligible)

    def ended_if(self, *cases: tuple[jax.Array, Status]) -> Self:
        """The search with the first status whose condition holds, unless it is already over."""
        status = self.status
        for condition, code in cases:
            status = jnp.where(condition & (status == GOING), jnp.int32(code), status)
        return self._replace(status=status)

    def _concluded(self, task: Task, model: Model, negligible: jax.Array) -> Self:
        """The search with the status of its point. The last step may have been `negligible`."""
        at, optimality, line, rows = self.at, self.optimality, self.line, task.rows_at(self.at)
        # Far along a flat direction the terms are so large that any slope looks like round-off.
        # So a step that only the added curvature stopped must leave no slope to speak of.
        slope = jnp.max(divide(jnp.abs(optimality.stationarity), jnp.abs(at.gradient)))
        arrived = (self.steps > 0) & (~line.held | negligible | (slope <= task.tolerance))
        optimal = arrived & (optimality.residual <= task.tolerance)
        violated, yielded = (
            optimality.violated(rows, task.tolerance),
            task.yielded(self.y, self.caps),
        )
        feasible, in_conflict = ~jnp.any(violated), jnp.any(yielded)
        explained = model.is_whole & jnp.all(~violated | yielded | task.is_impossible)
        runs_away = self.origin.is_left_behind(at, rows, line, model, optimality, task.eps)

        # Where F is flat, the multipliers shrink to 0 without ever being small beside their terms.
        # And those of a conflict that has gone would hide every other term.
        flat = feasible & jnp.all(at.gradient == 0) & (rows.charge == 0)
        cleared = flat | (feasible & in_conflict)
        return self._replace(
            y=jnp.where(cleared, 0, self.y),
            optimality=optimality._replace(
                stationarity=jnp.where(cleared, at.gradient, optimality.stationarity),
                residual=jnp.where(flat, 0, optimality.residual),
            ),
        ).ended_if(
            (flat | (optimal & feasible & ~in_conflict), Status.OK),
            (optimal & ~feasible & explained, Status.INFEASIBLE),
            (feasible & runs_away, Status.UNBOUNDED),
        )

    def _noise(self, task: Task, new: Evaluation, model: Model, served: jax.Array) -> jax.Array:
        """The round-off in the gradient at `new` from terms that cancel inside the loss."""
        # Those of a sum of squares have this size.
        terms = jnp.sqrt(model.curvature * jnp.abs(new.loss))
        noise = served * RESOLUTION * task.eps * terms
        if not task.is_quadratic:
            return noise
        # Here the model misses only round-off. Once that rivals the step, it is all that is left.
        missed, weights = jnp.abs(new.gradient - self.at.gradient - self.line.change), model.lengths
        at_floor = jnp.max(missed * weights) >= _RIVAL * jnp.max(jnp.abs(self.line.pull) * weights)
        return noise + at_floor * missed
