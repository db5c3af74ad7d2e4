"""The quadratic model of a program: its derivatives, a scale for each unknown, and a metric."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.module import Module
from tvjax._core.points import divide
from tvjax._core.reductions import typical
from tvjax._core.types import Boolean
from tvjax.program.cones import Cones
from tvjax.program.round_off import LEAK

Matrix: TypeAlias = Any
"""Dense or sparse. It has products on both sides, and the rows' matrix has `map` and `first`."""
Factor = TypeVar("Factor")

_LINEAR = 1e-8
"""A loss is linear over a length if its curvature there is less than this share of its slope."""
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
        curvature: The sizes of its diagonal.
        matrix: The rows' gradients.
        gradient: That of the loss.
        violation: That of each hard row.
        room: The distance from each row to its nearest other limit.
        active: Whether each row is held at a limit, and is in no cone.
        is_exact: Whether the matrices are the same at every point.
    """

    z: jax.Array
    hessian: Matrix
    curvature: jax.Array
    matrix: Matrix
    gradient: jax.Array
    violation: jax.Array
    room: jax.Array
    active: jax.Array
    cones: Cones
    is_exact: bool


class Scales(NamedTuple):
    """The units of a model.

    Attributes:
        lengths: A typical size for each unknown, in its own units.
        energy: The change in the loss over such a length.
        is_curved: Whether the loss is curved enough to give the lengths.
    """

    lengths: jax.Array
    energy: jax.Array
    is_curved: jax.Array

    @classmethod
    def of(cls, at: Derivatives) -> Self:
        lengths, is_curved = _lengths(at)
        energy = jnp.max((jnp.abs(at.gradient) + at.curvature * lengths) * lengths)
        return cls(lengths, jnp.where(energy > 0, energy, 1), is_curved)

    def floor(self, at: Derivatives, relief: jax.Array) -> jax.Array:
        """The curvature for unknowns that have none, so that a step is at most 1e8 lengths.

        It then solves a linear program all but exactly, and keeps half of float64's digits.
        """
        least = jnp.maximum(relief, _LINEAR) * _LINEAR * self.energy / self.lengths / self.lengths
        return jnp.where(self.is_curved, 0, jnp.maximum(least - at.curvature, 0))


class Model(Module):
    """The matrices of a step's quadratic program, which are kept for as long as they serve.

    Its metric M is the Hessian made positive definite.

    Attributes:
        hessian: That of the Lagrangian.
        matrix: The rows' gradients.
        hessian_sizes: The absolute values of the Hessian's entries.
        matrix_sizes: Those of the matrix.
        curvature: Those of the Hessian's diagonal.
        lengths: See `Scales`.
        energy: Likewise.
        row_lengths: The change in each row over such a length.
        euclidean_norms: The norm of each row's gradient.
        penalties: For each row, the multiple of its gradient's square that M holds.
    """

    hessian: Matrix
    matrix: Matrix
    hessian_sizes: Matrix
    matrix_sizes: Matrix
    curvature: jax.Array
    lengths: jax.Array
    energy: jax.Array
    row_lengths: jax.Array
    euclidean_norms: jax.Array
    penalties: jax.Array

    @classmethod
    def of(cls, at: Derivatives, scales: Scales, penalties: jax.Array, *own: Any) -> Self:
        """`own` has the fields of the subclass."""
        sizes, lengths = at.matrix.map(jnp.abs), scales.lengths
        norms = jnp.sqrt(at.matrix.map(jnp.square) @ jnp.ones_like(lengths))
        matrices = at.hessian, at.matrix, abs(at.hessian), sizes, at.curvature
        of_rows = at.cones.pooled(sizes @ lengths), at.cones.pooled(norms)
        return cls(*matrices, lengths, scales.energy, *of_rows, penalties, *own)

    @classmethod
    def blank(cls, hessian: Matrix, matrix: Matrix, *own: Any) -> Self:
        """One that has the shapes of these."""
        of_rows, of_unknowns = map(jnp.ones, matrix.shape)
        scales = of_unknowns, of_unknowns, jnp.ones(()), of_rows, of_rows, of_rows
        return cls(hessian, matrix, hessian, matrix, *scales, *own)

    def pull(self, d: jax.Array) -> jax.Array:
        """`M d`."""
        raise NotImplementedError


def _lengths(at: Derivatives) -> tuple[jax.Array, jax.Array]:
    units = jax.lax.rsqrt(at.curvature)
    newton_step = jnp.max(jnp.abs(at.gradient) * units)
    size = _size(at, units, jnp.where(newton_step > 0, newton_step, 1))
    curved = jnp.all(at.curvature > 0) & (_LINEAR * newton_step <= size)

    def from_rows() -> jax.Array:
        units = _equilibrated(at)
        return units * _size(at, units, jnp.ones(()))

    return jax.lax.cond(curved, lambda: units * size, from_rows), curved


def _size(at: Derivatives, units: jax.Array, default: jax.Array) -> jax.Array:
    """The size of the point in these units, or of the way to the rows that it violates."""
    per_unit = divide(1, at.cones.pooled(at.matrix.map(jnp.abs) @ units))
    size = jnp.maximum(jnp.max(jnp.abs(at.z) / units), jnp.max(at.violation * per_unit))

    def from_limits() -> jax.Array:
        """A feasible origin has no size, so the distances to the limits stand in."""
        return typical(at.room * per_unit, default)

    return jax.lax.cond(size > 0, lambda: size, from_limits)


def _equilibrated(at: Derivatives) -> jax.Array:
    """Column scales for the rows and the loss together, by Sinkhorn and Knopp's iteration."""
    # The gradient of a curved unknown passes through 0, and then says nothing of its units.
    slopes, sizes, curvature = jnp.abs(at.gradient), jnp.abs(at.z), at.curvature
    energy = jnp.max((slopes + curvature * sizes) * sizes)
    energy = jnp.where(energy > 0, energy, jnp.max(divide(slopes**2, curvature)))
    terms = slopes + jnp.sqrt(curvature * energy)
    squares, of_loss = at.matrix.map(jnp.square), jnp.stack([terms**2, curvature])

    def in_rows(of_rows: Matrix, of_loss: jax.Array, v: jax.Array) -> jax.Array:
        return jnp.concatenate([of_loss @ v, of_rows @ v])

    def in_columns(of_rows: Matrix, of_loss: jax.Array, y: jax.Array) -> jax.Array:
        return y[:2] @ of_loss + y[2:] @ of_rows

    # Each row and column aims for entries of size 1. Equal sums could be out of reach, and then the
    # scales would grow without end.
    filled = squares.map(jnp.sign), jnp.sign(of_loss)
    in_row = in_rows(*filled, jnp.ones_like(terms))
    # A row with one entry says nothing of how the unknowns compare.
    counts = jnp.where(in_row > 1, 1.0, 0.0)
    in_column = in_columns(*filled, counts)

    def balance(_: jax.Array, columns: jax.Array) -> jax.Array:
        rows = divide(counts * in_row, in_rows(squares, of_loss, columns))
        return divide(in_column, in_columns(squares, of_loss, rows), 1)

    # A start from the loss leaves its stiff and linear parts far apart. But the rows alone serve
    # only if they are constant, since a curved one's gradient may pass through 0.
    of_rows, of_all = counts[2:] @ squares, in_columns(squares, of_loss, counts)
    columns = divide(1, jnp.where(at.is_exact & (of_rows > 0), of_rows, of_all), 1)
    return jnp.sqrt(jax.lax.fori_loop(0, _PASSES, balance, columns))


def convexified(
    factor_with: Callable[[Factor, jax.Array, jax.Array, jax.Array], tuple[Factor, jax.Array]],
    blank: Factor,
    at: Derivatives,
    added: jax.Array,
    lengths: jax.Array,
    eps: float,
    relief: jax.Array,
    is_indefinite: Boolean = np.False_,
) -> tuple[Factor, jax.Array, jax.Array]:
    """The least that makes the Hessian safely definite: its factor, diagonal and penalties.

    The first shift is for a singular Hessian, and is large enough that round-off in the data
    moves x little along the flat directions.

    Args:
        factor_with: Takes the last factor, a diagonal to add, penalties, and the least pivots. It
            gives a factor, and whether that has them.
        added: What the diagonal gets in any case.
        is_indefinite: Whether that is plain without a factor.
    """
    diagonal, none = at.curvature + added, jnp.zeros(at.matrix.shape[0])

    def if_singular(shift: jax.Array) -> tuple[jax.Array, jax.Array]:
        return shift * diagonal, none

    def if_indefinite(shift: jax.Array) -> tuple[jax.Array, jax.Array]:
        weights = abs(at.hessian) @ lengths / lengths + added
        # Rows on unknowns that have next to no curvature must be held as firmly as any.
        size = jnp.max(weights * lengths**2)
        across = jnp.minimum(shift / _LEAST_SHIFT, _ACROSS_ROWS) * size * at.active
        weights += _LEAST_SHIFT * size / lengths**2
        return shift * weights, divide(across, at.matrix.map(jnp.square) @ lengths**2)

    def attempt(carry: tuple) -> tuple:
        factor, *_, tries = carry
        first = tries * jnp.maximum(relief * eps**0.5, LEAK)
        shift = jnp.where(tries < 2, first, _LEAST_SHIFT * 10.0 ** (tries - 2))
        extra, penalties = jax.lax.cond(tries < 2, if_singular, if_indefinite, shift)
        least = jnp.where(tries == 0, jnp.maximum(relief * _SINGULAR, LEAK / 4), shift / 2)
        factor, is_definite = factor_with(factor, added + extra, penalties, least * diagonal)
        return factor, added + extra, penalties, is_definite, tries + 1

    start = blank, added, none, jnp.asarray(False), jnp.int32(2) * is_indefinite
    return jax.lax.while_loop(lambda c: ~c[3] & (c[4] < _MOST_SHIFTS), attempt, start)[:3]
