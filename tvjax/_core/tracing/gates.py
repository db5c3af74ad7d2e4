"""Keeping the NaN of a result that is thrown away out of a gradient.

`where(good, result, fallback)` hands `result` a cotangent of 0 where it is not good, and 0 times a
NaN partial derivative is NaN. So the inputs' tangents pass a second `where`, which in reverse drops
that NaN again. Whether a result is good is known only afterwards, so this takes a derivative rule.
It holds for a first derivative in either mode, and for forward ones of that. A gated call is
compiled in line, and keeps the derivative rules of what it computes; see `sealing`.

It is a primitive because `vmap` batches the *rule* of a `custom_jvp`, and JAX cannot transpose the
batched derivative of a `cond` or of a `custom_vjp`. Here the call is batched first.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, Literal, Primitive
from jax.interpreters import ad, batching, mlir

from tvjax._core.points import Tree
from tvjax._core.tracing.jaxprs import batched, evaluate, evaluate_needed, trace_open, vmap_over
from tvjax._core.tracing.sealing import with_rules_kept
from tvjax._core.tracing.values import ShapedArray
from tvjax._core.types import Boolean

_gated = Primitive("gated")
_gated.multiple_results = True


def with_derivative_if(compute: Callable[[], tuple[Tree, Boolean]]) -> Tree:
    """The first result of `compute()`, whose derivative is 0 unless the second is true."""

    def tied() -> tuple[Tree, jax.Array]:
        result, good = compute()
        # Under `vmap` a result must vary by lane if its tangent does. XLA drops this `where`.
        result = jax.tree.map(lambda x: jnp.where(good, x, x) if _can_move(x) else x, result)
        return result, jnp.asarray(good)

    return _call(tied, None)[0]


def with_derivative_unless(
    is_lost: Callable[[jax.Array], jax.Array], compute: Callable[[], Tree]
) -> Tree:
    """`compute()`, where each leaf that `is_lost` has the derivative 0."""
    return _call(compute, is_lost)


def has_no_number(x: jax.Array) -> jax.Array:
    return ~jnp.isfinite(x).any()


class _Level(NamedTuple):
    """A `vmap` around a call, with the axis of each input and output: 0, or `None` if shared."""

    axis: Any
    inputs: Sequence[int | None]
    outputs: Sequence[int | None]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Gate:
    """What the derivative needs.

    Attributes:
        lane: The call before any `vmap`, which takes the last of the inputs. The `jaxpr` beside a
            gate says as much, so two programs are compared without it.
        is_lost: The test of each output, or `None` if the last output says whether all are good.
        levels: Each `vmap`, from the outermost.
    """

    lane: Jaxpr = dataclasses.field(metadata={"implied": True})
    is_lost: Callable[[jax.Array], jax.Array] | None
    levels: tuple[_Level, ...] = ()


def _can_move(x: Any) -> bool:
    return jax.dtypes.issubdtype(jax.typeof(x).dtype, jnp.inexact)


def _call(compute: Callable[[], Tree], is_lost: Callable[[jax.Array], jax.Array] | None) -> Tree:
    jaxpr, inputs, _ = traced = trace_open(compute)
    if not all(isinstance(v.aval, ShapedArray) for v in jaxpr.invars):  # Such as mutable arrays.
        return traced.unflatten(evaluate(with_rules_kept(jaxpr), *inputs))
    outputs = _gated.bind(*inputs, jaxpr=jaxpr, gate=_Gate(jaxpr, is_lost))
    # What is only handed on needs no gate, and stays concrete if it was.
    given = dict(zip(jaxpr.invars, inputs, strict=True))
    pairs = zip(jaxpr.outvars, outputs, strict=True)
    return traced.unflatten(
        [v.val if isinstance(v, Literal) else given.get(v, x) for v, x in pairs]
    )


def _evaluate(*inputs: Any, jaxpr: Jaxpr, gate: _Gate) -> list[Any]:
    return evaluate_needed(jaxpr, *inputs)


def _batched(
    axis: Any, inputs: Sequence[Any], axes: Sequence[Any], *, jaxpr: Jaxpr, gate: _Gate
) -> Any:
    inputs = [jnp.moveaxis(x, at, 0) if at else x for x, at in zip(inputs, axes, strict=True)]
    axes = [None if at is None else 0 for at in axes]
    traced, found = batched(jaxpr, axis, inputs, axes)
    level = _Level(axis, axes[len(axes) - len(gate.lane.invars) :], found)
    gate = dataclasses.replace(gate, levels=(level, *gate.levels))
    return _gated.bind(*traced.constants, *inputs, jaxpr=traced.jaxpr, gate=gate), found


def _differentiated(
    inputs: Sequence[Any], tangents: Sequence[Any], *, jaxpr: Jaxpr, gate: _Gate
) -> Any:
    """What does not move stays a symbolic zero, since much of a solver has no derivative."""
    first, levels = len(inputs) - len(gate.lane.invars), gate.levels
    inputs, tangents = inputs[first:], tangents[first:]
    moves = {i: _spread(t, i, levels) for i, t in enumerate(tangents) if type(t) is not ad.Zero}

    def lane(moved: dict[int, Any], inputs: list[Any]) -> Any:
        given = (moved.get(i, x) for i, x in enumerate(inputs))
        outputs = evaluate(with_rules_kept(gate.lane), *given)
        floats = {i: x for i, x in enumerate(outputs) if _can_move(x)}
        good = {i: ~gate.is_lost(x) for i, x in floats.items()} if gate.is_lost else {}
        return floats, (outputs, good)

    lanes: Callable[..., Any] = lane
    for level in reversed(levels):
        lanes = vmap_over(level.axis, lanes, (0, list(level.inputs)))
    moved = {i: _spread(inputs[i], i, levels) for i in moves}
    floats, linear, (outputs, good) = jax.linearize(
        lambda moved: lanes(moved, list(inputs)), moved, has_aux=True
    )
    traced = trace_open(linear, moves)

    @functools.cache
    def changes(place: int | None) -> dict[int, Any]:
        """The tangents behind the gate of one output, or behind that of all."""
        is_open = outputs[-1] if place is None else good[place]
        passed = [
            jnp.where(jnp.expand_dims(is_open, range(len(levels), jnp.ndim(move))), move, 0)
            for move in moves.values()
        ]
        return traced.unflatten(evaluate(traced.jaxpr, *traced.constants, *passed))

    moving = {i for i, does in zip(floats, traced.follows_arguments(), strict=True) if does}
    return [_gathered(x, i, levels) for i, x in enumerate(outputs)], [
        _gathered(changes(i if gate.is_lost else None)[i], i, levels)
        if i in moving
        else ad.Zero(v.aval.to_tangent_aval())
        for i, v in enumerate(jaxpr.outvars)
    ]


def _spread(x: Any, place: int, levels: Sequence[_Level]) -> Any:
    """An input with a copy for each lane, since each lane has its own gate."""
    shared = [k for k, level in enumerate(levels) if level.inputs[place] is None]
    if not shared:
        return x
    x = jnp.expand_dims(x, shared)
    return jnp.broadcast_to(x, (*(level.axis.size for level in levels), *x.shape[len(levels) :]))


def _gathered(x: Any, place: int, levels: Sequence[_Level]) -> Any:
    """An output with one copy of what the lanes share."""
    index = tuple(0 if level.outputs[place] is None else slice(None) for level in levels)
    return x[index] if 0 in index else x


_gated.def_impl(_evaluate)
_gated.def_effectful_abstract_eval(
    lambda *_, jaxpr, gate: ([v.aval for v in jaxpr.outvars], jaxpr.effects)
)
# Some operations are broken down only after they are differentiated, and the call goes with them.
_gated.to_lojax = lambda *inputs, jaxpr, gate: evaluate(jaxpr, *inputs)  # type: ignore[method-assign]
ad.primitive_jvps[_gated] = _differentiated
batching.fancy_primitive_batchers[_gated] = _batched
mlir.register_lowering(_gated, mlir.lower_fun(_evaluate))
