"""The gradients that a tracker's `advance` takes, read off its traced program.

`advance` returns a state and nothing else. To count its gradients, and to test them without taking
any more, it is traced with an objective that labels each one. Labels cost nothing at run time.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax

from tvjax._core.points import Tree, flatten
from tvjax._core.tracing.labels import labeller, mark, with_marked
from tvjax._core.types import Point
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
    after, rows, number = with_marked(lambda: advance(labelled), _COLUMNS, _TAKEN)
    return after, Gradients(number, [Sample(*row) for row in rows])


_COLUMNS = {"tvjax.x": 1, "tvjax.value": 0, "tvjax.gradient": 1}
"""The label of each field of a `Sample`, with its number of axes."""
_TAKEN = "tvjax.taken"
_label_if_differentiated = labeller(_TAKEN)


class _Labelled(Objective):
    def __call__(self, x: Point) -> jax.Array:
        return _label_if_differentiated(super().__call__(x))

    def value_and_grad(self, x: Point) -> tuple[jax.Array, Point]:
        value, gradient = super().value_and_grad(x)
        for name, column in zip(_COLUMNS, (flatten(x), value, flatten(gradient)), strict=True):
            mark(column, name)
        return value, gradient
