"""The quadratic model of a program: its derivatives, a scale for each unknown, and a factor."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax._core.loops import by_rows
from tvjax._core.module import Module
from tvjax._core.points import divide
from tvjax.program.round_off import LEAK
from tvjax.solvers.sqp.row_matrix import RowMatrix

_LINEAR = 1e-8
"""The curvature given to an unknown that has none, so that a step is at most 1e8 of its lengths.

A step then solves a linear program all but exactly, and keeps half of float64's digits.
"""
_PASSES = 10
"""Of equilibration. The solver needs lengths only to within some orders of magnitude."""
_LEAST_SHIFT = 1e-7
"""The least share of its size that is added to an indefinite Hessian."""
_ACROSS_ROWS = 1e4
"""An indefinite Hessian first gets up to this many times its size across the active rows.

That does not change a step which keeps them active, so convergence stays fast.
"""
_SINGULAR = 1e-12
"""A smaller share of the diagonal may be left by round-off as the pivot of a flat direction."""
_MOST_SHIFTS = 60
"""Each is ten times the last, so only a Hessian that overflows needs more."""


class Derivatives(NamedTuple):
    """What a model is built from, at the point z.

    Attributes:
        hessian: That of the Lagrangian.
        matrix: The rows' gradients.
        gradient: That of the loss.
        violation: That of each hard row.
        room: The distance from each row to its nearest other limit.
        active: Whether each row is held at a limit.
    """

    z: jax.Array
    hessian: jax.Array
    matrix: RowMatrix
    gradient: jax.Array
    violation: jax.Array
    room: jax.Array
    active: jax.Array


class Model(Module):
    """The matrices of a step's quadratic program, which are kept for as long as they serve.

    Attributes:
        hessian: That of the Lagrangian.
        metric: M, which is the Hessian made positive definite.
        matrix: The rows' gradients.
        hessian_sizes: The absolute values of the Hessian's entries.
        matrix_sizes: Those of the matrix.
        curvature: Those of the Hessian's diagonal.
        lengths: A typical size for each unknown, in its own units.
        energy: The change in the loss over such a length.
        row_lengths: The change in each row over such a length.
        row_norms: The norm of each row's gradient, in the inverse of M.
        euclidean_norms: The same in the units of x.
        penalties: For each row, the multiple of its gradient's square that M holds.
    """

    hessian: jax.Array
    metric: jax.Array
    matrix: RowMatrix
    hessian_sizes: jax.Array
    matrix_sizes: RowMatrix
    curvature: jax.Array
    lengths: jax.Array
    energy: jax.Array
    row_lengths: jax.Array
    row_norms: jax.Array
    euclidean_norms: jax.Array
    penalties: jax.Array

    @classmethod
    def blank(cls, size: int, rows: int, identities: int) -> Self:
        square, ones = jnp.zeros((size, size)), jnp.ones(rows)
        matrix = RowMatrix(jnp.zeros((size, rows - identities * size)), identities)
        matrices = square, square, matrix, square, matrix
        return cls(*matrices, jnp.zeros(size), jnp.ones(size), jnp.ones(()), *[ones] * 4)

    @classmethod
    def build(
        cls, at: Derivatives, eps: float, relief: jax.Array, damping: jax.Array
    ) -> tuple[Self, jax.Array]:
        """The model, and a basis that is orthonormal in its metric.

        Args:
            eps: The precision of the data.
            relief: A factor up to 1 on the curvature that a singular Hessian is given.
            damping: Further curvature, for each unknown.
        """
        hessian = (at.hessian + at.hessian.T) / 2
        matrix = at.matrix.map(lambda entry: by_rows(jnp.where(jnp.isfinite(entry), entry, 0)))
        at, sizes = at._replace(matrix=matrix), matrix.map(jnp.abs)
        curvature = jnp.abs(jnp.diag(hessian))
        lengths, curved = _lengths(at, curvature)
        energy = jnp.max((jnp.abs(at.gradient) + curvature * lengths) * lengths)
        energy = jnp.where(energy > 0, energy, 1)
        floor = jnp.where(
            curved, 0, jnp.maximum(relief, _LINEAR) * _LINEAR * energy / lengths / lengths
        )
        shifted = hessian + jnp.diag(jnp.maximum(floor - curvature, 0) + damping)
        metric, penalties, factor = _convexified(shifted, at, lengths, eps, relief)
        basis = jax.scipy.linalg.solve_triangular(factor, jnp.eye(len(factor)), lower=True)
        hessian, metric, basis = map(by_rows, (hessian, metric, basis))
        norms = matrix.norms(basis), jnp.sqrt(matrix.map(jnp.square) @ jnp.ones_like(lengths))
        matrices = hessian, metric, matrix, jnp.abs(hessian), sizes
        return cls(*matrices, curvature, lengths, energy, sizes @ lengths, *norms, penalties), basis


def _lengths(at: Derivatives, curvature: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A typical size for each unknown, and whether the loss is curved enough to give it."""
    units = jax.lax.rsqrt(curvature)
    newton_step = jnp.max(jnp.abs(at.gradient) * units)
    size = _size(at, units, jnp.where(newton_step > 0, newton_step, 1))
    curved = jnp.all(curvature > 0) & (_LINEAR * newton_step <= size)

    def from_rows() -> jax.Array:
        units = _equilibrated(at, curvature)
        return units * _size(at, units, jnp.ones(()))

    return jax.lax.cond(curved, lambda: units * size, from_rows), curved


def _size(at: Derivatives, units: jax.Array, default: jax.Array) -> jax.Array:
    """The size of the point in these units, or of the way to the rows that it violates."""
    per_unit = divide(1, at.matrix.map(jnp.abs) @ units)
    size = jnp.maximum(jnp.max(jnp.abs(at.z) / units), jnp.max(at.violation * per_unit))

    def from_limits() -> jax.Array:
        """A feasible origin has no size, so the distances to the limits stand in."""
        room = at.room * per_unit
        known = (room > 0) & (room < jnp.inf)
        typical = jnp.exp(divide(jnp.sum(jnp.log(jnp.where(known, room, 1))), jnp.sum(known * 1.0)))
        return jnp.where(jnp.any(known), typical, default)

    return jax.lax.cond(size > 0, lambda: size, from_limits)


def _equilibrated(at: Derivatives, curvature: jax.Array) -> jax.Array:
    """Column scales for the rows and the loss together, by Sinkhorn and Knopp's iteration."""
    # The gradient of a curved unknown passes through 0, and then says nothing of its units.
    slopes, sizes = jnp.abs(at.gradient), jnp.abs(at.z)
    energy = jnp.max((slopes + curvature * sizes) * sizes)
    energy = jnp.where(energy > 0, energy, jnp.max(divide(slopes**2, curvature)))
    terms = slopes + jnp.sqrt(curvature * energy)
    squares = jnp.vstack([at.matrix.dense**2, terms**2, curvature])
    # A row with one entry says nothing of how the unknowns compare.
    squares *= jnp.sum((squares > 0) * 1.0, axis=1, keepdims=True) > 1

    # Each row and column aims for entries of size 1. Equal sums could be out of reach, and then the
    # scales would grow without end.
    in_row, in_column = (jnp.sum((squares > 0) * 1.0, axis=axis) for axis in (1, 0))

    def balance(_: jax.Array, columns: jax.Array) -> jax.Array:
        return divide(in_column, divide(in_row, squares @ columns) @ squares, 1)

    columns = divide(1, jnp.max(squares, axis=0), 1)
    return jnp.sqrt(jax.lax.fori_loop(0, _PASSES, balance, columns))


def _convexified(
    hessian: jax.Array, at: Derivatives, lengths: jax.Array, eps: float, relief: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The Hessian with the least shift that makes it safely definite, its penalties and its factor.

    The first shift is for a singular Hessian, and is large enough that round-off in the data
    moves x little along the flat directions.
    """
    diagonal, none = jnp.abs(jnp.diag(hessian)), jnp.zeros(at.matrix.shape[0])

    def if_singular(shift: jax.Array) -> tuple[jax.Array, jax.Array]:
        return shift * jnp.diag(diagonal), none

    def if_indefinite(shift: jax.Array) -> tuple[jax.Array, jax.Array]:
        weights = jnp.abs(hessian) @ lengths / lengths
        across = jnp.minimum(shift / _LEAST_SHIFT, _ACROSS_ROWS) * at.active
        penalties, matrix = (
            divide(across, at.matrix.map(jnp.square) @ (1 / weights)),
            at.matrix.dense,
        )
        return shift * jnp.diag(weights) + (matrix.T * penalties) @ matrix, penalties

    def attempt(carry: tuple) -> tuple:
        *_, tries = carry
        first = tries * jnp.maximum(relief * eps**0.5, LEAK)
        shift = jnp.where(tries < 2, first, _LEAST_SHIFT * 10.0 ** (tries - 2))
        extra, penalties = jax.lax.cond(tries < 2, if_singular, if_indefinite, shift)
        metric = hessian + extra
        factor = jax.lax.linalg.cholesky(metric, symmetrize_input=False)
        least = jnp.where(tries == 0, jnp.maximum(relief * _SINGULAR, LEAK / 4), shift / 2)
        is_definite = jnp.all(jnp.diag(factor) ** 2 >= least * diagonal)
        return metric, penalties, factor, is_definite, tries + 1

    start = hessian, none, hessian, jnp.asarray(False), jnp.int32(0)
    return jax.lax.while_loop(lambda c: ~c[3] & (c[4] < _MOST_SHIFTS), attempt, start)[:3]
