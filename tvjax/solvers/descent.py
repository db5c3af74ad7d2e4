"""Proximal quasi-Newton descent that needs no constants, one evaluation at a time."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from tvjax._core.module import Module
from tvjax._core.points import Point, Scalar, divide, epsilon, flatten, select
from tvjax._core.reductions import norms, sums
from tvjax.convex.base import Convex
from tvjax.objective import Objective
from tvjax.solvers.curvature import Memory
from tvjax.solvers.secant import RESOLUTION, Evaluation, Secant

STRIDE = 4
"""How many times longer than a move that was kept the next may be, where f is no parabola."""
_SURPRISE = 100
"""A curvature that is off by this factor shows the model to be out of date."""
_LAST_RESORT = 3
"""The failures in a row after which the pairs are dropped and the step is cut."""


class Model(Module):
    """What has been learned about the curvature. It carries over from one objective to the next.

    Attributes:
        step: The local `1 / L`, or 0 until one has been measured.
        reach: How far a move may go. It is infinite for as long as f looks like a parabola.
        failures: The trials in a row that were rejected.
        stalled: Whether the last trial differed from the best point by round-off alone.
    """

    memory: Memory
    step: Scalar
    reach: Scalar
    failures: jax.Array
    stalled: jax.Array

    @classmethod
    def start(cls, pairs: int, x: jax.Array) -> Self:
        memory, zero = Memory.empty(min(pairs, 2 * x.size), x), jnp.zeros((), x.dtype)
        return cls(memory, zero, zero + jnp.inf, jnp.int32(0), jnp.asarray(False))


class Search(Module):
    """The descent on one objective, in flat vectors.

    Attributes:
        best: The best point so far. Its value is infinite before any.
        plain: The proximal gradient step from it.
        mapping: The gradient mapping there.
        trial: The point to evaluate next.
        pull: A subgradient of g at `trial`.
        step: The step of the prox in `trial`.
        wanted: The length of the move to `trial`, before the reach limited it.
        gained: The length of the last move that was kept.
        rough: The longest move over which f was far from a parabola.
    """

    model: Model
    best: Evaluation
    plain: jax.Array
    mapping: jax.Array
    trial: jax.Array
    pull: jax.Array
    step: Scalar
    wanted: Scalar
    gained: Scalar
    rough: Scalar

    @classmethod
    def start(cls, model: Model, trial: jax.Array, fallback: jax.Array) -> Self:
        """Begin at `trial`, or at `fallback` if f is not finite there."""
        zeros, zero = jnp.zeros_like(trial), jnp.zeros((), trial.dtype)
        best = Evaluation(fallback, zero + jnp.inf, zero, zeros)
        return cls(model, best, fallback, zeros, trial, zeros, model.step, zero, zero, zero)


def descend(search: Search, f: Objective, g: Convex, like: Point) -> Search:
    """Evaluate the trial, keep it if it is better, and propose the next."""
    unflatten = ravel_pytree(like)[1]
    value, slope = f.value_and_grad(unflatten(search.trial))
    penalty = g.penalty(unflatten(search.trial))
    old, new = search.best, Evaluation(search.trial, value + penalty, penalty, flatten(slope))
    secant = Secant.between(old, new, search.mapping, search.pull)
    search = search.replace(
        model=_revise(search, secant),
        best=select(secant.better, new.replace(value=jnp.minimum(new.value, old.value)), old),
        gained=jnp.where(secant.better & secant.resolved, secant.length, search.gained),
        rough=jnp.maximum(search.rough, jnp.where(secant.wall | secant.corner, secant.length, 0)),
    )

    def prox(v: jax.Array, step: Scalar) -> jax.Array:
        return flatten(g.prox(unflatten(v), step))

    return _propose(search, secant, prox, g.diameter(like))


def _revise(search: Search, secant: Secant) -> Model:
    """Correct the local step and the reach by what the trial showed."""
    model, failed, resolved, length = search.model, secant.failed, secant.resolved, secant.length
    failures = jnp.where(failed, model.failures + 1, jnp.where(resolved, 0, model.failures))
    mild = secant.finite & (failures < _LAST_RESORT)
    cut = jnp.where(failures > _LAST_RESORT, 1 / 16, jnp.where(mild, 1, 1 / 4))
    growth = jnp.where(secant.flatness > _SURPRISE, _SURPRISE, 1.2)
    step = jnp.minimum(secant.fitting, search.step * jnp.where(failed, cut, growth))
    surprised = (step * _SURPRISE < search.step) | (step >= search.step * _SURPRISE)
    # On a parabola a failure teaches the pairs their mistake. Where f is steeper, it does not.
    hopeless = failures >= jnp.where(secant.meet > 0.6, _LAST_RESORT - 1, _LAST_RESORT)
    outdated = (resolved & surprised) | (failed & ~secant.tied & hopeless)

    # A corner lies where the tangents meet. A wall is sought by halving on a log scale.
    toward_wall = jnp.where(
        search.gained > 0,
        jnp.minimum(jnp.sqrt(divide(search.gained, length)), 1 / STRIDE),
        STRIDE ** -failures.astype(length.dtype),
    )
    share = jnp.where(secant.wall, toward_wall, jnp.maximum(secant.meet, epsilon(length) ** 0.5))
    grown = jnp.maximum(model.reach, jnp.where(secant.better & resolved, STRIDE * length, 0))
    reach = jnp.where(secant.wall | (failed & secant.corner), share * length, grown)
    return Model(
        memory=model.memory.forget(outdated),
        step=jnp.where((resolved | failed) & (step < jnp.inf), step, model.step),
        reach=jnp.where(reach > 0, reach, model.reach),
        failures=jnp.minimum(failures, 2 * _LAST_RESORT),
        stalled=jnp.where(search.best.value < jnp.inf, secant.finite & ~resolved, model.stalled),
    )


def _propose(search: Search, secant: Secant, prox: Any, diameter: Scalar) -> Search:
    """A proximal gradient step, with a quasi-Newton correction on the face where it lands."""
    model, x, slope = search.model, search.best.x, search.best.slope
    size, steepness = secant.size, secant.steepness
    guess = jnp.where(
        size > 0, size, jnp.minimum(divide(jnp.abs(search.best.value), steepness), diameter)
    )
    guess = jnp.where((guess > 0) & (guess < jnp.inf), guess, 1)
    step = jnp.where(model.step > 0, model.step, divide(guess, steepness, 1))
    # A stall is either the answer or a step that is far too short. A visible move tells which.
    visible = 4 * RESOLUTION * epsilon(x) * size
    step = jnp.where(model.stalled, jnp.maximum(step, divide(visible, steepness)), step)

    # The derivative of the prox keeps a vector's part along the face and removes the rest.
    plain, along_face = jax.linearize(lambda v: prox(v, step), x - step * slope)
    mapping, direction = (x - plain) / step, secant.direction
    change = (direction - along_face(direction)) / step + along_face(secant.change)
    memory = model.memory.learn(direction, change, secant.curved)
    trust = jnp.where(model.failures == 0, 1, 0.25)
    correction = trust * along_face(step * mapping - memory.solve(mapping, step))
    correction = jnp.where(model.stalled | (model.failures > 1), 0, correction)

    lengths, reach = norms(plain - x, correction), jnp.maximum(model.reach, visible)
    of_step, of_correction = (jnp.where(each > reach, reach / each, 1) for each in lengths)
    step, wanted = of_step * step, lengths[0] + lengths[1]
    v = x - step * slope + of_correction * correction
    trial = prox(v, step)
    usable = (search.best.value < jnp.inf) & jnp.isfinite(sums(0 * trial + 0 * plain)[0])
    return search.replace(
        model=model.replace(memory=memory),
        plain=jnp.where(usable & (of_step == 1), plain, x),
        mapping=mapping,
        trial=jnp.where(usable, trial, x),
        pull=jnp.where(usable, (v - trial) / step, 0),
        step=step,
        wanted=wanted,
        rough=jnp.maximum(search.rough, jnp.where(wanted > 2 * reach, wanted, 0)),
    )
