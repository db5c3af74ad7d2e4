"""Labelling a value whenever it is differentiated, so that a program shows its gradients.

A label costs nothing at run time.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import jaxprs_in_params


def labeller(label: str) -> Callable[[jax.Array], jax.Array]:
    """The identity, which leaves `label` in a program under any kind of differentiation."""

    @jax.custom_jvp
    def _label_if_differentiated(value: jax.Array) -> jax.Array:
        return value

    _label_if_differentiated.defjvp(lambda value, dot: (checkpoint_name(value[0], label), dot[0]))
    return _label_if_differentiated


def label_of(equation: Any) -> str | None:
    return equation.params["name"] if equation.primitive.name == "name" else None


def count_in_program(program: Any, label: str) -> int | None:
    """How often a program passes `label`, or `None` if the data decide."""
    counts = [count_in_equation(equation, label) for equation in program.eqns]
    return None if None in counts else sum(filter(None, counts))


def count_in_equation(equation: Any, label: str) -> int | None:
    if label_of(equation) == label:
        return int(equation.outvars[0].aval.size)  # Under `vmap` one label stands for many.
    kind = equation.primitive.name
    counts = {count_in_program(part, label) for part in jaxprs_in_params(equation.params)}
    if counts <= {0}:
        return 0
    if len(counts) > 1 or kind in ("while", "custom_linear_solve"):
        return None
    count = counts.pop()
    return count and count * (equation.params["length"] if kind == "scan" else 1)
