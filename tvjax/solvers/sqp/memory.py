"""What the solver keeps from one round to the next."""

from collections.abc import Mapping
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.memory import WorkingMemory
from tvjax._core.module import Module
from tvjax._core.points import Tree
from tvjax._core.tracing.precision import in_float64, packed
from tvjax.program.evaluation import Evaluation, Evaluator
from tvjax.program.formulation import Formulation
from tvjax.program.rows import INFINITE, Rows
from tvjax.solvers.sqp.model import Derivatives, Model
from tvjax.solvers.sqp.row_matrix import RowMatrix
from tvjax.solvers.sqp.working_set import WorkingSet


class Factorization(Module):
    """A model with its working set.

    Attributes:
        fingerprint: That of the derivatives in the model if they are the same at every point, and
            otherwise 0. A round with the same fingerprint has the same model.
    """

    model: Model
    rows: WorkingSet
    fingerprint: jax.Array

    @classmethod
    def blank(cls, program: Formulation) -> Self:
        model = Model.blank(program.size, program.row_count, program.identities)
        return cls(
            model, WorkingSet.empty(model.metric, program.row_count), jnp.zeros(2, jnp.int32)
        )

    def rebuilt(
        self,
        evaluator: Evaluator,
        at: Evaluation,
        rows: Rows,
        y: jax.Array,
        relief: jax.Array,
        damping: jax.Array,
    ) -> Self:
        """With the model at a point, where the rows are `rows`. See `Model.build` for the rest."""
        below, above = jnp.abs(rows.value - rows.lower), jnp.abs(rows.upper - rows.value)
        room = jnp.where((below > 0) & ((below < above) | (above == 0)), below, above)
        size, identities = len(at.z), self.model.matrix.identities
        hessian, columns = jax.vmap(lambda v: evaluator.products(at, y, v))(jnp.eye(size))
        derivatives = Derivatives(
            at.z,
            hessian,
            RowMatrix(columns[:, identities * size :], identities),
            at.gradient,
            violation=jnp.where(rows.is_hard & (rows.violation < INFINITE), rows.violation, 0),
            room=jnp.where(room < INFINITE, room, 0),
            active=(y != 0) | (rows.is_hard & (rows.lower == rows.upper)),
        )
        model, basis = Model.build(derivatives, evaluator.eps, relief, damping)
        return self.replace(model=model, rows=WorkingSet.empty(basis, len(y)))


class WarmStart(WorkingMemory):
    """What a round passes to the next, besides x and the user's multipliers.

    Attributes:
        factored: The model and its working set, as `stored` gives them.
        multipliers: Those of the rows that describe g.
        origin: The flat x from which the tracker began, and from which a cold start does.
        is_spoiled: Whether the last round ran away, so that the next starts cold.
    """

    factored: Factorization
    multipliers: jax.Array
    origin: jax.Array
    is_spoiled: jax.Array

    version: ClassVar[int] = 2

    @classmethod
    def cold(cls, program: Formulation, origin: jax.Array) -> Self:
        factored = in_float64(lambda: stored(Factorization.blank(program), program))
        return cls(factored, jnp.zeros(program.own_rows, program.dtype), origin, jnp.asarray(False))

    def suits(self, program: Formulation) -> bool:
        rows = self.factored.rows
        sizes = len(rows.row_in), len(rows.slot_of), len(self.multipliers)
        is_alike = self.factored.model.matrix.identities == program.identities
        return is_alike and sizes == (program.size, program.row_count, program.own_rows)

    def migrated(self, version: int, solution: jax.Array, old: Mapping[str, jax.Array]) -> Self:
        """That of 0.2.0 had no origin, and a model that may be out of date."""
        return self.replace(multipliers=old[".learned.multipliers"], origin=solution)


def stored(tree: Tree, program: Formulation) -> Tree:
    """A tree of float64 arrays as a state carries it: `packed`, unless x is in float64."""
    return tree if program.dtype == np.float64 else packed(tree)
