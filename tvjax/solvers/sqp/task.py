"""What stays the same throughout a round."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax.program.rows import Rows
from tvjax.solvers.sqp.caps import Caps
from tvjax.solvers.sqp.evaluation import Evaluation, Evaluator
from tvjax.solvers.sqp.qp import Limits


class Task(NamedTuple):
    """A round's start, rows and tolerance.

    Attributes:
        start: The first point.
        rows: The rows there.
        lower: Each row's lower limit, as the quadratic programs take it.
        upper: Its upper limit.
        is_impossible: The rows whose limits cross, so that no value meets them.
        may_yield: The user's hard rows. Those of g are never given up.
        eps: The precision of the evaluations.
        is_quadratic: As in `Evaluator`.
    """

    start: jax.Array
    rows: Rows
    lower: jax.Array
    upper: jax.Array
    is_impossible: jax.Array
    may_yield: jax.Array
    tolerance: jax.Array
    eps: float
    is_quadratic: bool

    @classmethod
    def of(cls, evaluator: Evaluator, start: jax.Array, tolerance: jax.Array) -> Self:
        rows = evaluator.rows(start)
        # Between limits that cross, every value has the same violation.
        lower, upper = jnp.minimum(rows.lower, rows.upper), jnp.maximum(rows.lower, rows.upper)
        return cls(
            start,
            rows,
            jnp.where(lower == jnp.inf, -jnp.inf, lower),
            jnp.where(upper == -jnp.inf, jnp.inf, upper),
            is_impossible=(rows.lower > rows.upper) | (rows.violation == jnp.inf),
            may_yield=rows.is_hard & (jnp.arange(len(lower)) >= evaluator.program.own_rows),
            tolerance=tolerance,
            eps=evaluator.eps,
            is_quadratic=evaluator.is_quadratic,
        )

    def rows_at(self, at: Evaluation) -> Rows:
        return self.rows._replace(value=at.value)

    def limits(self, caps: Caps | None) -> Limits:
        """The limits with these caps on the hard rows, or with none."""
        price = self.rows.price
        cap = price if caps is None else jnp.where(self.may_yield, caps.values, price)
        return Limits(self.lower, self.upper, cap)

    def yielded(self, y: jax.Array, caps: Caps) -> jax.Array:
        """The hard rows whose multipliers have reached their caps."""
        return self.may_yield & (jnp.abs(y) >= caps.values)
