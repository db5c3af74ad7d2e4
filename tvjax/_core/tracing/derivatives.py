"""Choosing the derivative of a computation, whatever it closes over."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from tvjax._core.points import Tree
from tvjax._core.tracing.jaxprs import evaluate, trace_open
from tvjax._core.tracing.values import is_traced


def without_derivative(compute: Callable[[], Tree]) -> Tree:
    """`stop_gradient(compute())`, without differentiating `compute` only to drop the result."""
    traced = trace_open(compute)
    inputs = [jax.lax.stop_gradient(c) if is_traced(c) else c for c in traced.constants]
    return traced.unflatten(evaluate(traced.jaxpr, *inputs))


def hoist(function: Callable[..., Any], *examples: jax.Array) -> tuple[Callable[..., Any], Any]:
    """The function with all that it closes over as a first argument, and that argument."""
    jaxpr, constants, _ = trace_open(function, *examples)
    return lambda held, *args: evaluate(jaxpr, *held, *args), list(map(jnp.asarray, constants))


def with_derivative_of(compute: Callable[[], jax.Array], value: jax.Array) -> jax.Array:
    """The known `value` of `compute()`, which is evaluated only if a derivative is taken."""
    jaxpr, constants, _ = trace_open(compute)

    @jax.custom_jvp
    def known(value: jax.Array, inputs: list[Any]) -> jax.Array:
        return value

    @known.defjvp
    def derivative(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        _, (tangent,) = jax.jvp(lambda c: evaluate(jaxpr, *c), primals[1:], tangents[1:])
        return known(*primals), tangent.astype(primals[0].dtype)

    return known(value, [jnp.asarray(const) for const in constants])
