"""The default tracker."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from tvjax._core.loops import when
from tvjax._core.module import static
from tvjax._core.parameters import parameter, require_count
from tvjax._core.points import Point, Scalar, flatten, select
from tvjax._core.tracing.derivatives import with_derivative_of, without_derivative
from tvjax._core.types import Integer
from tvjax.convex.base import Convex
from tvjax.convex.boxes import Reals
from tvjax.objective import Objective
from tvjax.prediction.predictor import Predictor
from tvjax.program.check import default_tolerance, tolerance_or_default
from tvjax.program.composite import Composite
from tvjax.program.derivative import as_minimizer
from tvjax.program.flat_constraints import FlatConstraints
from tvjax.program.glance import glance, is_unbounded
from tvjax.program.saddle import as_solution
from tvjax.solvers.augmented.memory import Augmentation
from tvjax.solvers.checked import restart_after, solve_checked
from tvjax.solvers.quasi_newton.growth import Growth
from tvjax.solvers.quasi_newton.search import Search
from tvjax.solvers.quasi_newton.secant import Evaluation
from tvjax.solvers.recovery import Attempt
from tvjax.solvers.standing import Standing
from tvjax.status import Status
from tvjax.trackers._learned import AdaptiveMemory
from tvjax.trackers._tracking import estimate, search_ahead, search_at_fixed_cost
from tvjax.trackers.base import Tracker
from tvjax.trackers.constrained import with_dual
from tvjax.trackers.predicting import PredictorState
from tvjax.trackers.state import point

_MOST_PAIRS = 10**4
"""The model holds a matrix with a row and a column for each pair."""
_FEW = 4
"""With fewer gradients a round, none can be spared."""


class AdaptiveState(PredictorState):
    """The state of `Adaptive`.

    Attributes:
        anchor: The last estimate of the minimizer, from which `x` is extrapolated.
        learned: The method's working memory, which may change from one release to the next.
        augmentation: That for the constraints, or `None` without any.
    """

    anchor: Point = point()
    learned: AdaptiveMemory
    augmentation: Augmentation | None = dataclasses.field(default=None, kw_only=True)

    def shifted(self, move: Callable[[Point], Point]) -> Self:
        return super().shifted(move).replace(learned=self.learned.without_look_ahead())

    def predicted_in(self, g: Convex) -> Self:
        return super().predicted_in(g).replace(learned=self.learned.without_look_ahead())


class Adaptive(Tracker[AdaptiveState]):
    """A tracker with nothing to tune, for objectives in any units.

    A round evaluates value and gradient at `steps` feasible points, the first of which is the
    prediction `x`. The others are proximal quasi-Newton steps,

        trial = prox_{t g}(x - t grad f(x) + correction),

    where the step t, an L-BFGS model for the correction and a scale for each entry are all learned,
    and carry over between rounds. A trial is kept only if F falls. `solution` is the best point.
    Under `grad`, it has the derivative of that round's exact minimizer.

    The next `x` extrapolates the solutions, at an order from 1 to 5 that follows from how smoothly
    they move. Where limits put kinks in a smooth path, up to half of a round's gradients go to
    solving a prediction of the next round, unless there is a `tolerance`.

    The correction follows "A simple and efficient algorithm for nonlinear model predictive
    control", restricted to the face of g on which the step lands.

    With constraints, the steps are taken on an augmented Lagrangian, whose multipliers are
    `state.dual`. No matrix is formed. Allow more `steps` than without constraints.

    With constraints or a `tolerance`, a round stops once it is checked to be solved, and is `OK`
    only then. The check runs in float64, after Newton steps that take products with the Hessian.

    Args:
        g: The set or penalty.
        steps: The search's gradients in a round. With a `tolerance` or constraints it is the most.
            At least 2.
        tolerance: The `info.residual` at which a round is solved. By default `info.converged` is
            judged at 1e-5 in float32 and 1e-8 in float64.
        memory: The most secant pairs to keep. Each takes the space of two points.

    Example:
        >>> def loss(x, target):
        ...     return jnp.sum((x - target) ** 2)
        >>> tracker = tv.Adaptive(tv.Box(0, 1), tolerance=1e-4)
        >>> state = tracker.init(jnp.zeros(2))
        >>> state = tracker.update(state, tv.Objective(loss, jnp.array([0.25, 3.0])))
        >>> print(state.solution.round(3), state.info.converged)
        [0.25 1.  ] True
    """

    g: Convex = Reals()
    tolerance: Scalar | None = parameter("non-negative", default=None, kw_only=True)
    memory: int = static(default=60, kw_only=True)
    look_ahead: int | None = static(default=None, kw_only=True)

    least_steps: ClassVar[int] = 2
    predicts: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require_count(self.memory, "Adaptive: memory", most=_MOST_PAIRS)
        super().__post_init__()

    def start(self, x: Point) -> AdaptiveState:
        flat = flatten(x)
        predictor = Predictor.start(flat, feeds_back=True)
        return AdaptiveState(x, predictor, x, AdaptiveMemory.start(self.memory, flat))

    def advance(self, state: AdaptiveState, f: Objective) -> AdaptiveState:
        problem = Composite(f, self.g, state.x)
        if self.tolerance is None and f.constraints is None:
            return self._advance_at_fixed_cost(state, problem)
        return self._advance_until_checked(state, problem)

    def _fitted(self, state: AdaptiveState, f: Objective) -> AdaptiveState:
        constraints = FlatConstraints(f, state.x)
        state = with_dual(state, constraints.zeros())
        if f.constraints is None or state.augmentation is not None:
            return state
        memory = Augmentation.start(flatten(state.x), constraints.flatten(state.dual))
        return state.replace(augmentation=memory)

    def _attempt(self, state: AdaptiveState, f: Objective) -> AdaptiveState:
        """The search has itself counted, projected and tested every point."""
        return self.advance(state, f)

    @property
    def _most_ahead(self) -> int:
        if self.look_ahead is not None:
            return self.look_ahead
        return self.steps // 2 if self.tolerance is None and self.steps > _FEW else 0

    def _advance_at_fixed_cost(self, state: AdaptiveState, problem: Composite) -> AdaptiveState:
        def run() -> tuple[_Next, Evaluation, jax.Array, jax.Array, jax.Array]:
            learned, search = state.learned, _begun(state)
            ahead = (
                learned.look_ahead.plan(state.predictor, self._most_ahead)
                if self._most_ahead
                else 0
            )
            found = search_at_fixed_cost(problem, search, learned.growth, self.steps - ahead)
            search, best = found.search, found.search.best
            steps = search.proposal.step * search.scale * search.scale
            tolerance = default_tolerance(steps)
            seen = glance(problem, best.x, best.value, best.gradient, steps, found.probe, tolerance)
            status = jnp.select(
                [~search.defined, is_unbounded(problem, best.x, found.growth.ray(search))],
                [jnp.int32(Status.NONFINITE), jnp.int32(Status.UNBOUNDED)],
            )
            # An exact prediction has no gradient either, until a probe has moved it.
            flat = found.probe.move.any() & ~found.sloped
            after = _next(state, self.g, search, found.growth, flat)
            if self._most_ahead:
                after = _looked_ahead(after, problem, found.first.gradient, ahead)
            return after, best, status, *seen

        after, best, status, residual, converged = without_derivative(run)
        f, g = problem.f, self.g
        state = _answered(state, after, as_minimizer(best.x, f, g, state.x), g)
        value = with_derivative_of(
            lambda: f(state.solution) + g.penalty(state.solution), best.value
        )
        info = state.info.replace(residual=residual, value=value, converged=converged)
        return state.replace(status=status, info=info)

    def _advance_until_checked(self, state: AdaptiveState, problem: Composite) -> AdaptiveState:
        def run() -> tuple[Attempt, Standing, _Next]:
            learned, x = state.learned, flatten(state.x)
            y = problem.constraints.flatten(state.dual)
            end, last = solve_checked(
                problem,
                Standing.start(_begun(state), y, state.augmentation),
                problem.restore(learned.growth.origin),
                tolerance_or_default(self.tolerance, y),
                self.steps,
            )
            z = restart_after(end.verdict, x)
            flat = last.flat | (z != end.verdict.z)
            search = last.search.ended_at(z, end.verdict.says(Status.OK))
            after = _next(state, self.g, search, learned.growth, flat)
            if self._most_ahead and problem.f.constraints is None:
                ahead = learned.look_ahead.plan(state.predictor, self._most_ahead)
                gradient = when(ahead > 0, lambda x: jax.grad(problem.loss)(x), x)
                after = _looked_ahead(after, problem, gradient, jnp.maximum(ahead - 1, ahead > 0))
                end = end._replace(steps=after.steps + (ahead > 0))
            return end, last, after

        (verdict, y, steps), last, following = without_derivative(run)
        memory = last.augmentation
        norms = y if memory is None else memory.penalties.norms
        x, dual, info = as_solution(problem, verdict, y, norms, steps)
        after = _answered(state, following, flatten(x), self.g)
        after = after.replace(dual=dual, augmentation=memory)
        if state.augmentation is not None:
            # In an impossible round the multipliers and penalties only grow, so none is kept. If
            # the round before ended infeasible too, they may have begun to grow there.
            fresh = self._fitted(self.first_state(x), problem.f).replace(round=state.round)
            fresh = fresh.replace(learned=fresh.learned.replace(growth=state.learned.growth))
            back = select(state.augmentation.feasible, state, fresh).replace(solution=x)
            is_impossible = last.seems_impossible | verdict.says(Status.INFEASIBLE)
            after = select(is_impossible & ~info.converged, back, after)
        return after.replace(status=verdict.status, info=info)


class _Next(NamedTuple):
    """What a round leaves for the next, with the flat prediction x and the gradients taken."""

    predictor: Predictor
    learned: AdaptiveMemory
    x: jax.Array
    steps: jax.Array


def _begun(state: AdaptiveState) -> Search:
    """A search that starts from the prediction, or else from the last solution."""
    return Search.start(state.learned.model, flatten(state.x), flatten(state.solution))


def _next(
    state: AdaptiveState, g: Convex, search: Search, growth: Growth, flat: jax.Array
) -> _Next:
    """Learn from the round's own search, and extrapolate."""
    found = estimate(search, flatten(state.x), state.predictor.anchor, flat)
    predictor, x = state.predictor.after(found, g, state.x)
    model = search.model.replace(stop_rule=search.model.stop_rule.after_round(search.best.x))
    learned = AdaptiveMemory(model, growth.after_search(search), state.learned.look_ahead)
    return _Next(predictor, learned, x, search.steps)


def _looked_ahead(now: _Next, problem: Composite, gradient: jax.Array, budget: Integer) -> _Next:
    """With the prediction of a second search. `gradient` is that at the last prediction."""
    predictor, learned, x, steps = now
    look_ahead = learned.look_ahead.after(gradient, predictor.scale)
    tilt = look_ahead.tilt(predictor, x)
    ahead = search_ahead(problem, Search.start(learned.model, x, predictor.anchor), tilt, budget)
    learned = learned.replace(
        model=ahead.model.replace(stop_rule=learned.model.stop_rule),
        look_ahead=look_ahead.measured(ahead.best, tilt),
    )
    return _Next(predictor, learned, select(ahead.defined, ahead.best.x, x), steps + ahead.steps)


def _answered(state: AdaptiveState, after: _Next, solution: jax.Array, g: Convex) -> AdaptiveState:
    state = state.answered(solution, after.predictor, after.x, g)
    return state.replace(
        anchor=ravel_pytree(state.x)[1](state.predictor.anchor),
        learned=after.learned,
        info=state.info.replace(steps=after.steps),
    )
