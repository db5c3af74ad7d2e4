"""A problem's values and derivatives in float64, whatever the user's precision."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.points import divide
from tvjax._core.tracing.affine import is_affine
from tvjax._core.tracing.fingerprint import fingerprint
from tvjax._core.tracing.widening import has_forward_derivative, widened
from tvjax.program.composite import Composite

_NUDGE = 1e-60
"""Beside 0, and far enough from it for a norm's derivatives to be finite."""


class Evaluation(NamedTuple):
    """The unknowns z, with the loss, its gradient and the rows' values there.

    Attributes:
        smooth: Where the rows' derivatives are taken. It is z, or a point beside it if a row has
            none at z, as a norm has none at 0. Its gradient there is a subgradient at z.
    """

    z: jax.Array
    loss: jax.Array
    gradient: jax.Array
    value: jax.Array
    smooth: jax.Array

    @property
    def is_finite(self) -> jax.Array:
        return jnp.isfinite(self.loss + jnp.sum(0 * self.gradient) + jnp.sum(0 * self.value))


class Evaluator:
    """The functions of a `Composite`. Make it and use it inside `in_float64`.

    Attributes:
        eps: The user's precision, to which the data were rounded.
        is_wide: Whether all runs in float64, as a callback does not.
        is_affine: Whether the rows are sure to be affine.
        is_quadratic: Whether the loss is sure to be quadratic too.
        face: Takes v, w and steps, and gives the derivative of the prox at v times w.
        values: `loss + penalty` and the rows, at z. The other operators are the problem's.
        limits: The rows `without_values`, which are the same at every z where they are defined.
    """

    def __init__(self, problem: Composite) -> None:
        self.problem, self.eps = problem, float(jnp.finfo(problem.dtype).eps)
        (z, y), self.is_wide = problem.zeros(), True

        def wide(function: Callable[..., Any], *examples: jax.Array) -> Callable[..., Any]:
            return widened(function, *examples, x64=problem.x64)

        def rows(z: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
            value, pull_back = jax.vjp(lambda z: problem.rows(z).value, z)
            return pull_back(y)[0], value

        def gradient(z: jax.Array) -> jax.Array:
            return jax.grad(problem.loss)(z)

        def derivative(
            function: Callable[..., Any], *others: jax.Array
        ) -> tuple[Callable[..., Any], bool]:
            """The product with its Jacobian in z, and whether that is the same at every z."""
            with jax.enable_x64(problem.x64):
                is_exact = has_forward_derivative(function, z, *others)
                is_fixed = is_exact and is_affine(lambda z: function(z, *others), z)
            self.is_wide &= is_exact
            if is_exact:
                return wide(functools.partial(_jvp, function), z, z, *others), is_fixed
            return functools.partial(_difference, wide(function, z, *others), self.eps), False

        self._loss, self._rows = wide(jax.value_and_grad(problem.loss), z), wide(rows, z, y)
        self._of_loss, is_parabola = derivative(gradient)
        self._of_rows, self.is_affine = derivative(rows, y)
        self._derivatives = lambda v: (_jvp(gradient, z, v), _jvp(rows, z, v, y))
        self.is_quadratic = is_parabola and self.is_affine
        self.values = wide(lambda z: (problem.loss(z) + problem.penalty(z), problem.rows(z)), z)
        self.limits = wide(lambda z: problem.rows(z).without_values(), z)
        self.penalty, self.restore = wide(problem.penalty, z), wide(problem.restore, z)
        self.prox, self.project = wide(problem.prox, z, z), wide(problem.project, z, z)
        self.admissible = wide(problem.admissible, z)
        self.face = wide(functools.partial(_jvp, problem.prox), z, z, z)

    def at(self, z: jax.Array) -> Evaluation:
        nothing, value = self._rows(z, jnp.zeros(self.problem.row_count))
        beside = jnp.where(z == 0, _NUDGE, jnp.nextafter(z, jnp.inf))
        smooth = z if self.is_affine else jnp.where(nothing == 0, z, beside)
        loss, gradient = self._loss(z)
        return Evaluation(z, loss, gradient, value, smooth)

    def forces(self, at: Evaluation, y: jax.Array) -> jax.Array:
        """`J' y`, where J has the rows' gradients."""
        return self._rows(at.smooth, y)[0]

    def products(self, at: Evaluation, y: jax.Array, v: jax.Array) -> tuple[jax.Array, jax.Array]:
        """`H v` and `J v`, where H is the Hessian of the Lagrangian. Infinite curvature is 0."""
        of_rows, along = self.row_products(at, y, v)
        return finite_or_zero(self._of_loss(at.z, v)) + of_rows, along

    def row_products(
        self, at: Evaluation, y: jax.Array, v: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The same without the loss."""
        curving, along = self._of_rows(at.smooth, v, y)
        return finite_or_zero(curving), along

    def losses_as_given(self, points: jax.Array) -> jax.Array:
        """The loss at each of these points, which are `rounded`, in the user's own precision."""
        with jax.enable_x64(self.problem.x64):
            losses = jax.lax.map(self.problem.loss, points)
        return losses.astype(jnp.float64)

    def fingerprint(self) -> jax.Array:
        """That of H and J, if the problem `is_quadratic`."""
        return fingerprint(self._derivatives, self.problem.zeros()[0], x64=self.problem.x64)

    def rounded(self, z: jax.Array) -> jax.Array:
        """z in the user's dtype. No entry underflows to 0, where a barrier may stand."""
        least = float(np.finfo(self.problem.dtype).tiny)
        return jnp.where(jnp.abs(z) < least, jnp.sign(z) * least, z).astype(self.problem.dtype)


def _jvp(function: Callable[..., Any], z: jax.Array, v: jax.Array, *others: jax.Array) -> Any:
    return jax.jvp(lambda z: function(z, *others), (z,), (v,))[1]


def _difference(
    function: Callable[..., Any], eps: float, z: jax.Array, v: jax.Array, *others: jax.Array
) -> Any:
    """`_jvp` by a finite difference, for a callback."""
    typical = jnp.mean(jnp.abs(z))
    h = divide(eps**0.5, jnp.max(jnp.abs(v) / (jnp.abs(z) + jnp.where(typical > 0, typical, 1))))
    after = function(z + h * v, *others)
    return jax.tree.map(lambda a, b: divide(a - b, h), after, function(z, *others))


def finite_or_zero(array: jax.Array) -> jax.Array:
    return jnp.where(jnp.isfinite(array), array, 0)
