"""What two evaluations say about F on the line between them.

Every test compares like with like, so none depends on the units of f or x.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax._core.module import Module
from tvjax._core.points import RESOLUTION, ROUND_OFF, divide, epsilon
from tvjax._core.reductions import norms, sums

_LOPSIDED = 0.2
"""Tangents that meet within this share of either end of a move show that f is no parabola."""
_SHORTEST_PAIR = 1e-12
"""A move of less than this share of x teaches no curvature.

Its round-off would lead the model along flat directions. float32 has no digits for such a margin.
"""


class Evaluation(Module):
    """A flat point x, with `value` (F), `penalty` (g) and the `gradient` of f there."""

    x: jax.Array
    value: jax.Array
    penalty: jax.Array
    gradient: jax.Array

    def scaled(self, scale: jax.Array) -> Self:
        return self.replace(x=self.x / scale, gradient=self.gradient * scale)


class Secant(NamedTuple):
    """The line from the best point so far to a trial.

    Attributes:
        direction: The move, divided by its `length`.
        change: The change in the gradient, divided by the same.
        is_first: Whether the trial is finite, and the first such point of its search.
        finite: Whether F and the gradient are finite at the trial.
        resolved: Whether both ends are finite, and apart.
        stalled: Whether both are finite, and apart by round-off at most.
        tied: Whether their values agree to round-off.
        accepted: Whether the trial is the better point.
        failed: Whether it was rejected, though it differs.
        minimum: Where a parabola with the slopes of the two ends is least, as a share of the move.
        curved: Whether `change` shows the curvature at the better point.
        step: The step that fits that curvature, or infinity.
        crossing: The share of the move at which the two tangents of f meet. It is a half on a
            parabola, and elsewhere tells where the curvature lies.
        wall: Whether the trial failed because f shoots up just before it, as an exponential does.
        corner: Whether f turns close to the start and then runs straight, as a robust loss does.
    """

    direction: jax.Array
    length: jax.Array
    change: jax.Array
    is_first: jax.Array
    finite: jax.Array
    resolved: jax.Array
    stalled: jax.Array
    tied: jax.Array
    accepted: jax.Array
    failed: jax.Array
    minimum: jax.Array
    curved: jax.Array
    step: jax.Array
    crossing: jax.Array
    wall: jax.Array
    corner: jax.Array

    @classmethod
    def between(
        cls, old: Evaluation, new: Evaluation, mapping: jax.Array, subgradient: jax.Array
    ) -> Self:
        """`mapping` is the gradient mapping at `old`, and `subgradient` one of g at `new`."""
        eps, begun = epsilon(new.x), old.value < jnp.inf
        move, change = new.x - old.x, new.gradient - old.gradient
        length, changed, steepness = norms(move, change, new.gradient)
        direction = divide(move, length)
        # Only the entries that move are rounded, so a large one does not hide a small one's move.
        size, descent, ascent, bend, end_slope, terms = sums(
            jnp.abs(old.x * direction),
            -mapping * direction,
            (new.gradient + subgradient) * direction,
            change * direction,
            new.gradient * direction,
            jnp.abs(old.gradient * old.x),
        )
        finite = jnp.isfinite(new.value) & jnp.isfinite(steepness)
        climb = (new.value - new.penalty) - (old.value - old.penalty)
        crossing = divide(end_slope - divide(climb, length), bend)
        resolved = begun & finite & (length > 0)

        # Values that agree to round-off say nothing, but the slopes at the two ends still do.
        round_off = ROUND_OFF * eps * (jnp.abs(old.value) + terms)
        # A loss with cancellation inside has more round-off than its value shows. Its tangents then
        # meet outside a short move, over which even a loss that is not convex is a parabola.
        is_short = length <= eps ** (1 / 3) * size
        inside = (bend > 0) & (jnp.abs(crossing - 0.5) < 0.5)
        tied = begun & ((jnp.abs(new.value - old.value) <= round_off) | (is_short & ~inside))
        accepted = finite & jnp.where(tied, ascent <= descent, new.value < old.value)
        failed = ~finite | (resolved & ~accepted)

        clear = resolved & inside & (bend * length > RESOLUTION * round_off)
        clear &= ~is_short | (climb > jnp.abs(old.value) + terms)
        wall = begun & (~finite | (failed & clear & (crossing > 1 - _LOPSIDED)))
        corner = clear & (crossing < _LOPSIDED)

        cosine = divide(bend, changed)
        curved = resolved & (changed > RESOLUTION * eps * steepness) & (cosine > 0)
        curved &= length > _SHORTEST_PAIR * size
        curved &= ~wall & ~(accepted & corner)
        return cls(
            direction=direction,
            length=length,
            change=jnp.where(curved, divide(change, length), 0),
            is_first=finite & ~begun,
            finite=finite,
            resolved=resolved,
            stalled=begun & finite & (length <= RESOLUTION * eps * size),
            tied=tied,
            accepted=accepted,
            failed=failed,
            minimum=jnp.where(bend > 0, divide(descent, bend), jnp.where(descent > 0, jnp.inf, 0)),
            curved=curved,
            step=jnp.where(curved, divide(length * cosine, changed), jnp.inf),
            crossing=crossing,
            wall=wall,
            corner=corner,
        )
