"""Computing in float64 for a caller who works in float32."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from tvjax._core.module import Module
from tvjax._core.points import Tree, map_floats
from tvjax._core.tracing.jaxprs import evaluate, evaluate_needed, trace_open
from tvjax._core.tracing.values import is_traced

_float64 = Primitive("float64")
_float64.multiple_results = True
# Operations that JAX has yet to break down are left for its lowering, where float64 is enabled.
_float64.is_high = lambda *_, **__: False  # type: ignore[method-assign]


def in_float64(compute: Callable[[], Tree]) -> Tree:
    """`compute()` with float64 enabled, and without a derivative.

    JAX would batch and lower its operations later, at the caller's precision, and so round them.
    Here it has its own rules. On the CPU a `vmap` runs the lanes in turn, which also spares each
    lane the loops and branches of the others.
    """
    with jax.enable_x64(True):
        traced = trace_open(compute)
        inputs = [jax.lax.stop_gradient(c) if is_traced(c) else c for c in traced.constants]
        return traced.unflatten(_float64.bind(*inputs, jaxpr=traced.jaxpr))


def _evaluate(*inputs: Any, jaxpr: Any) -> list[Any]:
    with jax.enable_x64(True):
        return evaluate_needed(jaxpr, *inputs)


def _lowered(context: Any, *inputs: Any, jaxpr: Any) -> Any:
    with jax.enable_x64(True):
        return mlir.lower_fun(_evaluate)(context, *inputs, jaxpr=jaxpr)


def _batched(_: Any, inputs: Sequence[Any], axes: Sequence[Any], *, jaxpr: Any) -> tuple[Any, Any]:
    if all(axis is None for axis in axes):
        return _float64.bind(*inputs, jaxpr=jaxpr), [None] * len(jaxpr.outvars)

    def lane(own: list[jax.Array | None]) -> Any:
        return evaluate(
            jaxpr, *(x if row is None else row for x, row in zip(inputs, own, strict=True))
        )

    def lanes() -> Any:
        pairs = zip(inputs, axes, strict=True)
        rows = [None if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs]
        return jax.lax.map(lane, rows) if jax.default_backend() == "cpu" else jax.vmap(lane)(rows)

    return in_float64(lanes), [0] * len(jaxpr.outvars)


_float64.def_impl(_evaluate)
_float64.def_effectful_abstract_eval(
    lambda *_, jaxpr: ([v.aval for v in jaxpr.outvars], jaxpr.effects)
)
batching.fancy_primitive_batchers[_float64] = _batched
mlir.register_lowering(_float64, _lowered)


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
