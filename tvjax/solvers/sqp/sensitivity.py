"""The derivative of a solution and its multipliers, from the conditions of optimality.

The rows that are held at a limit stay there, and the gradient of the Lagrangian stays 0. Where
that leaves the solution or the multipliers free, the derivative is the one of least scaled norm.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from tvjax._core.points import divide, epsilon, matmul
from tvjax._core.tracing.derivatives import hoist
from tvjax._core.tracing.precision import in_float64
from tvjax._core.tracing.sealing import keeping_rules
from tvjax.program.formulation import Formulation
from tvjax.solvers.quasi_newton.secant import RESOLUTION


def as_solution(
    program: Formulation, z: jax.Array, y: jax.Array, holds: jax.Array, lengths: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """z and y, with the derivatives that they have if they solve the program.

    Args:
        holds: The rows that y holds at a limit.
        lengths: A typical size for each unknown.
    """

    def conditions(z: jax.Array, y: jax.Array, sides: jax.Array) -> list[jax.Array]:
        """The gradient of the Lagrangian, each row less its limit, and each priced multiplier."""
        rows = program.rows(z)
        limit = jnp.where(sides < 0, rows.lower, rows.upper)
        return [
            program.stationarity(z, y)[0],
            rows.value - jnp.where(jnp.isfinite(limit), limit, 0),
            sides * jnp.where(rows.is_hard, 0, rows.price),
            (rows.is_hard & (rows.lower == rows.upper)).astype(z.dtype),
        ]

    function, data = hoist(conditions, z, y, y)

    @jax.custom_jvp
    def solution(
        z: jax.Array, y: jax.Array, holds: jax.Array, lengths: jax.Array, data: Any
    ) -> Any:
        return z, y

    @solution.defjvp
    def derivative(primals: Any, tangents: Any) -> Any:
        (z, y), (*_, holds, lengths, data) = solution(*primals), primals
        sides = jnp.sign(stop_gradient(y))
        (*_, equalities), (by_loss, by_rows, by_prices, _) = jax.jvp(
            lambda data: function(data, z, y, sides), (data,), (tangents[-1],)
        )
        active = holds | ((equalities > 0) & (y == 0))
        _, linear = jax.linearize(lambda z, y: function(data, z, y, sides)[:2], z, y)

        def system(unknowns: jax.Array) -> jax.Array:
            dz, dy = jnp.split(unknowns, [len(z)])
            stationarity, rows = linear(dz, jnp.where(active, dy, 0))
            return jnp.concatenate([stationarity, jnp.where(active, rows, 0)])

        columns = jax.vmap(system, out_axes=1)(jnp.eye(len(z), len(z) + len(y), dtype=z.dtype))
        hessian, matrix = jnp.split(columns, [len(z)])
        along, across, pull = in_float64(lambda: _inverse(hessian, matrix, lengths))

        def solve(_: Any, right: jax.Array) -> jax.Array:
            a, b = jnp.split(right, [len(z)])
            dz = matmul(along, a) + matmul(across, b)
            return jnp.concatenate([dz, matmul(a - matmul(pull, b), across)])

        priced = jnp.where(active, 0, by_prices)
        by_loss += linear(jnp.zeros_like(z), priced)[0]
        right = -jnp.concatenate([by_loss, jnp.where(active, by_rows, 0)])
        both = jax.lax.custom_linear_solve(system, right, solve, symmetric=True)
        dz, dy = jnp.split(both, [len(z)])
        return (z, y), (dz, dy + priced)

    return keeping_rules(lambda: solution(z, y, holds, lengths, data))


def _inverse(hessian: jax.Array, matrix: jax.Array, lengths: jax.Array) -> list[jax.Array]:
    """The pseudo-inverse of `[[H, A'], [A, 0]]`, by the null-space method.

    Returns:
        Its upper left and upper right blocks, and H times the second. The lower right block is
        minus the product of the last two, and is never formed.
    """
    dtype, noise = hessian.dtype, RESOLUTION * epsilon(hessian)
    hessian, matrix, lengths = (a.astype(jnp.float64) for a in (hessian, matrix, lengths))
    hessian = jnp.where(jnp.isfinite(hessian), hessian, 0) * lengths * lengths[:, None]
    weights = divide(1, jnp.linalg.norm(matrix * lengths, axis=1))
    u, values, vt = jnp.linalg.svd(weights[:, None] * matrix * lengths, full_matrices=False)
    spans = values > noise * values[0] * len(lengths) ** 0.5
    onto_rows = (vt.T * divide(spans * 1.0, values)) @ u.T * weights
    free = jnp.eye(len(lengths)) - (vt.T * spans) @ vt
    curvatures, vectors = jnp.linalg.eigh(free @ hessian @ free)
    curved = jnp.abs(curvatures) > noise / RESOLUTION * jnp.max(jnp.abs(hessian).sum(axis=1))
    along = free @ (vectors * divide(curved * 1.0, curvatures)) @ vectors.T @ free
    across = onto_rows - along @ hessian @ onto_rows
    unit = lengths[:, None]
    return [
        a.astype(dtype) for a in (unit * along * lengths, unit * across, hessian @ across / unit)
    ]
