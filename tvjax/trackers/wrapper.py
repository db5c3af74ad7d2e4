"""The base of a tracker that runs other trackers."""

import dataclasses
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.module import fields_with, map_parts, parts_of, static
from tvjax._core.parameters import Conditions
from tvjax._core.points import all_finite
from tvjax._core.types import Point, Scalar
from tvjax.convex.base import Convex
from tvjax.objective import Objective
from tvjax.status import Status, is_played
from tvjax.trackers.base import S, Tracker
from tvjax.trackers.constrained import ConstrainedState


class Wrapper(Tracker[S]):
    """The base of a tracker that runs others, to combine, smooth or guard their answers.

    Declare the inner trackers as fields, and their states as fields of a `State`, singly or in
    tuples or dicts. In `start`, get each state from `first_state(x)`, and in `advance` from
    `next_state(state, f)`. `advance` sets `x` and `solution`, and passes on the `status` and `info`
    that apply to them. If it leaves `solution` alone, that is `x`. If it leaves `status` alone,
    that is the best of the inner trackers'.

    The wrapper takes its g from the inner trackers, and its `steps` are the sum of theirs. A
    round's own g, its constraints, a projection and a shift all reach them and their states. A
    run's `dual` is that of the first inner state with any, unless the wrapper's own is a
    `ConstrainedState`.

    Example:
        >>> class Both(tv.State):
        ...     inner: tv.State
        >>> class Halfway(tv.Wrapper):
        ...     inner: tv.Tracker
        ...
        ...     def start(self, x):
        ...         return Both(x, self.inner.first_state(x))
        ...
        ...     def advance(self, state, f):
        ...         inner = self.inner.next_state(state.inner, f)
        ...         x = (state.x + inner.x) / 2
        ...         return state.replace(x=x, solution=x, inner=inner, status=inner.status)
        >>> tracker = Halfway(tv.TVPG(tv.Box(0, 1), 2.0, steps=3))
        >>> f = tv.Objective(lambda x, target: (x - target) ** 2, 1.0)
        >>> state = tracker.update(tracker.init(0.0), f)
        >>> print(state.x, state.info.steps)
        0.5 3
    """

    g: Convex = dataclasses.field(init=False, repr=False)
    steps: int = static(init=False)

    predicts: ClassVar[bool] = True

    def __post_init__(self) -> None:
        inner = list(self._inner().values())
        if not inner:
            raise TypeError(f"{type(self).__name__} must be given a tracker to wrap")
        self.__dict__.update(g=inner[-1].g, steps=sum(tracker.steps for tracker in inner))
        super().__post_init__()

    def conditions(self) -> Conditions:
        message = f"{' and '.join(self._inner())} must have the same g; pass one g to all"
        for tracker in list(self._inner().values())[:-1]:
            yield len({jax.tree.structure(g) for g in (tracker.g, self.g)}) == 1, message
            for ours, theirs in zip(*map(jax.tree.leaves, (self.g, tracker.g)), strict=True):
                yield np.shape(ours) == np.shape(theirs) and ours == theirs, message

    def with_g(self, g: Convex) -> Self:
        return map_parts(self, Tracker, lambda tracker: tracker.with_g(g)).replace(g=g)

    def _inner(self) -> dict[str, Tracker[Any]]:
        return parts_of(self, Tracker)

    def sized_for(self, x0: Point) -> Self:
        return map_parts(self, Tracker, lambda tracker: tracker.sized_for(x0))

    def fitted_state(self, state: S, f: Objective) -> S:
        trackers, fitted = self._inner(), {}
        for name, inner in state._inner().items():
            if name in trackers or (len(trackers) == 1 and f.constraints is not None):
                owner = trackers.get(name) or next(iter(trackers.values()))
                fitted[name] = owner.fitted_state(inner, f)
            elif f.constraints is not None:
                raise TypeError(
                    f"{type(self).__name__} cannot tell whose state {name} is; to take "
                    f"constraints, name its states as its trackers: {', '.join(trackers)}"
                )
        state = state.replace(**fields_with(state, fitted))
        return super().fitted_state(state, f) if isinstance(state, ConstrainedState) else state

    def _attempt(self, state: S, f: Objective) -> tuple[S, jax.Array, Scalar]:
        """The inner trackers have tested their own gradients, so only the answers are left."""
        after = self._advanced(state, f)
        inner = after._inner().values()
        if after.status is state.status and inner:
            after = after.replace(status=_best(jnp.stack([one.status for one in inner])))
        return after, all_finite((after.x, after.solution)), sum(one.info.steps for one in inner)


def _best(statuses: jax.Array) -> jax.Array:
    """`OK` if any is, or else the first with which a round is played, or else the first."""
    ranks = jnp.where(statuses == int(Status.OK), 2, jax.vmap(is_played)(statuses))
    return statuses[jnp.argmax(ranks)]
