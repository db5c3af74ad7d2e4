"""What two evaluations say about F on the line between them.

Every test compares like with like, so none depends on the units of f or x.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax._core.module import Module
from tvjax._core.points import Scalar, divide, epsilon
from tvjax._core.reductions import norms, sums

RESOLUTION = 16
"""A difference of fewer units in the last place than this is taken for round-off."""


class Evaluation(Module):
    """A flat point x, with `value` (F), `penalty` (g) and `slope` (the gradient of f) there."""

    x: jax.Array
    value: Scalar
    penalty: Scalar
    slope: jax.Array


class Secant(NamedTuple):
    """The line from the best point so far to a trial.

    Attributes:
        direction: The move, divided by its `length`.
        change: The change in the gradient, divided by the same.
        size: The norm of the point that is kept, and `steepness` that of its gradient.
        finite: Whether F and the gradient are finite at the trial.
        resolved: Whether both ends are finite, and apart by more than round-off.
        tied: Whether their values agree to round-off.
        better: Whether the trial is kept.
        failed: Whether it was rejected for more than round-off.
        flatness: F's rate of fall at the start, over the change in that rate along the line.
        curved: Whether `change` shows the curvature at the point that is kept.
        fitting: The longest safe step for that curvature, or infinity.
        meet: The share of the length at which the two tangents of f meet. It is a half on a
            parabola, and elsewhere tells where the curvature lies.
        wall: Whether the trial failed because f shoots up just before it, as an exponential does.
        corner: Whether f turns close to the start and then runs straight, as a robust loss does.
    """

    direction: jax.Array
    length: Scalar
    change: jax.Array
    size: Scalar
    steepness: Scalar
    finite: jax.Array
    resolved: jax.Array
    tied: jax.Array
    better: jax.Array
    failed: jax.Array
    flatness: Scalar
    curved: jax.Array
    fitting: Scalar
    meet: Scalar
    wall: jax.Array
    corner: jax.Array

    @classmethod
    def between(cls, old: Evaluation, new: Evaluation, mapping: jax.Array, pull: jax.Array) -> Self:
        """`mapping` is the gradient mapping at `old`, and `pull` a subgradient of g at `new`."""
        eps, begun = epsilon(new.x), old.value < jnp.inf
        move, change = new.x - old.x, new.slope - old.slope
        length, size, new_size, turn, steepness, new_steepness = norms(
            move, old.x, new.x, change, old.slope, new.slope
        )
        finite = jnp.isfinite(new.value) & jnp.isfinite(new_steepness)
        resolved = begun & finite & (length > RESOLUTION * eps * size)
        direction = divide(move, length)
        fall, rise, bend, end_slope, leverage = sums(
            -mapping * direction,
            (new.slope + pull) * direction,
            change * direction,
            new.slope * direction,
            jnp.abs(old.slope * old.x),
        )

        # Values that agree to round-off say nothing, but the slopes at the two ends still do.
        noise = 4 * eps * (jnp.abs(old.value) + leverage)
        tied = begun & (jnp.abs(new.value - old.value) <= noise)
        better = finite & jnp.where(tied, (rise <= fall) | ~resolved, new.value < old.value)
        failed = ~finite | (resolved & ~better)

        climb = (new.value - new.penalty) - (old.value - old.penalty)
        meet = divide(end_slope - divide(climb, length), bend)
        # A loss with cancellation inside has more round-off than its value shows.
        legible = (bend * length > 100 * noise) & (length > 10 * eps**0.5 * size)
        legible &= resolved & (jnp.abs(meet - 0.5) < 0.55)
        wall = begun & (~finite | (failed & legible & (meet > 0.8)))
        corner = legible & (meet < jnp.where(failed, 0.25, 0.1))

        cosine = divide(bend, turn)
        curved = resolved & (turn > RESOLUTION * eps * new_steepness) & (cosine > eps**0.5)
        curved &= ~wall & ~(better & corner)
        return cls(
            direction=direction,
            length=length,
            change=jnp.where(curved, divide(change, length), 0),
            size=jnp.where(better, new_size, size),
            steepness=jnp.where(better, new_steepness, steepness),
            finite=finite,
            resolved=resolved,
            tied=tied,
            better=better,
            failed=failed,
            flatness=jnp.where(bend > 0, divide(fall, bend), jnp.where(fall > 0, jnp.inf, 0)),
            curved=curved,
            fitting=jnp.where(curved, divide(length * cosine, 1.2 * turn), jnp.inf),
            meet=meet,
            wall=wall,
            corner=corner,
        )
