"""A search's own estimate of its error, which tells it when to probe and when to be checked."""

from typing import Self

import jax
import jax.numpy as jnp

from tvjax._core.module import Module
from tvjax._core.points import divide, epsilon
from tvjax._core.reductions import sums
from tvjax.solvers.quasi_newton.scaling import Scaling
from tvjax.solvers.quasi_newton.secant import RESOLUTION, ROUND_OFF, Evaluation, Secant

_FADING = 0.9
"""Sizes and curvatures are remembered for some tens of rounds, as while an entry crosses zero."""
_PASSES = 2
"""The step from a point within the tolerance tests its curvature, and must stay within it too."""
_VANISHED = 2
"""An x that has shrunk by this power of the precision is 0, even to a tolerance of a last place."""


class StopRule(Module):
    """What judging a point needs from before it.

    Attributes:
        extent: Each entry's largest size in recent answers that were within the tolerance.
        condition: The largest recent ratio of L to the curvature along a move.
        passes: The points in a row that were within the tolerance.
    """

    extent: jax.Array
    condition: jax.Array
    passes: jax.Array

    @classmethod
    def start(cls, x: jax.Array) -> Self:
        return cls(jnp.abs(x), jnp.ones((), x.dtype), jnp.int32(0))

    @property
    def holds(self) -> jax.Array:
        return self.passes >= _PASSES

    def residuals(
        self,
        at: Evaluation,
        plain: jax.Array,
        newton: jax.Array,
        step: jax.Array,
        largest: jax.Array,
        by: Scaling,
    ) -> jax.Array:
        """Each entry's move that is still to come, over that entry's size, from 0 to 1.

        Args:
            at: The point, in scaled coordinates.
            plain: The proximal gradient move.
            newton: The quasi-Newton move.
            step: The local `1 / L`.
            largest: The size of the point's largest entry.
            by: The scaling.
        """
        eps, own, extent = epsilon(at.x), jnp.abs(at.x), self.extent / by.scale
        # An entry near 0 has no size of its own. It borrows the size that it lately had and the
        # distance over which F would double, but never more than the largest entry has.
        # What F is still to lose does not count, or a large entry's error would excuse the rest.
        (fall,) = sums(plain / step * newton / 2)
        settled = at.replace(value=jnp.fmin(jnp.abs(at.value), jnp.abs(at.value - fall)))
        size = own + jnp.minimum(largest, extent + settled.doubling(step))
        # If all entries are near 0, none has a size to lend. F is quadratic there, so its round-off
        # hides a move of the root of the precision.
        least = eps**_VANISHED * extent + RESOLUTION * eps**0.5 * at.doubling(step)
        # Round-off is each entry's own, unless the others reach it through the gradient.
        round_off = ROUND_OFF * eps * jnp.where(by.coupled, largest, own)
        move = jnp.maximum(jnp.maximum(jnp.abs(plain), jnp.abs(newton)) - round_off, 0)
        # The model may be wrong. If the gradient lay along the flattest direction seen, the move
        # would lower F by as much as one of this length does along the steepest.
        worst = jnp.abs(plain) * jnp.sqrt(self.condition)
        return jnp.maximum(
            divide(move, move + size + least), divide(worst, worst + largest + least)
        )

    def after_secant(self, secant: Secant, step: jax.Array, rescaled: jax.Array) -> Self:
        seen = jnp.where(secant.curved, divide(1, secant.curvature * step), 1)
        # Curvatures that differ by more than the precision cannot both be measured.
        condition = jnp.minimum(jnp.maximum(self.condition, seen), 1 / epsilon(step))
        return self.replace(condition=jnp.where(rescaled, 1, condition))

    def after_point(self, within: jax.Array, is_new: jax.Array) -> Self:
        passes = jnp.minimum(self.passes + is_new, _PASSES)
        return self.replace(passes=jnp.where(within, passes, 0))

    def after_round(self, solution: jax.Array) -> Self:
        return self.replace(
            extent=jnp.maximum(_FADING * self.extent, (self.passes > 0) * jnp.abs(solution)),
            condition=jnp.maximum(_FADING * self.condition, 1),
        )
