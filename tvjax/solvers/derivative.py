"""The derivative of a minimizer, from its optimality condition.

A quasi-Newton search divides by moves that shrink to round-off, so the derivative of the search
itself explodes. This one does not depend on how the point was found.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import eval_jaxpr
from jax.flatten_util import ravel_pytree
from jax.scipy.sparse.linalg import cg

from tvjax._core.points import Point, divide, epsilon, flatten, norm
from tvjax.convex.base import Convex
from tvjax.objective import Objective


def as_minimizer(x: jax.Array, f: Objective, g: Convex, like: Point) -> jax.Array:
    """The flat point x, with the derivative that it has if it minimizes `f + g`.

    Nothing is evaluated unless a derivative is taken.
    """
    unflatten = ravel_pytree(like)[1]
    # Tracing gathers all that f and g depend on, including what the loss closes over.
    gradient = jax.make_jaxpr(lambda x: flatten(f.grad(unflatten(x))))(x)
    operator = jax.make_jaxpr(lambda v, step: flatten(g.prox(unflatten(v), step)))(x, x[0])

    @jax.custom_jvp
    def minimizer(x: jax.Array, of_f: list[Any], of_g: list[Any]) -> jax.Array:
        return x

    @minimizer.defjvp
    def derivative(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        x, of_f, of_g = primals
        slope, hessian = jax.linearize(lambda x: eval_jaxpr(gradient.jaxpr, of_f, x)[0], x)
        step = _step(hessian, x)

        def pg_step(of_f: list[Any], of_g: list[Any]) -> jax.Array:
            v = x - step * eval_jaxpr(gradient.jaxpr, of_f, x)[0]
            return eval_jaxpr(operator.jaxpr, of_g, v, step)[0]

        # With P the prox's derivative, dx = P (I - step * Hessian) dx + direct. Writing
        # dx = direct + P w makes that a symmetric system in w.
        _, direct = jax.jvp(pg_step, (of_f, of_g), tangents[1:])
        _, face = jax.linearize(
            lambda v: eval_jaxpr(operator.jaxpr, of_g, v, step)[0], x - step * slope
        )

        def system(w: jax.Array) -> jax.Array:
            return face(w - face(w) + step * hessian(face(w)))

        right = face(direct - step * hessian(direct))
        return x, direct + face(jax.lax.custom_linear_solve(system, right, _solve, symmetric=True))

    inputs = ([jnp.asarray(const) for const in traced.consts] for traced in (gradient, operator))
    return minimizer(jax.lax.stop_gradient(x), *inputs)


def _step(hessian: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """About `1 / L`, by power iteration. Any step gives the same derivative, but for round-off."""
    start = jnp.sin(jnp.arange(1, x.size + 1, dtype=x.dtype) ** 2)
    grown = jax.lax.fori_loop(0, 4, lambda _, v: hessian(divide(v, norm(v))), start)
    return jax.lax.stop_gradient(divide(1, norm(grown), 1))


def _solve(system: Callable[[jax.Array], jax.Array], b: jax.Array) -> jax.Array:
    """Conjugate gradients, kept clear of underflow and of directions in which f is flat."""
    eps, length = epsilon(b), norm(b)
    return length * cg(lambda w: system(w) + eps**0.75 * w, divide(b, length), tol=eps**0.75)[0]
