"""Tracing, evaluating and rebuilding jaxprs, in the same way in every JAX.

Older versions wrap a `Jaxpr` and the values of its constants in a `ClosedJaxpr`, and newer ones
attach the values to the `Jaxpr`. This package works on *open* jaxprs, which are alike in both:
they have no constants, and take those as their first inputs.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.extend.core
import numpy as np
from jax.core import eval_jaxpr
from jax.extend.core import Jaxpr, JaxprEqn, Literal, jaxprs_in_params
from jax.interpreters import partial_eval as pe

from tvjax._core.tracing.sparse_products import plain_product

_HOLDS_CONSTANTS = hasattr(Jaxpr, "consts")
_Closed: Any = Jaxpr if _HOLDS_CONSTANTS else jax.extend.core.ClosedJaxpr
_CALLS = {
    **dict.fromkeys(["custom_jvp_call", "custom_vjp_call"], "call_jaxpr"),
    **dict.fromkeys(["closed_call", "eval_jaxpr"], "call_jaxpr"),
    **dict.fromkeys(["jit", "checkpoint", "remat2"], "jaxpr"),
    **dict.fromkeys(["float64", "gated", "kernel", "sealed"], "jaxpr"),
    "custom_vmap_call": "call",
}
"""The parameter that holds the body of each kind of call."""


class Traced(NamedTuple):
    """A function's program.

    Attributes:
        jaxpr: An open jaxpr, whose inputs are the constants and then the arguments' leaves.
        constants: What the function closes over, which may be tracers.
        result: What it returns, as a pytree of `jax.ShapeDtypeStruct`.
    """

    jaxpr: Jaxpr
    constants: list[Any]
    result: Any

    def unflatten(self, leaves: Sequence[Any]) -> Any:
        """The jaxpr's outputs, in the structure that the function returns."""
        return jax.tree.unflatten(jax.tree.structure(self.result), leaves)

    def follows_arguments(self) -> list[bool]:
        """For each output, whether it may depend on the arguments, and not on constants alone."""
        reached = set(map(id, self.jaxpr.invars[len(self.constants) :]))
        for equation in self.jaxpr.eqns:
            if not reached.isdisjoint(map(id, equation.invars)):
                reached.update(map(id, equation.outvars))
        return [id(atom) in reached for atom in self.jaxpr.outvars]


def trace_open(function: Callable[..., Any], *args: Any) -> Traced:
    """Trace `function(*args)`. JAX remembers the trace for as long as the function object lives."""
    closed, result = jax.make_jaxpr(function, return_shape=True)(*args)
    return Traced(*opened(closed), result)


def evaluate(jaxpr: Jaxpr, *inputs: Any) -> list[Any]:
    """The outputs of an open jaxpr."""
    return eval_jaxpr(jaxpr, [], *inputs)


def evaluate_needed(jaxpr: Jaxpr, *inputs: Any) -> list[Any]:
    """`evaluate` without the operations that nothing needs, for the lowering of a call.

    JAX drops them only from calls that it knows. In JAX 0.12, one that is left and has an empty
    result makes XLA fail to find the LAPACK routines beside it.
    """
    constants: list[Any] = []
    if jaxpr.is_high and (lower := getattr(pe, "lower_jaxpr2", None)):  # That leaves more of them.
        jaxpr, constants = opened(lower(jaxpr))
    jaxpr, _ = pe.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)
    return evaluate(jaxpr, *constants, *inputs)


def apply(equation: JaxprEqn, *inputs: Any) -> list[Any]:
    """The outputs of one equation, on these inputs."""
    primitive = equation.primitive
    with equation.ctx.manager:
        outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
    return list(outputs) if primitive.multiple_results else [outputs]


def read(values: dict[Any, Any], atom: Any) -> Any:
    """The value of a variable or a literal."""
    kind: Any = atom.aval
    return np.asarray(atom.val, kind.dtype) if isinstance(atom, Literal) else values[atom]


def hoisted(jaxpr: Jaxpr, constants: Sequence[Any]) -> tuple[dict[Any, Any], list[JaxprEqn]]:
    """Evaluate all that depends on an open jaxpr's constants alone.

    Returns:
        The values of that kind which the rest reads, by variable, and the rest's equations.
    """
    known, rest = dict(zip(jaxpr.invars, constants, strict=False)), []
    for equation in jaxpr.eqns:
        if all(isinstance(v, Literal) or v in known for v in equation.invars):
            outputs = apply(equation, *(read(known, v) for v in equation.invars))
            known.update(zip(equation.outvars, outputs, strict=True))
        else:
            rest.append(equation)
    atoms = [*(v for equation in rest for v in equation.invars), *jaxpr.outvars]
    return {v: known[v] for v in atoms if not isinstance(v, Literal) and v in known}, rest


def batched(
    jaxpr: Jaxpr, axis: Any, inputs: Sequence[Any], axes: Sequence[int | None]
) -> tuple[Traced, list[int | None]]:
    """An open jaxpr under `vmap`, for a batching rule, and the axis of each output.

    An output that all lanes share stays unbatched, as it would outside a call.
    """
    found: list[int | None] = []

    def lane(*inputs: Any) -> tuple[dict[int, Any], dict[int, Any]]:
        outputs = evaluate(jaxpr, *inputs)
        found.extend(None if getattr(x, "batch_dim", None) is None else 0 for x in outputs)
        own = {i: x for i, x in enumerate(outputs) if found[i] == 0}
        return own, {i: x for i, x in enumerate(outputs) if i not in own}

    def lanes(*inputs: Any) -> list[Any]:
        own, shared = vmap_over(axis, lane, tuple(axes), (0, None))(*inputs)
        return [(own | shared)[i] for i in range(len(found))]

    return trace_open(lanes, *inputs), found


def vmap_over(
    axis: Any, function: Callable[..., Any], in_axes: Any, out_axes: Any = 0
) -> Callable[..., Any]:
    """`jax.vmap` along the axis that a batching rule was given."""
    return jax.vmap(function, in_axes, out_axes, axis.name, axis.size, axis.spmd_name)


def is_program(value: object) -> bool:
    """Whether a parameter of an equation is a jaxpr, open or closed."""
    return isinstance(value, (Jaxpr, _Closed))


def expansion_of(equation: JaxprEqn) -> Any:
    """The closed jaxpr that JAX will put in the place of a high-level operation, or `None`.

    Such an operation is an object, and its parameters do not show what it does. From JAX 0.12,
    `searchsorted` and `custom_root` are of this kind, and with `jax_remat3` so is `checkpoint`.
    A `kernel` under `vmap` is like them, and so are the products of JAX's sparse matrices.
    """
    name = equation.primitive.name
    if product := plain_product(equation):
        return jax.make_jaxpr(product)(*(atom.aval for atom in equation.invars))
    if name == "kernel" and equation.params["lanes"]:
        expand = functools.partial(equation.primitive.impl, **equation.params)
        return jax.make_jaxpr(expand)(*(atom.aval for atom in equation.invars))
    if name == "call_hi_primitive":
        expand = functools.partial(equation.primitive.to_lojax, **equation.params)
        with contextlib.suppress(NotImplementedError):  # Some exist only to be transformed.
            return jax.make_jaxpr(expand)(*(atom.aval for atom in equation.invars))
    return None


def body_of_call(equation: JaxprEqn, inputs: Sequence[Any]) -> tuple[Any, Sequence[Any]] | None:
    """If an equation only calls a program, that program and its share of the inputs."""
    name, params = equation.primitive.name, equation.params
    if (expansion := expansion_of(equation)) is not None:
        return expansion, inputs
    if name == "custom_linear_solve":  # Of its four programs, only `solve` runs.
        lengths = params["const_lengths"]
        constants = inputs[lengths.matvec + lengths.vecmat :][: lengths.solve]
        return params["jaxprs"].solve, [*constants, *inputs[sum(lengths) :]]
    return (params[_CALLS[name]], inputs) if name in _CALLS else None


def scan_sections(equation: JaxprEqn) -> tuple[int, int]:
    """Where the carry starts and ends among a scan's inputs, between its constants and rows."""
    # Rows alone have one axis more outside the loop than inside.
    body = equation.params["jaxpr"]
    first_row, carried = (
        sum(a.aval.ndim == b.ndim for a, b in zip(outer, inner, strict=True))  # type: ignore
        for outer, inner in ((equation.invars, body.in_avals), (equation.outvars, body.out_avals))
    )
    return first_row - carried, first_row


def programs_in(equation: JaxprEqn) -> list[Jaxpr]:
    """The programs that an equation calls."""
    expansion = expansion_of(equation)
    return list(jaxprs_in_params(equation.params if expansion is None else {"": expansion}))


def constants_of(program: Any) -> list[Any] | None:
    """The values that a jaxpr holds, or `None` if it is of a type that holds none."""
    return list(program.consts) if isinstance(program, _Closed) else None


def opened(program: Any) -> tuple[Jaxpr, list[Any]]:
    """A jaxpr of either kind as an open one, and the values of its first inputs."""
    if isinstance(program, Jaxpr) and not program.constvars:
        return program, []
    inputs = [*program.constvars, *program.invars]
    return _with_inputs(program, [], inputs), constants_of(program) or []


def rebuilt(like: Any, jaxpr: Jaxpr, constants: Sequence[Any]) -> Any:
    """The inverse of `opened`: what can take the place of `like` in an equation's parameters."""
    if not isinstance(like, _Closed):
        if constants:
            raise ValueError("this primitive's program cannot hold constants; pass them as inputs")
        return jaxpr
    held, inputs = jaxpr.invars[: len(constants)], jaxpr.invars[len(constants) :]
    if _HOLDS_CONSTANTS:
        return _with_inputs(jaxpr, held, inputs, consts=constants)
    return _Closed(_with_inputs(jaxpr, held, inputs), constants)


def map_programs(change: Callable[[Jaxpr], Jaxpr], equation: JaxprEqn) -> JaxprEqn:
    """The equation with `change` applied to each of its programs, which must keep its inputs."""

    def changed(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(changed, value))
        if not is_program(value):
            return value
        jaxpr, constants = opened(value)
        return rebuilt(value, change(jaxpr), constants)

    return equation.replace(params={name: changed(v) for name, v in equation.params.items()})


def _with_inputs(program: Any, held: Sequence[Any], inputs: Sequence[Any], **more: Any) -> Jaxpr:
    names = program.debug_info.with_unknown_names()
    body = program.outvars, program.eqns, program.effects
    return Jaxpr(held, inputs, *body, debug_info=names, is_high=program.is_high, **more)
