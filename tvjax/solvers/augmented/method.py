"""The method of multipliers around the descent, for constraints without a matrix.

The descent lowers the augmented Lagrangian (`lagrangian`) until what it has left to gain is small
beside what an update of the multipliers would. That is the relative test of Rockafellar,
"Augmented Lagrangians and Applications of the Proximal Point Algorithm in Convex Programming".
Then the multipliers and `penalties` change, and the descent goes on with all that it has learned.
An update needs no new gradient of f.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from tvjax._core.points import Point, Scalar, select
from tvjax.convex.base import Convex
from tvjax.objective import Objective
from tvjax.program.rows import FlatConstraints
from tvjax.solvers.augmented.jacobian import Jacobian
from tvjax.solvers.augmented.lagrangian import Terms
from tvjax.solvers.augmented.measures import Measures
from tvjax.solvers.augmented.memory import Augmentation
from tvjax.solvers.augmented.obstacle import Obstacle
from tvjax.solvers.augmented.penalties import steadied
from tvjax.solvers.augmented.progress import Progress, Subproblem
from tvjax.solvers.augmented.saddle import as_saddle_point
from tvjax.solvers.augmented.stiffness import widths_of
from tvjax.solvers.quasi_newton.descent import descend, evaluate
from tvjax.solvers.quasi_newton.search import PROBE, Model, Search
from tvjax.solvers.quasi_newton.secant import Evaluation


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
        start = Progress(
            search=search.replace(steps=jnp.int32(1)),
            best=first,
            terms=Terms(first.value, multipliers, zeros),
            measures=Measures(rows, zeros, zeros),
            multipliers=multipliers,
            memory=memory,
            # Where f is linear, the units follow its gradient and need no probe.
            probed=~memory.stiffness.latest.all(),
            taken=jnp.int32(0),
            hopeless=jnp.asarray(False),
        ).doubting(is_new)
        widths = widths_of(self.g, self.like)

        def cycle(carry: tuple[Progress, jax.Array]) -> tuple[Progress, jax.Array]:
            progress = self._measure(carry[0], widths).updated(self.tolerance)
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

    def _has_converged(self, progress: Progress) -> jax.Array:
        return progress.search.converged & (progress.residual <= self.tolerance)

    def _obstacle(self, progress: Progress) -> Obstacle:
        x, units = progress.best.x, progress.memory.units
        point, jacobian = ravel_pytree(self.like)[1](x), Jacobian.at(self.constraints, x)
        y, norms = progress.terms.estimate, progress.measures.norms
        return Obstacle.at(point, jacobian, y, norms, units, self.g)

    def _is_over(self, progress: Progress) -> jax.Array:
        search = progress.search
        spent = search.steps >= self.budget
        if not self.stops_early:
            return spent
        # Two points are tried before an objective is given up as not finite.
        undefined = (search.steps >= 2) & ~search.defined
        return spent | self._has_converged(progress) | undefined | progress.hopeless

    def _measure(self, progress: Progress, widths: jax.Array) -> Progress:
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

    def _descend(self, progress: Progress) -> Progress:
        """Descend on the augmented Lagrangian until the next update is due."""
        old = progress.search
        # The best point is the first trial. Its gradient is known, and is not counted again.
        search = Search.start(old.model, progress.best.x, old.best.x).replace(
            steps=old.steps - 1, confirmed=old.confirmed, gained=old.gained, irregular=old.irregular
        )

        def unfinished(progress: Progress) -> jax.Array:
            return (progress.taken <= 0) | ~(
                self._is_over(progress) | progress.is_due(self.tolerance)
            )

        step = functools.partial(self._step, Subproblem.of(progress, self.constraints))
        start = progress.replace(search=search, taken=jnp.int32(-1))
        return jax.lax.while_loop(unfinished, step, start)

    def _step(self, subproblem: Subproblem, progress: Progress) -> Progress:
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
        strives = ~is_known & terms.estimate.any() & (progress.stationarity > self.tolerance)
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
