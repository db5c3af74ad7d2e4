"""The default tracker."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from tvjax._core.loops import when
from tvjax._core.module import static
from tvjax._core.parameters import MOST_STEPS, parameter, require_count
from tvjax._core.points import flatten, select
from tvjax._core.tracing.derivatives import with_derivative_of, without_derivative
from tvjax._core.types import Point, Scalar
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
from tvjax.solvers.augmented.penalties import Augmentation
from tvjax.solvers.checked import restart_after, solve_checked
from tvjax.solvers.fixed_cost import search_at_fixed_cost
from tvjax.solvers.quasi_newton.search import Search
from tvjax.solvers.quasi_newton.secant import Evaluation
from tvjax.solvers.recovery import Attempt
from tvjax.solvers.standing import Standing
from tvjax.status import Status
from tvjax.trackers._learned import AdaptiveMemory
from tvjax.trackers._outlook import Outlook
from tvjax.trackers.base import Tracker
from tvjax.trackers.predicting import PredictorState
from tvjax.trackers.state import point

_MOST_PAIRS = 10**4
"""The model holds a matrix with a row and a column for each pair."""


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
    they move. Where limits put kinks in a smooth path, a second search solves a prediction of
    the next round, with the gradients of `look_ahead`.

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
        look_ahead: The most gradients for the next round. They are among the `steps`, of which
            they must leave two, or with a `tolerance` besides them. By default they are half of
            five or more `steps`, and none with a `tolerance`. Constraints allow none.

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
    checks_itself: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require_count(self.memory, "Adaptive: memory", most=_MOST_PAIRS)
        super().__post_init__()
        if self.look_ahead is not None:
            most = self.steps - self.least_steps if self.tolerance is None else MOST_STEPS
            require_count(self.look_ahead, "Adaptive: look_ahead", least=0, most=most)

    def start(self, x: Point) -> AdaptiveState:
        flat = flatten(x)
        predictor = Predictor.start(flat, feeds_back=True)
        return AdaptiveState(x, predictor, x, AdaptiveMemory.start(self.memory, flat))

    def advance(self, state: AdaptiveState, f: Objective) -> AdaptiveState:
        problem = Composite(f, self.g, state.x)
        if self.tolerance is None and f.constraints is None:
            return self._advance_at_fixed_cost(state, problem)
        return self._advance_until_checked(state, problem)

    def fitted_state(self, state: AdaptiveState, f: Objective) -> AdaptiveState:
        state = super().fitted_state(state, f)
        if f.constraints is None or state.augmentation is not None:
            return state
        memory = Augmentation.start(
            flatten(state.x), FlatConstraints(f, state.x).flatten(state.dual)
        )
        return state.replace(augmentation=memory)

    @property
    def _most_ahead(self) -> int:
        """With fewer than five gradients a round, all are needed for the round itself."""
        if self.look_ahead is not None:
            return self.look_ahead
        return self.steps // 2 if self.tolerance is None and self.steps >= 5 else 0

    def _advance_at_fixed_cost(self, state: AdaptiveState, problem: Composite) -> AdaptiveState:
        def run() -> tuple[Outlook, Evaluation, jax.Array, jax.Array, jax.Array]:
            outlook, search = _begun(state)
            predictor, learned, x = outlook
            ahead = learned.look_ahead.plan(predictor, self._most_ahead)
            found = search_at_fixed_cost(problem, search, learned.growth, self.steps - ahead)
            search, best, tolerance = found.search, found.search.best, default_tolerance(x)
            steps = search.step_sizes
            seen = glance(problem, best.x, best.value, best.gradient, steps, found.probe, tolerance)
            growth, ray = found.growth.after_search(found.first, search)
            status = jnp.select(
                [~search.defined, is_unbounded(problem, best.x, ray)],
                [jnp.int32(Status.NONFINITE), jnp.int32(Status.UNBOUNDED)],
            )
            outlook = outlook._replace(learned=learned.replace(growth=growth))
            outlook = outlook.after(problem, search, search.flat)
            if self._most_ahead:
                outlook = outlook.looked_ahead(problem, found.first.gradient, ahead)
            return outlook, best, status, *seen

        outlook, best, status, residual, converged = without_derivative(run)
        f, g = problem.f, self.g
        after = _answered(state, outlook, as_minimizer(best.x, f, g, state.x), g)
        value = with_derivative_of(
            lambda: f(after.solution) + g.penalty(after.solution), best.value
        )
        figures = {"residual": residual, "value": value, "converged": converged}
        info = after.info.replace(steps=jnp.int32(self.steps), **figures)
        return after.replace(status=status, info=info)

    def _advance_until_checked(self, state: AdaptiveState, problem: Composite) -> AdaptiveState:
        if self.look_ahead and problem.f.constraints is not None:
            raise ValueError("Adaptive cannot look ahead with constraints; leave out look_ahead")

        def run() -> tuple[Attempt, Standing, Outlook]:
            (outlook, search), y = _begun(state), problem.constraints.flatten(state.dual)
            predictor, learned, x = outlook
            end, last = solve_checked(
                problem,
                Standing.start(search, y, state.augmentation),
                problem.restore(learned.growth.origin),
                tolerance_or_default(self.tolerance, y),
                self.steps,
            )
            z = restart_after(problem, end.verdict, x)
            search = last.search.ended_at(z, end.verdict.says(Status.OK))
            outlook = outlook.after(problem, search, search.flat | (z != end.verdict.z))
            if self.look_ahead:
                ahead = learned.look_ahead.plan(predictor, self.look_ahead)
                gradient = when(ahead > 0, jax.grad(problem.loss), x)
                outlook = outlook.looked_ahead(problem, gradient, ahead)
                end = end._replace(steps=end.steps + ahead + (ahead > 0))
            return end, last, outlook

        (verdict, y, steps), last, outlook = without_derivative(run)
        x, dual, info = as_solution(problem, verdict, y, last.norms, steps)
        after = _answered(state, outlook, flatten(x), self.g)
        after = after.replace(dual=dual, augmentation=last.augmentation)
        if state.augmentation is not None:
            # In an impossible round the multipliers and penalties only grow, so none is kept. If
            # the round before ended infeasible too, they may have begun to grow there.
            fresh = self.fitted_state(self.first_state(x), problem.f).replace(round=state.round)
            fresh = fresh.replace(learned=fresh.learned.replace(growth=state.learned.growth))
            back = select(state.augmentation.feasible, state, fresh).replace(solution=x)
            is_impossible = last.seems_impossible | verdict.says(Status.INFEASIBLE)
            after = select(is_impossible & ~info.converged, back, after)
        return after.replace(status=verdict.status, info=info)


def _begun(state: AdaptiveState) -> tuple[Outlook, Search]:
    """The search starts from the prediction, or else from the last solution."""
    x, learned = flatten(state.x), state.learned
    search = Search.start(learned.model, x, flatten(state.solution))
    return Outlook(state.predictor, learned, x), search


def _answered(state: AdaptiveState, then: Outlook, solution: jax.Array, g: Convex) -> AdaptiveState:
    state = state.answered(solution, then.predictor, then.x, g)
    anchor = ravel_pytree(state.x)[1](state.predictor.anchor)
    return state.replace(anchor=anchor, learned=then.learned)
