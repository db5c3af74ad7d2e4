"""The state of a round's search, and what each evaluated trial does to it."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax._core.points import divide, select
from tvjax.solvers.secant import RESOLUTION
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
        eps = task.eps
        first, line, y, rows = self.steps == 0, self.line, self.y, task.rows_at(new)
        caps = self.caps.revised(first, model, new.gradient, rows)
        limits, yielded = task.limits(caps), task.yielded(y, caps)
        noise = jnp.where(first, 0, self._noise(task, new, model, served))
        optimality = Optimality.at(task, new, y, model, self.excused, limits, noise)
        origin = self.origin.revised(first, new, rows, line, model)

        negligible = ~first & jnp.all(jnp.abs(line.d) <= eps**_NEGLIGIBLE * optimality.sizes)
        # Far along a flat direction the terms are so large that any slope looks like round-off.
        # So a step that only the added curvature stopped must leave no slope to speak of.
        slope = jnp.max(divide(jnp.abs(optimality.stationarity), jnp.abs(new.gradient)))
        arrived = ~first & (~line.held | negligible | (slope <= task.tolerance))
        optimal = arrived & (optimality.residual <= task.tolerance)
        violated = rows.is_hard & (
            rows.violation > task.tolerance * optimality.row_sizes + optimality.round_off
        )
        feasible = ~jnp.any(violated)
        # Where F is flat, the multipliers shrink to 0 without ever being small beside their terms.
        flat = feasible & jnp.all(new.gradient == 0) & (rows.charge == 0)
        status = _first_of(
            (flat, Status.OK),
            (optimal & feasible & ~jnp.any(yielded), Status.OK),
            (
                optimal & ~feasible & jnp.all(~violated | yielded | task.is_impossible),
                Status.INFEASIBLE,
            ),
            (
                feasible & origin.is_left_behind(new, rows, line, model, optimality, eps),
                Status.UNBOUNDED,
            ),
        )

        slow = optimality.residual >= _SLOW * self.optimality.residual
        relieved = slow & line.held & jnp.all(self.damping == 0)
        # A conflict that has gone leaves multipliers that would hide every other term.
        cleared = flat | (feasible & jnp.any(yielded))
        stationarity = jnp.where(cleared, new.gradient, optimality.stationarity)
        return self._replace(
            at=new,
            y=jnp.where(cleared, 0, y),
            optimality=optimality._replace(
                stationarity=stationarity, residual=jnp.where(flat, 0, optimality.residual)
            ),
            caps=caps,
            origin=origin,
            outdated=slow,
            relief=jnp.maximum(jnp.where(relieved, _RELIEF, 1) * self.relief, _LEAST_RELIEF),
            idle=self.idle
            + (negligible & (optimality.residual > _STALLED * self.optimality.residual)),
            status=status,
        )

    def _noise(self, task: Task, new: Evaluation, model: Model, served: jax.Array) -> jax.Array:
        """The round-off in the gradient at `new` from terms that cancel inside the loss."""
        # Those of a sum of squares have this size.
        terms = jnp.sqrt(jnp.diag(model.hessian_sizes) * jnp.abs(new.loss))
        noise = served * RESOLUTION * task.eps * terms
        if not task.is_quadratic:
            return noise
        # Here round-off is all that the model can miss. Once it rivals the step, it is what is left.
        missed, weights = jnp.abs(new.gradient - self.at.gradient - self.line.change), model.lengths
        at_floor = jnp.max(missed * weights) >= _RIVAL * jnp.max(jnp.abs(self.line.pull) * weights)
        return noise + at_floor * missed

    def ended_if(self, *cases: tuple[jax.Array, Status]) -> Self:
        """The search with the first status whose condition holds, unless it is already over."""
        return self._replace(status=jnp.where(self.status == GOING, _first_of(*cases), self.status))


def _first_of(*cases: tuple[jax.Array, Status]) -> jax.Array:
    status = jnp.int32(GOING)
    for condition, code in reversed(cases):
        status = jnp.where(condition, jnp.int32(code), status)
    return status
