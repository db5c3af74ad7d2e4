"""A tracker as an optax transformation, and an optax optimizer as a tracker."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from tvjax._core.callables import equal
from tvjax._core.inputs import own_data
from tvjax._core.module import static
from tvjax._core.points import (
    RESOLUTION,
    add_scaled,
    all_finite,
    cast,
    epsilon,
    nan_unless,
    norm,
    select,
    subtract,
)
from tvjax._core.serialization import register_namedtuples
from tvjax._core.types import Point
from tvjax.convex.base import Convex
from tvjax.objective import Objective, require_objective
from tvjax.trackers.base import Tracker
from tvjax.trackers.state import State

if TYPE_CHECKING:  # It is slow to import, so each function does that itself.
    import optax


def as_optax(tracker: Tracker[Any]) -> "optax.GradientTransformationExtraArgs":
    """A tracker as an optax transformation, whose updates take the parameters to its next `x`.

    A tracker takes its own gradients, so `update(grads, state, params, ...)` ignores `grads`. It
    needs the function, as one of the first two of these keywords:

    - `objective=`: a `tv.Objective(loss, data)`.
    - `value_fn=`: as in optax's line searches, a function of the parameters and of any further
      keywords that it names. Arrays and numbers among those are data. Anything else, such as a
      string, a flag or an integer that the function needs for a shape, is compiled in.
    - `g=`: the round's set or penalty.
    - `all_params=`: under `optax.multi_transform` or `optax.masked`, the whole tree of parameters.
      optax hides those of other groups, so a loss that reads them needs this. They are held fixed.

    If the parameters were moved by anything else, all of the tracker's points move with them.

    Args:
        tracker: The method. Its state is the optimizer's state.

    Returns:
        The transformation. Its `update` raises `TypeError` without `params` or the function.

    Example:
        >>> import optax
        >>> optimizer = tv.as_optax(tv.TVPG(tv.Box(0, 1), 2.0))
        >>> params = jnp.zeros(2)
        >>> def loss(params, target):
        ...     return jnp.sum((params - target) ** 2)
        >>> state = optimizer.init(params)
        >>> updates, state = optimizer.update(None, state, params, value_fn=loss, target=3.0)
        >>> print(optax.apply_updates(params, updates))
        [1. 1.]
    """

    def update(
        updates: Any,
        state: Any,
        params: Any = None,
        *,
        objective: Objective | None = None,
        value_fn: Callable[..., jax.Array] | None = None,
        g: Convex | None = None,
        all_params: Point | None = None,
        **extra: Any,
    ) -> tuple[Any, Any]:
        if params is None or (objective is None) == (value_fn is None):
            raise TypeError(
                "a tracker's update needs params, and one of objective=tv.Objective(loss, data) "
                "and value_fn="
            )
        params = own_data(params, "params")
        state = _follow(tracker, own_data(state), params)

        def step(f: Any) -> State:
            require_objective(f)
            if all_params is not None:
                limits = f.constraints and _OfGroup(f.constraints)
                f = Objective(_OfGroup(f.loss), (all_params, f.data), constraints=limits)
            return tracker.update(state, f, g)

        try:
            after = step(objective) if value_fn is None else _with_keywords(step, value_fn, extra)
        except (TypeError, AttributeError) as error:
            if all_params is None and any(map(_is_hidden, jax.tree.leaves(params, _is_hidden))):
                error.add_note(
                    "optax hides the parameters of other groups from a tracker. If the loss reads "
                    "them, also pass all_params=params to update."
                )
            raise
        return jax.tree.map(_move, params, after.x), after

    import optax

    return optax.GradientTransformationExtraArgs(tracker.init, update)


def _with_keywords(
    step: Callable[[Objective], State], function: Callable[..., Any], offered: dict[str, Any]
) -> State:
    """`step` on the objective that `function` is with those keywords that it takes."""
    named = inspect.signature(function).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in named.values())
    keywords = {
        name: value
        for name, value in offered.items()
        if name not in ("value", "grad") and (takes_any or name in named)
    }
    leaves, structure = jax.tree.flatten(keywords)

    def objective(kinds: tuple[type, ...]) -> Objective:
        is_data = [hasattr(leaf, "__array__") or type(leaf) in kinds for leaf in leaves]
        fixed = tuple(None if data else leaf for leaf, data in zip(leaves, is_data, strict=True))
        data = [leaf if data else None for leaf, data in zip(leaves, is_data, strict=True)]
        return Objective(_WithKeywords(function, structure, fixed), data)

    # A number may be a counter, which must not compile each tick, or an axis, which must be known.
    try:
        return step(objective((int, float, complex)))
    except TypeError:
        if not any(type(leaf) in (int, float) for leaf in leaves):
            raise
    return step(objective(()))


@dataclasses.dataclass(frozen=True, eq=False)
class _WithKeywords:
    """A loss that equals any other with the same function and fixed keywords, to compile once."""

    __wrapped__: Any
    structure: Any
    fixed: tuple[Any, ...]

    def __call__(self, x: Point, data: list[Any]) -> jax.Array:
        leaves = [a if b is None else b for a, b in zip(self.fixed, data, strict=True)]
        return self.__wrapped__(x, **jax.tree.unflatten(self.structure, leaves))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _WithKeywords) and equal(vars(self), vars(other))

    def __hash__(self) -> int:
        return hash(self.structure)


@dataclasses.dataclass(frozen=True)
class _OfGroup:
    """A function of all parameters, as one of those that optax has not hidden."""

    __wrapped__: Any

    def __call__(self, x: Point, data: tuple[Any, Any]) -> Any:
        def fill(own: Any, given: Any) -> Any:
            return given if _is_hidden(own) else own

        return self.__wrapped__(jax.tree.map(fill, x, data[0], is_leaf=_is_hidden), data[1])


def _is_hidden(node: object) -> bool:
    import optax

    return isinstance(node, optax.MaskedNode)


@jax.jit
def _follow(tracker: Tracker[Any], state: State, params: Point) -> State:
    """Shift the state to `params`, unless they differ from its x by the round-off of an update."""
    offset = subtract(cast(params, state.x), state.x)
    moved = norm(offset) > RESOLUTION * epsilon(offset) * (norm(state.x) + norm(params))
    return select(moved, tracker.shift(state, lambda x: add_scaled(x, 1, offset)), state)


@jax.jit
def _move(old: jax.Array, new: jax.Array) -> jax.Array:
    """`new - old`, shortened where adding it to `old` would round past `new` and out of a box."""
    move = new - old
    past = jnp.sign(move) * (old + move - new) > 0
    return jnp.where(past, move * (1 - 2 * epsilon(move)), move)


class OptaxState(State):
    """The state of an `OptaxTracker`.

    Attributes:
        inner: The optimizer's state.
    """

    inner: "optax.OptState"


class OptaxTracker(Tracker[OptaxState]):
    """`steps` updates of an optax optimizer a round, each projected: a baseline for comparisons.

    It is not a solver. A projection does not respect a method's scaling, so projected Adam comes
    to rest at the wrong point of a ball. A penalty enters by its subgradient. The optimizer is
    given `value`, `grad` and `value_fn`, as `optax.lbfgs` and the line searches need. What a line
    search evaluates comes on top of `steps`, and is not in `info.steps`.

    Args:
        g: The set or penalty.
        optimizer: An optax optimizer. It is compiled in, so make it once.
        steps: The updates a round.

    Raises:
        TypeError: If the optimizer needs more than that. These do: `optax.lookahead`, and of
            `optax.contrib`, `sam`, `sophia`, `dpsgd` and `differentially_private_aggregate`.

    Example:
        >>> import optax
        >>> tracker = tv.OptaxTracker(tv.Box(0, 1), optax.sgd(0.25), steps=1)
        >>> f = tv.Objective(lambda x, target: (x - target) ** 2, 1.0)
        >>> print(tracker.update(tracker.init(0.0), f).x)
        0.5
    """

    optimizer: "optax.GradientTransformation" = static()

    def __post_init__(self) -> None:
        if not (hasattr(self.optimizer, "init") and hasattr(self.optimizer, "update")):
            raise TypeError(
                f"OptaxTracker needs an optimizer such as optax.adam(0.1), not {self.optimizer!r}"
            )
        super().__post_init__()

    def start(self, x: Point) -> OptaxState:
        inner = self.optimizer.init(x)
        _require_runnable(self.optimizer, inner, x)
        register_namedtuples(inner)
        return OptaxState(x, inner)

    def advance(self, state: OptaxState, f: Objective) -> OptaxState:
        import optax

        optimizer = optax.with_extra_args_support(self.optimizer)

        def value_fn(x: Point) -> jax.Array:
            return cast(f(x) + self.g.penalty(x), x)

        def step(_: int, state: OptaxState) -> OptaxState:
            loss, smooth = f.value_and_grad(state.x)
            penalty, subgradient = jax.value_and_grad(self.g.penalty)(state.x)
            grad = add_scaled(smooth, 1, subgradient)
            updates, inner = optimizer.update(
                grad, state.inner, state.x, value=loss + penalty, grad=grad, value_fn=value_fn
            )
            # Under x64 some optimizers widen the numbers that they keep for a float32 point.
            inner = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), inner, state.inner)
            x = self.g.project(optax.apply_updates(state.x, updates))
            # Some optimizers drop or clip a bad gradient, and the round must still be flagged.
            return state.replace(x=nan_unless(all_finite((grad, state.x)), x), inner=inner)

        return jax.lax.fori_loop(0, self.steps, step, state)


def _require_runnable(optimizer: "optax.GradientTransformation", state: Any, x: Point) -> None:
    """Trace one update on a loss of our own, so that any error is the optimizer's."""
    import optax

    def updates(x: Point) -> Point:
        update = optax.with_extra_args_support(optimizer).update
        return update(x, state, x, value=norm(x), grad=x, value_fn=norm)[0]

    refusal = "OptaxTracker cannot run this optimizer, which needs more than values and gradients"
    try:
        shapes = jax.tree.map(jnp.shape, jax.eval_shape(updates, x))
    except (AttributeError, TypeError, ValueError) as error:
        raise TypeError(f"{refusal} of a plain point: {error}") from error
    if shapes != jax.tree.map(jnp.shape, x):
        raise TypeError(f"{refusal}: it takes the first axis of x for a batch of examples")
