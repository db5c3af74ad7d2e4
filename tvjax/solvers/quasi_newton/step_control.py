"""The step size and the trust radius, corrected by what each trial shows."""

from typing import Self

import jax
import jax.numpy as jnp

from tvjax._core.module import Module
from tvjax._core.points import Scalar, divide, epsilon, select
from tvjax.solvers.quasi_newton.scaling import Reading
from tvjax.solvers.quasi_newton.secant import Secant

EXPANSION = 4
"""How many times longer than an accepted move the next may be, where f is no parabola."""
_MARGIN = 1.2
"""The step stays this factor below what a secant allows, and grows by no more at a time."""
_SURPRISE = 100
"""A curvature that is off by this factor shows all that was learned to be out of date."""
_LAST_RESORT = 3
"""The failures in a row after which the step is cut."""
_MOST_FAILURES = 6
"""No more are counted, or backing off from a wall by their power would soon underflow."""
_TO_BOUNDARY = 0.9
"""How much of the way to the edge of the domain a trial may go, once f was not finite there."""
_EDGE_MEMORY = 50
"""For how many trials. Then the edge is tried again, since the answer may have moved onto it."""
_OVERREACH = 2
"""A step moves x by at most its size over this power of the precision.

A linear f asks for ever longer steps, which g cuts short. They must not overflow.
"""
_RELAXATION = 2
"""A probe widens the radius by this factor, or one too small for any step would never grow."""
_NEAREST_CORNER = 1 / 2
"""A corner is at least this power of the precision along a move. Any nearer may be round-off."""


class StepControl(Module):
    """How far to go. All lengths are in scaled coordinates.

    Attributes:
        step: The local `1 / L`, or 0 until one has been measured.
        radius: How far a trial may move. It is infinite for as long as f looks like a parabola.
        failures: The trials in a row that were rejected.
        edge: The trials for which the edge of the domain is still avoided.
    """

    step: jax.Array
    radius: jax.Array
    failures: jax.Array
    edge: jax.Array

    @classmethod
    def start(cls, like: jax.Array) -> Self:
        zero = jnp.zeros((), like.dtype)
        return cls(zero, zero + jnp.inf, jnp.int32(0), jnp.int32(0))

    @property
    def trust(self) -> jax.Array:
        """The share of the quasi-Newton correction to use: all, then a little, then none."""
        return jnp.where(self.failures == 0, 1, jnp.where(self.failures == 1, 1 / EXPANSION, 0))

    @property
    def is_failing(self) -> jax.Array:
        """Whether even plain steps have been rejected."""
        return self.failures >= _LAST_RESORT

    @property
    def near_barrier(self) -> jax.Array:
        """Whether f was lately not finite on the edge of the domain."""
        return self.edge > 0

    @property
    def to_boundary(self) -> jax.Array:
        """How much of the way to the edge of the domain a point may go."""
        return jnp.where(self.near_barrier, _TO_BOUNDARY, jnp.ones_like(self.step))

    def step_or_guess(
        self, size: jax.Array, steepness: jax.Array, value: jax.Array, diameter: Scalar
    ) -> jax.Array:
        """The step. Before one is measured, it moves x by its size, or as far as F is from 0."""
        move = jnp.where(size > 0, size, jnp.minimum(divide(jnp.abs(value), steepness), diameter))
        move = jnp.where((move > 0) & (move < jnp.inf), move, 1)
        guess = divide(move, steepness, 1)
        longest = jnp.where(steepness > 0, guess / epsilon(size) ** _OVERREACH, jnp.inf)
        return jnp.where(self.step > 0, jnp.minimum(self.step, longest), guess)

    def after_trial(
        self,
        secant: Secant,
        used: jax.Array,
        gained: jax.Array,
        on_edge: jax.Array,
        is_short: jax.Array,
    ) -> tuple[Self, jax.Array]:
        """Revise by a trial made with the step `used`, and say if its curvature was a surprise.

        `gained` is the length of the last accepted move, and `on_edge` whether the prox placed
        the trial. Where f is no parabola, a search that `is_short` has no time to act on its
        failures. So the next one goes on from them.
        """
        failed, resolved = secant.failed, secant.resolved
        failures = jnp.where(failed, self.failures + 1, 0)
        # The first failures are blamed on the quasi-Newton correction, and later ones on the step.
        hopeless = failures >= _LAST_RESORT
        cut = jnp.where(hopeless | ~secant.finite, 1 / EXPANSION, 1)
        growth = jnp.where(secant.minimum > _SURPRISE, _SURPRISE, _MARGIN)
        step = jnp.minimum(secant.step / _MARGIN, used * jnp.where(failed, cut, growth))
        surprised = resolved & ((step * _SURPRISE < used) | (step >= used * _SURPRISE))
        radius = self._radius_after(secant, failures, gained)
        goes_on = is_short & secant.is_first & (radius < jnp.inf)
        after = type(self)(
            step=jnp.where((resolved | failed) & (step < jnp.inf), step, self.step),
            radius=radius,
            failures=jnp.where(goes_on, self.failures, jnp.minimum(failures, _MOST_FAILURES)),
            edge=jnp.maximum(self.edge - 1, 0),
        )
        # If f is a barrier, the step may be right and only the edge wrong.
        barrier = on_edge & ~secant.finite & ~self.near_barrier
        return select(barrier, self.replace(edge=jnp.int32(_EDGE_MEMORY)), after), surprised

    def after_probe(
        self, reading: Reading, used: jax.Array, finite: jax.Array
    ) -> tuple[Self, jax.Array]:
        """Revise by a probe, and say whether the pairs must go.

        A step that is far too short moves nothing, so only a probe can correct it.
        """
        # Near a barrier, a new scale is a new curvature, and not a better view of the old one.
        moving = reading.changed & self.near_barrier
        too_short = used * _SURPRISE < reading.step
        outdated = reading.far | moving | too_short
        fits = (reading.step > 0) & (reading.step < jnp.inf)
        relaxed = jnp.where(finite & (self.failures == 0), _RELAXATION, 1) * self.radius
        return self.replace(
            step=jnp.where(outdated & fits, reading.step, self.step),
            radius=jnp.where(reading.far, jnp.inf, relaxed),
            edge=jnp.where(moving | ~finite, _EDGE_MEMORY, self.edge),
        ), outdated

    def _radius_after(self, secant: Secant, failures: jax.Array, gained: jax.Array) -> jax.Array:
        """A corner lies where the tangents meet. A wall is sought by halving on a log scale."""
        length = secant.length
        toward_wall = jnp.where(
            gained > 0,
            jnp.minimum(jnp.sqrt(divide(gained, length)), 1 / EXPANSION),
            EXPANSION ** -failures.astype(length.dtype),
        )
        toward_corner = jnp.maximum(secant.crossing, epsilon(length) ** _NEAREST_CORNER)
        shrunk = length * jnp.where(secant.wall, toward_wall, toward_corner)
        grown = jnp.maximum(self.radius, EXPANSION * secant.accepted * length)
        radius = jnp.where(secant.wall | (secant.failed & secant.corner), shrunk, grown)
        return jnp.where(radius > 0, radius, self.radius)
