"""The gradients that a tracker's `advance` takes, read off its traced program.

`advance` returns a state and nothing else. To count its gradients, and to test them without taking
any more, it is traced with an objective that labels each one. Labels cost nothing at run time.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
from jax.ad_checkpoint import checkpoint_name
from jax.core import eval_jaxpr

from tvjax._core.points import Point, Tree, flatten
from tvjax._core.tracing.labels import count_in_program, label_of, labeller
from tvjax.objective import Objective


class Sample(NamedTuple):
    """A flat point, with the value and the flat gradient of f there."""

    x: jax.Array
    value: jax.Array
    gradient: jax.Array


class Gradients(NamedTuple):
    """What a round asked of f.

    Attributes:
        number: How many gradients it takes, or `None` if that depends on the data.
        samples: Those that it takes outside any loop, branch or `vmap`, in order.
    """

    number: int | None
    samples: list[Sample]


def with_gradients(advance: Callable[[Objective], Tree], f: Objective) -> tuple[Tree, Gradients]:
    """`advance(f)`, and the gradients that it took."""
    labelled = _Labelled(f.loss, f.data, constraints=f.constraints)
    traced, shapes = jax.make_jaxpr(lambda: advance(labelled), return_shape=True)()
    program, (leaves, structure) = traced.jaxpr, jax.tree.flatten(shapes)
    columns = [[e.outvars[0] for e in program.eqns if label_of(e) == name] for name in _COLUMNS]
    rows = [row for row in zip(*columns, strict=True) if [v.aval.ndim for v in row] == [1, 0, 1]]
    extended = program.replace(outvars=[*program.outvars, *(v for row in rows for v in row)])
    results = iter(eval_jaxpr(extended, traced.consts))
    after = jax.tree.unflatten(structure, [next(results) for _ in leaves])
    samples = list(map(Sample, results, results, results))
    return after, Gradients(count_in_program(program, _TAKEN), samples)


_COLUMNS = [f"tvjax.{field}" for field in Sample._fields]
_TAKEN = "tvjax.taken"
_label_if_differentiated = labeller(_TAKEN)


class _Labelled(Objective):
    def __call__(self, x: Point) -> jax.Array:
        return _label_if_differentiated(super().__call__(x))

    def value_and_grad(self, x: Point) -> tuple[jax.Array, Point]:
        value, gradient = super().value_and_grad(x)
        for name, column in zip(_COLUMNS, (flatten(x), value, flatten(gradient)), strict=True):
            checkpoint_name(column, name)
        return value, gradient
