"""The default tracker."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from tvjax._core.module import static
from tvjax._core.parameters import parameter, require_count
from tvjax._core.points import Point, Scalar, flatten, select
from tvjax._core.tracing.derivatives import with_derivative_of, without_derivative
from tvjax.convex.base import Convex
from tvjax.convex.boxes import Reals
from tvjax.objective import Objective
from tvjax.prediction.predictor import Predictor
from tvjax.program.derivative import as_minimizer
from tvjax.program.rows import FlatConstraints, charge_of
from tvjax.solvers.augmented.memory import Augmentation
from tvjax.solvers.augmented.method import MethodOfMultipliers, Outcome
from tvjax.solvers.quasi_newton.descent import evaluate
from tvjax.solvers.quasi_newton.search import Search
from tvjax.solvers.quasi_newton.stop_rule import tolerance_or_default
from tvjax.status import Status
from tvjax.trackers._learned import Learned
from tvjax.trackers._played import Played
from tvjax.trackers._tracking import Tracking
from tvjax.trackers.base import Tracker
from tvjax.trackers.constrained import with_dual
from tvjax.trackers.predicting import PredictorState
from tvjax.trackers.state import point


class AdaptiveState(PredictorState):
    """The state of `Adaptive`.

    Attributes:
        anchor: The last estimate of the minimizer, from which `x` is extrapolated.
        learned: The method's working memory, which may change from one release to the next.
        augmentation: That for the constraints, or `None` without any.
    """

    anchor: Point = point()
    learned: Learned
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
        flat = flatten(x)
        predictor = Predictor.start(flat, feeds_back=True)
        return AdaptiveState(x, predictor, x, Learned.start(self.memory, flat))

    def advance(self, state: AdaptiveState, f: Objective) -> AdaptiveState:
        if state.augmentation is not None:
            return self._advance_within_limits(state, state.augmentation, f)
        played, status = without_derivative(lambda: self._play(state, f))
        search = played.search
        after = self._answered(state, played, as_minimizer(search.best.x, f, self.g, state.x))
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

    def _answered(self, state: AdaptiveState, played: Played, solution: jax.Array) -> AdaptiveState:
        """The state with the flat solution, what the round taught, and the next prediction."""
        search, tether = played.search, played.predictor.tether
        assert tether is not None
        model = search.model.replace(
            curvature=search.model.curvature.forget(tether.outdates_pairs),
            stop_rule=search.model.stop_rule.after_round(search.best.x),
        )
        state = state.answered(solution, played.predictor, played.x, self.g)
        return state.replace(
            anchor=ravel_pytree(state.x)[1](state.predictor.anchor),
            learned=Learned(
                model, played.growth.after_search(search), played.look_ahead, played.degree
            ),
            info=state.info.replace(steps=search.steps),
        )

    def _play(self, state: AdaptiveState, f: Objective) -> tuple[Played, jax.Array]:
        """The round's evaluations, and its status."""
        before, stops_early = _last_round(state), self.tolerance is not None
        tolerance = tolerance_or_default(self.tolerance, before.x)
        played = Tracking(f, self.g, state.x, tolerance, self.steps, stops_early, before).play()
        short = stops_early & ~played.search.converged
        return played, self._status(played, short, state.x)

    def _advance_within_limits(
        self, state: AdaptiveState, memory: Augmentation, f: Objective
    ) -> AdaptiveState:
        constraints, stops_early = FlatConstraints(f, state.x), self.tolerance is not None
        tolerance = tolerance_or_default(self.tolerance, flatten(state.x))
        method = MethodOfMultipliers(
            f, self.g, constraints, state.x, tolerance, self.steps, stops_early
        )

        def run() -> tuple[Outcome, Played, jax.Array]:
            before, yes = _last_round(state), jnp.asarray(True)
            first = evaluate(before.search, f, self.g, state.x)
            growth = before.growth.after_evaluation(first, is_first=yes, is_origin=~yes)
            end = method.run(before.search, first, constraints.flatten(state.dual), memory)
            flat = jnp.all((first.gradient == 0) & (end.search.best.x == first.x))
            played = before.followed_by(end.search, growth, flat, self.g, state.x)
            good = end.converged if stops_early else end.memory.feasible
            return end, played, self._status(played, ~good, state.x)

        end, played, status = without_derivative(run)
        flat, multipliers = method.solution(end)
        after = self._answered(state, played, flat)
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

    def _value(self, f: Objective, x: Point) -> jax.Array:
        return f(x) + self.g.penalty(x) + charge_of(f, x)

    def _status(self, played: Played, short: jax.Array, like: Point) -> jax.Array:
        search, growth = played.search, played.growth
        return jnp.select(
            [~search.defined, growth.is_unbounded(search, self.g, like), short],
            [jnp.int32(s) for s in (Status.NONFINITE, Status.UNBOUNDED, Status.NOT_CONVERGED)],
        )


def _last_round(state: AdaptiveState) -> Played:
    """The state in flat vectors, with a search that is ready to start from the prediction."""
    x, learned = flatten(state.x), state.learned
    search = Search.start(learned.model, x, flatten(state.solution))
    return Played(search, learned.growth, state.predictor, learned.look_ahead, learned.degree, x)
