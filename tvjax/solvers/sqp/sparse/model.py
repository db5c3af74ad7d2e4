"""A model in sparse matrices, and its KKT systems.

Those are in the model's units, in which each unknown's length, each row's length and the energy are
1. So one small regularization suits all of them.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.loops import when
from tvjax._core.module import static
from tvjax._core.points import divide
from tvjax._core.types import Numeric
from tvjax.linalg.ldl import Factor
from tvjax.linalg.sparse import SparseMatrix, put, sums_at, take
from tvjax.program.round_off import LEAK
from tvjax.program.structure import Structure
from tvjax.solvers.sqp.model import Derivatives, Model, Scales, convexified
from tvjax.solvers.sqp.sparse.weights import REGULARIZATION, Balance, Weights

_NO_WEIGHT = 1e-30


class System(NamedTuple):
    """A KKT system: its weights, and its factor."""

    weights: Weights
    factor: Factor


class SparseModel(Model):
    """M is the Hessian, a diagonal, and the penalties.

    Attributes:
        extra: That diagonal.
        blocks: Those of the KKT matrix, without it.
        slopes: The one entry of each bound.
        of_tails: The entries of the cones' tails.
    """

    extra: jax.Array
    blocks: jax.Array
    slopes: jax.Array
    of_tails: jax.Array
    structure: Structure = static()

    @classmethod
    def blank_for(cls, structure: Structure) -> Self:
        patterns = structure.hessian, structure.matrix
        hessian, matrix = (SparseMatrix(jnp.zeros(len(one.rows)), one) for one in patterns)
        blocks = structure.solver.matrix(structure.lower_triangle(hessian, matrix))
        entries = blocks, structure.of_bounds(matrix), structure.of_tails(matrix)
        return cls.blank(hessian, matrix, jnp.zeros(matrix.shape[1]), *entries, structure)

    @classmethod
    def build(
        cls,
        structure: Structure,
        at: Derivatives,
        eps: float,
        relief: jax.Array,
        damping: jax.Array,
    ) -> tuple[Self, Factor]:
        """The model, and a factor of it. See `Algebra.built`."""
        lengths, energy, _ = scales = Scales.of(at)
        # The interior finds the face of a linear program best as it is.
        added = damping if at.is_exact else damping + scales.floor(at, relief)
        model = cls.of(at, scales, 0 * at.room, added, None, None, None, structure)
        matrix = at.matrix.scaled(1 / model.row_units, lengths)
        entries = structure.lower_triangle(at.hessian.scaled(lengths / energy, lengths), matrix)
        model = model.replace(
            blocks=structure.solver.matrix(entries),
            slopes=structure.of_bounds(matrix),
            of_tails=structure.of_tails(matrix),
        )

        def factor_with(
            old: Factor, extra: jax.Array, penalties: jax.Array, least: jax.Array
        ) -> tuple:
            # M is definite if the KKT matrix has a positive pivot for each unknown and slip.
            given = jnp.where(at.curvature > 0, REGULARIZATION * energy / lengths**2, 0)
            shifted = model.replace(extra=extra - least - given, penalties=penalties)
            factor = shifted.factored(old, model.weightless, 1.0).factor
            positive = jnp.sum(structure.solver.pivots(factor) > 0)
            return factor, positive == len(lengths) + len(at.cones.heads)

        blank = structure.solver.blank()
        # No entry of a definite matrix is above the geometric mean of its two diagonal entries.
        units = divide(1, jnp.sqrt(at.curvature + added))
        is_indefinite = jnp.any(abs(at.hessian).scaled(units, units).entries > 2)
        factor, extra, penalties = convexified(
            factor_with, blank, at, added, lengths, eps, relief, is_indefinite
        )
        return model.replace(extra=extra, penalties=penalties), factor

    @property
    def row_units(self) -> jax.Array:
        return jnp.where(self.row_lengths > 0, self.row_lengths, 1)

    @property
    def weightless(self) -> Weights:
        return Weights.plain(jnp.zeros_like(self.penalties), self.structure.cones)

    @property
    def stiffest(self) -> jax.Array:
        """The largest curvature."""
        return jnp.max(self.curvature * self.lengths**2) / self.energy

    def pull(self, d: jax.Array) -> jax.Array:
        force, _ = self.products(d / self.lengths, jnp.zeros_like(self.penalties))
        return force * self.energy / self.lengths

    def products(self, d: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
        """`M d + J' y` and `J d`."""
        no_slip = jnp.zeros(len(self.structure.cones.heads))

        def with_forces(y: jax.Array) -> tuple[jax.Array, jax.Array]:
            both = self.structure.solver.times(self.blocks, self._joined(d, y, no_slip))
            force = (
                both[: len(d)]
                + self._extra * d
                + self._on_unknowns(self.slopes * self._of_bounds(y))
            )
            return force, self._by_row(d, both[len(d) : len(both) - len(no_slip)])

        def again(first: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            return with_forces(y + self._penalties * first[1])

        return when(self.penalties.any(), again, with_forces(y))

    def local_balance(self, gradient: jax.Array, y: jax.Array, length: jax.Array) -> Balance:
        """That of the forces on each unknown, and of those on each row's unknowns."""
        units, lengths, sizes = self.row_units, self.lengths, self.matrix_sizes
        forces = jnp.abs(gradient) + (jnp.abs(y) / units) @ sizes * lengths
        unknowns = forces / length + self.curvature * lengths**2 / self.energy
        unknowns = jnp.maximum(unknowns, LEAK * jnp.max(unknowns))
        rows = self.structure.cones.pooled(sizes @ (unknowns * lengths) / units)
        return Balance(unknowns, jnp.where(rows > 0, rows, jnp.max(unknowns)))

    def taken_up(self, residual: jax.Array) -> jax.Array:
        """The multiplier with which each bound alone would cancel this, and 0 for other rows."""
        ratios = divide(1, self.slopes**2), jnp.zeros(len(self.structure.others))
        return -self._by_row(residual, ratios[1]) * self._in_order(*ratios)

    def factored(self, old: Factor, weights: Weights, balance: Numeric) -> System:
        """`balance` is that of the unknowns."""
        total, structure, slip = self._total(weights), self.structure, weights.slip
        own = self._extra + self._on_unknowns(self.slopes**2 * self._of_bounds(total))
        diagonal = self._joined(own + REGULARIZATION * balance, -1 / total, slip)
        signs = np.repeat([1.0, -1.0, 1.0], [len(own), len(structure.others), len(slip)])
        loose = structure.tilted(self.of_tails, weights.tilt)
        return System(weights, structure.solver.factor(old, self.blocks, diagonal, signs, loose))

    def solve(
        self, system: System, force: jax.Array, offset: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """d, y and `J d`, such that `M d + J' y = -force` and `y = weights * J d + offset`."""
        (weights, factor), cones, others = system, self.structure.cones, self.structure.others
        total, tilt = self._total(weights), weights.tilt
        force += self._on_unknowns(self.slopes * self._of_bounds(offset))
        right = self._joined(force, offset / total, cones.dot(tilt, cones.split(offset)[0]))
        found = self.structure.solver.solve(factor, -right)
        d, forces, slip = jnp.split(found, np.cumsum([len(force), len(others)]))
        change = self._by_row(d, (forces - take(offset, others)) / take(total, others))
        y = weights.rows * change + offset
        if cones:
            (own, of_cut), (tail, cut) = cones.split(y), cones.split(change)
            tail += tilt * cones.each(slip)
            y = put(y, cones.tails, own + tilt * cones.each(of_cut))
            change = cones.merged(change, tail, cut - cones.dot(tilt, tail))
        return d, y, change

    @property
    def _extra(self) -> jax.Array:
        return self.extra * self.lengths**2 / self.energy

    @property
    def _penalties(self) -> jax.Array:
        return self.penalties * self.row_units**2 / self.energy

    def _total(self, weights: Weights) -> jax.Array:
        return jnp.maximum(weights.rows + self._penalties, _NO_WEIGHT)

    def _joined(self, of_unknowns: jax.Array, of_rows: jax.Array, of_slips: jax.Array) -> jax.Array:
        return jnp.concatenate([of_unknowns, take(of_rows, self.structure.others), of_slips])

    def _of_bounds(self, of_rows: jax.Array) -> jax.Array:
        return take(of_rows, self.structure.bounds)

    def _on_unknowns(self, of_bounds: jax.Array) -> jax.Array:
        return sums_at(self.structure.bounded, of_bounds, len(self.lengths))

    def _by_row(self, d: jax.Array, of_others: jax.Array) -> jax.Array:
        """`J d`, from its part for the rows that are not bounds."""
        return self._in_order(self.slopes * take(d, self.structure.bounded), of_others)

    def _in_order(self, of_bounds: jax.Array, of_others: jax.Array) -> jax.Array:
        places = np.argsort(np.append(self.structure.bounds, self.structure.others))
        return take(jnp.concatenate([of_bounds, of_others]), places)
