"""Proximal quasi-Newton descent that needs no constants, one evaluation at a time.

Points are flat vectors here. Every test compares like with like, so none depends on the units of
f or x.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from tvjax._module import Module
from tvjax._points import Point, Scalar, divide, epsilon, flatten, select
from tvjax._reductions import norms, sums
from tvjax.convex.base import Convex
from tvjax.objective import Objective
from tvjax.trackers._lbfgs import Memory

_RESOLUTION = 16
"""A difference of fewer units in the last place than this is taken for round-off."""
_SURPRISE = 100
"""A curvature that is off by this factor shows the model to be out of date."""
_LAST_RESORT = 3
"""The failures in a row after which the pairs are dropped and the step is cut."""


class Model(Module):
    """What has been learned about the curvature. It carries over from one objective to the next.

    Attributes:
        step: The local `1 / L`, or 0 until one has been measured.
        failures: The trials in a row that were rejected.
        stalled: Whether the last trial differed from the best point by round-off alone.
    """

    memory: Memory
    step: Scalar
    failures: jax.Array
    stalled: jax.Array

    @classmethod
    def start(cls, pairs: int, x: jax.Array) -> Self:
        memory = Memory.empty(min(pairs, 2 * x.size), x)
        return cls(memory, jnp.zeros((), x.dtype), jnp.int32(0), jnp.asarray(False))


class Search(Module):
    """The descent on one objective.

    Attributes:
        x: The best point so far, with `value` (F, or infinity before any) and `slope` (of f).
        step: The step of the prox in `plain` and `trial`.
        plain: The proximal gradient step from x.
        mapping: The gradient mapping, `(x - plain) / step`.
        trial: The point to evaluate next.
        pull: A subgradient of g at `trial`.
    """

    model: Model
    x: jax.Array
    value: Scalar
    slope: jax.Array
    step: Scalar
    plain: jax.Array
    mapping: jax.Array
    trial: jax.Array
    pull: jax.Array

    @classmethod
    def start(cls, model: Model, trial: jax.Array, fallback: jax.Array) -> Self:
        """Begin at `trial`, or at `fallback` if f is not finite there."""
        zero, unknown = jnp.zeros_like(trial), jnp.full((), jnp.inf, trial.dtype)
        return cls(model, fallback, unknown, zero, model.step, fallback, zero, trial, zero)


class _Secant(NamedTuple):
    """The move to the trial and the change in the gradient, both divided by the move's length."""

    direction: jax.Array
    change: jax.Array
    curved: jax.Array
    size: Scalar
    steepness: Scalar


def descend(search: Search, f: Objective, g: Convex, like: Point) -> Search:
    """Evaluate the trial, keep it if it is better, and propose the next."""
    unflatten = ravel_pytree(like)[1]
    value, slope = f.value_and_grad(unflatten(search.trial))
    value += g.penalty(unflatten(search.trial))
    search, secant = _judge(search, value, flatten(slope))

    def prox(v: jax.Array, step: Scalar) -> jax.Array:
        return flatten(g.prox(unflatten(v), step))

    return _propose(search, secant, prox, g.diameter(like))


def _judge(search: Search, value: Scalar, slope: jax.Array) -> tuple[Search, _Secant]:
    """Accept or reject the trial, and correct the local step by what it shows."""
    model, eps = search.model, epsilon(slope)
    begun = search.value < jnp.inf
    move, change = search.trial - search.x, slope - search.slope
    length, size, new_size, turn, steepness, new_steepness = norms(
        move, search.x, search.trial, change, search.slope, slope
    )
    finite = jnp.isfinite(value) & jnp.isfinite(new_steepness)
    resolved = begun & finite & (length > _RESOLUTION * eps * size)
    direction = divide(move, length)
    fall, rise, bend, leverage = sums(
        -search.mapping * direction,
        (slope + search.pull) * direction,
        change * direction,
        jnp.abs(search.slope * search.x),
    )

    # Values that agree to round-off say nothing, but the slopes at the two ends still do.
    tied = begun & (jnp.abs(value - search.value) <= 4 * eps * (jnp.abs(search.value) + leverage))
    better = finite & jnp.where(tied, (rise <= fall) | ~resolved, value < search.value)
    failed = ~finite | (resolved & ~better)
    failures = jnp.where(failed, model.failures + 1, jnp.where(resolved, 0, model.failures))

    cosine = divide(bend, turn)
    curved = resolved & (turn > _RESOLUTION * eps * new_steepness) & (cosine > eps**0.5)
    fitting = jnp.where(curved, divide(length * cosine, 1.2 * turn), jnp.inf)
    cut = jnp.where(
        failures > _LAST_RESORT, 1 / 16, jnp.where(finite & (failures < _LAST_RESORT), 1, 1 / 4)
    )
    growth = jnp.where(bend * _SURPRISE < fall, _SURPRISE, 1.2)
    step = jnp.minimum(fitting, search.step * jnp.where(failed, cut, growth))
    surprised = (step * _SURPRISE < search.step) | (step >= search.step * _SURPRISE)
    outdated = (resolved & surprised) | (failed & ~tied & (failures >= _LAST_RESORT))

    model = Model(
        memory=model.memory.forget(outdated),
        step=jnp.where((resolved | failed) & (step < jnp.inf), step, model.step),
        failures=jnp.minimum(failures, 2 * _LAST_RESORT),
        stalled=jnp.where(begun, finite & ~resolved, model.stalled),
    )
    x, value, slope, size, steepness = select(
        better,
        (search.trial, jnp.minimum(value, search.value), slope, new_size, new_steepness),
        (search.x, search.value, search.slope, size, steepness),
    )
    secant = _Secant(
        direction, jnp.where(curved, divide(change, length), 0), curved, size, steepness
    )
    return search.replace(model=model, x=x, value=value, slope=slope), secant


def _propose(search: Search, secant: _Secant, prox: Any, diameter: Scalar) -> Search:
    """A proximal gradient step, with a quasi-Newton correction on the face where it lands."""
    model, x, eps = search.model, search.x, epsilon(search.x)
    direction, change, curved, size, steepness = secant
    guess = jnp.where(
        size > 0, size, jnp.minimum(divide(jnp.abs(search.value), steepness), diameter)
    )
    guess = jnp.where((guess > 0) & (guess < jnp.inf), guess, 1)
    step = jnp.where(model.step > 0, model.step, divide(guess, steepness, 1))
    # A stall is either the answer or a step that is far too short. A visible move tells which.
    visible = divide(4 * _RESOLUTION * eps * size, steepness)
    step = jnp.where(model.stalled & (visible > step), visible, step)

    # The derivative of the prox keeps a vector's part along the face and removes the rest.
    v = x - step * search.slope
    plain, along_face = jax.linearize(lambda v: prox(v, step), v)
    mapping = (x - plain) / step
    change = (direction - along_face(direction)) / step + along_face(change)
    memory = model.memory.learn(direction, change, curved)

    trust = jnp.where(model.failures == 0, 1, 0.25)
    correction = along_face(step * mapping - memory.solve(mapping, step))
    v += jnp.where(model.stalled | (model.failures > 1), 0, trust * correction)
    trial = prox(v, step)
    pull = (v - trial) / step
    usable = (search.value < jnp.inf) & jnp.isfinite(sums(0 * trial + 0 * plain)[0])
    plain, trial, pull = select(usable, (plain, trial, pull), (x, x, 0))
    model = model.replace(memory=memory)
    return search.replace(
        model=model, step=step, plain=plain, mapping=mapping, trial=trial, pull=pull
    )
