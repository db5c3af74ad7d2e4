"""A half-space and an affine set."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from tvjax._core.parameters import Conditions, parameter
from tvjax._core.points import (
    Point,
    Scalar,
    divide,
    epsilon,
    inner,
    matmul,
    namespace,
    norm,
    size_of,
)
from tvjax.convex._flat import FlatSet, relative
from tvjax.convex.base import round_off


class HalfSpace(FlatSet):
    """`<normal, x> <= offset`. The normal broadcasts over x."""

    normal: Point = parameter(shape="point")
    offset: Scalar = parameter()

    def conditions_on(self, like: Point) -> Conditions:
        holds = (norm(self.normal) > 0) | (self.offset >= 0)
        yield holds, "normal is zero and offset is negative, so the set is empty"

    def _project(self, v: jax.Array, steps: Scalar) -> jax.Array:
        unit, level = self._unit(v)
        weighted = relative(steps, v) * unit
        direction = divide(weighted, inner(unit, weighted))
        outside = ~(inner(unit, v) <= level)
        x = v
        for _ in range(3):  # Later passes remove the round-off left by a distant v.
            x = x - (inner(unit, x) - level) * direction
        return jnp.where(outside, x, v)

    def _contains(self, x: jax.Array) -> jax.Array:
        unit, level = self._unit(x)
        return inner(unit, x) <= level + round_off(x) * inner(jnp.abs(unit), jnp.abs(x))

    def _linear_gap(self, x: jax.Array, slope: jax.Array) -> jax.Array:
        unit, level = self._unit(x)
        pull = jnp.maximum(-inner(unit, slope), 0)
        bounded = norm(slope + pull * unit) <= round_off(x) * norm(slope)
        return jnp.where(bounded, pull * (level - inner(unit, x)), jnp.inf)

    def _unit(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        normal = jnp.broadcast_to(self.normal, x.shape)
        length = norm(normal)
        return divide(normal, length), divide(self.offset, length)


class Affine(FlatSet):
    """`matrix @ x == vector`, with x flattened. Rows may repeat or depend on each other."""

    matrix: Any = parameter(shape="any")
    vector: Any = parameter(shape="any")
    _inverse: Any = dataclasses.field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        # Rows of unit size keep a constraint in small units from being taken for round-off.
        xp = namespace(self.matrix)
        size = abs(self.matrix).max(axis=-1, keepdims=True)
        size = xp.where(size > 0, size, 1)
        cutoff = max(self.matrix.shape[-2:]) * epsilon(self.matrix)
        self.__dict__["_inverse"] = xp.linalg.pinv(self.matrix / size, rtol=cutoff) / size.mT

    def conditions(self) -> Conditions:
        shapes = [getattr(part, "shape", ()) for part in (self.matrix, self.vector)]
        yield (
            len(shapes[0]) >= 2 and shapes[0][-2:-1] == shapes[1][-1:],
            "matrix must have shape (m, n) and vector (m,), not {} and {}".format(*shapes),
        )

    def conditions_on(self, like: Point) -> Conditions:
        size = size_of(like)
        yield self.matrix.shape[1:] == (size,), f"matrix must have {size} columns, as x has entries"
        precision = max(epsilon(like), epsilon(self.matrix), epsilon(self.vector))
        x = self._solve(namespace(self).zeros(size, self.matrix.dtype))
        yield (
            self._satisfies(x, 32 * precision),
            "no x solves matrix @ x == vector, so the set is empty; remove a conflicting row",
        )

    def _has_own_prox(self) -> bool:
        return True  # The projection is Euclidean, so all entries share the smallest step.

    def _project(self, v: jax.Array, steps: Scalar) -> jax.Array:
        return self._solve(v)

    def _contains(self, x: jax.Array) -> jax.Array:
        return self._satisfies(x, round_off(x))

    def _linear_gap(self, x: jax.Array, slope: jax.Array) -> jax.Array:
        along = slope - matmul(self._inverse, matmul(self.matrix, slope))
        return jnp.where(norm(along) <= round_off(x) * norm(slope), jnp.zeros_like(x[0]), jnp.inf)

    def _solve(self, x: Any) -> Any:
        for _ in range(3):  # Later passes remove the round-off of distance and of conditioning.
            x = x - _times(self._inverse, _times(self.matrix, x) - self.vector)
        return x

    def _satisfies(self, x: Any, tolerance: float) -> Any:
        magnitude = abs(self.matrix).sum(axis=1) * abs(x).max()
        return (abs(_times(self.matrix, x) - self.vector) <= tolerance * magnitude).all()


def _times(matrix: Any, x: Any) -> Any:
    return matmul(matrix, x) if namespace(matrix, x) is jnp else matrix @ x
