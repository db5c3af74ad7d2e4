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
from tvjax.program.check import default_tolerance, tolerance_or_default
from tvjax.program.composite import Composite
from tvjax.program.derivative import as_minimizer
from tvjax.program.flat_constraints import FlatConstraints
from tvjax.program.glance import Chord, glance, is_unbounded
from tvjax.program.saddle import as_solution
from tvjax.solvers.augmented.memory import Augmentation
from tvjax.solvers.checked import restart_after, solve_checked
from tvjax.solvers.quasi_newton.search import Search
from tvjax.solvers.recovery import Attempt
from tvjax.solvers.standing import Standing
from tvjax.status import Status
from tvjax.trackers._learned import Learned
from tvjax.trackers._played import Played
from tvjax.trackers._tracking import Tracking
from tvjax.trackers.base import Tracker
from tvjax.trackers.constrained import with_dual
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

    least_steps: ClassVar[int] = 2
    predicts: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require_count(self.memory, "Adaptive: memory", most=_MOST_PAIRS)
        super().__post_init__()

    def start(self, x: Point) -> AdaptiveState:
        flat = flatten(x)
        predictor = Predictor.start(flat, feeds_back=True)
        return AdaptiveState(x, predictor, x, Learned.start(self.memory, flat))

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

    def _advance_at_fixed_cost(self, state: AdaptiveState, problem: Composite) -> AdaptiveState:
        f, g = problem.f, self.g

        def run() -> tuple[Played, jax.Array, jax.Array, jax.Array]:
            before = _last_round(state)
            tolerance = default_tolerance(before.x)
            played = Tracking(f, g, state.x, tolerance, self.steps, before).play()
            search, best = played.search, played.search.best
            steps = search.proposal.step * search.scale * search.scale
            seen = glance(
                problem, best.x, best.value, best.gradient, steps, played.probe, tolerance
            )
            status = jnp.select(
                [~search.defined, is_unbounded(problem, best.x, played.growth.ray(search))],
                [jnp.int32(Status.NONFINITE), jnp.int32(Status.UNBOUNDED)],
            )
            return played.unrooted(before.degree) if g.is_set else played, status, *seen

        played, status, residual, converged = without_derivative(run)
        best = played.search.best
        after = self._answered(state, played, as_minimizer(best.x, f, g, state.x))
        value = with_derivative_of(
            lambda: f(after.solution) + g.penalty(after.solution), best.value
        )
        info = after.info.replace(residual=residual, value=value, converged=converged)
        return after.replace(status=status, info=info)

    def _advance_until_checked(self, state: AdaptiveState, problem: Composite) -> AdaptiveState:
        def run() -> tuple[Attempt, Standing, Played]:
            before, y = _last_round(state), problem.constraints.flatten(state.dual)
            end, last = solve_checked(
                problem,
                Standing.start(before.search, y, state.augmentation),
                problem.restore(before.growth.origin),
                tolerance_or_default(self.tolerance, y),
                self.steps,
            )
            x = restart_after(end.verdict, before.x)
            flat = last.flat | (x != end.verdict.z)
            search = last.search.ended_at(x, end.verdict.says(Status.OK))
            return end, last, before.followed_by(search, before.growth, flat, self.g, state.x)

        (verdict, y, steps), last, played = without_derivative(run)
        memory = last.augmentation
        norms = y if memory is None else memory.penalties.norms
        x, dual, info = as_solution(problem, verdict, y, norms, steps)
        after = self._answered(state, played, flatten(x)).replace(dual=dual, augmentation=memory)
        if state.augmentation is not None:
            # In an impossible round the multipliers and penalties only grow, so none is kept. If
            # the round before ended infeasible too, they may have begun to grow there.
            fresh = self._fitted(self.first_state(x), problem.f).replace(round=state.round)
            fresh = fresh.replace(learned=fresh.learned.replace(growth=state.learned.growth))
            back = select(state.augmentation.feasible, state, fresh).replace(solution=x)
            is_impossible = last.seems_impossible | verdict.says(Status.INFEASIBLE)
            after = select(is_impossible & ~info.converged, back, after)
        return after.replace(status=verdict.status, info=info)


def _last_round(state: AdaptiveState) -> Played:
    """The state in flat vectors, with a search that is ready to start from the prediction."""
    x, learned = flatten(state.x), state.learned
    search, probe = Search.start(learned.model, x, flatten(state.solution)), Chord.none(x)
    parts = learned.growth, state.predictor, learned.look_ahead, learned.degree
    return Played(search, *parts, x, probe)
