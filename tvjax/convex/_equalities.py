"""The nearest solution of `matrix @ x == vector` in a diagonal metric.

A cached inverse or the normal equations serve where they can be shown to. Otherwise the rows are
reduced by Gauss-Jordan elimination, which is slower but does not depend on the units of any row or
entry. Forming `matrix * steps @ matrix.T` first would round the entries with small steps away.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from tvjax._core.points import divide, epsilon, namespace
from tvjax._core.reductions import matmul
from tvjax._core.types import Array, SameArray
from tvjax.convex.base import round_off

_PLAIN_PASSES = 2
"""The second pass removes the round-off that distance and conditioning left in the first."""
_MAX_PASSES = 10
"""Each gains about a precision's worth of digits, and `satisfied_rows` asks for three at most."""
_CACHED, _NORMAL_EQUATIONS, _ELIMINATED, _ELIMINATED_AGAIN = range(4)
"""The stages. The last pivots by the sizes that the rows had at the answer of the one before."""


class _Factors(NamedTuple):
    """The equivalent system `rows @ x == combine @ vector`, and its least-norm `inverse`."""

    rows: jax.Array
    combine: jax.Array
    inverse: jax.Array

    def nearest(self, v: jax.Array, vector: jax.Array) -> jax.Array:
        return correct(v, self.rows, matmul(self.combine, vector), self.inverse)


_Attempt = tuple[jax.Array, _Factors, jax.Array, jax.Array]
"""A point, the factors that gave it, whether it holds every row, and the next stage."""
_Refinement = tuple[jax.Array, jax.Array, jax.Array, Any]
"""A point, each row's residual and whether it holds, and the passes made."""


def pseudo_inverse(matrix: SameArray) -> SameArray:
    """Rows of unit size keep a constraint in small units from being taken for round-off."""
    xp = namespace(matrix)
    size = abs(matrix).max(axis=-1, keepdims=True)
    size = xp.where(size > 0, size, 1)
    cutoff = max(matrix.shape[-2:]) * epsilon(matrix)
    inverse = xp.linalg.pinv(matrix / size, rtol=cutoff) / size.mT
    return xp.where((matrix == 0).all(axis=-2)[..., None], 0, inverse)


def correct(x: SameArray, matrix: SameArray, vector: SameArray, inverse: SameArray) -> SameArray:
    """x moved onto the solutions by `inverse`, in NumPy or JAX."""
    for _ in range(_PLAIN_PASSES):
        x = x - _times(inverse, _times(matrix, x) - vector)
    return x


def satisfied_rows(
    matrix: SameArray, vector: SameArray, x: SameArray, tolerance: float
) -> SameArray:
    """Whether each row holds to `tolerance` of its own terms."""
    # The terms of a row such as `x[0] - x[1] == 0` may all tend to 0 and never get there.
    size = abs(x) + epsilon(x) ** 2 * abs(x).max()
    return abs(_times(matrix, x) - vector) - tolerance * _times(abs(matrix), size) <= 0


@jax.jit
def project_on_equalities(
    v: jax.Array, steps: jax.Array, matrix: jax.Array, vector: jax.Array, inverse: jax.Array
) -> jax.Array:
    """The solution that minimizes `sum((x - v)**2 / steps)`, for steps of at most 1.

    `inverse` is `pseudo_inverse(matrix)`. It only saves time, and is not used if it is stale.
    """
    x, factors = _search(*stop_gradient((v, steps, matrix, vector, inverse)))
    fixed = stop_gradient(steps)

    def multipliers(move: jax.Array) -> jax.Array:
        return matmul(matmul(move / fixed, factors.inverse), factors.combine)

    def optimality(unknowns: jax.Array) -> jax.Array:
        x, dual = jnp.split(unknowns, [v.size])
        # Dividing in two stages keeps the square of a small step out of the derivative.
        gradient = (x - v) / fixed * (1 / (steps / fixed))
        return jnp.append(gradient + matmul(dual, matrix), matmul(matrix, x) - vector)

    def solve(_: object, right: jax.Array) -> jax.Array:
        start = fixed * right[: v.size]
        x = factors.nearest(start, right[v.size :])
        return jnp.append(x, multipliers(start - x))

    def tangent_solve(system: Callable[[jax.Array], jax.Array], right: jax.Array) -> jax.Array:
        return jax.lax.custom_linear_solve(system, right, solve, symmetric=True)

    answer = jnp.append(x, multipliers(stop_gradient(v) - x))
    return jax.lax.custom_root(optimality, answer, lambda *_: answer, tangent_solve)[: v.size]


def _search(
    v: jax.Array, steps: jax.Array, matrix: jax.Array, vector: jax.Array, cached: jax.Array
) -> tuple[jax.Array, _Factors]:
    """The projection, and the factors that gave it."""

    scales, eye = jnp.broadcast_to(jnp.sqrt(steps), v.shape), jnp.eye(len(matrix), dtype=v.dtype)

    def from_cache(*_: jax.Array) -> tuple[_Factors, jax.Array]:
        return _Factors(matrix, eye, cached), _is_pseudo_inverse(cached, matrix)

    def factorize(x: jax.Array, stage: jax.Array) -> tuple[_Factors, jax.Array]:
        def eliminate() -> tuple[jax.Array, jax.Array, jax.Array]:
            sizes = matmul(jnp.abs(matrix), jnp.abs(x)) + jnp.abs(vector)
            return _eliminate(matrix, scales, sizes, jnp.round(jnp.sum(matrix * cached.T)))

        rows, combine, kept = jax.lax.cond(
            stage >= _ELIMINATED, eliminate, lambda: (matrix, eye, jnp.ones(len(matrix), bool))
        )
        inverse, conditioned = _normal_equations(rows * kept[:, None], scales)
        return _Factors(rows, combine, inverse), conditioned | (stage >= _ELIMINATED)

    def attempt(carry: _Attempt) -> _Attempt:
        last, _, _, stage = carry
        factors, sound = jax.lax.cond(stage == _CACHED, from_cache, factorize, last, stage)
        x, solved = _refine(v, matrix, vector, factors)
        return jnp.where(sound, x, last), factors, sound & solved, stage + 1

    first = jnp.where(jnp.all(scales == scales[0]), _CACHED, _NORMAL_EQUATIONS)
    start = v, _Factors(matrix, eye, cached), jnp.asarray(False), first
    x, factors, *_ = jax.lax.while_loop(
        lambda carry: ~carry[2] & (carry[3] <= _ELIMINATED_AGAIN), attempt, start
    )
    return x, factors


def _refine(
    v: jax.Array, matrix: jax.Array, vector: jax.Array, factors: _Factors
) -> tuple[jax.Array, jax.Array]:
    """Correct v until every row holds. Returns the point, and whether they do."""
    target = matmul(factors.combine, vector)

    def improve(carry: _Refinement) -> _Refinement:
        x, residual, holds, count = carry
        # The round-off of rows that hold is then left alone, as it would spread to smaller rows.
        failing = matmul(factors.combine, jnp.where(holds, 0, residual))
        error = jnp.where(count < _PLAIN_PASSES, matmul(factors.rows, x) - target, failing)
        x = x - matmul(factors.inverse, error)
        holds = satisfied_rows(matrix, vector, x, round_off(x) / 4)
        return x, matmul(matrix, x) - vector, holds, count + 1

    def unfinished(carry: _Refinement) -> jax.Array:
        *_, holds, count = carry
        return (count < _PLAIN_PASSES) | (~holds.all() & (count < _MAX_PASSES))

    start = v, vector, jnp.zeros(len(matrix), bool), 0
    x, _, holds, _ = jax.lax.while_loop(unfinished, improve, start)
    return x, holds.all()


def _is_pseudo_inverse(inverse: jax.Array, matrix: jax.Array) -> jax.Array:
    """Whether `inverse @ matrix` acts on a probe as the orthogonal projection on the rows does.

    It does not after `replace` or a gradient step has changed the matrix.
    """
    probe = jnp.sin(jnp.arange(1, len(inverse) + 1, dtype=matrix.dtype) ** 2)
    image = matmul(matrix, probe)
    projected, transposed = matmul(inverse, image), matmul(matmul(probe, inverse), matrix)
    # The probe's entries are of size 1, and those of the result have its round-off.
    slack = 8 * round_off(probe)
    same_image = jnp.abs(matmul(matrix, projected) - image) <= slack * jnp.abs(matrix).max(axis=1)
    return same_image.all() & jnp.all(jnp.abs(projected - transposed) <= slack)


def _normal_equations(matrix: jax.Array, scales: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The least-norm inverse, and whether the squared condition left half of the digits."""
    size = jnp.abs(matrix * scales).max(axis=1, keepdims=True)
    rows, eye = divide(matrix * scales, size), jnp.eye(len(matrix), dtype=matrix.dtype)
    gram = jnp.where(size == 0, eye, matmul(rows, rows.T))
    gram_inverse = jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(gram), eye)
    inverse = divide(matmul(gram_inverse, rows) * scales, size).T
    return inverse, jnp.all(jnp.diag(gram_inverse) * jnp.diag(gram) < epsilon(matrix) ** -0.5)


def _eliminate(
    matrix: jax.Array, scales: jax.Array, sizes: jax.Array, rank: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Reduce the rows until each has an entry to itself, and drop those that depend on others.

    Args:
        matrix: The rows.
        scales: The unit of each entry. A row's pivot is its largest term in these units, which
            leaves the reduced rows far from parallel.
        sizes: The size of each row's terms. Small rows go first, so that a row which is dropped
            follows from rows that are more precise than itself.
        rank: The rank that the matrix had in the precision in which it was given.

    Returns:
        The reduced rows, the matrix that combines the given rows into them, and which are kept.
    """
    count, eps = len(matrix), epsilon(matrix)
    largest = jnp.abs(matrix * scales).max(axis=1)
    sizes = divide(sizes, largest)
    priority = 1 / jnp.fmax(sizes / sizes.max(), eps**2)
    noise = (4 + count**0.5) * eps  # What one entry typically gathers over all the pivots.
    roundings = 16 + 4 * count  # What the worst entry of a dependent row may gather.

    def pivot(k: jax.Array, carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        # `terms` is the largest term that went into each entry, which sets that entry's round-off.
        rows, combine, terms, kept = carry
        precision = jnp.where(k < rank, eps, max(eps, float(jnp.finfo(jnp.float32).eps)))
        independent = jnp.any(jnp.abs(rows) > roundings * precision * terms, axis=1)
        scaled = jnp.abs(rows) * scales
        scores = divide(scaled.max(axis=1), largest) * priority
        scores = jnp.where(independent & ~kept, scores, 0)
        i = jnp.argmax(scores)
        j, found = jnp.argmax(scaled[i]), scores[i] > 0
        chosen = found & (jnp.arange(count) == i)
        value, column = jnp.where(found, rows[i, j], 1), jnp.where(found, rows[:, j], 0)[:, None]

        def subtract(table: jax.Array) -> jax.Array:
            return jnp.where(chosen[:, None], table[i] / value, table - column * (table[i] / value))

        unit_row = jnp.abs(rows[i] / value)
        own = jnp.maximum(terms[i], terms[i, j] * unit_row) / jnp.abs(value)
        gathered = jnp.maximum(jnp.abs(column) * own, found * terms[:, j, None] * unit_row)
        terms = jnp.where(chosen[:, None], own, jnp.maximum(terms, gathered))
        rows = subtract(rows)
        cancelled = (jnp.abs(rows) <= noise * terms) & ~(kept | chosen)[:, None]
        cancelled |= (found & ~chosen)[:, None] & (jnp.arange(len(scales)) == j)
        rows, terms = jnp.where(cancelled, 0, rows), jnp.where(cancelled, 0, terms)
        return rows, subtract(combine), terms, kept | chosen

    start = matrix, jnp.eye(count, dtype=matrix.dtype), jnp.abs(matrix), jnp.zeros(count, bool)
    rows, combine, _, kept = jax.lax.fori_loop(0, count, pivot, start)
    return rows, combine, kept


def _times(matrix: Array, x: Array) -> Any:
    return matmul(matrix, x) if namespace(matrix, x) is jnp else matrix @ x
