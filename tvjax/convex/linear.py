"""A half-space and an affine set."""

import contextlib
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from tvjax._core.parameters import Conditions, parameter
from tvjax._core.points import (
    cast,
    divide,
    dtype_of,
    epsilon,
    inner,
    namespace,
    nan_unless,
    norm,
    size_of,
)
from tvjax._core.reductions import matmul
from tvjax._core.tracing.values import is_traced
from tvjax._core.types import Array, Boolean, Point, Scalar
from tvjax.convex._equalities import (
    correct,
    project_on_equalities,
    pseudo_inverse,
    satisfied_rows,
)
from tvjax.convex._flat import EQUAL, Description, Entries, FlatSet, relative
from tvjax.convex._upward import divide_up, dot_up, exact_product, exact_sum, multiply_up
from tvjax.convex.base import round_off


class HalfSpace(FlatSet):
    """The points on one side of a hyperplane: `<normal, x> <= offset`.

    Args:
        normal: The direction that points out of the set. It broadcasts over x.
        offset: The largest value that the inner product may have.

    Example:
        >>> tv.HalfSpace([0.0, 1.0], 2.0).project([5.0, 3.0]).tolist()
        [5.0, 2.0]
    """

    normal: Entries = parameter(shape="point")
    offset: Scalar = parameter()

    def conditions_on(self, like: Point) -> Conditions:
        holds = (norm(self.normal) > 0) | (self.offset >= 0)
        yield holds, "normal is zero and offset is negative, so the set is empty"

    def _project(self, v: jax.Array, steps: Scalar) -> jax.Array:
        unit, level = self._unit(v)
        weighted = relative(steps, v) * unit
        # The ratio is the same in any constant unit, and this one keeps its derivative in range.
        weighted = divide(weighted, stop_gradient(inner(unit, weighted)))
        direction, height = divide(weighted, inner(unit, weighted)), inner(unit, v)
        # Later passes remove the round-off left by a distant v. Were they unrolled, the compiler
        # could repeat the first for each of its readers, and round it differently each time.
        x = jax.lax.fori_loop(0, 3, lambda _, x: x - (inner(unit, x) - level) * direction, v)
        return jnp.where(height <= level, v, nan_unless(jnp.isfinite(height), x))

    def _contains(self, x: jax.Array) -> jax.Array:
        unit, level = self._unit(x)
        return inner(unit, x) - round_off(x) * inner(jnp.abs(unit), jnp.abs(x)) <= level

    def _linear_gap(self, x: jax.Array, gradient: jax.Array) -> jax.Array:
        # The tangent is bounded below only if the gradient is exactly opposite to the normal.
        normal = jnp.broadcast_to(self.normal, x.shape)
        k = jnp.argmax(jnp.abs(normal))
        parallel = _same_product(gradient, normal[k], normal, gradient[k]).all()
        opposite = parallel & (jnp.sign(gradient[k]) * jnp.sign(normal[k]) < 0)
        slack = dot_up((self.offset, jnp.ones_like(self.offset)), (-normal, x))
        gap = divide_up(multiply_up(jnp.abs(gradient[k]), slack), jnp.abs(normal[k]))
        return jnp.where(opposite | jnp.all(gradient == 0), gap, jnp.inf)

    def _unit(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        normal = jnp.broadcast_to(self.normal, x.shape)
        length = norm(normal)
        return divide(normal, length), divide(self.offset, length)

    def _described(self) -> Description:
        return Description(rows=lambda x, _: [(jnp.sum(self.normal * x), -jnp.inf, self.offset)])


class Affine(FlatSet):
    """The solutions of linear equations: `matrix @ x == vector`.

    Each row holds to the precision of its own terms, however large the other entries of x are.

    Args:
        matrix: One row for each equation, and one column for each entry of x in the order of
            `ravel_pytree`. Rows may repeat or depend on each other.
        vector: The right side, with one entry for each row.

    Example:
        >>> tv.Affine([[1.0, 1.0]], [2.0]).project([4.0, 0.0]).round().tolist()
        [3.0, -1.0]
    """

    matrix: Entries = parameter(shape="any")
    vector: Entries = parameter(shape="any")
    _inverse: Any = dataclasses.field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        matrix = stop_gradient(self.matrix) if is_traced(self.matrix) else self.matrix
        self.__dict__["_inverse"] = pseudo_inverse(matrix)

    def conditions(self) -> Conditions:
        shapes = [getattr(part, "shape", ()) for part in (self.matrix, self.vector)]
        yield (
            len(shapes[0]) >= 2 and shapes[0][-2:-1] == shapes[1][-1:],
            "matrix must have shape (m, n) and vector (m,), not {} and {}".format(*shapes),
        )

    def conditions_on(self, like: Point) -> Conditions:
        size = size_of(like)
        yield self.matrix.shape[1:] == (size,), f"matrix must have {size} columns, as x has entries"
        yield (
            self._has_solution(like),
            "no x solves matrix @ x == vector, so the set is empty; remove a conflicting row",
        )

    def _has_solution(self, like: Point) -> Boolean:
        """Whether some x holds every row, to the coarsest precision among x and the data."""
        coarsest = max(like, self.matrix, self.vector, key=epsilon)
        tolerance = round_off(like) * epsilon(coarsest) / epsilon(like)
        origin = namespace(self).zeros(size_of(like), self.matrix.dtype)
        if not is_traced(self):  # NumPy settles the usual case without a compilation.
            x = correct(origin, self.matrix, self.vector, self._inverse)
            if satisfied_rows(self.matrix, self.vector, x, tolerance).all():
                return True
        # Known values are checked now, even under `jit`.
        with contextlib.nullcontext() if is_traced(self) else jax.ensure_compile_time_eval():
            zero = jnp.zeros((), jax.dtypes.canonicalize_dtype(dtype_of(coarsest)))
            g = stop_gradient(cast(self, zero))
            x = g._project(cast(origin, zero), EQUAL)
            holds = satisfied_rows(g.matrix, g.vector, x, tolerance).all()
            return holds if is_traced(holds) else bool(holds)

    def _project(self, v: jax.Array, steps: Scalar) -> jax.Array:
        return project_on_equalities(v, relative(steps, v), self.matrix, self.vector, self._inverse)

    def _contains(self, x: jax.Array) -> jax.Array:
        return satisfied_rows(self.matrix, self.vector, x, round_off(x)).all()

    def _linear_gap(self, x: jax.Array, gradient: jax.Array) -> jax.Array:
        # The tangent is bounded below only if the gradient is exactly a combination of the rows.
        dual = correct(jnp.zeros_like(self.vector), self.matrix.T, gradient, self._inverse.T)
        products, lost = exact_product(dual[:, None], self.matrix)
        left, rounded = jax.lax.scan(exact_sum, -gradient, products)
        exact = jnp.all(left == 0) & jnp.all((lost == 0) & (rounded == 0))
        return jnp.where(exact, dot_up((gradient, x), (-dual, self.vector)), jnp.inf)

    def _described(self) -> Description:
        return Description(rows=lambda x, _: [(matmul(self.matrix, x), self.vector, self.vector)])


def _same_product(a: Array, b: Array, c: Array, d: Array) -> jax.Array:
    """Whether `a * b == c * d` exactly. The exponents are kept apart, so nothing underflows."""
    digits, exponents = zip(*map(jnp.frexp, stop_gradient((a, b, c, d))), strict=True)
    shift = jnp.clip(exponents[0] + exponents[1] - exponents[2] - exponents[3], -3, 3)
    left, right = exact_product(jnp.ldexp(digits[0], shift), digits[1]), exact_product(*digits[2:])
    return (left[0] == right[0]) & (left[1] == right[1])
