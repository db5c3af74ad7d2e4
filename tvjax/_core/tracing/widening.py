"""Running a float32 function in float64, by way of its traced program."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.tracing.jaxprs import (
    apply,
    body_of_call,
    hoisted,
    is_program,
    opened,
    programs_in,
    read,
    rebuilt,
    trace_open,
)

_NARROW = {"bitcast_convert_type", "reduce_precision", "nextafter", "shard_map"}
_FOREIGN = "callback", "ffi", "pallas", "debug"
"""These mean something else in another precision, or are written for one. So they keep theirs."""


def widened(function: Callable[..., Any], *examples: Any, x64: bool) -> Callable[..., Any]:
    """`function` for float64 arguments. Make and call it inside `in_float64`.

    All that depends on the arguments is computed in float64. The rest is data, and is computed
    here, once, as the function has it. Custom derivative rules are lost, so differentiate first.

    Args:
        examples: The types of the arguments that the function was written for.
        x64: Whether it was written with x64 enabled.
    """
    with jax.enable_x64(x64):
        traced = trace_open(function, *examples)
        data, equations = hoisted(traced.jaxpr, traced.constants)
    program, count = traced.jaxpr, len(traced.constants)
    data = {variable: _wide(value) for variable, value in data.items()}

    @jax.jit  # So that it is traced once, however often it is used.
    def run(values: list[Any], arguments: list[Any]) -> list[Any]:
        inputs = dict(zip([*data, *program.invars[count:]], [*values, *arguments], strict=True))
        return _run(equations, inputs, program.outvars)

    return lambda *arguments: traced.unflatten(run(list(data.values()), jax.tree.leaves(arguments)))


def _run(equations: Sequence[Any], values: dict[Any, Any], outputs: Sequence[Any]) -> list[Any]:
    for equation in equations:
        results = _widely(equation, [_wide(read(values, v)) for v in equation.invars])
        values.update(zip(equation.outvars, results, strict=True))
    return [_wide(read(values, v)) for v in outputs]


def _call(program: Any, *inputs: Any) -> list[Any]:
    jaxpr, constants = opened(program)
    return _run(
        jaxpr.eqns, dict(zip(jaxpr.invars, [*constants, *inputs], strict=True)), jaxpr.outvars
    )


def _widely(equation: Any, inputs: list[Any]) -> list[Any]:
    name = equation.primitive.name
    if call := body_of_call(equation, inputs):
        return _call(call[0], *call[1])
    if name in _NARROW or any(word in name for word in _FOREIGN):
        if equation.params.get("vmap_method", "") is None:  # The callback takes no batch.
            equation = equation.replace(params=equation.params | {"vmap_method": "sequential"})
        types = (v.aval.dtype for v in equation.invars)
        return apply(equation, *map(_as_type, inputs, types))
    params = {key: _wide_parameter(value) for key, value in equation.params.items()}
    return apply(equation.replace(params=params), *inputs)


def _wide_parameter(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_wide_parameter, value))
    if isinstance(value, np.dtype):
        return _wide_type(value)
    if not is_program(value):
        return value
    jaxpr, constants = opened(value)
    kinds: list[Any] = [v.aval for v in jaxpr.invars[len(constants) :]]
    types = [jax.ShapeDtypeStruct(kind.shape, _wide_type(kind.dtype)) for kind in kinds]
    traced = trace_open(functools.partial(_call, value), *types)
    return rebuilt(value, traced.jaxpr, traced.constants)


def _wide(value: Any) -> Any:
    dtype = getattr(value, "dtype", None)
    return value if dtype is None else _as_type(value, _wide_type(dtype))


def _as_type(value: Any, dtype: Any) -> Any:
    return value if value.dtype == dtype else value.astype(dtype)


def _wide_type(dtype: Any) -> Any:
    if jax.dtypes.issubdtype(dtype, jnp.floating):
        return np.dtype(np.float64)
    return np.dtype(np.complex128) if dtype == np.complex64 else dtype


def has_forward_derivative(function: Callable[..., Any], *examples: Any) -> bool:
    """Whether `jax.jvp` works on it, as it does not through a callback or a `custom_vjp`."""

    def is_reverse_only(jaxpr: Any) -> bool:
        return any(
            equation.primitive.name == "custom_lin"
            or any(map(is_reverse_only, programs_in(equation)))
            for equation in jaxpr.eqns
        )

    try:
        return not is_reverse_only(trace_open(lambda *x: jax.jvp(function, x, x), *examples).jaxpr)
    except (NotImplementedError, TypeError, ValueError):
        return False
