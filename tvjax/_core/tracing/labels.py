"""Labelling a value whenever it is differentiated, so that a program shows its gradients.

A label costs nothing at run time.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from tvjax._core.points import Tree
from tvjax._core.tracing.jaxprs import evaluate, programs_in, trace_open

_label = Primitive("label")
_label.def_impl(lambda value, label: value)
_label.def_abstract_eval(lambda kind, label: kind)
ad.primitive_jvps[_label] = lambda values, dots, label: (mark(values[0], label), dots[0])
batching.fancy_primitive_batchers[_label] = lambda _, values, axes, label: (
    mark(values[0], label),
    axes[0],
)
mlir.register_lowering(_label, lambda _, value, label: [value])


def mark(value: jax.Array, label: str) -> jax.Array:
    """The identity, which leaves `label` in a program."""
    return _label.bind(value, label=label)


def labeller(label: str) -> Callable[[jax.Array], jax.Array]:
    """The identity, which leaves `label` in a program under any kind of differentiation."""

    @jax.custom_jvp
    def _label_if_differentiated(value: jax.Array) -> jax.Array:
        return value

    _label_if_differentiated.defjvp(lambda value, dot: (mark(value[0], label), dot[0]))
    return _label_if_differentiated


def with_marked(
    compute: Callable[[], Tree], columns: Mapping[str, int], counted: str
) -> tuple[Tree, list[list[jax.Array]], int | None]:
    """`compute()`, the rows of values that it marks, and how often it passes the label `counted`.

    Args:
        columns: The label of each value in a row, with its number of axes. A row with more axes is
            from a `vmap`, and is left out, as are those in loops and branches.
    """
    traced = trace_open(compute)
    program = traced.jaxpr
    found = [[e.outvars[0] for e in program.eqns if label_of(e) == name] for name in columns]
    rows = [row for row in zip(*found, strict=True) if _ranks(row) == list(columns.values())]
    extended = program.replace(outvars=[*program.outvars, *(v for row in rows for v in row)])
    outputs = iter(evaluate(extended, *traced.constants))
    result = traced.unflatten([next(outputs) for _ in program.outvars])
    values = [[next(outputs) for _ in row] for row in rows]
    return result, values, count_in_program(program, counted)


def _ranks(variables: tuple[Any, ...]) -> list[int]:
    return [variable.aval.ndim for variable in variables]


def label_of(equation: Any) -> str | None:
    return equation.params["label"] if equation.primitive is _label else None


def count_in_program(program: Any, label: str) -> int | None:
    """How often a program passes `label`, or `None` if the data decide."""
    counts = [count_in_equation(equation, label) for equation in program.eqns]
    return None if None in counts else sum(filter(None, counts))


def count_in_equation(equation: Any, label: str) -> int | None:
    if label_of(equation) == label:
        return int(equation.outvars[0].aval.size)  # Under `vmap` one label stands for many.
    kind = equation.primitive.name
    counts = {count_in_program(part, label) for part in programs_in(equation)}
    if counts <= {0}:
        return 0
    if len(counts) > 1 or kind in ("while", "custom_linear_solve"):
        return None
    count = counts.pop()
    return count and count * (equation.params["length"] if kind == "scan" else 1)
