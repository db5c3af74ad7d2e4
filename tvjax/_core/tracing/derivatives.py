"""Choosing the derivative of a computation, whatever it closes over."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import eval_jaxpr

from tvjax._core.points import Tree


def without_derivative(compute: Callable[[], Tree]) -> Tree:
    """`stop_gradient(compute())`, without differentiating `compute` only to drop the result."""
    traced, shapes = jax.make_jaxpr(compute, return_shape=True)()
    inputs = [
        jax.lax.stop_gradient(c) if isinstance(c, jax.core.Tracer) else c for c in traced.consts
    ]
    return jax.tree.unflatten(jax.tree.structure(shapes), eval_jaxpr(traced.jaxpr, inputs))


def hoist(function: Callable[..., Any], *examples: jax.Array) -> tuple[Callable[..., Any], Any]:
    """The function with all that it closes over as a first argument, and that argument."""
    traced = jax.make_jaxpr(function)(*examples)
    return functools.partial(eval_jaxpr, traced.jaxpr), list(map(jnp.asarray, traced.consts))


def with_derivative_of(compute: Callable[[], jax.Array], value: jax.Array) -> jax.Array:
    """The known `value` of `compute()`, which is evaluated only if a derivative is taken."""
    traced = jax.make_jaxpr(compute)()

    @jax.custom_jvp
    def known(value: jax.Array, inputs: list[Any]) -> jax.Array:
        return value

    @known.defjvp
    def derivative(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        _, (tangent,) = jax.jvp(lambda c: eval_jaxpr(traced.jaxpr, c), primals[1:], tangents[1:])
        return primals[0], tangent.astype(primals[0].dtype)

    return known(value, [jnp.asarray(const) for const in traced.consts])
