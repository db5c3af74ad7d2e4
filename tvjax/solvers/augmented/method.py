"""The method of multipliers around the descent, for constraints without a matrix.

The descent lowers the augmented Lagrangian (`lagrangian`) until what it has left to gain is small
beside what an update of the multipliers would. That is the relative test of Rockafellar,
"Augmented Lagrangians and Applications of the Proximal Point Algorithm in Convex Programming".
Then the multipliers and `penalties` change, and the descent goes on with all that it has learned.
An update needs no new gradient of f.
"""

import functools

import jax
import jax.numpy as jnp

from tvjax._core.module import Module, static
from tvjax._core.points import divide, epsilon, inner, norm, select
from tvjax._core.types import Scalar
from tvjax.program.composite import Composite
from tvjax.solvers.augmented.jacobian import Jacobian
from tvjax.solvers.augmented.lagrangian import Terms
from tvjax.solvers.augmented.penalties import Augmentation
from tvjax.solvers.augmented.units import probed_curvature
from tvjax.solvers.quasi_newton.descent import descend, evaluate
from tvjax.solvers.quasi_newton.search import Search
from tvjax.solvers.quasi_newton.secant import Evaluation
from tvjax.solvers.standing import Goal, Standing


class Progress(Module):
    """The method on one objective. All lengths are in the units of `memory`.

    Attributes:
        search: The descent on the augmented Lagrangian with these `multipliers`.
        best: Its best point, with the value and gradient of `f + g` alone.
        terms: What the rows add there. Their `estimate` is the multipliers that go with the point.
        is_stale: Whether there was a probe or a new start since the rows were measured.
        taken: The gradients of f since the last update, or -1 until the descent has begun again.
        left_to_gain: An update is due once the descent expects to gain less than the first share
            of what it would. A model can be wrong, so a plain step must gain less than the second.
        out_of_reach: Rows that no point within this many times the size of x meets are impossible.
    """

    search: Search
    multipliers: jax.Array
    best: Evaluation
    terms: Terms
    memory: Augmentation
    is_stale: jax.Array
    taken: jax.Array
    left_to_gain: tuple[float, float] = static(default=(0.3, 10.0))
    out_of_reach: float = static(default=10.0)

    @property
    def slope(self) -> jax.Array:
        return norm(self.search.proposal.mapping * self.memory.units)

    @property
    def size(self) -> jax.Array:
        """That of x, the gradient of f and the rows' errors, with which each is compared."""
        x, units, errors = self.best.x, self.memory.units, self.terms.errors / self.memory.norms
        return norm(x / units) + norm(self.best.gradient * units) + norm(errors)

    @property
    def error(self) -> jax.Array:
        """The worst relative error of a row."""
        worst = jnp.max(jnp.abs(self.terms.errors) / self.memory.norms, initial=0)
        return divide(worst, self.size)

    @property
    def residual(self) -> jax.Array:
        stationarity = jnp.minimum(self.search.residual, divide(self.slope, self.size, 1))
        return jnp.where(self.search.defined, jnp.maximum(stationarity, self.error), jnp.inf)

    @property
    def is_solved(self) -> jax.Array:
        """Whether the descent has come far enough for an update of the multipliers."""
        gain = inner(self.terms.errors, self.terms.estimate - self.multipliers)
        expected, plain = self.search.proposal.decrease, self.slope**2
        return (expected <= self.left_to_gain[0] * gain) & (plain <= self.left_to_gain[1] * gain)

    @property
    def is_swamped(self) -> jax.Array:
        """Whether the multipliers are so large that their round-off is about to drown f."""
        force = norm(self.terms.estimate * self.memory.norms)
        return epsilon(force) ** (2 / 3) * force > self.size

    @property
    def seems_impossible(self) -> jax.Array:
        """Whether the multipliers weigh the rows into one that is violated and all but flat.

        Within g its slope is at most that of f and the descent's together (Farkas' lemma).
        """
        slope = self.slope + norm(self.best.gradient * self.memory.units)
        return inner(self.terms.estimate, self.terms.errors) > self.out_of_reach * self.size * slope


def augmented_descent(problem: Composite, start: Standing, goal: Goal) -> Standing:
    """Go on from the start until the goal is met."""
    assert start.augmentation is not None
    search = start.search.redirected(start.search.defined, start.search.best.x)
    first, y = evaluate(search, problem), start.y
    terms, yes = Terms(first.value, y, 0 * y), jnp.asarray(True)
    search = search.replace(steps=search.steps + 1)
    begun = Progress(search, y, first, terms, start.augmentation, yes, jnp.int32(-1))

    def goes_on(now: Progress) -> jax.Array:
        is_met = goal.is_met(now.search, now.residual <= goal.aim, search.steps)
        return (now.taken < 0) | ~(is_met | (now.is_swamped & now.seems_impossible))

    def descends(now: Progress) -> jax.Array:
        is_due = now.is_solved | now.is_stale | now.memory.is_too_stiff
        return goes_on(now) & ((now.taken <= 0) | ~is_due)

    def cycle(now: Progress) -> Progress:
        step = functools.partial(_step, problem, goal)
        return jax.lax.while_loop(descends, step, _updated(problem, now, goal.aim))

    end = jax.lax.while_loop(goes_on, cycle, begun)
    memory = end.memory.replace(feasible=end.error <= goal.aim)
    doubts = end.is_swamped & end.seems_impossible, end.seems_impossible
    return Standing(end.search, end.terms.estimate, memory, end.residual, *doubts)


def _updated(problem: Composite, old: Progress, aim: Scalar) -> Progress:
    """With multipliers and penalties revised by the descent so far, which then begins again."""
    memory, best, search = old.memory, old.best, old.search
    errors = problem.rows(best.x).cones.pooled(old.terms.errors) / memory.norms
    solved = (old.taken > 0) & old.is_solved
    memory = select(memory.is_too_stiff, memory.lowered(), memory)
    memory = select(solved, old.memory.raised(errors, aim * old.size), memory)
    memory = jax.lax.cond(
        old.is_stale,
        lambda: memory.measured(best, Jacobian.at(problem.constraints, best.x)),
        lambda: memory,
    )
    new = old.replace(memory=memory, is_stale=jnp.asarray(False), taken=jnp.int32(-1))
    # A warm start that would drown f comes from an f in other units.
    kept = jnp.where((old.taken < 0) & new.is_swamped, 0, old.multipliers)
    # The best point is the first trial. Its gradient is known, and is not counted again.
    search = Search.start(search.model, best.x, search.best.x).replace(
        steps=search.steps - 1, probed=search.probed, gained=search.gained
    )
    return new.replace(search=search, multipliers=jnp.where(solved, old.terms.estimate, kept))


def _step(problem: Composite, goal: Goal, old: Progress) -> Progress:
    search, memory, is_probe = old.search, old.memory, old.search.proposal.is_probe
    at = jax.lax.cond(old.taken < 0, lambda: old.best, lambda: evaluate(search, problem))
    jacobian = Jacobian.at(problem.constraints, at.x)
    terms = Terms.of(jacobian.rows, old.multipliers, memory.penalties)

    def stepped() -> tuple[Evaluation, jax.Array]:
        gradient = at.gradient + jacobian.transposed_times(terms.estimate)
        return at.replace(value=at.value + terms.value, gradient=gradient), memory.curvature

    def probed() -> tuple[Evaluation, jax.Array]:
        """As if the penalties' Hessian were its diagonal with all rows active, and with no gain.

        The true one changes whenever a row turns on or off, and each probe would find a new scale.
        """
        diagonal, best = jacobian.column_norms(jnp.sqrt(memory.penalties)) ** 2, search.best
        change = at.gradient - old.best.gradient + diagonal * (at.x - best.x)
        value = best.value + jnp.abs(at.value + terms.value - best.value)
        curvature = probed_curvature(memory.curvature, old.best, at, search.scale)
        return at.replace(value=value, gradient=best.gradient + change), curvature

    augmented, curvature = jax.lax.cond(is_probe, probed, stepped)
    search = descend(search, augmented, problem, goal.aim, goal.budget)
    is_kept = jnp.all(search.best.x == at.x) & ~is_probe
    best, terms = select(is_kept, (at, terms), (old.best, old.terms))
    # The penalties are not to blame for the steps where no row is active.
    effort = memory.effort + ((old.taken >= 0) & terms.estimate.any())
    memory = memory.replace(curvature=curvature, effort=effort)
    new = old.replace(search=search, best=best, terms=terms, memory=memory, taken=old.taken + 1)
    return new.replace(is_stale=is_probe | ((old.taken >= 0) & ~old.search.defined))
