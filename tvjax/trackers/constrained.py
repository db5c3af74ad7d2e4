"""What the trackers that take constraints share."""

import dataclasses
from collections.abc import Callable
from typing import Self, TypeVar

import jax
import numpy as np

from tvjax._core.inputs import own_data
from tvjax._core.points import cast
from tvjax._core.types import PyTree
from tvjax.trackers.state import State


class ConstrainedState(State):
    """The state of a tracker that takes constraints.

    Attributes:
        dual: The multipliers that go with `solution`, in the tree that the constraints return, or
            `None` without constraints. A multiplier is positive at an upper limit.
    """

    dual: PyTree = dataclasses.field(default=None, kw_only=True)

    def with_dual_shifted(self, move: Callable[[PyTree], PyTree]) -> Self:
        """The state with `move` applied to its multipliers."""
        moved = cast(own_data(move(self.dual)), self.x)
        if _shapes(moved) != _shapes(self.dual):
            raise ValueError(
                f"shift_dual returns the shapes {_shapes(moved)}, but the multipliers have "
                f"{_shapes(self.dual)}"
            )
        return self.replace(dual=moved)


S = TypeVar("S", bound=State)
C = TypeVar("C", bound=ConstrainedState)


def dual_of(state: State) -> PyTree:
    return state.dual if isinstance(state, ConstrainedState) else None


def shift_dual_of(state: S, move: Callable[[PyTree], PyTree] | None) -> S:
    if move is None:
        return state
    if not isinstance(state, ConstrainedState) or state.dual is None:
        raise ValueError("shift_dual moves the multipliers of constraints, but there are none")
    return state.with_dual_shifted(move)


def with_dual(state: C, zeros: PyTree) -> C:
    """The state with multipliers shaped as `zeros`, which it takes if it has none yet."""
    if state.dual is None:
        return state.replace(dual=zeros)
    if _shapes(state.dual) != _shapes(zeros):
        now = "there are no constraints" if zeros is None else f"the constraints {_shapes(zeros)}"
        raise ValueError(
            f"state.dual has the shapes {_shapes(state.dual)}, but {now}; pass the same "
            "constraints= in every round, or start from tracker.init(state.x, f)"
        )
    return state


def _shapes(tree: PyTree) -> PyTree:
    return jax.tree.map(np.shape, tree)
