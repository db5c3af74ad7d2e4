"""The quadratic program of one step, which dense or sparse algebra solves.

    minimize    gradient' d + d' M d / 2 + sum(cap * violation)
    where the rows are    lower <= value + matrix d <= upper.

Each multiplier is limited by its row's cap. A soft limit's cap is its price, and a hard one's is
so large that it is reached only if the rows conflict.
"""

from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from tvjax.program.cones import Cones
from tvjax.solvers.sqp.model import Model

WorkingSet: TypeAlias = Any
"""What an algebra keeps of the rows that were held at their limits."""


class Limits(NamedTuple):
    """For each row, its limits and the largest size of its multiplier.

    Only sparse algebra takes cones. `target`, `excess` and `span` say nothing of their rows.
    """

    lower: jax.Array
    upper: jax.Array
    cap: jax.Array
    cones: Cones

    def admissible(self, y: jax.Array) -> jax.Array:
        """The nearest multipliers that are within the caps, and 0 towards an infinite limit."""
        return self.cones.admissible(y, self.lower, self.upper, self.cap)

    def eased(self, rows: jax.Array, value: jax.Array) -> "Limits":
        """The limits with room for the present value, in these rows."""
        held = jnp.where(rows, value, jnp.nan)
        return self._replace(lower=jnp.fmin(self.lower, held), upper=jnp.fmax(self.upper, held))

    def short_of(self, rows: jax.Array, value: jax.Array, share: float) -> "Limits":
        """The limits with only this share of the room left, in these rows."""
        value = self.cones.levels(value)
        lower, upper = (
            jnp.where(rows & (sign * (limit - value) > 0), value + share * (limit - value), limit)
            for sign, limit in ((-1, self.lower), (1, self.upper))
        )
        return self._replace(lower=lower, upper=upper)

    def target(self, value: jax.Array, y: jax.Array) -> jax.Array:
        """The limit that each multiplier presses on, or without one the nearest allowed value."""
        nearest = jnp.clip(value, self.lower, self.upper)
        return jnp.where(y > 0, self.upper, jnp.where(y < 0, self.lower, nearest))

    def excess(self, value: jax.Array, y: jax.Array) -> jax.Array:
        """How far each row is above where its multiplier allows it to be: 0 at a solution."""
        excess = value - self.target(value, y)
        return jnp.where(jnp.sign(excess) * y >= self.cap, 0, excess)

    def violation(self, value: jax.Array) -> jax.Array:
        level = self.cones.levels(value)
        return jnp.abs(level - jnp.clip(level, self.lower, self.upper))

    def holds(self, y: jax.Array) -> jax.Array:
        """The rows that these multipliers hold at a limit."""
        return (y != 0) & (jnp.abs(y) < self.cap)

    def span(self, side: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The ends of the range over which each multiplier presses on the limit at its `side`."""
        equal = self.lower == self.upper
        low = jnp.where(equal | (side < 0), -self.cap, 0)
        return low, jnp.where(equal | (side > 0), self.cap, 0)


class Origin(NamedTuple):
    """The point that a step starts from.

    Attributes:
        value: The rows' values there.
        eps: The precision of those, and of the matrix.
    """

    z: jax.Array
    value: jax.Array
    eps: float

    def sizes(self, model: Model) -> jax.Array:
        """The terms of each row."""
        return model.matrix_sizes @ jnp.abs(self.z) + jnp.abs(self.value)


class Subproblem(NamedTuple):
    """All of it but the model.

    Attributes:
        y: Admissible multipliers to start from.
        may_yield: The hard rows that have a cap.
        is_eased: Whether those caps have been lowered; see `Caps`.
        left: The iterations that the user allows. The step is then as far as those have come.
    """

    gradient: jax.Array
    limits: Limits
    at: Origin
    y: jax.Array
    may_yield: jax.Array
    is_eased: jax.Array
    left: jax.Array


class Step(NamedTuple):
    """The solution, or the state on the way to it.

    Attributes:
        d: The step.
        y: The multipliers.
        value: The rows' values after the step.
        rows: The working set.
        excused: For each row, a violation that is only the round-off of the rows that fix it.
        pivots: The iterations so far.
    """

    d: jax.Array
    y: jax.Array
    value: jax.Array
    rows: WorkingSet
    excused: jax.Array
    pivots: jax.Array
