"""Functions of a matrix's eigenvalues or singular values, and their derivatives.

A decomposition is only as accurate as the largest entry allows, so all are made in float64.

The derivative of an eigenvector divides by the gaps between eigenvalues, and is infinite where two
are equal. The functions here do not depend on the choice of vectors, and their derivatives need
only divided differences, which stay between 0 and 1. Second derivatives do go through the vectors,
and so need distinct values.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.points import Tree, cast, divide, epsilon, nan_unless
from tvjax._core.reductions import matmul
from tvjax._core.tracing.precision import in_float64

_EPS64 = float(np.finfo(np.float64).eps)


@jax.jit
def positive_part(v: jax.Array) -> jax.Array:
    """The nearest symmetric matrix without negative eigenvalues."""
    return _clipped(v)[0]


@jax.custom_jvp
def _clipped(v: jax.Array) -> tuple[jax.Array, ...]:
    """`positive_part(v)`, and the eigenvalues and eigenvectors of the symmetric part of v."""

    def compute(v: jax.Array) -> tuple[jax.Array, ...]:
        v = _symmetric(v)
        values, Q = jnp.linalg.eigh(v, symmetrize_input=False)
        # As a sum of squares, each entry is semidefinite to its own precision.
        x = _symmetric(matmul(Q * jnp.maximum(values, 0), Q.T))
        inside = _has_cholesky(v)  # Unlike the eigenvalues, this is free of each row's unit.
        return jnp.where(inside, v, x), jnp.where(inside, jnp.abs(values), values), Q

    return _precisely(compute, v)


@_clipped.defjvp
def _clipped_jvp(primals: Sequence[jax.Array], tangents: Sequence[jax.Array]) -> tuple[Any, Any]:
    _, values, Q = result = _clipped(*primals)
    turned = matmul(Q.T, matmul(_symmetric(*tangents), Q))
    dx = _symmetric(matmul(Q, matmul(_divided_differences(values) * turned, Q.T)))
    return result, (dx, jnp.diag(turned), matmul(Q, _over_gaps(turned, values)))


@jax.jit
def shrink_singular_values(v: jax.Array, threshold: jax.Array) -> jax.Array:
    """The matrix with each singular value lowered by `threshold`, but not below 0."""
    return _shrunk(v, threshold)[0]


@jax.custom_jvp
def _shrunk(v: jax.Array, threshold: jax.Array) -> tuple[jax.Array, ...]:
    """The same, and the thin decomposition `v = (U * values) @ V.T`."""

    def compute(v: jax.Array, threshold: jax.Array) -> tuple[jax.Array, ...]:
        U, values, Vt = jnp.linalg.svd(v, full_matrices=False)
        x = matmul(U * jnp.maximum(values - threshold, 0), Vt)
        return jnp.where(threshold == 0, v, x), values, U, Vt.T

    return _precisely(compute, v, threshold)


@_shrunk.defjvp
def _shrunk_jvp(primals: Sequence[jax.Array], tangents: Sequence[jax.Array]) -> tuple[Any, Any]:
    _, values, U, V = result = _shrunk(*primals)
    (_, threshold), (dv, dthreshold) = primals, tangents
    left, right = matmul(dv, V), matmul(dv.T, U)
    turned = matmul(U.T, left)
    even, odd = _symmetric(turned), (turned - turned.T) / 2
    # Only the longer side of a rectangular matrix has directions beyond the singular vectors.
    rows, columns = dv.shape
    beyond_U = left - matmul(U, turned) if rows > columns else jnp.zeros_like(U)
    beyond_V = right - matmul(V, turned.T) if columns > rows else jnp.zeros_like(V)

    excess, totals = values - threshold, _pair_sums(values)
    shares = divide(_pair_sums(jnp.maximum(excess, 0)), totals, threshold == 0)
    core = _divided_differences(excess) * even + shares * odd - jnp.diag(excess > 0) * dthreshold
    kept = jnp.diag(shares)
    dx = matmul(matmul(U, core) + beyond_U * kept, V.T) + matmul(U * kept, beyond_V.T)

    together, apart = _over_gaps(even, values), odd / totals
    dU = matmul(U, together + apart) + beyond_U / values
    dV = matmul(V, together - apart) + beyond_V / values
    return result, (dx, jnp.diag(turned), dU, dV)


@jax.custom_jvp
@jax.jit
def nuclear_norm(x: jax.Array) -> jax.Array:
    """The sum of the singular values. Where some are 0, its gradient is the least subgradient."""
    return _precisely(lambda x: jnp.sum(jnp.linalg.svdvals(x)), x)


@nuclear_norm.defjvp
@jax.jit
def _nuclear_norm_jvp(primals: Sequence[jax.Array], tangents: Sequence[jax.Array]) -> Any:
    (x,), (dx,) = primals, tangents
    _, values, U, V = _shrunk(x, jnp.zeros((), x.dtype))
    noise = (epsilon(x) + max(x.shape) * _EPS64) * jnp.sum(values)
    return nuclear_norm(x), jnp.sum(matmul(U * (values > noise), V.T) * dx)


def singular_values_up(x: jax.Array) -> jax.Array:
    """The singular values, largest first, raised by a generous bound on their errors."""

    def compute(wide: jax.Array) -> jax.Array:
        values = jnp.linalg.svdvals(wide)
        return (values + 8 * sum(x.shape) * _EPS64 * values[0]) * (1 + epsilon(x))

    return _precisely(compute, x)


@jax.jit
def is_semidefinite(x: jax.Array) -> jax.Array:
    """Whether x is symmetric and semidefinite, if each entry may be off by its own round-off."""
    tolerance, info = (32 + 2 * len(x)) * epsilon(x), jnp.finfo(x.dtype)
    x = jax.lax.stop_gradient(x)
    # The floor covers a diagonal entry that has underflowed.
    scaled = _equilibrated(x, jnp.abs(jnp.diag(x)) + info.tiny / info.eps)
    definite = _has_cholesky(_symmetric(scaled) + tolerance * jnp.eye(len(x), dtype=x.dtype))
    return definite & jnp.all(jnp.abs(scaled - scaled.T) <= tolerance)


def is_surely_semidefinite(x: jax.Array) -> jax.Array:
    """Whether the symmetric part of x is semidefinite by more than round-off could fake.

    The margin exceeds the backward error of a Cholesky factorization. Rows of zeros need none.
    """

    def compute(x: jax.Array) -> jax.Array:
        x = _symmetric(x)
        empty, margin = jnp.all(x == 0, axis=1), (len(x) + 4) ** 2 * _EPS64
        scaled = _equilibrated(x, jnp.where(empty, 1, jnp.diag(x)))
        return _has_cholesky(scaled + jnp.diag(empty - margin))

    return _precisely(compute, x) & jnp.isfinite(x).all()


def _precisely(compute: Callable[..., Tree], matrix: jax.Array, *others: jax.Array) -> Tree:
    """`compute(matrix, *others)` in float64, rounded. It is NaN if the matrix is not finite."""
    finite = jnp.isfinite(matrix).all()
    arguments = jnp.where(finite, matrix, 0), *others
    widen = functools.partial(jnp.asarray, dtype=np.float64)
    return nan_unless(finite, in_float64(lambda: cast(compute(*map(widen, arguments)), matrix)))


def _symmetric(matrix: jax.Array) -> jax.Array:
    return (matrix + matrix.T) / 2


def _pair_sums(values: jax.Array) -> jax.Array:
    return values[:, None] + values


def _divided_differences(values: jax.Array) -> jax.Array:
    """Those of `max(value, 0)` between all pairs, without cancellation."""
    return divide(_pair_sums(jnp.maximum(values, 0)), _pair_sums(jnp.abs(values)), 1)


def _over_gaps(matrix: jax.Array, values: jax.Array) -> jax.Array:
    """`matrix[i, j] / (values[j] - values[i])`, with 0 on the diagonal."""
    diagonal = jnp.eye(len(values), dtype=bool)
    return jnp.where(diagonal, 0, matrix / jnp.where(diagonal, 1, values - values[:, None]))


def _equilibrated(matrix: jax.Array, diagonal: jax.Array) -> jax.Array:
    factors = jax.lax.rsqrt(diagonal)
    return matrix * factors * factors[:, None]


def _has_cholesky(matrix: jax.Array) -> jax.Array:
    return jnp.isfinite(jnp.linalg.cholesky(matrix, symmetrize_input=False)).all()
