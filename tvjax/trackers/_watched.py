"""An objective that notes what a round computes anyway, so that testing the round is cheap."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
from jax.extend.core import get_opaque_trace_state

from tvjax._core.module import static
from tvjax._core.points import Point
from tvjax.objective import Objective


class Sample(NamedTuple):
    """A point, with the value and the gradient there."""

    x: Point
    value: jax.Array
    slope: Point


@dataclasses.dataclass(eq=False)
class _Notes:
    trace: Any = dataclasses.field(default_factory=get_opaque_trace_state)
    samples: list[Sample] = dataclasses.field(default_factory=list)


class Watched(Objective):
    """Keeps the gradients that `advance` takes. Those in a loop or branch must stay in it."""

    _notes: _Notes = static(kw_only=True)

    @classmethod
    def of(cls, f: Objective) -> Self:
        return cls(f.loss, f.data, _notes=_Notes())

    @property
    def samples(self) -> list[Sample]:
        return self._notes.samples

    def value_and_grad(self, x: Point) -> tuple[jax.Array, Point]:
        value, slope = super().value_and_grad(x)
        if get_opaque_trace_state() == self._notes.trace:
            self.samples.append(Sample(x, value, slope))
        return value, slope
