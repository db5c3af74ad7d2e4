"""A problem's rounds as the drivers play them: looked up by k, and perhaps acting on a plant."""

from collections.abc import Callable
from typing import Any, Self, TypeAlias

from tvjax._core.inputs import require_range
from tvjax._core.module import Module, function
from tvjax._core.tracing.compiled import compiled
from tvjax._core.tracing.programs import trace
from tvjax._core.types import Integer, Point, PyTree
from tvjax.drivers._scan import World, row_of
from tvjax.drivers.closed_loop import Plant
from tvjax.trackers.state import State

Prepare: TypeAlias = Callable[[PyTree, Any], PyTree]


class Lookup(World):
    """A world whose rows are the values of k."""

    prepare: Prepare = function()
    data: PyTree

    def data_of(self, row: PyTree) -> PyTree:
        return super().data_of(self.prepare(self.data, row))

    def traced(self, x: Point, row: PyTree) -> tuple[Self, PyTree]:
        require_range(self.data, "the problem's data")
        prepare = trace(self.prepare, self.data, row)
        world, data = super().traced(x, prepare.result)
        return world.replace(prepare=prepare), data


class Loop(Lookup, Plant):
    """The same with a plant."""

    def react(self, state: State, row: PyTree) -> World:
        return super().react(state, self.prepare(self.data, row))


def round_data(prepare: Prepare, data: PyTree, k: Integer) -> PyTree:
    """`prepare(data, k)`, compiled."""
    return _round_data(_Rows(prepare if prepare is row_of else trace(prepare, data, k), data), k)


class _Rows(Module):
    prepare: Prepare = function()
    data: PyTree


@compiled
def _round_data(rows: _Rows, k: Integer) -> PyTree:
    return rows.prepare(rows.data, k)
