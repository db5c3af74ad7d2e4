"""The method of multipliers around the descent, for constraints without a matrix.

The descent lowers the augmented Lagrangian (`lagrangian`) until what it has left to gain is small
beside what an update of the multipliers would. That is the relative test of Rockafellar,
"Augmented Lagrangians and Applications of the Proximal Point Algorithm in Convex Programming".
Then the multipliers and `penalties` change, and the descent goes on with all that it has learned.
An update needs no new gradient of f.
"""

import dataclasses
import functools
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from tvjax._core.memory import WorkingMemory
from tvjax._core.module import Module
from tvjax._core.points import Point, Scalar, epsilon, inner, norm, select
from tvjax.convex.base import Convex
from tvjax.objective import Objective
from tvjax.solvers.augmented.jacobian import Jacobian
from tvjax.solvers.augmented.lagrangian import Terms
from tvjax.solvers.augmented.measures import Measures
from tvjax.solvers.augmented.obstacle import Obstacle
from tvjax.solvers.augmented.penalties import Penalties, steadied
from tvjax.solvers.augmented.saddle import as_saddle_point
from tvjax.solvers.augmented.stiffness import Stiffness, widths_of
from tvjax.solvers.descent import descend, evaluate
from tvjax.solvers.rows import FlatConstraints, Rows
from tvjax.solvers.search import PROBE, Model, Search
from tvjax.solvers.secant import ROUND_OFF, Evaluation

_LEFT_TO_GAIN = 0.3
"""An update is due once the descent expects to gain less than this share of what it would."""
_LEFT_AT_MOST = 10.0
"""A model can be wrong, so the gain at the curvature of f alone must be within this multiple."""
_WOUND_UP = 10
"""Multipliers whose force is this many times that of f have mostly pushed against each other."""
_MARGIN = 0.1
"""Updates go on until the errors are this share of the tolerance, so that they stay within it."""


class Augmentation(WorkingMemory):
    """What the method carries from one objective to the next, besides the multipliers.

    Attributes:
        units: Those of the entries, as `stiffness` last gave them, or 0 at the start.
        feasible: Whether the point that all this led to met the hard rows.
    """

    stiffness: Stiffness
    units: jax.Array
    penalties: Penalties
    feasible: jax.Array

    version: ClassVar[int] = 1

    @classmethod
    def start(cls, x: jax.Array, multipliers: jax.Array) -> Self:
        no = jnp.asarray(False)
        return cls(Stiffness.start(x), jnp.zeros_like(x), Penalties.start(multipliers), no)

    def was_wound_up(self, multipliers: jax.Array, rows: Rows, gradient: jax.Array) -> jax.Array:
        """Whether new rows let go of multipliers that grew far beyond what f calls for.

        That ends a spell of impossible objectives which was too brief to be recognized.
        """
        estimate = Terms.of(rows, multipliers, self.penalties.values).estimate
        released = jnp.where(estimate * jnp.sign(multipliers) > 0, 0, multipliers)
        force = norm(released * self.penalties.norms)
        return ~self.feasible & (force > _WOUND_UP * norm(self.units * gradient))


class _Progress(Module):
    """The method on one objective, in flat vectors.

    Attributes:
        search: The descent on the augmented Lagrangian.
        best: Its best point, with the value and gradient of `f + g` alone.
        terms: What the rows add there. Their `estimate` is the multipliers that go with the point.
        measures: The rows where the descent last stopped, which in the end is at `best`.
        multipliers: Those of the augmented Lagrangian.
        probed: Whether a probe has read the stiffness since the units were set.
        taken: The steps since the descent last stopped.
        hopeless: Whether the multipliers have grown as far as they can, against each other.
    """

    search: Search
    best: Evaluation
    terms: Terms
    measures: Measures
    multipliers: jax.Array
    memory: Augmentation
    probed: jax.Array
    taken: jax.Array
    hopeless: jax.Array

    @property
    def error(self) -> jax.Array:
        """The worst relative error of a row."""
        return self.measures.relative(self.terms.errors).max(initial=0)

    @property
    def residual(self) -> jax.Array:
        return jnp.maximum(self.search.residual, self.error)

    @property
    def is_solved(self) -> jax.Array:
        """Whether the descent has come far enough for an update of the multipliers."""
        proposal, terms = self.search.proposal, self.terms
        gain = inner(terms.errors, terms.estimate - self.multipliers)
        at_most = norm(proposal.mapping * self.memory.units) ** 2
        return (proposal.decrease <= _LEFT_TO_GAIN * gain) & (at_most <= _LEFT_AT_MOST * gain)

    @property
    def is_swamped(self) -> jax.Array:
        """Whether the multipliers are so large that their round-off is about to drown f."""
        at, units = self.best, self.memory.units
        natural = norm(at.x / units) + norm(at.gradient * units)
        return epsilon(at.x) ** (2 / 3) * norm(self.terms.estimate * self.measures.norms) > natural

    def with_penalties(self, penalties: Penalties) -> Self:
        return self.replace(memory=self.memory.replace(penalties=penalties))

    def doubting(self, doubt: jax.Array) -> Self:
        """If in `doubt`, probe at once, and halve the digits of the condition number seen.

        Between the rows a linear f is flat, so that number may be far above the present one.
        """
        model = self.search.model
        rule = model.stop_rule
        model = model.replace(
            scaling=model.scaling.after_step(jnp.int32(0), doubt),
            stop_rule=select(doubt, rule.replace(condition=jnp.sqrt(rule.condition)), rule),
        )
        return self.replace(search=self.search.replace(model=model))


class _Subproblem(NamedTuple):
    """How the augmented Lagrangian is shown to the descent, between two updates.

    Attributes:
        offset: A constant for its values, as large as the terms that cancel in them. The descent
            takes the round-off of a value from its size.
        diagonal: That of the penalties' Hessian, if every row were active.
    """

    offset: jax.Array
    diagonal: jax.Array

    @classmethod
    def of(cls, progress: _Progress, constraints: FlatConstraints) -> Self:
        y, rho = jnp.abs(progress.multipliers), progress.memory.penalties.values
        terms = ROUND_OFF * inner(y, progress.measures.sizes / ROUND_OFF + y / rho)
        offset = jnp.copysign(jnp.where(terms < jnp.inf, terms, 0), progress.best.value)
        roots = jnp.sqrt(rho)
        return cls(offset, Jacobian.at(constraints, progress.best.x).column_norms(roots) ** 2)

    def smoothed(self, augmented: Evaluation, plain: Evaluation, progress: _Progress) -> Evaluation:
        """A probe as if `diagonal` were the penalties' Hessian, and with a value that is no gain.

        The true one changes whenever a row turns on or off. With many rows every probe would then
        find a new scale, and clear the secant pairs.
        """
        best = progress.search.best
        change = plain.gradient - progress.best.gradient + self.diagonal * (plain.x - best.x)
        value = best.value + jnp.abs(augmented.value - best.value)
        return augmented.replace(value=value, gradient=best.gradient + change)


class Outcome(NamedTuple):
    """Where the method ended. The point is `search.best.x`.

    Attributes:
        multipliers: Those that go with the point.
        measures: The rows there.
        value: F there, with the prices of the soft rows.
        residual: The larger of the search's and the worst relative error of a row.
        converged: Whether that is confirmed to be within the tolerance.
        impossible: Whether it seems that no point can meet the hard rows.
    """

    search: Search
    multipliers: jax.Array
    memory: Augmentation
    measures: Measures
    value: jax.Array
    residual: jax.Array
    converged: jax.Array
    impossible: jax.Array


@dataclasses.dataclass(frozen=True)
class MethodOfMultipliers:
    """The method for one objective.

    Attributes:
        like: A point that gives the pytree.
        tolerance: The residual within which it counts as converged.
        budget: The most gradients of f that it may take.
        stops_early: Whether it ends once it has converged.
    """

    f: Objective
    g: Convex
    constraints: FlatConstraints
    like: Point
    tolerance: Scalar
    budget: int
    stops_early: bool

    def run(
        self, search: Search, first: Evaluation, multipliers: jax.Array, memory: Augmentation
    ) -> Outcome:
        """Carry out a search that has only begun. `first` is f at its first trial."""
        rows, zeros = self.constraints.at(first.x), jnp.zeros_like(multipliers)
        search, multipliers, memory = jax.lax.cond(
            memory.was_wound_up(multipliers, rows, first.gradient),
            lambda: (_forgetting(search), zeros, Augmentation.start(first.x, zeros)),
            lambda: (search, multipliers, memory),
        )
        is_new = ~memory.units.any()
        start = _Progress(
            search=search.replace(steps=jnp.int32(1)),
            best=first,
            terms=Terms(first.value, multipliers, zeros),
            measures=Measures(rows, zeros, zeros),
            multipliers=multipliers,
            memory=memory,
            probed=is_new,
            taken=jnp.int32(0),
            hopeless=jnp.asarray(False),
        ).doubting(is_new)
        widths = widths_of(self.g, self.like)

        def cycle(carry: tuple[_Progress, jax.Array]) -> tuple[_Progress, jax.Array]:
            progress = self._measure(carry[0], widths)
            progress = jax.lax.cond(progress.hopeless, lambda same: same, self._update, progress)
            going = ~self._is_over(progress)
            return jax.lax.cond(going, self._descend, lambda same: same, progress), going

        end, _ = jax.lax.while_loop(lambda carry: carry[1], cycle, (start, jnp.asarray(True)))
        obstacle = self._obstacle(end)
        resists = obstacle.is_opposed & end.memory.penalties.are_strained
        return Outcome(
            search=end.search,
            multipliers=end.terms.estimate,
            memory=end.memory,
            measures=end.measures,
            value=end.best.value + end.measures.rows.charge,
            residual=jnp.where(end.search.defined, end.residual, jnp.inf),
            converged=self._has_converged(end),
            impossible=~end.memory.feasible & (end.hopeless | resists | obstacle.is_out_of_reach),
        )

    def solution(self, end: Outcome) -> tuple[jax.Array, jax.Array]:
        """The point and its multipliers, with the derivatives of the exact solution."""
        x, y = end.search.best.x, end.multipliers
        return as_saddle_point(x, y, end.measures, self.f, self.g, self.constraints, self.like)

    def _has_converged(self, progress: _Progress) -> jax.Array:
        return progress.search.converged & (progress.residual <= self.tolerance)

    def _obstacle(self, progress: _Progress) -> Obstacle:
        x, units = progress.best.x, progress.memory.units
        point, jacobian = ravel_pytree(self.like)[1](x), Jacobian.at(self.constraints, x)
        y, norms = progress.terms.estimate, progress.measures.norms
        return Obstacle.at(point, jacobian, y, norms, units, self.g)

    def _is_over(self, progress: _Progress) -> jax.Array:
        search = progress.search
        spent = search.steps >= self.budget
        if not self.stops_early:
            return spent
        # Two points are tried before an objective is given up as not finite.
        undefined = (search.steps >= 2) & ~search.defined
        return spent | self._has_converged(progress) | undefined | progress.hopeless

    def _measure(self, progress: _Progress, widths: jax.Array) -> _Progress:
        """Take the sizes of the rows at the best point, and new units if there was a probe."""
        at, memory = progress.best, progress.memory
        jacobian = Jacobian.at(self.constraints, at.x)
        units = jax.lax.cond(
            progress.probed,
            lambda: steadied(memory.units, memory.stiffness.units(at, jacobian, widths)),
            lambda: memory.units,
        )
        measures, no = Measures.of(jacobian, at.x, at.gradient, units), jnp.asarray(False)
        memory = memory.replace(units=units, feasible=measures.violation <= self.tolerance)
        progress = progress.replace(measures=measures, memory=memory, probed=no)
        doubtful = (progress.taken > 0) & progress.is_swamped & ~memory.feasible
        opposed = jax.lax.cond(doubtful, lambda: self._obstacle(progress).is_opposed, lambda: no)
        return progress.replace(hopeless=progress.hopeless | opposed)

    def _update(self, progress: _Progress) -> _Progress:
        """Revise the multipliers and penalties by the descent that has just stopped, if any."""
        penalties, terms, begun = progress.memory.penalties, progress.terms, progress.taken > 0
        solved, too_high = begun & progress.is_solved, penalties.are_too_high
        relative = progress.measures.relative(terms.errors)
        penalties = select(
            solved,
            penalties.after_update(terms.errors, jnp.where(relative > self.tolerance, relative, 0)),
            select(too_high, penalties.lowered(), penalties),
        )
        moves_on = solved | (begun & progress.search.stalled)
        progress = progress.replace(
            multipliers=jnp.where(moves_on, terms.estimate, progress.multipliers)
        )
        # If the steps lead nowhere, the units may be out of date.
        progress = progress.doubting(too_high & ~solved)
        return progress.with_penalties(penalties.with_norms(progress.measures.norms))

    def _descend(self, progress: _Progress) -> _Progress:
        """Descend on the augmented Lagrangian until the next update is due."""
        old = progress.search
        # The best point is the first trial. Its gradient is known, and is not counted again.
        search = Search.start(old.model, progress.best.x, old.best.x).replace(
            steps=old.steps - 1, confirmed=old.confirmed, gained=old.gained, irregular=old.irregular
        )

        def unfinished(progress: _Progress) -> jax.Array:
            search = progress.search
            due = progress.is_solved | search.stalled | progress.probed
            due &= progress.error > _MARGIN * self.tolerance
            due |= progress.memory.penalties.are_too_high
            over = self._is_over(progress) | (due & search.defined & ~progress.hopeless)
            return (progress.taken <= 0) | ~over

        step = functools.partial(self._step, _Subproblem.of(progress, self.constraints))
        start = progress.replace(search=search, taken=jnp.int32(-1))
        return jax.lax.while_loop(unfinished, step, start)

    def _step(self, subproblem: _Subproblem, progress: _Progress) -> _Progress:
        search, memory, is_known = progress.search, progress.memory, progress.taken < 0
        at = jax.lax.cond(
            is_known, lambda: progress.best, lambda: evaluate(search, self.f, self.g, self.like)
        )
        jacobian = Jacobian.at(self.constraints, at.x)
        terms = Terms.of(jacobian.rows, progress.multipliers, memory.penalties.values)
        augmented = at.replace(
            value=at.value + terms.value + subproblem.offset,
            gradient=at.gradient + jacobian.transposed_times(terms.estimate),
        )
        probed = search.proposal.kind == PROBE
        augmented = select(probed, subproblem.smoothed(augmented, at, progress), augmented)
        stiffness = memory.stiffness.after_probe(progress.best, at, search.scale)
        search = descend(
            search, augmented, self.g, self.like, self.tolerance, self.budget, self.stops_early
        )
        kept = jnp.all(search.best.x == at.x) & ~probed
        best, terms = select(kept, (at, terms), (progress.best, progress.terms))
        # The penalties are not to blame for steps at rest, or where no row is active.
        strives = ~is_known & terms.estimate.any() & (search.residual > self.tolerance)
        return progress.replace(
            search=search,
            best=best,
            terms=terms,
            memory=memory.replace(
                stiffness=select(probed, stiffness, memory.stiffness),
                penalties=memory.penalties.replace(effort=memory.penalties.effort + strives),
            ),
            probed=progress.probed | probed,
            taken=progress.taken + 1,
        )


def _forgetting(search: Search) -> Search:
    """The search with a model that has learned nothing."""
    curvature = search.model.curvature.forget(jnp.asarray(True))
    return search.replace(model=Model.start(1, search.proposal.trial).replace(curvature=curvature))
