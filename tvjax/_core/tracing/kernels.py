"""Compiling many small operations as one kernel, on the CPU.

XLA's CPU runtime starts each operation on its own, which on short vectors takes longer than the
arithmetic. It can instead compile a marked call as a single function, but that fails for many
operations, and may then abort the process. So `fused` marks only runs of operations that are known
to be safe, when the program is lowered.

One long function takes longer to compile than its parts, so this is for the loops that run most.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Literal, Primitive, jaxprs_in_params
from jax.interpreters import batching, mlir
from jax.interpreters.partial_eval import dce_jaxpr

from tvjax._core.points import Tree
from tvjax._core.tracing.jaxprs import evaluate, map_programs, trace_open

_NEWEST_JAX = (0, 12, 2)
"""The mark is not a public interface, so it is left off in a JAX that it was not tested with."""
_FEWEST = 20
"""A shorter run gains less than it loses by not being fused with its neighbours."""
_LARGEST = 2**16
"""On more entries than this, XLA's own kernels are faster, and use several cores."""
_LARGEST_SUM = 2**11
"""From twice this many entries XLA hands a reduction to a library, which a kernel cannot call."""

_CALLS = {"cond", "custom_jvp_call", "float64", "fused", "jit", "scan", "while"}
_REDUCTIONS = {
    *("argmax", "argmin", "cumsum", "reduce"),
    *(f"reduce_{kind}" for kind in ("and", "max", "min", "or", "sum")),
}
_SIMPLE = {
    *("abs", "add", "add_any", "div", "max", "min", "mul", "neg", "rem", "sign", "sub"),
    *("integer_pow", "pow", "rsqrt", "sqrt", "square", "ceil", "clamp", "floor", "round"),
    *("cos", "exp", "expm1", "log", "log1p", "log2", "logistic", "sin", "tanh"),
    *("eq", "ge", "gt", "is_finite", "le", "lt", "ne", "select_n"),
    *("and", "not", "or", "shift_left", "shift_right_logical", "xor"),
    *("bitcast_convert_type", "convert_element_type", "copy", "label", "name", "stop_gradient"),
    "platform_index",
    *("broadcast_in_dim", "concatenate", "iota", "pad", "reshape", "rev", "squeeze", "transpose"),
    *("split", "stack", "unstack"),
}
_SLICES = {"dynamic_slice": -1, "dynamic_update_slice": 1, "gather": -1, "slice": -1}
"""Which of an operation's operands and results is the slice. The whole may have any size."""
_DTYPES = list(map(np.dtype, ["bool", "int8", "int32", "int64", "uint32", "float32", "float64"]))

_fused = Primitive("fused")
_fused.multiple_results = True


def fused(compute: Callable[[], Tree]) -> Tree:
    """`compute()`, in as few kernels as is safe. It has no derivative."""
    traced = trace_open(compute)
    # JAX must see callbacks, and operations that it has yet to break down.
    call = _evaluate if traced.jaxpr.effects or traced.jaxpr.is_high else _fused.bind
    return traced.unflatten(call(*traced.constants, jaxpr=traced.jaxpr))


def _evaluate(*inputs: Any, jaxpr: Any) -> list[Any]:
    return evaluate(jaxpr, *inputs)


def _lowered_for_cpu(context: Any, *inputs: Any, jaxpr: Any) -> Any:
    """A kernel cannot exchange data between devices, and an export may be run by any JAX."""
    module = context.module_context
    is_alone = getattr(module.axis_context, "num_devices", None) == 1
    may_mark = is_alone and not module.lowering_parameters.for_export
    return mlir.lower_fun(_in_kernels if may_mark else _evaluate)(context, *inputs, jaxpr=jaxpr)


def _in_kernels(*inputs: Any, jaxpr: Any) -> list[Any]:
    jaxpr, _ = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)
    if not all(map(_is_safe, jaxpr.eqns)):
        return _evaluate(*inputs, jaxpr=_grouped(jaxpr))
    if not inputs or not all(_is_plain(variable.aval) for variable in jaxpr.invars):
        return _evaluate(*inputs, jaxpr=jaxpr)

    @jax.jit
    def kernel(*inputs: Any) -> tuple[list[Any], jax.Array]:
        with jax.enable_x64(True):  # `Newton` has float64 inputs at any precision.
            is_read = _read_all(inputs)
            # The scalars wait for that, or XLA would copy each array before it writes to it.
            ready = [x if x.ndim else jax.lax.select(is_read, x, jnp.zeros_like(x)) for x in inputs]
        # JAX would pass a mere argument around the call, and the mark would land on its source.
        return _evaluate(*jax.lax.optimization_barrier(ready), jaxpr=jaxpr), is_read

    # A constant argument would be copied into the kernel, and so become unused.
    results, _ = kernel(*jax.lax.optimization_barrier(inputs))
    return set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")


def _read_all(inputs: Sequence[jax.Array]) -> jax.Array:
    """True, by way of an entry of each input. XLA aborts on a kernel with an unused argument."""
    count = sum((x[(0,) * x.ndim] != 0).astype(np.int32) for x in inputs)
    return jnp.max(count + np.arange(2, dtype=np.int32)) > 0  # A reduction is computed only once.


def _is_plain(kind: Any) -> bool:
    return getattr(kind, "dtype", None) in _DTYPES and kind.size > 0


def _is_safe(equation: Any) -> bool:
    name = equation.primitive.name
    types = [variable.aval for variable in (*equation.invars, *equation.outvars)]
    if not all(map(_is_plain, types)):
        return False
    largest = max((kind.size for kind in types), default=0)
    if name in _CALLS:
        parts = jaxprs_in_params(equation.params)
        return all(_is_safe(inner) for part in parts for inner in part.eqns)
    if name == "dot_general":
        (left, right, result), (_, (batched, _)) = types, equation.params["dimension_numbers"]
        if batched or not left.dtype == right.dtype == result.dtype or result.dtype.kind != "f":
            return False
        if sorted([left.ndim, right.ndim]) == [1, 2] and result.ndim == 1 and result.size > 1:
            return largest <= _LARGEST  # A matrix times a vector.
        return min(left.ndim, right.ndim, result.ndim) == 0 and largest <= _LARGEST_SUM
    if name in _SLICES:
        return types[_SLICES[name]].size <= _LARGEST
    if name in _REDUCTIONS:
        return largest <= _LARGEST_SUM
    return name in _SIMPLE and largest <= _LARGEST


def _length(equations: Sequence[Any]) -> int:
    parts = (part for equation in equations for part in jaxprs_in_params(equation.params))
    return len(equations) + sum(_length(part.eqns) for part in parts)


def _grouped(jaxpr: Any) -> Any:
    """The program with each long run of safe operations as one `fused` call, in its loops too."""
    runs = [(safe, list(run)) for safe, run in itertools.groupby(jaxpr.eqns, _is_safe)]
    needed = set(_variables(jaxpr.outvars))
    equations: list[Any] = []
    for safe, run in reversed(runs):
        if not safe:
            run = list(map(_with_grouped_parts, run))
        elif _length(run) >= _FEWEST:
            run = [_as_call(run, needed, jaxpr)]
        needed.update(v for equation in run for v in _variables(equation.invars))
        equations[:0] = run
    return jaxpr.replace(eqns=equations)


def _with_grouped_parts(equation: Any) -> Any:
    has_parts = equation.primitive.name in _CALLS - {"fused"}
    return map_programs(_grouped, equation) if has_parts else equation


def _as_call(run: list[Any], needed: set[Any], within: Any) -> Any:
    made = dict.fromkeys(v for equation in run for v in equation.outvars)
    used = dict.fromkeys(v for equation in run for v in _variables(equation.invars))
    ends = {
        "invars": [v for v in used if v not in made],
        "outvars": [v for v in made if v in needed],
    }
    names = within.debug_info.with_unknown_names()
    jaxpr = type(within)([], eqns=run, debug_info=names, **ends)
    return run[0].replace(primitive=_fused, params={"jaxpr": jaxpr}, **ends)


def _variables(atoms: Sequence[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, Literal)]


def _batched(_: Any, inputs: Sequence[Any], axes: Sequence[Any], *, jaxpr: Any) -> tuple[Any, Any]:
    """A batch has longer vectors, and products of matrices, so it is compiled as usual."""
    if all(axis is None for axis in axes):
        return _fused.bind(*inputs, jaxpr=jaxpr), [None] * len(jaxpr.outvars)
    lanes = jax.vmap(functools.partial(_evaluate, jaxpr=jaxpr), tuple(axes))
    return lanes(*inputs), [0] * len(jaxpr.outvars)


_fused.def_impl(_evaluate)
_fused.def_abstract_eval(lambda *_, jaxpr: [v.aval for v in jaxpr.outvars])
batching.fancy_primitive_batchers[_fused] = _batched
mlir.register_lowering(_fused, mlir.lower_fun(_evaluate))
if jax.__version_info__[:3] <= _NEWEST_JAX:
    mlir.register_lowering(_fused, _lowered_for_cpu, platform="cpu")
