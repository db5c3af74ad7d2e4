"""The state of a search from one start, and how it goes on from an accepted point."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax._core.loops import when
from tvjax._core.points import select
from tvjax.program.check import Candidate, Verdict, check
from tvjax.program.evaluation import Evaluation, finite_or_zero
from tvjax.program.round_off import LEAK, rounding
from tvjax.solvers.recovery import RUNAWAY
from tvjax.solvers.sqp.caps import Caps
from tvjax.solvers.sqp.line_search import TO_BOUNDARY, Line
from tvjax.solvers.sqp.model import Model
from tvjax.solvers.sqp.subproblem import Limits, Origin, Subproblem, WorkingSet
from tvjax.solvers.sqp.task import Task
from tvjax.solvers.vanishing import flushed, without_strays
from tvjax.status import Status

_SLOW = 1e-2
"""A step that is more than this share of the last one is slow for Newton's method."""
_RELIEF = 1e-2
"""If added curvature is what slows the steps, it is cut by this factor."""
_NEGLIGIBLE = 1e-7
"""A step of this share of x is above round-off, but its square is not far."""
_PATIENCE = 6
"""The negligible or late steps without gain after which only round-off is taken to be left."""


class Search(NamedTuple):
    """The state of the loop.

    Attributes:
        at: The last accepted point.
        verdict: The check's, of the last point that it saw.
        line: The step from `at`.
        y: The multipliers at its end.
        trial: The point to evaluate next.
        lengths: A typical size for each unknown, at the first point.
        extent: The largest size of each since.
        ray: One along which F falls, while a feasible point is still to be found.
        excused: The rows that other rows have kept from their limits, by the data's round-off.
        walls: The rows at whose limits the loss is not finite, as an entropy is not at 0.
        suspects: Those that may be why the present step's first trial was not finite.
        outdated: Whether the next accepted point gets a new model, even if the last is exact.
        relief: For that model; see `Algebra.built`.
        damping: Likewise.
        accepted: The points that were accepted.
        idle: The negligible or late steps that gained nothing.
        steps: The round's evaluations.
        iterations: Its pivots and models.
    """

    at: Evaluation
    verdict: Verdict
    line: Line
    y: jax.Array
    trial: jax.Array
    caps: Caps
    lengths: jax.Array
    extent: jax.Array
    ray: jax.Array
    excused: jax.Array
    walls: jax.Array
    suspects: jax.Array
    outdated: jax.Array
    relief: jax.Array
    damping: jax.Array
    accepted: jax.Array
    idle: jax.Array
    steps: jax.Array
    iterations: jax.Array
    is_over: jax.Array

    @classmethod
    def start(
        cls, task: Task, z: jax.Array, y: jax.Array, steps: jax.Array, iterations: jax.Array
    ) -> Self:
        zero, zeros, no, none = jnp.zeros(()), 0 * z, jnp.asarray(False), jnp.int32(0)
        return cls(
            at=Evaluation(z, zero + jnp.nan, z, task.rows.value, z),
            verdict=Verdict.undefined(task.evaluator.rounded(z)),
            line=Line.along(zeros),
            y=task.rows.admissible(finite_or_zero(y)),
            trial=z,
            caps=Caps(jnp.ones_like(y), zeros, zero, no),
            lengths=zeros,
            extent=zeros,
            ray=zeros,
            excused=jnp.zeros(y.shape, bool),
            walls=jnp.zeros(y.shape, bool),
            suspects=jnp.zeros(y.shape, bool),
            outdated=no,
            relief=zero + 1,
            damping=zeros,
            accepted=none,
            idle=none,
            steps=steps,
            iterations=iterations,
            is_over=no,
        )

    def judged(self, task: Task, new: Evaluation, model: Model) -> tuple[jax.Array, Self]:
        """Whether the trial `new` is accepted, and the search with its damping or line revised."""
        accepted, shorter = self.line.judge(self.at, new, self.y, model, task.limits(self.caps))
        accepted = jnp.where(self.accepted == 0, new.is_finite, accepted)
        revises = accepted & (self.accepted > 0) & ~self.ray.any()
        damping = jnp.where(revises, self.line.damping_after(self.damping, model), self.damping)
        touched = model.matrix_sizes @ jnp.where(jnp.isfinite(new.gradient), 0.0, 1.0) > 0
        return accepted, self._replace(
            line=select(accepted, self.line, shorter),
            damping=damping,
            walls=self.walls | (self.suspects & accepted & (self.line.share == TO_BOUNDARY)),
            suspects=touched & (self.y != 0) & (task.lower < task.upper),
        )

    def moved_to(
        self, task: Task, new: Evaluation, model: Model, rows: WorkingSet, needs_verdict: jax.Array
    ) -> tuple[Self, WorkingSet]:
        """The search at an accepted point, with the step from there and the check's verdict.

        The first step is always taken, since the check allows for the user's round-off. So the
        first point is checked only if it `needs_verdict`.
        """
        first, reach = self.accepted == 0, jnp.abs(new.z) + model.lengths
        search, rows, solved = self._replace(
            at=new,
            caps=self.caps.revised(first, model, new.gradient, task.rows_at(new)),
            lengths=jnp.where(first, reach, self.lengths),
            accepted=self.accepted + 1,
        )._planned(task, model, rows)
        d, line = search.line.d, search.line
        now, before = (jnp.max(jnp.abs(step) / reach) for step in (d, self.line.d))
        slow = ~first & (now >= _SLOW * before)
        held = when(slow, lambda _: line.is_held(model), jnp.asarray(False))
        is_long = jnp.any(jnp.abs(d) > RUNAWAY * search.lengths) | (held & (now > before / 2))
        ray = when(is_long & ~self.ray.any(), lambda _: without_strays(d, reach), self.ray)
        # Far along a ray, its round-off would excuse any value of the other unknowns.
        lengths = jnp.minimum(model.lengths, search.lengths / LEAK)
        candidate = Candidate(new, d, search.y, lengths, ray)
        verdict = when(
            ~first | is_long | needs_verdict,
            lambda _: check(task.evaluator, candidate, task.tolerance),
            self.verdict,
        )
        search = search._paced(task, verdict, now, slow, held)
        search = search._replace(outdated=search.outdated | ~solved)
        # Far along the ray a conflict would be lost in round-off, so stay near with short steps.
        stays = search._replace(
            trial=new.z,
            line=line._replace(d=0 * d),
            ray=ray,
            outdated=jnp.asarray(True),
            damping=model.energy / search.lengths**2,
        )
        return select(verdict.falls & ~self.ray.any(), stays, search), rows

    def _paced(
        self, task: Task, verdict: Verdict, length: jax.Array, slow: jax.Array, held: jax.Array
    ) -> Self:
        """The search after a verdict, and a step of this relative `length` that may be `slow`."""
        negligible, old = length <= _NEGLIGIBLE, self.verdict
        # With an exact model, a few steps do all that any number can.
        is_late = negligible | (task.evaluator.is_quadratic & (self.accepted > _PATIENCE))
        relieved = slow & (held | negligible) & ~self.damping.any()
        # Where the model is not exact, the added curvature need not be why the steps are slow.
        least_relief = 0 if task.evaluator.is_quadratic else _RELIEF**2
        # Without curved rows, only a flat direction is left to creep along.
        is_late |= relieved & (self.relief <= least_relief) & task.evaluator.is_affine
        idle = self.idle + (slow & is_late & ~(verdict.residual < old.residual / 2))
        overflows = verdict.says(Status.NONFINITE) & (old.value < jnp.inf)
        # Far from the origin, round-off would hide a conflict that has been shown.
        hides = old.says(Status.INFEASIBLE) & ~verdict.says(Status.INFEASIBLE)
        goes_back = overflows | (hides & ~(verdict.violation < old.violation / 2))
        # An entry that was wrongly tried at 0 may be too small for the check, and gets its step.
        leaves_zero = (self.at.z == 0) & (jnp.abs(self.line.d) > LEAK**0.75 * self.lengths)
        is_over = verdict.says(Status.OK) & (self.accepted > 1) & ~leaves_zero.any()
        is_over |= verdict.says(Status.UNBOUNDED)
        # Among the points of least violation, go on to the one of least F.
        is_settled = verdict.falls | (length <= task.tolerance) | (idle > 0)
        is_over |= verdict.says(Status.INFEASIBLE) & is_settled
        return self._replace(
            verdict=select(goes_back, old, verdict),
            caps=self.caps.after(task.yielded(self.y, self.caps), task.rows),
            outdated=slow,
            relief=jnp.maximum(jnp.where(relieved, _RELIEF, 1) * self.relief, least_relief),
            idle=idle,
            is_over=is_over | goes_back | (idle >= _PATIENCE),
        )

    def _planned(
        self, task: Task, model: Model, rows: WorkingSet
    ) -> tuple[Self, WorkingSet, jax.Array]:
        """Solve the quadratic program for the next step, and say whether that succeeded."""
        at, limits, eps = self.at, task.limits(self.caps), task.evaluator.eps
        if not task.evaluator.is_quadratic:
            limits = limits.short_of(self.walls, at.value, TO_BOUNDARY)
        origin = Origin(at.z, at.value, eps)

        def eased(limits: Limits) -> Limits:
            """Were those rows met again, their round-off would pass from row to row without end."""
            is_slight = limits.violation(at.value) <= rounding(eps) * origin.sizes(model)
            return limits.eased(self.excused & is_slight, at.value)

        limits = when(self.excused.any(), eased, limits)
        y, left = limits.admissible(self.y), task.iterations - self.iterations
        qp = Subproblem(at.gradient, limits, origin, y, task.may_yield, self.caps.is_eased, left)
        step, solved = task.algebra.solve(model, rows, qp)
        solved &= jnp.isfinite(jnp.sum(step.d) + jnp.sum(step.y))
        d, y = select(solved, (step.d, step.y), (0 * at.z, y))
        holds = solved & limits.holds(y) & (step.excused == 0)
        extent = jnp.where(self.walls.any(), 0, jnp.maximum(self.extent, jnp.abs(at.z)))
        end, extent = flushed(at.z + d, extent)
        trial = task.program.snapped(end, holds, limits.target(step.value, y))
        # What the metric holds of a row's own gradient is part of that row's multiplier.
        y = when(
            model.penalties.any(), lambda y: y + holds * model.penalties * (model.matrix @ d), y
        )
        y = limits.admissible(y)
        # Where F is flat, the multipliers shrink to 0 without ever being small beside their terms.
        is_flat = ~at.gradient.any() & ~jnp.any(jnp.abs(y) >= limits.cap)
        line = Line.along(d)
        search = self._replace(line=line, y=jnp.where(is_flat, 0, y), trial=trial, extent=extent)
        # A row of g is met by a projection, which passes its round-off to the user's rows.
        passed = jnp.any((step.excused > 0) & ~task.may_yield)
        excused = task.may_yield & ((step.excused > 0) | (passed & (y != 0)))
        spent = self.iterations + step.pivots
        return search._replace(excused=self.excused | excused, iterations=spent), step.rows, solved
