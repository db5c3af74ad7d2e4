"""Count the gradients that a program really takes.

The loss labels its value whenever it is differentiated, by `f.grad`, `jax.grad` or any other
means, and a label costs nothing at run time. Most programs show their count in their shape, as a
loop of fixed length does, and run as they are. Only a loop or branch whose count depends on the
data gets a counter, which is one more integer in its state.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax.extend.core import Literal

from tvjax._core.points import Tree
from tvjax._core.tracing.jaxprs import apply, body_of_call, opened, scan_sections
from tvjax._core.tracing.labels import count_in_equation, labeller
from tvjax._core.types import Point

_LABEL = "tvjax.study.gradient"
_label_if_differentiated = labeller(_LABEL)
_Loss: TypeAlias = Callable[[Point, Any], Any]
_Counted: TypeAlias = tuple[Sequence[Any], Any]
"""The results of a part of a program, and the gradients that it took."""


def count_gradients(job: Callable[[_Loss], Tree], loss: _Loss) -> tuple[Tree, jax.Array]:
    """`job(loss)`, and how many times it differentiated the loss. Call it under `jit`."""

    def labelled(x: Point, data: Any) -> jax.Array:
        return _label_if_differentiated(jnp.asarray(loss(x, data)))

    program, shapes = jax.make_jaxpr(lambda: job(labelled), return_shape=True)()
    results, count = _run(program, [])
    return jax.tree.unflatten(jax.tree.structure(shapes), results), count


def _run(program: Any, arguments: Sequence[Any]) -> _Counted:
    """Evaluate a traced program."""
    body, constants = opened(program)
    values = dict(zip(body.invars, [*constants, *arguments], strict=True))

    def read(variable: Any) -> Any:
        return variable.val if isinstance(variable, Literal) else values[variable]

    total = jnp.zeros((), int)
    for equation in body.eqns:
        primitive, inputs = equation.primitive, list(map(read, equation.invars))
        if (count := count_in_equation(equation, _LABEL)) is None:
            results, count = _WITH_A_COUNTER.get(primitive.name, _call)(equation, inputs)
        else:
            results = apply(equation, *inputs)
        values.update(zip(equation.outvars, results, strict=True))
        if not isinstance(count, int) or count > 0:
            total += count
    return list(map(read, body.outvars)), total


def _call(equation: Any, inputs: list[Any]) -> _Counted:
    """A call of `jit`, an iterative solver such as `cg`, or a function with a custom rule."""
    return _run(*body_of_call(equation, inputs) or (equation.params["jaxpr"], inputs))


def _cond(equation: Any, inputs: list[Any]) -> _Counted:
    branches = [functools.partial(_run, branch) for branch in equation.params["branches"]]
    return jax.lax.switch(inputs[0], branches, inputs[1:])


def _scan(equation: Any, inputs: list[Any]) -> _Counted:
    body, (middle, first_row) = equation.params["jaxpr"], scan_sections(equation)
    constants, carry, carried = inputs[:middle], inputs[middle:first_row], first_row - middle

    def step(state: Any, row: list[Any]) -> Any:
        results, count = _run(body, [*constants, *state[0], *row])
        return (results[:carried], state[1] + count), results[carried:]

    options = {name: equation.params[name] for name in ("length", "reverse", "unroll")}
    (last, total), rows = jax.lax.scan(step, (carry, 0), inputs[first_row:], **options)
    return [*last, *rows], total


def _while(equation: Any, inputs: list[Any]) -> _Counted:
    test, body = equation.params["cond_jaxpr"], equation.params["body_jaxpr"]
    middle = equation.params["cond_nconsts"]
    end = middle + equation.params["body_nconsts"]

    def tested(carry: Sequence[Any], total: Any) -> Any:
        (goes_on,), count = _run(test, [*inputs[:middle], *carry])
        return goes_on, carry, total + count

    def step(state: Any) -> Any:
        goes_on, carry, total = state
        results, count = _run(body, [*inputs[middle:end], *carry])
        if goes_on.ndim:  # Under `vmap`, the lanes that have ended keep their values.
            results = [
                jnp.where(jnp.expand_dims(goes_on, range(goes_on.ndim, new.ndim)), new, old)
                for new, old in zip(map(jnp.asarray, results), carry, strict=True)
            ]
        return tested(results, total + count)

    _, last, total = jax.lax.while_loop(lambda s: jnp.any(s[0]), step, tested(inputs[end:], 0))
    return last, total


_WITH_A_COUNTER = {"cond": _cond, "scan": _scan, "while": _while}
