"""Whether a function is affine, read off its traced program."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters.partial_eval import dce_jaxpr

from tvjax._core.tracing.jaxprs import programs_in, trace_open
from tvjax._core.tracing.sparse_products import plain_product

_STEPS = {"sign", "floor", "ceil", "round", "stop_gradient"}
"""These jump, or hide a change, without a derivative to show it. So does any comparison."""


def is_affine(function: Callable[[jax.Array], Any], x: jax.Array) -> bool:
    """Whether `function` is sure to be affine: its derivative never reads x, and it never jumps."""
    _, reads_x = _live(lambda at: jax.jvp(function, (at,), (x,))[1], x)
    program, _ = _live(function, x)
    return not reads_x and not _jumps(program, program.invars[-1:])


def _live(function: Callable[[jax.Array], Any], x: jax.Array) -> tuple[Any, bool]:
    """The operations that lead to the results, and whether any of them reads x."""
    program = trace_open(function, x).jaxpr
    wanted = [True] * len(program.outvars)
    return dce_jaxpr(program, wanted, instantiate=True)[0], dce_jaxpr(program, wanted)[1][-1]


def _jumps(program: Any, sources: Sequence[Any]) -> bool:
    """Whether any value that depends on `sources` passes through a step."""
    moving = set(map(id, sources))
    for equation in program.eqns:
        reads = [id(v) in moving for v in equation.invars]
        if not any(reads):
            continue
        moving.update(map(id, equation.outvars))
        name, parts = equation.primitive.name, programs_in(equation)
        rounds = not all(jnp.issubdtype(v.aval.dtype, jnp.inexact) for v in equation.outvars)
        if name in _STEPS or (rounds and not parts):
            return True
        for part in parts:
            # In a loop, an input that starts out fixed may come to depend on the others.
            is_call = name == "jit" or plain_product(equation)
            inputs = zip(part.invars, reads, strict=True) if is_call else ()
            if _jumps(part, [v for v, read in inputs if read] or part.invars):
                return True
    return False
