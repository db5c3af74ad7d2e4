"""Symmetric linear systems, which may be singular, solved from products alone."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.points import divide, epsilon, inner, norm
from tvjax._core.types import Integer, Scalar

Map: TypeAlias = Callable[[jax.Array], jax.Array]
Method: TypeAlias = Callable[[Map, jax.Array], tuple[jax.Array, jax.Array]]
"""Takes a system and a right side of norm at most 1, and returns the solution and the residual."""

_MAX_PRODUCTS = 100
"""For each unknown. Round-off makes an ill-conditioned Krylov solve need far more than one."""


def noise(largest: jax.Array) -> jax.Array:
    """The eigenvalue that round-off may give to a flat direction, if the others reach `largest`.

    The Jacobian of the prox has eigenvalues up to 1, and brings its own round-off.
    """
    return 8 * epsilon(largest) * jnp.maximum(largest, 1)


def least_norm(method: Method, system: Map, right: jax.Array) -> jax.Array:
    """The least-norm solution in the least-squares sense.

    A first solve finds the part of `right` that no solution reaches. That part leaks into the
    solution, so if there is one a second solve goes without it.
    """
    length = norm(right)

    def solve(carry: Any) -> Any:
        _, target, residual, count = carry
        target = target - residual
        w, residual = method(system, target)
        return w, target, residual, count + 1

    def unfinished(carry: Any) -> jax.Array:
        *_, residual, count = carry
        return (count == 0) | ((count == 1) & (norm(residual) > epsilon(right) ** 0.75))

    zeros = jnp.zeros_like(right)
    return (
        length * jax.lax.while_loop(unfinished, solve, (zeros, divide(right, length), zeros, 0))[0]
    )


def conjugate_residuals(system: Map, right: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Stiefel's method, until the residual is round-off or lies in the flat directions.

    It is for a system without negative eigenvalues. Unlike conjugate gradients it stays bounded
    when there is no solution.
    """

    def step(carry: Any) -> Any:
        w, residual, direction, image, last, largest, _, count = carry
        product = system(residual)
        energy, square = inner(residual, product), inner(residual, residual)
        largest = jnp.maximum(largest, divide(inner(product, product), energy))
        going = (square > epsilon(w) ** 2) & ~(energy <= noise(largest) * square)
        beta = divide(energy, last)
        direction, image = residual + beta * direction, product + beta * image
        alpha = jnp.where(going, divide(energy, inner(image, image)), 0)
        w, residual = w + alpha * direction, residual - alpha * image
        return w, residual, direction, image, energy, largest, going, count + 1

    zeros, zero = jnp.zeros_like(right), jnp.zeros((), right.dtype)
    limit = _most_products(right)
    start = zeros, right, zeros, zeros, zero, zero, jnp.asarray(True), 0
    w, residual, *_ = jax.lax.while_loop(lambda carry: carry[-2] & (carry[-1] < limit), step, start)
    return w, residual


def minimum_residuals(system: Map, right: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The same for an indefinite system."""
    w, _ = minres(system, right, epsilon(right), _most_products(right))
    return w, right - system(w)


def minres(
    system: Map, right: jax.Array, target: Scalar, most: Integer
) -> tuple[jax.Array, jax.Array]:
    """The solution once its residual is within `target`, and the products taken, up to `most`.

    See Paige and Saunders, "Solution of Sparse Indefinite Systems of Linear Equations".
    """
    eps = epsilon(right)

    def step(carry: Any) -> Any:
        w, (earlier, v, beta), (cos, sin, delta, far), (older, old), left, largest, _, count = carry
        # A Lanczos step gives the next column of a tridiagonal matrix.
        product = system(v) - beta * earlier
        alpha = inner(v, product)
        product = product - alpha * v
        beta = norm(product)
        largest = jnp.maximum(largest, jnp.hypot(alpha, beta))
        # The last rotation and a new one make that column upper triangular.
        near, diagonal = cos * delta + sin * alpha, sin * delta - cos * alpha
        # The residual lies in the flat directions if the system all but annihilates it.
        going = (left > target) & (jnp.hypot(diagonal, cos * beta) > eps ** (2 / 3) * largest)
        gamma = jnp.hypot(diagonal, beta)
        direction = divide(v - near * old - far * older, gamma)
        rotation = divide(diagonal, gamma), divide(beta, gamma), -cos * beta, sin * beta
        w = w + jnp.where(going, rotation[0] * left * direction, 0)
        basis, left = (v, divide(product, beta), beta), rotation[1] * left
        return w, basis, rotation, (old, direction), left, largest, going, count + 1

    zeros, zero, length = jnp.zeros_like(right), jnp.zeros((), right.dtype), norm(right)
    one = zero + 1  # The system is scaled to this, so one that is all round-off is flat.
    basis, rotation = (zeros, divide(right, length), zero), (zero - 1, zero, zero, zero)
    start = zeros, basis, rotation, (zeros, zeros), length, one, jnp.asarray(True), jnp.int32(0)
    w, *_, count = jax.lax.while_loop(lambda carry: carry[-2] & (carry[-1] < most), step, start)
    return w, count


def _most_products(right: jax.Array) -> int:
    return min(_MAX_PRODUCTS * right.size, np.iinfo(np.int32).max)
