"""Solve one round's program, at the caller's precision and with derivatives."""

from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.derivatives import with_derivative_of
from tvjax._core.memory import WorkingMemory
from tvjax._core.points import Point, Scalar, flatten, map_floats
from tvjax._core.precision import in_float64, packed, unpacked
from tvjax._core.types import PyTree
from tvjax.solvers.sqp.evaluation import Evaluator
from tvjax.solvers.sqp.formulation import Formulation
from tvjax.solvers.sqp.iteration import Iteration, Outcome
from tvjax.solvers.sqp.memory import Factored
from tvjax.solvers.sqp.sensitivity import as_solution
from tvjax.solvers.stop_rule import default_tolerance
from tvjax.status import Info, Status


class WarmStart(WorkingMemory):
    """What a round passes to the next, besides x and the user's multipliers.

    Attributes:
        factored: The model and its working set, which are `packed` unless x is in float64.
        multipliers: Those of the rows that describe g.
    """

    factored: Factored
    multipliers: jax.Array

    version: ClassVar[int] = 1

    @classmethod
    def cold(cls, program: Formulation) -> Self:
        factored = in_float64(
            lambda: _stored(Factored.blank(program.size, program.row_count), program)
        )
        return cls(factored, jnp.zeros(program.own_rows, program.dtype))

    def suits(self, program: Formulation) -> bool:
        shapes = self.factored.model.matrix.shape[:2], len(self.multipliers)
        return shapes == ((program.row_count, program.size), program.own_rows)


class Answer(NamedTuple):
    """A round's solution and the user's multipliers, in their own trees."""

    x: Point
    dual: PyTree
    warm: WarmStart
    status: jax.Array
    info: Info


def solve(
    program: Formulation,
    x: Point,
    dual: PyTree,
    warm: WarmStart,
    tolerance: Scalar | None,
    budget: int,
) -> Answer:
    """Solve a program from a feasible x, with at most `budget` gradients."""
    start, evaluator = program.lift(flatten(x)), Evaluator(program)
    multipliers = jnp.concatenate([warm.multipliers, program.constraints.flatten(dual)])
    allowed = default_tolerance(start) if tolerance is None else tolerance

    def search() -> tuple[Outcome, Factored, jax.Array]:
        z, y, bound = (jnp.asarray(a, jnp.float64) for a in (start, multipliers, allowed))
        outcome, factored = Iteration(evaluator, z, bound, budget).run(unpacked(warm.factored), y)
        rounded = map_floats(lambda a: a.astype(program.dtype), (outcome, factored.model.lengths))
        return rounded[0], _stored(factored, program), rounded[1]

    found, factored, lengths = in_float64(search)
    z, y = as_solution(program, found.z, found.y, found.holds, lengths)
    # Multipliers at their caps measure the caps, and would spoil the next round's start.
    own, users = jnp.split(jnp.where(found.in_conflict, 0, y), [program.own_rows])
    value = with_derivative_of(lambda: program.loss(z) + program.rows(z).charge, found.value)
    converged = found.status == int(Status.OK)
    return Answer(
        program.unflatten(program.x_of(z)),
        program.constraints.unflatten(users),
        WarmStart(factored, jax.lax.stop_gradient(own)),
        found.status,
        Info(found.steps, found.residual, value, found.violation, converged),
    )


def _stored(factored: Factored, program: Formulation) -> Factored:
    return factored if program.dtype == np.float64 else packed(factored)
