"""How firmly F holds each entry of x, which gives each row of the constraints its unit.

A penalty suits a row if it adds about as much curvature as F already has along that row. The
search's own scale cannot tell how much that is, since it includes the penalties.
"""

from typing import Self

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from tvjax._core.module import Module
from tvjax._core.points import Point, divide, epsilon, flatten
from tvjax.convex.base import Convex
from tvjax.solvers.augmented.jacobian import Jacobian
from tvjax.solvers.quasi_newton.secant import ROUND_OFF, Evaluation

_HELD = 1 / 8
"""An entry that g holds to less than this share of a probe's longest move is not measured."""
_SURPRISE = 100
"""If the typical reading falls by this factor, f has new units, and the old readings follow it."""
_FAR = 1e15
"""A domain that reaches this far is taken to be unbounded."""
_LOOSE = 1e3
"""So is one that is this many times wider than the rows' limits, as if it stood for infinity."""
_LINKS = 2
"""Through how many rows a unit is passed on to the entries on which F does not depend."""


class Stiffness(Module):
    """The diagonal of the Hessian of f, roughly, from the probes that the search makes anyway.

    Attributes:
        latest: Each entry's last reading, or 0.
        earlier: The one before. A random sum often cancels, so the larger of the two is believed.
    """

    latest: jax.Array
    earlier: jax.Array

    @classmethod
    def start(cls, x: jax.Array) -> Self:
        return cls(jnp.zeros_like(x), jnp.zeros_like(x))

    def after_probe(self, old: Evaluation, new: Evaluation, scale: jax.Array) -> Self:
        """Read the change in the gradient of f over a random move, made in this scale."""
        move, change = jnp.abs(new.x - old.x), jnp.abs(new.gradient - old.gradient)
        hidden = ROUND_OFF * epsilon(move) * jnp.abs(old.gradient)
        # A change that is lost in round-off disproves only a curvature that would have shown.
        unseen = jnp.where(self.latest * move > 2 * hidden, 0, self.latest)
        reading = jnp.where(change > hidden, divide(change, move), unseen)
        measured = (move / scale > _HELD * jnp.max(move / scale)) & jnp.isfinite(change + reading)
        fall = _typical(jnp.where(measured, divide(reading, self.latest), 0), 1)
        outdated = jnp.where(_SURPRISE * fall < 1, fall, 1)
        return type(self)(
            jnp.where(measured, reading, outdated * self.latest),
            outdated * jnp.where(measured, self.latest, self.earlier),
        )

    def units(self, at: Evaluation, jacobian: Jacobian, widths: jax.Array) -> jax.Array:
        """For each entry, one over the root of its curvature.

        Where f is linear, a stand-in is the curvature that would turn a typical slope within the
        width of g. An entry without either takes its unit from the rows that it is in. None of
        these depends on where x is, since penalties that follow x can drive it away.
        """
        curvature, slopes = jnp.maximum(self.latest, self.earlier), jnp.abs(at.gradient)
        per_cost = _per_cost(slopes, jacobian)
        to_limits = _to_limits(at.x, per_cost, jacobian)
        is_loose = to_limits.any() & (slopes * widths > _LOOSE * to_limits.max(initial=0))
        widths = jnp.where(is_loose, 0, widths)
        worth = _typical(jnp.where(slopes > curvature * widths, slopes * widths, 0), 0)
        units = divide(1, jnp.maximum(jnp.sqrt(curvature), divide(jnp.sqrt(worth), widths)))
        # A linear f on an unbounded domain has only the rows to go by.
        units = jnp.where(units.any(), units, jnp.sqrt(_typical(to_limits, 1)) * per_cost)

        def pass_on(_: jax.Array, units: jax.Array) -> jax.Array:
            return jnp.where(units > 0, units, _through_rows(units, jacobian))

        units = jax.lax.fori_loop(0, jnp.where(units.all(), 0, _LINKS), pass_on, units)
        return jnp.where(_is_known(units), units, _typical(units, 1))


def widths_of(g: Convex, like: Point) -> jax.Array:
    """How far each entry can move within the domain of g, or 0 if that is not known."""
    x, unflatten = ravel_pytree(like)
    far = jnp.outer(jnp.array([_FAR, -_FAR], x.dtype), jnp.ones_like(x))
    upper, lower = jax.lax.map(lambda v: flatten(g.project(unflatten(v))), far)
    return jnp.where(upper - lower < _FAR / 2, jnp.maximum(upper - lower, 0), 0)


def _through_rows(units: jax.Array, jacobian: Jacobian) -> jax.Array:
    """The units that give each column norm 1, once those given have done so for each row."""
    return divide(1, jacobian.column_norms(divide(1, jacobian.row_norms(units))))


def _per_cost(slopes: jax.Array, jacobian: Jacobian) -> jax.Array:
    """Units that typically change f by 1. The rows even them out, since a slope may be near 0."""
    units = _through_rows(divide(1, slopes), jacobian)
    return units / _typical(units * slopes, 1)


def _to_limits(x: jax.Array, units: jax.Array, jacobian: Jacobian) -> jax.Array:
    """The units from the origin to each row's nearer limit, or 0 if that is round-off."""
    terms, norms = jax.vmap(jacobian.row_norms)(jnp.stack([x, units]))
    rows, at_origin = jacobian.rows, jacobian.rows.value - jacobian.times(x)
    gap = jnp.minimum(jnp.abs(rows.lower - at_origin), jnp.abs(rows.upper - at_origin))
    distance = divide(gap, norms)
    return jnp.where(_is_known(distance) & (gap > epsilon(x) ** 0.5 * terms), distance, 0)


def _is_known(sizes: jax.Array) -> jax.Array:
    return (sizes > 0) & (sizes < jnp.inf)


def _typical(sizes: jax.Array, otherwise: jax.Array | float) -> jax.Array:
    """The geometric mean of the sizes that are known."""
    known = _is_known(sizes)
    logs = jnp.log(jnp.where(known, sizes, 1))
    return jnp.where(known.any(), jnp.exp(divide(logs.sum(), known.sum())), otherwise)
