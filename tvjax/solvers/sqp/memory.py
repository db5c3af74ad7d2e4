"""What the solver keeps from one round to the next, and the test of whether that still serves."""

from typing import Self

import jax
import jax.numpy as jnp

from tvjax._core.module import Module
from tvjax.program.rows import INFINITE, Rows
from tvjax.solvers.quasi_newton.secant import RESOLUTION
from tvjax.solvers.sqp.evaluation import Evaluation, Evaluator
from tvjax.solvers.sqp.model import Derivatives, Model
from tvjax.solvers.sqp.working_set import WorkingSet

_DRIFT = 1e-3
"""A Hessian that is off by this share still gains about three digits a step."""


class Probe(Module):
    """A direction, and the model's products with it. The same true products show any change.

    Attributes:
        of_hessian: The Hessian's product.
        of_rows: That of the rows' gradients.
        hessian_terms: The size of the terms in the first.
    """

    direction: jax.Array
    of_hessian: jax.Array
    of_rows: jax.Array
    hessian_terms: jax.Array

    @classmethod
    def of(cls, model: Model) -> Self:
        # Unequal entries of both signs, so that no simple change in a row cancels.
        wave = jnp.sin(jnp.arange(1.0, len(model.lengths) + 1) ** 2)
        v = model.lengths * (wave + jnp.sign(wave)) / 2
        return cls(v, model.hessian @ v, model.matrix @ v, model.hessian_sizes @ jnp.abs(v))


class Factored(Module):
    """A model with its working set.

    Attributes:
        is_built: Whether there is a model yet.
    """

    model: Model
    rows: WorkingSet
    probe: Probe
    is_built: jax.Array

    @classmethod
    def blank(cls, size: int, rows: int) -> Self:
        model = Model.blank(size, rows)
        return cls(model, WorkingSet.empty(model.metric, rows), Probe.of(model), jnp.asarray(False))

    @classmethod
    def build(
        cls,
        evaluator: Evaluator,
        at: Evaluation,
        rows: Rows,
        y: jax.Array,
        relief: jax.Array,
        damping: jax.Array,
    ) -> Self:
        """The model at a point, where the rows are `rows`. See `Model.build` for the rest."""
        below, above = jnp.abs(rows.value - rows.lower), jnp.abs(rows.upper - rows.value)
        room = jnp.where((below > 0) & ((below < above) | (above == 0)), below, above)
        derivatives = Derivatives(
            at.z,
            *evaluator.matrices(at.z, y),
            at.gradient,
            violation=jnp.where(rows.is_hard & (rows.violation < INFINITE), rows.violation, 0),
            room=jnp.where(room < INFINITE, room, 0),
            active=(y != 0) | (rows.is_hard & (rows.lower == rows.upper)),
        )
        model, basis = Model.build(derivatives, evaluator.eps, relief, damping)
        return cls(model, WorkingSet.empty(basis, len(y)), Probe.of(model), jnp.asarray(True))

    def serves(self, evaluator: Evaluator, z: jax.Array, y: jax.Array) -> jax.Array:
        """Whether the Hessian at z is near the model's, and the rows' gradients are the same."""
        probe = self.probe
        of_hessian, of_rows = evaluator.products(z, y, probe.direction)
        # With its exact Hessian, a quadratic program takes one step.
        drift = RESOLUTION * evaluator.eps if evaluator.is_quadratic else _DRIFT
        near = jnp.abs(of_hessian - probe.of_hessian) <= drift * probe.hessian_terms
        round_off = RESOLUTION * evaluator.eps * self.model.row_lengths
        return (
            self.is_built & jnp.all(near) & jnp.all(jnp.abs(of_rows - probe.of_rows) <= round_off)
        )
