"""The method of multipliers around the descent, for constraints without a matrix.

The descent lowers the augmented Lagrangian (`lagrangian`) until what it has left to gain is small
beside what an update of the multipliers would. That is the relative test of Rockafellar,
"Augmented Lagrangians and Applications of the Proximal Point Algorithm in Convex Programming".
Then the multipliers and `penalties` change, and the descent goes on with all that it has learned.
An update needs no new gradient of f.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from tvjax._core.points import Scalar, select
from tvjax.program.composite import Composite
from tvjax.solvers.augmented.jacobian import Jacobian
from tvjax.solvers.augmented.lagrangian import Terms
from tvjax.solvers.augmented.measures import Measures
from tvjax.solvers.augmented.memory import Augmentation
from tvjax.solvers.augmented.obstacle import Obstacle
from tvjax.solvers.augmented.penalties import steadied
from tvjax.solvers.augmented.progress import Progress, Subproblem
from tvjax.solvers.augmented.stiffness import widths_of
from tvjax.solvers.quasi_newton.descent import descend, evaluate
from tvjax.solvers.quasi_newton.search import PROBE, Search
from tvjax.solvers.standing import Standing


@dataclasses.dataclass(frozen=True)
class MethodOfMultipliers:
    """The method for one objective.

    Attributes:
        tolerance: The error that it aims for.
        budget: The most gradients of f in the round.
    """

    problem: Composite
    tolerance: Scalar
    budget: int

    def begin(self, start: Standing) -> Progress:
        """Evaluate the first trial of a search that has only begun."""
        search, y, memory, problem = start.search, start.y, start.augmentation, self.problem
        assert memory is not None
        first = evaluate(search, problem.f, problem.g, problem.like)
        rows, zeros = problem.rows(first.x), jnp.zeros_like(y)
        model, y, memory = jax.lax.cond(
            memory.was_wound_up(y, rows, first.gradient),
            lambda: (search.model.forgotten(), zeros, Augmentation.start(first.x, zeros)),
            lambda: (search.model, y, memory),
        )
        return Progress(
            search=search.replace(model=model, steps=search.steps + 1),
            best=first,
            terms=Terms(first.value, y, zeros),
            measures=Measures(rows, zeros, zeros),
            multipliers=y,
            memory=memory,
            # Where f is linear, the units follow its gradient and need no probe.
            probed=~memory.stiffness.latest.all(),
            taken=jnp.int32(0),
            hopeless=jnp.asarray(False),
        ).doubting(~memory.units.any())

    def run(self, start: Progress, least: jax.Array, until: jax.Array) -> Progress:
        """Go on `until` the round has taken so many gradients. From `least`, it stops if near."""
        widths = widths_of(self.problem.g, self.problem.like)

        def is_over(progress: Progress) -> jax.Array:
            search = progress.search
            # Two points are tried before a start is given up as not finite.
            undefined = (search.steps > start.search.steps) & ~search.defined
            stops = (
                ((search.steps >= least) & self._is_near(progress)) | undefined | progress.hopeless
            )
            return (search.steps >= until) | stops

        def cycle(carry: tuple[Progress, jax.Array]) -> tuple[Progress, jax.Array]:
            progress = self._measure(carry[0], widths).updated(self.tolerance)
            going, descend = ~is_over(progress), functools.partial(self._descend, is_over)
            return jax.lax.cond(going, descend, lambda same: same, progress), going

        end, _ = jax.lax.while_loop(lambda carry: carry[1], cycle, (start, jnp.asarray(True)))
        return end.replace(taken=jnp.int32(0))

    def standing(self, end: Progress) -> Standing:
        obstacle, best = self._obstacle(end), end.best
        resists = obstacle.is_opposed & end.memory.penalties.are_strained
        flat = jnp.full(best.x.shape, ~best.gradient.any() & ~end.memory.stiffness.latest.any())
        return Standing(
            end.search,
            end.terms.estimate,
            end.memory,
            flat,
            end.residual,
            self._is_near(end),
            end.hopeless,
            ~end.memory.feasible & (end.hopeless | resists | obstacle.is_out_of_reach),
        )

    def _is_near(self, progress: Progress) -> jax.Array:
        return progress.search.converged & (progress.residual <= self.tolerance)

    def _obstacle(self, progress: Progress) -> Obstacle:
        x, units = progress.best.x, progress.memory.units
        point, jacobian = self.problem.unflatten(x), Jacobian.at(self.problem.constraints, x)
        y, norms = progress.terms.estimate, progress.measures.norms
        return Obstacle.at(point, jacobian, y, norms, units, self.problem.g)

    def _measure(self, progress: Progress, widths: jax.Array) -> Progress:
        """Take the sizes of the rows at the best point, and new units if there was a probe."""
        at, memory = progress.best, progress.memory
        jacobian = Jacobian.at(self.problem.constraints, at.x)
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

    def _descend(self, is_over: Callable[[Progress], jax.Array], progress: Progress) -> Progress:
        """Descend on the augmented Lagrangian until the next update is due."""
        old = progress.search
        # The best point is the first trial. Its gradient is known, and is not counted again.
        search = Search.start(old.model, progress.best.x, old.best.x).replace(
            steps=old.steps - 1, confirmed=old.confirmed, gained=old.gained
        )

        def unfinished(progress: Progress) -> jax.Array:
            return (progress.taken <= 0) | ~(is_over(progress) | progress.is_due(self.tolerance))

        step = functools.partial(self._step, Subproblem.of(progress, self.problem.constraints))
        start = progress.replace(search=search, taken=jnp.int32(-1))
        return jax.lax.while_loop(unfinished, step, start)

    def _step(self, subproblem: Subproblem, progress: Progress) -> Progress:
        search, memory, is_known = progress.search, progress.memory, progress.taken < 0
        f, g, like = self.problem.f, self.problem.g, self.problem.like
        at = jax.lax.cond(is_known, lambda: progress.best, lambda: evaluate(search, f, g, like))
        jacobian = Jacobian.at(self.problem.constraints, at.x)
        terms = Terms.of(jacobian.rows, progress.multipliers, memory.penalties.values)
        augmented = at.replace(
            value=at.value + terms.value + subproblem.offset,
            gradient=at.gradient + jacobian.transposed_times(terms.estimate),
        )
        probed = search.proposal.kind == PROBE
        augmented = select(probed, subproblem.smoothed(augmented, at, progress), augmented)
        stiffness = memory.stiffness.after_probe(progress.best, at, search.scale)
        search = descend(search, augmented, g, like, self.tolerance, self.budget, True)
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
