"""The derivative of a minimizer, from its optimality condition.

A quasi-Newton search divides by moves that shrink to round-off, so the derivative of the search
itself explodes. This one does not depend on how the point was found. It differentiates the fixed
point `x = prox(x - steps * gradient(x))`, as in Blondel et al., "Efficient and Modular Implicit
Differentiation". Any steps give the same derivative but for round-off, so they are chosen to make
the curvature of every entry about 1.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.lax import stop_gradient

from tvjax._core.points import divide, flatten, size_of
from tvjax._core.reductions import matmul
from tvjax._core.tracing.derivatives import hoist
from tvjax._core.tracing.sealing import keeping_rules
from tvjax._core.types import Point
from tvjax.convex._flat import built_in, trusted
from tvjax.convex.base import Convex
from tvjax.linalg.krylov import Map, conjugate_residuals, least_norm, minimum_residuals, noise
from tvjax.linalg.probes import probes, row_sizes
from tvjax.objective import Objective

Prox: TypeAlias = Callable[[jax.Array, jax.Array], tuple[jax.Array, jax.Array]]
"""Takes v and steps, and returns the prox and the steps that it really took."""

DENSE = 200
"""Up to this many entries a matrix is formed. Its eigenvalues then take a few milliseconds."""
_BATCH = 25
"""The Hessian products made at once for that matrix. Each holds the loss's temporaries."""
_PROBES = 16
"""The random vectors that estimate the norm of each row, to about a fifth."""
_PASSES = 8
"""Each pass of scaling halves the logarithm of the error, so these take 1e40 to under 2."""
_ALIKE = 10
"""Curvatures within this factor of each other are not worth a scale each."""


def as_minimizer(x: jax.Array, f: Objective, g: Convex, like: Point) -> jax.Array:
    """The flat point x, with the derivative that it has if it minimizes `f + g`.

    Nothing is evaluated unless a derivative is taken. Where the Hessian is singular the minimizer
    is not unique, and the derivative is the one of least norm. That norm is the Euclidean one if
    the entries have like curvatures, and otherwise weighs each entry by its curvature.

    Args:
        x: The minimizer, flattened.
        f: The smooth part. It must be twice differentiable.
        g: The set or penalty.
        like: A point with the structure that f and g take.
    """
    unflatten = ravel_pytree(like)[1]
    return as_stationary(x, lambda x: flatten(f.grad(unflatten(x))), g, like)


def as_stationary(x: jax.Array, gradient_at: Map, g: Convex, like: Point) -> jax.Array:
    """`as_minimizer` for a flat gradient, which may be that of a Lagrangian.

    Any entries of x beyond those of `like` are multipliers, on which g does not act.
    """
    x, unflatten, size = stop_gradient(x), ravel_pytree(like)[1], size_of(like)
    method = conjugate_residuals if x.size == size else minimum_residuals
    solve = _solve_dense if x.size <= DENSE else functools.partial(least_norm, method)

    def prox_of(g: Convex, v: jax.Array, steps: jax.Array) -> tuple[jax.Array, jax.Array]:
        taken = g.admissible_steps(unflatten(steps[:size]))
        point = g.diagonal_prox(unflatten(v[:size]), taken)
        return flatten((point, v[size:])), flatten((taken, steps[size:]))

    gradient, of_f = hoist(lambda x: [gradient_at(x)], x)
    # A built-in g closes over nothing, so its prox need not be traced yet.
    operator, of_g = (
        (prox_of, trusted(g)) if built_in(g) else hoist(functools.partial(prox_of, g), x, x)
    )

    @jax.custom_jvp
    def minimizer(x: jax.Array, of_f: Any, of_g: Any) -> jax.Array:
        return x

    @minimizer.defjvp
    def derivative(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        x, (_, of_f, of_g) = minimizer(*primals), primals
        at_x, hessian = jax.linearize(lambda x: gradient(of_f, x)[0], x)
        prox = functools.partial(operator, of_g)
        fixed_prox = functools.partial(operator, stop_gradient(of_g))
        wanted = _saddle_steps(hessian, fixed_prox, x, at_x, size)
        v = x - prox(x, wanted)[1] * at_x
        _, jacobian, taken = jax.linearize(lambda v: tuple(prox(v, wanted)), v, has_aux=True)
        # Where a user's prox took a shorter step but is only a shift, the full step will do.
        probe = probes(1, x)[0] * jnp.sqrt(taken)
        steps = jnp.where(jacobian(probe) == probe, wanted, taken)
        _, by_f = jax.jvp(lambda of_f: gradient(of_f, x)[0], (of_f,), (tangents[1],))
        _, by_g = jax.jvp(lambda of_g: operator(of_g, v, wanted)[0], (of_g,), (tangents[2],))
        system, right, move_for = fixed_point_system(
            hessian, jacobian, steps, by_f, by_g * (steps / taken)
        )
        return x, move_for(jax.lax.custom_linear_solve(system, right, solve, symmetric=True))

    return keeping_rules(lambda: minimizer(x, of_f, of_g))


def fixed_point_system(
    hessian: Map, jacobian: Map, steps: jax.Array, by_f: jax.Array, by_g: jax.Array
) -> tuple[Map, jax.Array, Map]:
    """How the fixed point moves when the gradient moves by `by_f` and the prox by `by_g`.

    In units of `sqrt(steps)` the Jacobian P of the prox is symmetric, and the move solves
    `dx = P (dx - H dx - by_f) + by_g`. Writing `dx = (I - P) by_g + P w` makes that a symmetric
    system in w, and keeps dx out of the directions in which `f + g` is flat.

    Returns:
        That system, its right side, and the move for a solution w.
    """
    unit = jnp.sqrt(steps)

    def P(w: jax.Array) -> jax.Array:
        return jacobian(unit * w) / unit

    def H(w: jax.Array) -> jax.Array:
        return unit * hessian(unit * w)

    def system(w: jax.Array) -> jax.Array:
        along = P(w)
        return P((w - along) + H(along))

    direct = by_g / unit
    across = direct - P(direct)
    right = P(direct + across - H(across) - unit * by_f)
    return system, right, lambda w: unit * (across + P(w))


def _saddle_steps(
    hessian: Map, prox: Prox, x: jax.Array, gradient: jax.Array, size: int
) -> jax.Array:
    """`_steps` for the first `size` entries, and for the rest those that give each row norm 1."""
    if x.size == size:
        return _steps(hessian, prox, x, gradient)

    def padded(v: jax.Array) -> jax.Array:
        return jnp.pad(v, (0, x.size - size))

    def prox_of_point(v: jax.Array, steps: jax.Array) -> tuple[jax.Array, jax.Array]:
        point, taken = prox(padded(v), padded(steps))
        return point[:size], taken[:size]

    steps = _steps(lambda w: hessian(padded(w))[:size], prox_of_point, x[:size], gradient[:size])
    rows = row_sizes(lambda w: hessian(padded(jnp.sqrt(steps) * w))[size:], steps, _PROBES)
    return jnp.concatenate([steps, stop_gradient(divide(1, rows, 1) ** 2)])


def _steps(hessian: Map, prox: Prox, x: jax.Array, gradient: jax.Array) -> jax.Array:
    """About the reciprocal of each entry's curvature in `f + g`."""
    x, gradient, curvature = stop_gradient((x, gradient, _curvature(hessian, x)))
    info, curved = jnp.finfo(x.dtype), curvature > 0
    alike = curvature.max() <= _ALIKE * curvature.min()
    steps = divide(1, jnp.where(alike, curvature.max(), curvature))
    # Where f is linear only g can give a scale. Start from a step that is surely too long.
    crossing = divide(jnp.abs(x).max(), jnp.abs(gradient)) / info.eps
    long = jnp.maximum(crossing, steps.max() / info.eps**2)
    long = jnp.where(long > 0, long, jnp.where(long.max() > 0, long.max(), 1))
    # An entry that constraints fix looks infinitely curved, and must not shrink without end.
    floor = jnp.maximum(info.eps**3 * jnp.where(curved, steps, steps.max()), info.tiny)
    steps = jnp.clip(jnp.where(curved, steps, long), info.tiny, info.max * info.eps)
    # A step that moves x by less than its own size would lose digits of the gradient.
    shortest = jnp.minimum(jnp.fmax(jnp.abs(x / gradient), floor), steps)

    def shorten(_: jax.Array, steps: jax.Array) -> jax.Array:
        """A prox that nearly flattens an entry shows that g is far more curved there than f."""
        taken = prox(x, steps)[1]
        unit = jnp.sqrt(taken)
        _, jacobian = jax.linearize(lambda v: prox(v, steps)[0], x - taken * gradient)
        kept = _ALIKE * row_sizes(lambda w: jacobian(unit * w) / unit, x, _PROBES)
        return jnp.where((kept > 0) & (kept < 1), jnp.maximum(steps * kept, shortest), steps)

    return jax.lax.fori_loop(0, _PASSES, shorten, steps)


def _curvature(hessian: Map, x: jax.Array) -> jax.Array:
    """The diagonal of the Hessian, or for a large x an estimate from a few products.

    See Bradley and Murray, "Matrix-Free Approximate Equilibration".
    """
    if x.size <= DENSE:
        return jnp.abs(jnp.diag(_matrix(hessian, x)))

    def rescale(_: jax.Array, curvature: jax.Array) -> jax.Array:
        unit = divide(1, jnp.sqrt(curvature))
        return curvature * row_sizes(lambda w: unit * hessian(unit * w), x, _PROBES)

    return jax.lax.fori_loop(0, _PASSES, rescale, jnp.ones_like(x))


def _matrix(operator: Map, like: jax.Array) -> jax.Array:
    """The matrix of a symmetric operator. Whole batches need the operator compiled only once."""
    batch = min(_BATCH, like.size)
    basis = jnp.eye(-(-like.size // batch) * batch, like.size, dtype=like.dtype)
    rows = jax.lax.map(jax.vmap(operator), basis.reshape(-1, batch, like.size))
    return rows.reshape(basis.shape)[: like.size]


def _solve_dense(system: Map, right: jax.Array) -> jax.Array:
    """The least-norm solution in the least-squares sense, from the eigenvalues."""
    values, vectors = jnp.linalg.eigh(_matrix(system, right))
    flat = jnp.abs(values) <= noise(jnp.abs(values).max())
    return matmul(vectors, divide(matmul(right, vectors), jnp.where(flat, 0, values)))
