"""A second-order tracker for small or sparse problems, with or without constraints."""

from typing import ClassVar

import jax.numpy as jnp

from tvjax._core.module import static
from tvjax._core.parameters import MOST_STEPS, parameter, require_count
from tvjax._core.points import flatten
from tvjax._core.tracing.derivatives import without_derivative
from tvjax._core.types import Point, Scalar
from tvjax.convex.base import Convex
from tvjax.convex.boxes import Reals
from tvjax.objective import Objective
from tvjax.prediction.predictor import Predictor
from tvjax.program.formulation import Formulation, refusal
from tvjax.program.structure import TooLargeError
from tvjax.solvers.sqp.algebra import ALGEBRAS, Algebra, Dense, algebra_for, is_plainly_dense
from tvjax.solvers.sqp.memory import WarmStart
from tvjax.solvers.sqp.solve import solve
from tvjax.status import Info
from tvjax.trackers.base import Tracker
from tvjax.trackers.constrained import with_dual
from tvjax.trackers.predicting import PredictorState


class NewtonState(PredictorState):
    """The state of `Newton`.

    Attributes:
        learned: The method's working memory, which may change from one release to the next.
    """

    learned: WarmStart


class Newton(Tracker[NewtonState]):
    """A tracker that solves each round of a small or sparse problem, with constraints.

    Each step minimizes a quadratic model of the loss subject to g and the linearized constraints,

        minimize  grad f(x)' d + d' H d / 2,

    where H is the Hessian of the Lagrangian. An active-set method solves that, starting from the
    rows that were active last time. The matrices come from autodiff, in float64, and their patterns
    from the traced program. Those of a quadratic program are kept until the data that they depend
    on change, so with fixed matrices a quiet round takes two gradients and no factorization. Under
    `grad`, `solution` and `dual` have the derivatives of the exact ones.

    The next `x` is extrapolated from the solutions, as `Adaptive`'s is. It lies in g, but nothing
    has checked it against the constraints.

    Args:
        g: `Reals`, `Box`, `Ball`, `L1Ball`, `Simplex`, `BoxSum`, `HalfSpace`, `Affine`, `L1`,
            `ElasticNet`, or a `Product` of these.
        steps: The most gradients a round. At least 2.
        iterations: The most models, pivots and sparse factors a round, which bounds its time. A
            round that needs more has the status `NOT_CONVERGED`, and the next goes on from it.
        algebra: `"dense"`, `"sparse"`, or `"auto"` for the one that is likely to be the faster.
        tolerance: A round stops once `info.residual` is within this, and has the status
            `NOT_CONVERGED` if it cannot get there. By default it is 1e-5 in float32 and 1e-8 in
            float64.

    Raises:
        ValueError: From `init` or a round, for another g, or if the matrices would not fit.

    Example:
        >>> def cost(output, load):
        ...     return jnp.array([1.0, 3.0]) @ output
        >>> def limits(output, load):
        ...     return tv.at_least(output.sum(), load)
        >>> tracker = tv.Newton(tv.Box(0, 5))
        >>> run = tv.track(tracker, cost, jnp.zeros(2), [4.0, 7.0], constraints=limits)
        >>> print(run.solution.tolist(), run.dual.tolist())
        [[4.0, 0.0], [5.0, 2.0]] [-1.0, -3.0]
    """

    g: Convex = Reals()
    steps: int = static(default=100, kw_only=True)
    iterations: int | None = static(default=None, kw_only=True)
    algebra: str = static(default="auto", kw_only=True)
    tolerance: Scalar | None = parameter("non-negative", default=None, kw_only=True)

    least_steps: ClassVar[int] = 2
    predicts: ClassVar[bool] = True
    checks_itself: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.iterations is not None:
            require_count(self.iterations, "Newton: iterations", most=MOST_STEPS)
        if self.algebra not in ALGEBRAS:
            choices = ", ".join(ALGEBRAS)
            raise ValueError(f"Newton: algebra must be one of {choices}, not {self.algebra!r}")
        super().__post_init__()

    def start(self, x: Point) -> NewtonState:
        program = self._program(_NO_LOSS, x)
        dense = Dense(program) if is_plainly_dense(program, self.algebra) else None
        warm = WarmStart.cold(program, dense, flatten(x))
        info = Info.unknown(x).replace(iterations=jnp.int32(0))
        return NewtonState(x, Predictor.start(flatten(x), feeds_back=False), warm, info=info)

    def advance(self, state: NewtonState, f: Objective) -> NewtonState:
        program = self._program(f, state.x)
        algebra = self._algebra(program)
        if not state.learned.suits(program, algebra):
            raise ValueError(
                "inside this wrapper, Newton needs a g of the same kind in every round"
            )
        # A step reaches as far from the last solution, where the loss is likelier to be finite.
        start = state.solution
        limits = self.tolerance, self.steps, self.iterations
        found = solve(program, algebra, start, state.dual, state.learned, *limits)
        predictor, x = without_derivative(
            lambda: state.predictor.after(found.estimate, self.g, start)
        )
        return state.answered(flatten(found.x), predictor, x, self.g).replace(
            dual=found.dual, learned=found.warm, status=found.verdict.status, info=found.info
        )

    def fitted_state(self, state: NewtonState, f: Objective) -> NewtonState:
        program = self._program(f, state.x)
        algebra = self._algebra(program)
        state = with_dual(state, program.constraints.zeros())
        return (
            state
            if state.learned.suits(program, algebra)
            else state.replace(learned=WarmStart.cold(program, algebra, state.learned.origin))
        )

    def skipped_state(self, before: NewtonState, after: NewtonState) -> NewtonState:
        # A model carries the fingerprint of its problem, so no copy is kept to go back to.
        return before.replace(learned=before.learned.replace(factored=after.learned.factored))

    def _program(self, f: Objective, like: Point) -> Formulation:
        if reason := refusal(self.g, like):
            raise ValueError(f"Newton {reason}; use Adaptive")
        return Formulation(f, self.g, like)

    def _algebra(self, program: Formulation) -> Algebra:
        try:
            return algebra_for(program, self.algebra)
        except TooLargeError as error:
            raise ValueError(f"Newton {error}; use Adaptive") from None


_NO_LOSS = Objective(lambda x, data: jnp.zeros(()))
