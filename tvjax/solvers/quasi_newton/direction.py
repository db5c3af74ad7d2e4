"""The next trial: a proximal gradient step with an L-BFGS correction, or else a probe.

The correction is that of "A simple and efficient algorithm for nonlinear model predictive
control", restricted to the face of g on which the plain step lands. Moves are in scaled units.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from tvjax._core.points import RESOLUTION, divide, epsilon
from tvjax._core.reductions import norms
from tvjax.program.proximal import Face, Proximal
from tvjax.solvers.quasi_newton.search import Proposal, Search
from tvjax.solvers.quasi_newton.secant import Secant


class Direction(NamedTuple):
    """The way on from the best point.

    Attributes:
        plain: The end of the proximal gradient step, in the units of x.
        mapping: The gradient mapping for that `step`.
        newton: The quasi-Newton step, which is to be subtracted from x.
        along_face: The part of a vector along the face of g on which `plain` lies.
        size: The largest entry of x.
    """

    step: jax.Array
    plain: jax.Array
    mapping: jax.Array
    newton: jax.Array
    along_face: Face
    size: jax.Array

    @property
    def residual(self) -> jax.Array:
        left = jnp.max(jnp.maximum(jnp.abs(self.step * self.mapping), jnp.abs(self.newton)))
        return jnp.where(left < jnp.inf, divide(left, left + self.size), jnp.inf)


def find_direction(search: Search, secant: Secant, g: Proximal) -> tuple[Search, Direction]:
    """Learn a pair from the secant, and apply the model to the gradient mapping."""
    model, scale, x = search.model, search.scale, search.best.x
    at = search.best.scaled(scale)
    size, steepness, value = jnp.max(jnp.abs(at.x)), jnp.max(jnp.abs(at.gradient)), abs(at.value)
    step = model.control.step_or_guess(size, steepness, value, g.g.diameter(g.like))
    v = x - step * at.gradient * scale
    plain, along_face = g.linearize(v, step)
    # Where the prox does nothing the mapping is the gradient, even if the step is lost in rounding.
    mapping = jnp.where(plain == v, at.gradient, (x - plain) / scale / step)

    # The pairs describe the gradient mapping, which across the face changes by 1 / step.
    change = (secant.direction - along_face(secant.direction)) / step + along_face(secant.change)
    curvature = model.curvature.learn(secant.direction, change, scale, secant.curved)
    # An x near 0 takes its size from the distance over which F would double.
    doubling = jnp.minimum(jnp.sqrt(value) * jnp.sqrt(step), divide(value, steepness, jnp.inf))
    size = jnp.maximum(size, epsilon(x) ** 0.25 * doubling)
    found = Direction(step, plain, mapping, curvature.solve(mapping, scale, step), along_face, size)
    return search.replace(model=model.replace(curvature=curvature)), found


def propose(search: Search, direction: Direction, is_probe: jax.Array, g: Proximal) -> Proposal:
    """A step or a probe within the trust radius, and so short of any corner."""
    (step, plain, mapping, newton, along_face, size), scale = direction, search.scale
    control, x, eps = search.model.control, search.best.x, epsilon(search.scale)
    size = jnp.minimum(size, control.radius / RESOLUTION / eps**0.5)
    probe = search.model.scaling.next_probe(x / scale, size, control.near_barrier)

    trust = control.trust
    correction = jnp.where(trust > 0, trust * along_face(step * mapping - newton), 0)
    stride, bend = norms(step * mapping, correction)
    within, share = (jnp.minimum(divide(control.radius, each, 1), 1) for each in (stride, bend))
    used, gradient = within * step, search.best.gradient * scale
    v = x + scale * jnp.where(is_probe, probe, share * correction - used * gradient)
    trial = g.prox(v, jnp.where(is_probe, eps, 1) * used)  # With no step, it only projects.

    wanted = step * mapping + trust * (newton - step * mapping)
    blocked = (x - trial) / scale - wanted
    cut, whole = norms(blocked, wanted)

    def around() -> tuple[jax.Array, jax.Array]:
        """Where g stops some entries, those that f couples to them should not go as far."""
        response = search.model.curvature.solve(blocked / cut, scale, step)
        moved = v - scale * cut * along_face(divide(response, jnp.sum(blocked / cut * response)))
        return moved, g.prox(moved, used)

    turns = (cut > control.blocked * whole + RESOLUTION * eps * size) & (trust > 0)
    turns &= ~is_probe & (stride + bend < control.radius)
    v, trial = jax.lax.cond(turns, around, lambda: (v, trial))

    usable = search.defined & jnp.isfinite(jnp.sum(0 * trial + 0 * plain))
    return Proposal(
        trial=jnp.where(usable, trial, x),
        is_probe=is_probe,
        step=jnp.where(is_probe, step, used),
        subgradient=jnp.where(usable & ~is_probe, (v - trial) / (used * scale * scale), 0),
        plain=jnp.where(usable & (within == 1), plain, x),
        mapping=mapping / scale,
        length=stride + bend,
        size=size,
        decrease=jnp.sum(mapping * newton),
    )
