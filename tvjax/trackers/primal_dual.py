"""The online projected primal-dual gradient method."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from tvjax._core.parameters import parameter
from tvjax._core.points import divide, epsilon, flatten, inner
from tvjax._core.tracing.derivatives import without_derivative
from tvjax._core.types import Point, Scalar
from tvjax.objective import Objective
from tvjax.program.check import row_errors, tolerance_or_default
from tvjax.program.composite import Composite
from tvjax.program.flat_constraints import FlatConstraints
from tvjax.program.round_off import rounding
from tvjax.solvers.augmented.jacobian import Jacobian
from tvjax.status import Status
from tvjax.trackers.base import Tracker
from tvjax.trackers.constrained import ConstrainedState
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
            this share of its size, or if its last step was too long to lower the Lagrangian. The
            default is 1e-5 in float32 and 1e-8 in float64.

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

        def step(_: jax.Array, last: _Step) -> _Step:
            x, y = last.end, last.dual
            jacobian = Jacobian.at(constraints, x)
            value, gradient = f.value_and_grad(unflatten(x))
            slope = flatten(gradient) + jacobian.transposed_times(y) + r * x
            end = flatten(prox_step(self.g, unflatten(x), unflatten(slope), a))
            return _Step(
                x, y, value, flatten(gradient), end, jacobian.rows.ascended(y - b * d * y, b)
            )

        y = constraints.flatten(state.dual)
        last = jax.lax.fori_loop(0, self.steps, step, _Step(x, y, jnp.zeros_like(x[0]), x, x, y))
        problem = Composite(f, self.g, state.x)
        status = without_derivative(lambda: self._judged(problem, last))
        return state.replace(
            x=unflatten(last.end),
            dual=constraints.unflatten(last.dual),
            status=status,
        )

    def _judged(self, problem: Composite, last: "_Step") -> jax.Array:
        """The status after the last step."""
        x, jacobian = last.end, Jacobian.at(problem.constraints, last.end)
        rows, own, rounds = jacobian.rows, jnp.abs(x), rounding(epsilon(x))
        # The step size stands in for the curvature, which would take further gradients.
        linear, quadratic = inner(jnp.abs(last.gradient), own), inner(own, own) / self.step_size
        terms = jnp.abs(rows.value) + jacobian.row_norms(own)
        # A row is also rounded as the steps are, which all but cancel in it.
        round_off = rounds * (terms + jacobian.row_norms(last.gradient * self.step_size))
        sizes = jnp.minimum(divide(linear, quadratic), 1) * terms
        missed = row_errors(rows, rows, last.dual, sizes, round_off)

        def lagrangian(x: jax.Array, value: jax.Array) -> jax.Array:
            ridge = self.regularization * inner(x, x) / 2
            return value + problem.penalty(x) + ridge + inner(last.y, problem.rows(x).value)

        # A step that is short enough lowers the Lagrangian, at the multipliers that it went by.
        before, after = lagrangian(last.x, last.value), lagrangian(x, problem.loss(x))
        noise = jnp.abs(before) + linear + quadratic + inner(jnp.abs(last.y), terms)
        diverges = after - before > 4 * rounds * noise
        is_short = ~(missed <= tolerance_or_default(self.tolerance, x)) | diverges
        return jnp.where(is_short, jnp.int32(Status.NOT_CONVERGED), jnp.int32(Status.OK))


class _Step(NamedTuple):
    """A step from x and y, where f has this value and gradient, to `end` and `dual`."""

    x: jax.Array
    y: jax.Array
    value: jax.Array
    gradient: jax.Array
    end: jax.Array
    dual: jax.Array
