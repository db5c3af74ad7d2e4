"""Tracing, evaluating and rebuilding jaxprs, in the same way in every JAX.

Older versions wrap a `Jaxpr` and the values of its constants in a `ClosedJaxpr`, and newer ones
attach the values to the `Jaxpr`. This package works on *open* jaxprs, which are alike in both:
they have no constants, and take those as their first inputs.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.extend.core
from jax.core import eval_jaxpr
from jax.extend.core import Jaxpr, JaxprEqn

_HOLDS_CONSTANTS = hasattr(Jaxpr, "consts")
_Closed: Any = Jaxpr if _HOLDS_CONSTANTS else jax.extend.core.ClosedJaxpr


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


def trace_open(function: Callable[..., Any], *args: Any) -> Traced:
    """Trace `function(*args)`. JAX remembers the trace for as long as the function object lives."""
    closed, result = jax.make_jaxpr(function, return_shape=True)(*args)
    return Traced(*opened(closed), result)


def evaluate(jaxpr: Jaxpr, *inputs: Any) -> list[Any]:
    """The outputs of an open jaxpr."""
    return eval_jaxpr(jaxpr, [], *inputs)


def apply(equation: JaxprEqn, *inputs: Any) -> list[Any]:
    """The outputs of one equation, on these inputs."""
    primitive = equation.primitive
    with equation.ctx.manager:
        outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
    return list(outputs) if primitive.multiple_results else [outputs]


def is_program(value: object) -> bool:
    """Whether a parameter of an equation is a jaxpr, open or closed."""
    return isinstance(value, (Jaxpr, _Closed))


def constants_of(program: Any) -> list[Any] | None:
    """The values that a jaxpr holds, or `None` if it is of a type that holds none."""
    return list(program.consts) if isinstance(program, _Closed) else None


def opened(program: Any) -> tuple[Jaxpr, list[Any]]:
    """A jaxpr of either kind as an open one, and the values of its first inputs."""
    if isinstance(program, Jaxpr) and not program.constvars:
        return program, []
    inputs = [*program.constvars, *program.invars]
    return _with_inputs(program, [], inputs), constants_of(program) or []


def rebuilt(like: Any, jaxpr: Jaxpr, constants: Sequence[Any] = ()) -> Any:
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
