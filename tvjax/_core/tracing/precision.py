"""Computing in float64 for a caller who works in float32."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

from tvjax._core.module import Module
from tvjax._core.points import Tree, map_floats
from tvjax._core.tracing.jaxprs import evaluate, trace_open


def in_float64(compute: Callable[[], Tree]) -> Tree:
    """`compute()` with float64 enabled, and without a derivative.

    `vmap` would batch its operations later, at the caller's precision, and so round them. Here it
    has its own rule. On the CPU that rule runs the lanes in turn, which also spares each lane the
    loops and branches of the others.
    """
    with jax.enable_x64(True):
        traced = trace_open(compute)

    def run(*inputs: jax.Array) -> list[jax.Array]:
        with jax.enable_x64(True):
            return evaluate(traced.jaxpr, *inputs)

    with jax.enable_x64(True):
        inputs = [jax.lax.stop_gradient(jnp.asarray(const)) for const in traced.constants]
        return traced.unflatten(_batchable(run)(*inputs))


def _batchable(function: Callable[..., list[jax.Array]]) -> Callable[..., list[jax.Array]]:
    wrapped = custom_vmap(function)

    @wrapped.def_vmap
    def rule(_: int, batched: list[bool], *inputs: jax.Array) -> tuple[Any, list[bool]]:
        with jax.enable_x64(True):
            results = _batchable(functools.partial(_lanes, function, batched))(*inputs)
        return results, [True] * len(results)

    return wrapped


def _lanes(function: Callable[..., Any], batched: list[bool], *inputs: jax.Array) -> Any:
    def lane(own: list[jax.Array | None]) -> Any:
        return function(*(x if mine is None else mine for x, mine in zip(inputs, own, strict=True)))

    rows = [x if is_batched else None for x, is_batched in zip(inputs, batched, strict=True)]
    return jax.lax.map(lane, rows) if jax.default_backend() == "cpu" else jax.vmap(lane)(rows)


class Packed(Module):
    """A float64 array as pairs of integers, which float32 code carries without rounding."""

    bits: jax.Array


def packed(tree: Tree) -> Tree:
    """The tree with each float64 array `Packed`. Use it, and `unpacked`, inside `in_float64`."""
    return map_floats(lambda leaf: Packed(jax.lax.bitcast_convert_type(leaf, jnp.int32)), tree)


def unpacked(tree: Tree) -> Tree:
    def is_packed(node: object) -> bool:
        return isinstance(node, Packed)

    def unpack(node: Any) -> jax.Array:
        return jax.lax.bitcast_convert_type(node.bits, jnp.float64) if is_packed(node) else node

    return jax.tree.map(unpack, tree, is_leaf=is_packed)
