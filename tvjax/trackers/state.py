"""What a tracker remembers between rounds."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self, dataclass_transform

import jax

from tvjax._core.module import Module, fields_with, map_parts, parts_of
from tvjax._core.types import Point
from tvjax.convex.base import Convex
from tvjax.status import Info

_UNSET: Any = None
"""For the fields that `start` leaves out, and `Tracker.init` fills in."""


def point(*, stacked: bool = False) -> Any:
    """Declare a field of a state that holds a point.

    Such fields are projected when g moves, and shifted by `Tracker.shift`.

    Args:
        stacked: Whether the field holds several points, on a leading axis of each leaf.

    Returns:
        A dataclass field.
    """
    return dataclasses.field(metadata={"point": True, "stacked": stacked})


@dataclass_transform(
    frozen_default=True, eq_default=False, field_specifiers=(point, dataclasses.field)
)
class State(Module):
    """The fields of every state. A tracker that remembers more subclasses it.

    Attributes:
        x: The decision for the coming round, chosen before seeing it.
        solution: The best answer to the round just seen. It equals `x` unless the tracker predicts.
        round: The number of rounds seen, skipped ones included.
        status: The `Status` code of the last round.
        info: How good the last round's answer is; see `Info`.

    Example:
        >>> class Remembering(tv.State):
        ...     previous: jax.Array = tv.point()
        >>> state = Remembering(1.0, previous=2.0, solution=1.0)
        >>> print(state.map_points(lambda x: 10 * x).previous)
        20.0
    """

    x: Point
    solution: Point = dataclasses.field(default=_UNSET, kw_only=True)
    round: jax.Array = dataclasses.field(default=_UNSET, kw_only=True)
    status: jax.Array = dataclasses.field(default=_UNSET, kw_only=True)
    info: Info = dataclasses.field(default=_UNSET, kw_only=True)

    def map_points(self, function: Callable[[Point], Point]) -> Self:
        """Apply `function` to `x`, `solution` and every other stored point.

        Args:
            function: A function from a point to a point.

        Returns:
            A copy with those points changed, also in the states that this one holds.
        """
        changes = {"x": function(self.x), "solution": function(self.solution)}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.metadata.get("point"):
                mapped = jax.vmap(function) if field.metadata["stacked"] else function
                changes[field.name] = mapped(value)
        return map_parts(self.replace(**changes), State, lambda state: state.map_points(function))

    def shifted(self, move: Callable[[Point], Point]) -> Self:
        """The state after a change of coordinates. Override it to drop what a shift outdates.

        Args:
            move: A function from a point to a point, as given to `Tracker.shift`.

        Returns:
            A copy with every stored point moved.
        """
        inner = fields_with(self, {path: one.shifted(move) for path, one in self._inner().items()})
        return map_parts(self, State, lambda _: None).map_points(move).replace(**inner)

    def predicted_in(self, g: Convex) -> Self:
        """The state from which a round with its own g starts, before its points are projected.

        `x` lies in the last round's set, so it lags a limit that moves away. A state that keeps
        its prediction from before that projection overrides this, to set `x` from it.

        Args:
            g: The round's set or penalty.

        Returns:
            A copy with `x` predicted anew, also in the states that this one holds.
        """
        return map_parts(self, State, lambda state: state.predicted_in(g))

    def _inner(self) -> dict[str, "State"]:
        return parts_of(self, State)
