"""The default tracker."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from tvjax._core.derivatives import with_derivative_of, without_derivative
from tvjax._core.module import static
from tvjax._core.parameters import parameter, require_count
from tvjax._core.points import Point, Scalar, flatten, select
from tvjax.convex.base import Convex
from tvjax.convex.boxes import Reals
from tvjax.objective import Objective
from tvjax.solvers.augmented.memory import Augmentation
from tvjax.solvers.augmented.method import MethodOfMultipliers, Outcome
from tvjax.solvers.derivative import as_minimizer
from tvjax.solvers.descent import descend, evaluate
from tvjax.solvers.growth import Growth
from tvjax.solvers.rows import FlatConstraints, charge_of
from tvjax.solvers.search import JUMP, STEP, Search
from tvjax.solvers.stop_rule import default_tolerance
from tvjax.status import Status
from tvjax.trackers._learned import Learned
from tvjax.trackers.base import Tracker
from tvjax.trackers.constrained import ConstrainedState, with_dual
from tvjax.trackers.state import point


class AdaptiveState(ConstrainedState):
    """The state of `Adaptive`.

    Attributes:
        anchor: The last estimate of the minimizer, from which `x` is extrapolated.
        learned: The method's working memory, which may change from one release to the next.
        augmentation: That for the constraints, or `None` without any.
    """

    anchor: Point = point()
    learned: Learned
    augmentation: Augmentation | None = dataclasses.field(default=None, kw_only=True)


class Adaptive(Tracker[AdaptiveState]):
    """A tracker with nothing to tune, for objectives in any units.

    A round evaluates value and gradient at `steps` feasible points, the first of which is the
    prediction `x`. The others are proximal quasi-Newton steps,

        trial = prox_{t g}(x - t grad f(x) + correction),

    where the step t, an L-BFGS model for the correction and a scale for each entry are all learned,
    and carry over between rounds. A trial is kept only if F falls. `solution` is the best point,
    and the next `x` extrapolates from it. Under `grad`, each solution has the derivative of that
    round's exact minimizer.

    The correction follows "A simple and efficient algorithm for nonlinear model predictive
    control", restricted to the face of g on which the step lands.

    With constraints, the steps are taken on an augmented Lagrangian, whose multipliers are
    `state.dual`. No matrix is formed. A round that ends with a hard limit violated by more than the
    tolerance is `NOT_CONVERGED`, so allow more `steps` than without constraints.

    Args:
        g: The set or penalty.
        steps: The gradients a round, or with a `tolerance` the most. At least 2.
        tolerance: A round stops as soon as `info.residual` is confirmed to be within this, and
            has the status `NOT_CONVERGED` if the steps run out first. Without it, `info.converged`
            is judged at 1e-5 in float32 and 1e-8 in float64.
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

    least_steps: ClassVar[int] = 2
    predicts: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require_count(self.memory, "Adaptive: memory")
        super().__post_init__()

    def start(self, x: Point) -> AdaptiveState:
        return AdaptiveState(x, x, Learned.start(self.memory, flatten(x)))

    def advance(self, state: AdaptiveState, f: Objective) -> AdaptiveState:
        if state.augmentation is not None:
            return self._advance_within_limits(state, state.augmentation, f)
        search, growth, status = without_derivative(lambda: self._search(state, f))
        flat = as_minimizer(search.best.x, f, self.g, state.x)
        after = self._answered(state, search, growth, flat)
        value = with_derivative_of(lambda: self._value(f, after.solution), search.best.value)
        info = after.info.replace(residual=search.residual, value=value, converged=search.converged)
        return after.replace(status=status, info=info)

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

    def _answered(
        self, state: AdaptiveState, search: Search, growth: Growth, solution: jax.Array
    ) -> AdaptiveState:
        """The state with the search's flat solution, what it learned, and the next prediction."""
        x, unflatten = ravel_pytree(state.x)
        predictor, anchor = state.learned.predictor.after_round(
            search, solution, x, flatten(state.solution), flatten(state.anchor)
        )
        ahead = predictor.predict(anchor, search, search.proximal(self.g, state.x, anchor))
        model = search.model.replace(stop_rule=search.model.stop_rule.after_round(search.best.x))
        return state.replace(
            x=unflatten(ahead),
            solution=unflatten(solution),
            anchor=unflatten(anchor),
            learned=Learned(model, predictor, growth),
            info=state.info.replace(steps=search.steps),
        )

    def _search(self, state: AdaptiveState, f: Objective) -> tuple[Search, Growth, jax.Array]:
        """The round's evaluations, what they say of x's growth, and the status."""
        (x, unflatten), last, learned = (
            ravel_pytree(state.x),
            flatten(state.solution),
            state.learned,
        )
        stops_early, tolerance = self.tolerance is not None, self._tolerance(x)
        origin = flatten(self.g.restore(unflatten(learned.growth.origin)))

        def step(carry: tuple[Search, Growth]) -> tuple[Search, Growth]:
            search, growth = carry
            first = search.steps == 0
            new = evaluate(search, f, self.g, state.x)
            growth = growth.after_evaluation(new, first, search.proposal.kind == JUMP)
            search = descend(search, new, self.g, state.x, tolerance, self.steps, stops_early)
            # If the prediction was bad, an earlier point is the next trial.
            search = search.redirected(first & learned.predictor.misled(search, last), last, STEP)
            return search.redirected(first & growth.is_lost(search), origin, JUMP), growth

        def unfinished(carry: tuple[Search, Growth]) -> jax.Array:
            search, _ = carry
            left = search.steps < self.steps
            # Two points are tried before a round is given up as not finite.
            hopeless = (search.steps >= 2) & ~search.defined
            return left & ~search.converged & ~hopeless if stops_early else left

        start = Search.start(learned.model, x, last), learned.growth
        search, growth = jax.lax.while_loop(unfinished, step, start)
        status = self._status(search, growth, stops_early & ~search.converged, state.x)
        return search, growth.after_search(search), status

    def _advance_within_limits(
        self, state: AdaptiveState, memory: Augmentation, f: Objective
    ) -> AdaptiveState:
        constraints, x = FlatConstraints(f, state.x), flatten(state.x)
        stops_early, yes = self.tolerance is not None, jnp.asarray(True)
        method = MethodOfMultipliers(
            f, self.g, constraints, state.x, self._tolerance(x), self.steps, stops_early
        )

        def run() -> tuple[Outcome, Growth, jax.Array]:
            search = Search.start(state.learned.model, x, flatten(state.solution))
            first = evaluate(search, f, self.g, state.x)
            growth = state.learned.growth.after_evaluation(first, is_first=yes, is_origin=~yes)
            end = method.run(search, first, constraints.flatten(state.dual), memory)
            good = end.converged if stops_early else end.memory.feasible
            return (
                end,
                growth.after_search(end.search),
                self._status(end.search, growth, ~good, state.x),
            )

        end, growth, status = without_derivative(run)
        flat, multipliers = method.solution(end)
        after = self._answered(state, end.search, growth, flat)
        value = with_derivative_of(lambda: self._value(f, after.solution), end.value)
        after = after.replace(dual=constraints.unflatten(multipliers), augmentation=end.memory)

        def go_back() -> AdaptiveState:
            """In an impossible round the multipliers and penalties only grow, so none is kept.

            If the round before ended infeasible too, they may have begun to grow there.
            """
            fresh = self._fitted(self.first_state(after.solution), f).replace(round=state.round)
            return select(memory.feasible, state, fresh).replace(solution=after.solution)

        info = after.info.replace(
            residual=end.residual,
            value=value,
            violation=end.measures.rows.worst_violation,
            converged=end.converged,
        )
        return jax.lax.cond(end.impossible, go_back, lambda: after).replace(
            status=status, info=info
        )

    def _tolerance(self, x: jax.Array) -> Scalar:
        return default_tolerance(x) if self.tolerance is None else self.tolerance

    def _value(self, f: Objective, x: Point) -> jax.Array:
        return f(x) + self.g.penalty(x) + charge_of(f, x)

    def _status(self, search: Search, growth: Growth, short: jax.Array, like: Point) -> jax.Array:
        return jnp.select(
            [~search.defined, growth.is_unbounded(search, self.g, like), short],
            [jnp.int32(s) for s in (Status.NONFINITE, Status.UNBOUNDED, Status.NOT_CONVERGED)],
        )
