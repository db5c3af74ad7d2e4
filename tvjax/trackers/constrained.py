"""What the trackers that take constraints share."""

import dataclasses
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np

from tvjax._core.inputs import own_data
from tvjax._core.module import map_parts
from tvjax._core.points import as_arrays, cast
from tvjax._core.types import PyTree
from tvjax.program.flat_constraints import FlatConstraints
from tvjax.trackers.state import State


class ConstrainedState(State):
    """The state of a tracker that takes constraints. Return it, or a subclass, from `start`.

    Attributes:
        dual: The multipliers that go with `solution`, in the tree that the constraints return, or
            `None` without constraints. They start at 0, and are positive at an upper limit.
    """

    dual: PyTree = dataclasses.field(default=None, kw_only=True)


S = TypeVar("S", bound=State)


def takes_constraints(state: State) -> bool:
    inner = state._inner().values()
    return isinstance(state, ConstrainedState) or any(map(takes_constraints, inner))


def dual_of(state: State) -> PyTree:
    """The state's own multipliers, or else the first that a state inside it has."""
    if isinstance(state, ConstrainedState):
        return state.dual
    duals = map(dual_of, state._inner().values())
    return next((dual for dual in duals if dual is not None), None)


def shift_dual_of(state: S, move: Callable[[PyTree], PyTree] | None) -> S:
    """The state with `move` applied to its multipliers, and to those of the states inside it."""
    if move is None:
        return state
    if dual_of(state) is None:
        raise ValueError("shift_dual moves the multipliers of constraints, but there are none")
    state = map_parts(state, State, lambda s: s if dual_of(s) is None else shift_dual_of(s, move))
    if not isinstance(state, ConstrainedState):
        return state
    moved = cast(own_data(move(state.dual)), state.x)
    if _shapes(moved) != _shapes(state.dual):
        raise ValueError(
            f"shift_dual returns the shapes {_shapes(moved)}, but the multipliers have "
            f"{_shapes(state.dual)}"
        )
    return state.replace(dual=moved)


C = TypeVar("C", bound=ConstrainedState)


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


def flat_dual(rows: FlatConstraints, dual: PyTree) -> jax.Array:
    """A user's multipliers, one for each row."""
    dual, wanted = as_arrays(dual), _shapes(rows.zeros())
    if _shapes(dual) != wanted:
        hint = "; pass the objective to init for them" * (dual is None)
        raise ValueError(
            f"dual has the shapes {_shapes(dual)}, but the constraints need {wanted}{hint}"
        )
    return rows.flatten(dual)


def _shapes(tree: PyTree) -> PyTree:
    return jax.tree.map(np.shape, tree)
