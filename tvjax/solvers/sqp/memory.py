"""What the solver keeps from one round to the next."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.memory import WorkingMemory
from tvjax._core.module import Module
from tvjax._core.tracing.precision import in_float64, packed, unpacked
from tvjax.program.evaluation import Evaluation, Evaluator
from tvjax.program.formulation import Formulation
from tvjax.program.rows import INFINITE, Rows
from tvjax.solvers.sqp.algebra import Algebra
from tvjax.solvers.sqp.model import Derivatives, Model


class Factorization(Module):
    """A model with its working set.

    Attributes:
        fingerprint: That of the derivatives in the model if they are the same at every point, and
            otherwise 0. A round with the same fingerprint has the same model.
    """

    model: Model
    rows: Any
    fingerprint: jax.Array

    @classmethod
    def blank(cls, algebra: Algebra) -> Self:
        return cls(*algebra.blank(), jnp.zeros(2, jnp.int32))

    @classmethod
    def opened(cls, arrays: list[Any], algebra: Algebra) -> Self:
        """The inverse of `stored`."""
        return jax.tree.unflatten(jax.tree.structure(cls.blank(algebra)), unpacked(arrays))

    def stored(self, program: Formulation) -> list[Any]:
        """Its arrays as a state carries them: `packed`, unless x is in float64."""
        arrays = jax.tree.leaves(self)
        return arrays if program.dtype == np.float64 else packed(arrays)

    def rebuilt(
        self,
        algebra: Algebra,
        evaluator: Evaluator,
        at: Evaluation,
        rows: Rows,
        y: jax.Array,
        relief: jax.Array,
        damping: jax.Array,
    ) -> Self:
        """With the model at a point, where the rows are `rows`. See `Algebra.built`."""
        level, is_plain = rows.cones.levels(rows.value), ~rows.cones.has(len(y))
        below, above = jnp.abs(level - rows.lower), jnp.abs(rows.upper - level)
        room = jnp.where((below > 0) & ((below < above) | (above == 0)), below, above)
        hessian, diagonal, matrix = algebra.matrices(evaluator, at, y)
        derivatives = Derivatives(
            at.z,
            hessian,
            jnp.abs(diagonal),
            matrix,
            at.gradient,
            violation=jnp.where(rows.is_hard & (rows.violation < INFINITE), rows.violation, 0),
            room=jnp.where(room < INFINITE, room, 0),
            active=((y != 0) | (rows.is_hard & (rows.lower == rows.upper))) & is_plain,
            cones=rows.cones,
            is_exact=evaluator.is_quadratic,
        )
        model, working_set = algebra.built(derivatives, evaluator.eps, relief, damping)
        return self.replace(model=model, rows=working_set)


class WarmStart(WorkingMemory):
    """What a round passes to the next, besides x and the user's multipliers.

    Attributes:
        factored: A `Factorization` that is `stored`.
        multipliers: Those of the rows that describe g.
        origin: The flat x from which the tracker began, and from which a cold start does.
        is_spoiled: Whether the last round ran away, so that the next starts cold.
    """

    factored: list[Any]
    multipliers: jax.Array
    origin: jax.Array
    is_spoiled: jax.Array

    version: ClassVar[int] = 2

    @classmethod
    def cold(cls, program: Formulation, algebra: Algebra | None, origin: jax.Array) -> Self:
        """Without an algebra it `suits` no round."""
        factored = (
            in_float64(lambda: Factorization.blank(algebra).stored(program)) if algebra else []
        )
        return cls(factored, jnp.zeros(program.own_rows, program.dtype), origin, jnp.asarray(False))

    def suits(self, program: Formulation, algebra: Algebra) -> bool:
        cold = jax.eval_shape(lambda: self.cold(program, algebra, self.origin))
        own, wanted = (list(map(jnp.shape, jax.tree.leaves(memory))) for memory in (self, cold))
        return own == wanted

    def migrated(self, version: int, solution: jax.Array, old: Mapping[str, jax.Array]) -> Self:
        """That of 0.2.0 had no origin, and a model that may be out of date."""
        return self.replace(multipliers=old[".learned.multipliers"], origin=solution)
