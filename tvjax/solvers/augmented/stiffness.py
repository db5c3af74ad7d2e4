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
from tvjax.solvers.secant import ROUND_OFF, Evaluation

_HELD = 1 / 8
"""An entry that g holds to less than this share of a probe's longest move is not measured."""
_FAR = 1e15
"""A domain that reaches this far is taken to be unbounded."""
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
        shows = change > ROUND_OFF * epsilon(move) * jnp.abs(old.gradient)
        reading = jnp.where(shows, divide(change, move), 0)
        measured = (move / scale > _HELD * jnp.max(move / scale)) & jnp.isfinite(change + reading)
        return type(self)(
            jnp.where(measured, reading, self.latest),
            jnp.where(measured, self.latest, self.earlier),
        )

    def units(self, at: Evaluation, jacobian: Jacobian, widths: jax.Array) -> jax.Array:
        """For each entry, one over the root of its curvature.

        Where f is linear, a stand-in is the curvature that would turn a typical slope within the
        width of g. An entry without either takes its unit from the rows that it is in. None of
        these depends on where x is, since penalties that follow x can drive it away.
        """
        curvature, slopes = jnp.maximum(self.latest, self.earlier), jnp.abs(at.gradient)
        worth = _typical(jnp.where(slopes > curvature * widths, slopes * widths, 0), 0)
        units = divide(1, jnp.maximum(jnp.sqrt(curvature), divide(jnp.sqrt(worth), widths)))
        units = jax.lax.cond(units.any(), lambda: units, lambda: _by_cost(at, jacobian))

        def pass_on(_: jax.Array, units: jax.Array) -> jax.Array:
            through_rows = jacobian.column_norms(divide(1, jacobian.row_norms(units)))
            return jnp.where(units > 0, units, divide(1, through_rows))

        units = jax.lax.fori_loop(0, jnp.where(units.all(), 0, _LINKS), pass_on, units)
        return jnp.where(_is_known(units), units, _typical(units, 1))


def widths_of(g: Convex, like: Point) -> jax.Array:
    """How far each entry can move within the domain of g, or 0 if that is not known."""
    x, unflatten = ravel_pytree(like)
    far = jnp.outer(jnp.array([_FAR, -_FAR], x.dtype), jnp.ones_like(x))
    upper, lower = jax.lax.map(lambda v: flatten(g.project(unflatten(v))), far)
    return jnp.where(upper - lower < _FAR / 2, jnp.maximum(upper - lower, 0), 0)


def _by_cost(at: Evaluation, jacobian: Jacobian) -> jax.Array:
    """Units for a linear f on an unbounded domain, where only the rows' limits give a width."""
    per_cost, rows = divide(1, jnp.abs(at.gradient)), jacobian.rows
    limits = jnp.minimum(jnp.abs(rows.lower), jnp.abs(rows.upper))
    return jnp.sqrt(_typical(divide(limits, jacobian.row_norms(per_cost)), 1)) * per_cost


def _is_known(sizes: jax.Array) -> jax.Array:
    return (sizes > 0) & (sizes < jnp.inf)


def _typical(sizes: jax.Array, otherwise: jax.Array | float) -> jax.Array:
    """The geometric mean of the sizes that are known."""
    known = _is_known(sizes)
    logs = jnp.log(jnp.where(known, sizes, 1))
    return jnp.where(known.any(), jnp.exp(divide(logs.sum(), known.sum())), otherwise)
