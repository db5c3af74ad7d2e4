"""A call that another compiler may take over from XLA, when it is lowered for the CPU.

Under `vmap` it stays one call, and notes its lanes. A derivative opens it up, so that JAX
differentiates what is inside. Calls may be nested, and the inner ones then get their own chance.
"""

import functools
import math
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import psutil
from jax.extend.core import Jaxpr, Primitive, unmapped_aval
from jax.interpreters import ad, batching, mlir
from jax.interpreters import partial_eval as pe

from tvjax._core.points import Tree
from tvjax._core.tracing.jaxprs import evaluate, evaluate_needed, trace_open, vmap_over
from tvjax._core.tracing.values import ShapedArray
from tvjax._core.tracing.walking import Body

chosen_backend = jax.make_user_context(os.environ.get("TVJAX_BACKEND") or "auto")
"""Part of what every `jit` is compiled for."""

_kernel = Primitive("kernel")
_kernel.multiple_results = True
# Operations that JAX has yet to break down are left for the lowering.
_kernel.is_high = lambda *_, **__: False  # type: ignore[method-assign]


class Lanes(NamedTuple):
    """A `vmap` around a call. The inputs that it `maps`, and all outputs, have its axis first."""

    axis: Any
    maps: tuple[bool, ...]

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.axis.size


class Compiler(Protocol):
    """Gives a JAX function to stand for the call, or `None` to leave it to XLA."""

    def __call__(
        self, body: Body, lanes: tuple[Lanes, ...], backend: str, obstacle: str | None
    ) -> Callable[..., Sequence[Any]] | None:
        """`body` is for one lane, and `lanes` start with the outermost."""


def kernel(compute: Callable[[], Tree]) -> Tree:
    """`compute()`, as such a call."""
    if chosen_backend.value == "xla":
        return compute()
    jaxpr, inputs, _ = traced = trace_open(compute)
    # JAX must see callbacks and mutable arrays.
    if jaxpr.effects or not all(isinstance(v.aval, ShapedArray) for v in jaxpr.invars):
        return traced.unflatten(evaluate(jaxpr, *inputs))
    return traced.unflatten(
        _kernel.bind(*inputs, jaxpr=jaxpr, lanes=(), backend=chosen_backend.value)
    )


def lower_with(compiler: Compiler) -> None:
    """Offer every call to this compiler."""

    def lowered(context: Any, *inputs: Any, **params: Any) -> Any:
        body, obstacle = Body(params["jaxpr"]), _obstacle(context.module_context)
        if not obstacle:
            _require_room(context.avals_out, params["lanes"])
        if (call := compiler(body, params["lanes"], params["backend"], obstacle)) is None:
            return _in_xla(context, *inputs, **params)
        with jax.enable_x64(True):  # `Newton` has float64 arrays at any precision.
            return mlir.lower_fun(call)(context, *inputs)

    mlir.register_lowering(_kernel, lowered)


def _require_room(results: Sequence[Any], lanes: tuple[Lanes, ...]) -> None:
    size = sum(kind.size * kind.dtype.itemsize for kind in results)
    if lanes and size > (memory := psutil.virtual_memory().total):
        raise ValueError(
            f"the states and results of {math.prod(level.count for level in lanes):,} instances "
            f"take {size / 1e9:,.1f} GB, and this machine has {memory / 1e9:,.1f} GB; use fewer, "
            "or jax.lax.map with a batch_size over a function that returns only what you need"
        )


def _obstacle(module: Any) -> str | None:
    if module.lowering_parameters.for_export:
        return "an export must run without tvjax"
    if tuple(module.platforms) != ("cpu",):
        return "the device is not a CPU"
    if getattr(module.axis_context, "num_devices", None) != 1:
        return "the program is spread over several devices"
    return None


def _evaluate(
    *inputs: Any, jaxpr: Jaxpr, lanes: tuple[Lanes, ...], backend: str, one_lane: Any = evaluate
) -> list[Any]:
    call: Callable[..., Any] = functools.partial(one_lane, jaxpr)
    for axis, maps in reversed(lanes):
        call = vmap_over(axis, call, tuple(0 if is_mapped else None for is_mapped in maps))
    return call(*inputs)


def _types(*_: Any, jaxpr: Jaxpr, lanes: tuple[Lanes, ...], backend: str) -> list[Any]:
    types = [atom.aval for atom in jaxpr.outvars]
    for axis, _maps in reversed(lanes):
        types = [unmapped_aval(axis.size, 0, kind, axis.explicit_mesh_axis) for kind in types]
    return types


def _batched(axis: Any, inputs: Sequence[Any], axes: Sequence[Any], **params: Any) -> Any:
    count = len(params["jaxpr"].outvars)
    if all(at is None for at in axes):
        return _kernel.bind(*inputs, **params), [None] * count
    inputs = [jnp.moveaxis(x, at, 0) if at else x for x, at in zip(inputs, axes, strict=True)]
    level = Lanes(axis, tuple(at is not None for at in axes))
    outputs = _kernel.bind(*inputs, **params | {"lanes": (level, *params["lanes"])})
    if axis.size == 0 or axis.explicit_mesh_axis:  # There is no first lane at hand.
        return outputs, [0] * count
    # An output that all lanes share stays unbatched, as it would outside a call.
    differs = Body(params["jaxpr"]).reached_from(level.maps)
    kept = [x if is_own else x[0] for x, is_own in zip(outputs, differs, strict=True)]
    return kept, [0 if is_own else None for is_own in differs]


def _differentiated(inputs: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
    moves = {i: tangent for i, tangent in enumerate(tangents) if type(tangent) is not ad.Zero}

    def of_moved(moved: dict[int, Any]) -> list[Any]:
        return _evaluate(*(moved.get(i, x) for i, x in enumerate(inputs)), **params)

    outputs, changes = jax.jvp(of_moved, ({i: inputs[i] for i in moves},), (moves,))
    return outputs, [
        ad.Zero(jax.typeof(change)) if change.dtype == jax.dtypes.float0 else change
        for change in changes
    ]


def _without_unused(used: list[bool], *others: Any) -> tuple[list[bool], Any]:
    equation = others[-1]  # JAX 0.12 passes more than 0.10 does.
    if not any(used):
        return [False] * len(equation.invars), None
    jaxpr, _ = pe.dce_jaxpr(equation.params["jaxpr"], used, instantiate=True)
    outputs = [v for v, is_used in zip(equation.outvars, used, strict=True) if is_used]
    changed = equation.replace(outvars=outputs, params=equation.params | {"jaxpr": jaxpr})
    return [True] * len(equation.invars), changed


_in_xla = mlir.lower_fun(functools.partial(_evaluate, one_lane=evaluate_needed))
_kernel.def_impl(_evaluate)
_kernel.def_abstract_eval(_types)
ad.primitive_jvps[_kernel] = _differentiated
batching.fancy_primitive_batchers[_kernel] = _batched
pe.dce_rules[_kernel] = _without_unused
mlir.register_lowering(_kernel, _in_xla)
