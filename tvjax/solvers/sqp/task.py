"""What stays the same throughout a round."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax.program.evaluation import Evaluation, Evaluator
from tvjax.program.formulation import Formulation
from tvjax.program.rows import Rows
from tvjax.solvers.sqp.algebra import Algebra
from tvjax.solvers.sqp.caps import Caps
from tvjax.solvers.sqp.subproblem import Limits


class Task(NamedTuple):
    """A round's program, rows and tolerance.

    Attributes:
        rows: The rows, with values of 0.
        origin: Where a cold start begins.
        lower: Each row's lower limit, as the quadratic programs take it.
        upper: Its upper limit.
        may_yield: The user's hard rows. Those of g are never given up.
        iterations: The most pivots and models.
    """

    program: Formulation
    algebra: Algebra
    evaluator: Evaluator
    rows: Rows
    origin: jax.Array
    lower: jax.Array
    upper: jax.Array
    may_yield: jax.Array
    tolerance: jax.Array
    iterations: int

    @classmethod
    def of(
        cls,
        program: Formulation,
        algebra: Algebra,
        origin: jax.Array,
        tolerance: jax.Array,
        iterations: int,
    ) -> Self:
        evaluator = Evaluator(program)
        rows = evaluator.limits(origin)
        # Between limits that cross, every value has the same violation.
        lower, upper = jnp.minimum(rows.lower, rows.upper), jnp.maximum(rows.lower, rows.upper)
        return cls(
            program,
            algebra,
            evaluator,
            rows,
            origin,
            jnp.where(lower == jnp.inf, -jnp.inf, lower),
            jnp.where(upper == -jnp.inf, jnp.inf, upper),
            may_yield=rows.is_hard & (jnp.arange(len(lower)) >= program.own_rows),
            tolerance=tolerance,
            iterations=iterations,
        )

    def value_at_origin(self) -> jax.Array:
        value, rows = self.evaluator.values(self.origin)
        return value + rows.charge

    def rows_at(self, at: Evaluation) -> Rows:
        return self.rows._replace(value=at.value)

    def limits(self, caps: Caps) -> Limits:
        """The limits with these caps on the hard rows."""
        cap = jnp.where(self.may_yield, caps.values(self.rows), self.rows.price)
        return Limits(self.lower, self.upper, cap, self.rows.cones)

    def yielded(self, y: jax.Array, caps: Caps) -> jax.Array:
        """The hard rows whose multipliers have reached their caps."""
        return self.may_yield & (jnp.abs(y) >= caps.values(self.rows))
