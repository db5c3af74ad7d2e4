"""The online projected primal-dual gradient method."""

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from tvjax._core.parameters import parameter
from tvjax._core.points import Point, Scalar, flatten
from tvjax._core.tracing.derivatives import without_derivative
from tvjax.objective import Objective
from tvjax.program.rows import FlatConstraints, Rows
from tvjax.solvers.augmented.jacobian import Jacobian
from tvjax.solvers.augmented.measures import Measures
from tvjax.solvers.quasi_newton.stop_rule import tolerance_or_default
from tvjax.status import Status
from tvjax.trackers.base import Tracker
from tvjax.trackers.constrained import ConstrainedState, with_dual
from tvjax.trackers.steps import prox_step


class PrimalDual(Tracker[ConstrainedState]):
    """Gradient steps down the Lagrangian in x and up it in the multipliers y, at the same time.

    For rows `c(x) <= upper` with Jacobian J, each of a round's steps is

        x, y = (prox_{a g}(x - a (grad f(x) + J(x)' y + r x)),
                max(y + b (c(x) - upper - d y), 0)).

    A lower limit has the other sign, and a price caps `abs(y)`. Positive r and d make short enough
    steps a contraction, even for a linear f, but move the answer: an active row is then violated
    by `d y`. Without constraints, and with r at 0, this is the proximal gradient method.

    The regularization is that of Koshal, Nedić and Shanbhag, "Multiuser Optimization: Distributed
    Algorithms and Error Analysis". The online form is that of Bernstein, Dall'Anese and Simonetto,
    "Online Primal-Dual Methods with Measurement Feedback for Time-Varying Convex Optimization".

    Args:
        g: The set or penalty.
        step_size: a, which must be below 2 over the smoothness of the Lagrangian in x.
        steps: The gradients a round.
        dual_step_size: b. By default it is `step_size`.
        regularization: r.
        dual_regularization: d.
        tolerance: A round is `NOT_CONVERGED` if a hard row is violated at its answer by more than
            this share of its size. The default is 1e-5 in float32 and 1e-8 in float64.

    Example:
        >>> f = tv.Objective(lambda x, _: (x - 3) ** 2, 1.0, constraints=tv.at_most)
        >>> tracker = tv.PrimalDual(tv.Reals(), 0.4, steps=100)
        >>> state = tracker.update(tracker.init(0.0, f), f)
        >>> print(f"{state.solution:.3f} {state.dual:.3f}")
        1.000 4.000
    """

    step_size: Scalar = parameter("positive")
    dual_step_size: Scalar | None = parameter("positive", default=None, kw_only=True)
    regularization: Scalar = parameter("non-negative", default=0.0, kw_only=True)
    dual_regularization: Scalar = parameter("non-negative", default=0.0, kw_only=True)
    tolerance: Scalar | None = parameter("non-negative", default=None, kw_only=True)

    def start(self, x: Point) -> ConstrainedState:
        return ConstrainedState(x)

    def advance(self, state: ConstrainedState, f: Objective) -> ConstrainedState:
        constraints, (x, unflatten) = FlatConstraints(f, state.x), ravel_pytree(state.x)
        a, r, d = self.step_size, self.regularization, self.dual_regularization
        b = a if self.dual_step_size is None else self.dual_step_size

        def step(_: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            x, y = carry
            jacobian = Jacobian.at(constraints, x)
            slope = flatten(f.grad(unflatten(x))) + jacobian.transposed_times(y) + r * x
            x = flatten(prox_step(self.g, unflatten(x), unflatten(slope), a))
            return x, _ascend(jacobian.rows, y - b * d * y, b)

        x, y = jax.lax.fori_loop(0, self.steps, step, (x, constraints.flatten(state.dual)))
        state = state.replace(x=unflatten(x), dual=constraints.unflatten(y))
        return self._judged(state, constraints) if constraints.count else state

    def _fitted(self, state: ConstrainedState, f: Objective) -> ConstrainedState:
        return with_dual(state, FlatConstraints(f, state.x).zeros())

    def _judged(self, state: ConstrainedState, constraints: FlatConstraints) -> ConstrainedState:
        """The state with the violation at its answer, and the status that follows."""
        x = flatten(state.x)
        tolerance = tolerance_or_default(self.tolerance, x)

        def measure() -> Measures:
            jacobian = Jacobian.at(constraints, x)
            # At a solution, the rows' force balances that of f.
            force = jacobian.transposed_times(constraints.flatten(state.dual))
            return Measures.of(jacobian, x, force, jnp.full_like(x, self.step_size**0.5))

        measures = without_derivative(measure)
        status = jnp.select(
            [~measures.rows.is_defined.all(), ~(measures.violation <= tolerance)],
            [jnp.int32(Status.NONFINITE), jnp.int32(Status.NOT_CONVERGED)],
        )
        info = state.info.replace(violation=measures.rows.worst_violation)
        return state.replace(status=status, info=info)


def _ascend(rows: Rows, y: jax.Array, step: Scalar) -> jax.Array:
    """The projected step of the multipliers. A row that is not defined gets NaN."""
    shifted = rows.value + y / step
    outside = shifted - jnp.clip(shifted, rows.lower, rows.upper)
    return jnp.where(rows.is_defined, jnp.clip(step * outside, -rows.price, rows.price), jnp.nan)
