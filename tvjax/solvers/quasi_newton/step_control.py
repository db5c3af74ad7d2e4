"""How far to go: a local `1 / L`, a trust radius, and a fraction-to-the-boundary rule.

The step follows the secants, as in "Adaptive Gradient Descent without Descent". The radius is
infinite for as long as f looks like a parabola.
"""

from typing import Self

import jax
import jax.numpy as jnp

from tvjax._core.module import Module, static
from tvjax._core.points import divide, epsilon, select
from tvjax._core.reductions import is_size
from tvjax._core.types import Scalar
from tvjax.solvers.quasi_newton.scaling import Reading
from tvjax.solvers.quasi_newton.secant import Secant


class StepControl(Module):
    """All lengths are in scaled coordinates.

    Attributes:
        step: The local `1 / L`, or 0 until one has been measured.
        radius: How far a trial may move.
        failures: The trials in a row that were rejected.
        edge: The trials for which the edge of the domain is still avoided.
        factor: That by which a failure shortens a move, and a success may lengthen it.
        margin: The step stays this factor below what a secant allows, and grows by no more.
        surprise: A curvature that is off by this factor shows the pairs to be out of date.
        patience: The failures that are blamed on the correction, before the step is cut.
        fraction: How much of the way to the edge a trial may go, once f was not finite there.
        avoidance: For how many trials. The answer may then have moved onto the edge.
        blocked: If g takes more than this share off a move, the rest of it is found anew.
    """

    step: jax.Array
    radius: jax.Array
    failures: jax.Array
    edge: jax.Array
    factor: float = static(default=4.0)
    margin: float = static(default=1.2)
    surprise: float = static(default=100.0)
    patience: int = static(default=3)
    fraction: float = static(default=0.9)
    avoidance: int = static(default=50)
    blocked: float = static(default=0.1)

    @classmethod
    def start(cls, like: jax.Array) -> Self:
        zero = jnp.zeros((), like.dtype)
        return cls(zero, zero + jnp.inf, jnp.int32(0), jnp.int32(0))

    @property
    def trust(self) -> jax.Array:
        """The share of the quasi-Newton correction to use: all, then a little, then none."""
        return jnp.where(self.failures == 0, 1, jnp.where(self.failures == 1, 1 / self.factor, 0))

    @property
    def is_failing(self) -> jax.Array:
        """Whether even plain steps have been rejected."""
        return self.failures >= self.patience

    @property
    def near_barrier(self) -> jax.Array:
        return self.edge > 0

    @property
    def to_boundary(self) -> jax.Array:
        return jnp.where(self.near_barrier, self.fraction, jnp.ones_like(self.step))

    def step_or_guess(
        self, size: jax.Array, steepness: jax.Array, value: jax.Array, diameter: Scalar
    ) -> jax.Array:
        """The step. Before one is measured, it moves x by its size, or F by its `value`."""
        move = jnp.where(size > 0, size, jnp.minimum(divide(value, steepness), diameter))
        guess = divide(jnp.where(is_size(move), move, 1), steepness, 1)
        # A linear f asks for ever longer steps, which g cuts short. They must not overflow.
        longest = jnp.where(steepness > 0, guess / epsilon(size) ** 2, jnp.inf)
        return jnp.where(self.step > 0, jnp.minimum(self.step, longest), guess)

    def after_step(
        self,
        secant: Secant,
        used: jax.Array,
        gained: jax.Array,
        on_edge: jax.Array,
        is_short: jax.Array,
    ) -> tuple[Self, jax.Array]:
        """Revise by a trial made with the step `used`, and say whether the pairs must go.

        `gained` is the length of the last accepted move, and `on_edge` whether the prox placed
        the trial. A search that `is_short` hands its failures on, and drops pairs that mislead it.
        """
        failed, resolved = secant.failed, secant.resolved
        failures = jnp.where(failed, jnp.minimum(self.failures + 1, 2 * self.patience), 0)
        cut = jnp.where((failures >= self.patience) | ~secant.finite, 1 / self.factor, 1)
        growth = jnp.where(secant.minimum > self.surprise, self.surprise, self.margin)
        step = jnp.minimum(secant.step / self.margin, used * jnp.where(failed, cut, growth))
        surprised = resolved & ((step * self.surprise < used) | (step >= used * self.surprise))
        radius = self._radius_after(secant, failures, gained)
        goes_on = is_short & secant.is_first & (radius < jnp.inf)
        after = self.replace(
            step=jnp.where((resolved | failed) & (step < jnp.inf), step, self.step),
            radius=radius,
            failures=jnp.where(goes_on, self.failures, failures),
            edge=jnp.maximum(self.edge - 1, 0),
        )
        # If f is a barrier, the step may be right and only the edge wrong.
        barrier = on_edge & ~secant.finite & ~self.near_barrier
        after = select(barrier, self.replace(edge=jnp.int32(self.avoidance)), after)
        misled = (after.failures > 1) | (secant.minimum * self.factor < 1)
        return after, surprised | (is_short & failed & misled)

    def after_probe(
        self, reading: Reading, used: jax.Array, finite: jax.Array
    ) -> tuple[Self, jax.Array]:
        """The same for a probe. Only that can mend a step or a radius too small to move x."""
        # Near a barrier, a new scale is a new curvature, and not a better view of the old one.
        moving = reading.changed & self.near_barrier
        outdated = moving | (used * self.surprise < reading.step)
        refits = (outdated | reading.changed) & is_size(reading.step)
        return self.replace(
            step=jnp.where(refits, reading.step, self.step),
            radius=jnp.where(finite & (self.failures == 0), 2, 1) * self.radius,
            edge=jnp.where(moving | ~finite, self.avoidance, self.edge),
        ), outdated

    def _radius_after(self, secant: Secant, failures: jax.Array, gained: jax.Array) -> jax.Array:
        """A corner lies where the tangents meet. A wall is sought by halving on a log scale."""
        length = secant.length
        toward_wall = jnp.where(
            gained > 0,
            jnp.minimum(jnp.sqrt(divide(gained, length)), 1 / self.factor),
            self.factor ** -failures.astype(length.dtype),
        )
        toward_corner = jnp.maximum(secant.crossing, epsilon(length) ** 0.5)
        shrunk = length * jnp.where(secant.wall, toward_wall, toward_corner)
        grown = jnp.maximum(self.radius, self.factor * secant.accepted * length)
        radius = jnp.where(secant.wall | (secant.failed & secant.corner), shrunk, grown)
        return jnp.where(radius > 0, radius, self.radius)
