"""A program's values and derivatives: taken at the caller's precision, and used in float64."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from tvjax._core.points import map_floats
from tvjax._core.tracing.affine import is_affine
from tvjax.program.formulation import Formulation
from tvjax.program.rows import Rows

R = TypeVar("R")


class Evaluation(NamedTuple):
    """The unknowns z, with the loss, its gradient and the rows' values there."""

    z: jax.Array
    loss: jax.Array
    gradient: jax.Array
    value: jax.Array

    @property
    def is_finite(self) -> jax.Array:
        return jnp.isfinite(self.loss + jnp.sum(0 * self.gradient) + jnp.sum(0 * self.value))


class Evaluator:
    """Calls a formulation from inside `in_float64`. Make it outside.

    Attributes:
        eps: The caller's precision.
        is_quadratic: Whether the loss is sure to be quadratic, and the rows affine.
    """

    def __init__(self, program: Formulation) -> None:
        self.program, self.eps = program, float(jnp.finfo(program.dtype).eps)
        self._x64 = jax.enable_x64.value
        z, y = (jnp.zeros(size, program.dtype) for size in (program.size, program.row_count))
        self.is_quadratic = is_affine(lambda z: program.stationarity(z, y), z)

    def rows(self, z: jax.Array) -> Rows:
        return self._call(self.program.rows, z)

    def restore(self, z: jax.Array) -> jax.Array:
        """z rounded to the caller's precision, and with its x in g."""
        return self._call(self.program.restore, z)

    def at(self, z: jax.Array) -> Evaluation:
        def evaluate(z: jax.Array) -> Evaluation:
            return Evaluation(z, *jax.value_and_grad(self.program.loss)(z), self._values(z))

        return self._call(evaluate, z)

    def products(self, z: jax.Array, y: jax.Array, v: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The Hessian of the Lagrangian times v, and the rows' gradients times v."""
        return self._call(self._products, z, y, v)

    def matrices(self, z: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The Hessian of the Lagrangian, and the rows' gradients."""

        def matrices(z: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
            columns = jax.vmap(self._products, (None, None, 0), (0, 1))
            return columns(z, y, jnp.eye(len(z), dtype=z.dtype))

        return self._call(matrices, z, y)

    def _values(self, z: jax.Array) -> jax.Array:
        return self.program.rows(z).value

    def _products(self, z: jax.Array, y: jax.Array, v: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jax.jvp(lambda z: self.program.stationarity(z, y), (z,), (v,))[1]

    def _call(self, function: Callable[..., R], *arguments: jax.Array) -> R:
        rounded = [argument.astype(self.program.dtype) for argument in arguments]
        with jax.enable_x64(self._x64):
            result = function(*rounded)
        return map_floats(lambda leaf: leaf.astype(jnp.float64), result)
