"""What the rows add to the augmented Lagrangian."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax.program.rows import Rows


class Terms(NamedTuple):
    """The rows' part of the augmented Lagrangian at one point.

    It is the most that `<z, value - limit> - |z - y|^2 / (2 rho)` can be, over multipliers z with
    the right signs and within the prices. So a price is nothing but a cap on a multiplier.

    Attributes:
        value: That maximum, or NaN if a row is not defined.
        estimate: The z that attains it. It is the gradient in the rows' values, and the next y.
        errors: `(estimate - y) / rho`, in the rows' units. A row's error is its violation, or the
            slack that its multiplier denies, and is 0 at a solution.
    """

    value: jax.Array
    estimate: jax.Array
    errors: jax.Array

    @classmethod
    def of(cls, rows: Rows, y: jax.Array, rho: jax.Array) -> Self:
        above, below, price = rows.value - rows.upper, rows.value - rows.lower, rows.price
        up, down = jnp.clip(y + rho * above, 0, price), jnp.clip(y + rho * below, -price, 0)
        work = jnp.where(up > 0, up * above, 0) + jnp.where(down < 0, down * below, 0)
        change = up + down - y
        # The last term is 0 unless the limits are crossed.
        values = work - change * (change / rho) / 2 + up * (down / rho)
        # An error that is too small to change its multiplier still counts.
        errors = jnp.clip(jnp.clip(-y / rho, above, below), (-price - y) / rho, (price - y) / rho)
        errors = jnp.where(rows.is_hard & (rows.lower > rows.upper), rows.violation, errors)
        estimate = up + down
        if cones := rows.cones:
            estimate, in_cone = rows.face(y, rho).among(estimate), cones.has(len(y))
            errors = jnp.where(in_cone, (estimate - y) / rho, errors)
            work = jnp.where(estimate == 0, 0, estimate * cones.excess(rows.value, rows.upper))
            values = jnp.where(in_cone, work - (estimate - y) * errors / 2, values)
        return cls(jnp.sum(jnp.where(rows.is_defined, values, jnp.nan)), estimate, errors)
