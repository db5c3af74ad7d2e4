"""A tracker as an optax transformation, and an optax optimizer as a tracker."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from tvjax._core.module import static
from tvjax._core.points import (
    Point,
    add_scaled,
    all_finite,
    cast,
    epsilon,
    nan_unless,
    norm,
    select,
    subtract,
)
from tvjax.convex.base import Convex
from tvjax.objective import Objective
from tvjax.trackers.base import Tracker
from tvjax.trackers.state import State


def as_optax(tracker: Tracker[Any]) -> optax.GradientTransformationExtraArgs:
    """The tracker as a transformation whose updates take the parameters to its next `x`.

    A tracker takes its own gradients, so `update` ignores the ones it is handed. It needs the
    function: `objective=tv.Objective(loss, data)`, or as in optax's line searches
    `value_fn=function` with further keyword arguments for that function. `g=` gives the round's
    set. The optimizer's state is the tracker's. If the parameters were moved by anything else,
    all of its stored points move with them.
    """

    def update(
        updates: Any,
        state: Any,
        params: Any = None,
        *,
        objective: Objective | None = None,
        value_fn: Callable[..., jax.Array] | None = None,
        g: Convex | None = None,
        **extra: Any,
    ) -> tuple[Any, Any]:
        if params is None or (objective is None) == (value_fn is None):
            raise TypeError(
                "a tracker's update needs params, and one of objective=tv.Objective(loss, data) "
                "and value_fn="
            )
        if objective is None:
            data = {name: value for name, value in extra.items() if name not in ("value", "grad")}
            objective = Objective(_WithKeywords(value_fn), data)
        state = tracker.update(_follow(tracker, state, params), objective, g)
        return jax.tree.map(_move, params, state.x), state

    return optax.GradientTransformationExtraArgs(tracker.init, update)


@dataclasses.dataclass(frozen=True)
class _WithKeywords:
    """A loss that equals any other on the same function, and so is compiled once."""

    function: Any

    def __call__(self, x: Point, keywords: dict[str, Any]) -> jax.Array:
        return self.function(x, **keywords)


@jax.jit
def _follow(tracker: Tracker[Any], state: State, params: Point) -> State:
    """Shift the state to `params`, unless they differ from its x by the round-off of an update."""
    offset = subtract(cast(params, state.x), state.x)
    moved = norm(offset) > 16 * epsilon(offset) * (norm(state.x) + norm(params))
    return select(moved, tracker.shift(state, lambda x: add_scaled(x, 1, offset)), state)


@jax.jit
def _move(old: jax.Array, new: jax.Array) -> jax.Array:
    """`new - old`, shortened where adding it to `old` would round past `new` and out of a box."""
    move = new - old
    past = jnp.sign(move) * (old + move - new) > 0
    return jnp.where(past, move * (1 - 2 * epsilon(move)), move)


class OptaxState(State):
    """`inner` is the optimizer's state."""

    inner: Any


class OptaxTracker(Tracker[OptaxState]):
    """`steps` updates of an optax optimizer a round, each projected: a baseline for comparisons.

    It is not a solver. A projection does not respect a method's scaling, so projected Adam comes
    to rest at the wrong point of a ball. A penalty enters by its subgradient.
    """

    optimizer: optax.GradientTransformation = static()

    def start(self, x: Point) -> OptaxState:
        return OptaxState(x, self.optimizer.init(x))

    def advance(self, state: OptaxState, f: Objective) -> OptaxState:
        def step(_: int, state: OptaxState) -> OptaxState:
            slope = add_scaled(f.grad(state.x), 1, jax.grad(self.g.penalty)(state.x))
            updates, inner = self.optimizer.update(slope, state.inner, state.x)
            x = self.g.project(optax.apply_updates(state.x, updates))
            # Some optimizers drop or clip a bad gradient, and the round must still be flagged.
            return state.replace(x=nan_unless(all_finite((slope, state.x)), x), inner=inner)

        return jax.lax.fori_loop(0, self.steps, step, state)
