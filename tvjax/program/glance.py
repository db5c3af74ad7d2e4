"""The check for a round of fixed cost, which may spend no further gradient.

Without a Newton step nothing bounds what a flat direction hides, so its error must be a whole
tolerance below where the full check would pass it, at the least curvature that is proved.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from tvjax._core.points import all_finite, divide, epsilon
from tvjax._core.reductions import sums
from tvjax._core.types import Scalar
from tvjax.program.certificates import falls_along
from tvjax.program.check import balanced
from tvjax.program.composite import Composite
from tvjax.program.cones import Cones
from tvjax.program.rows import Rows


class Chord(NamedTuple):
    """A point and the gradient of f there, a short move from it, and the gradient's change."""

    x: jax.Array
    gradient: jax.Array
    move: jax.Array
    change: jax.Array

    @classmethod
    def none(cls, like: jax.Array) -> "Chord":
        return cls(*[jnp.zeros_like(like)] * 4)

    def curvature(self, x: jax.Array, gradient: jax.Array) -> jax.Array:
        """No diagonal entry of the Hessian at x is below this, by the Cauchy-Schwarz inequality."""
        way, change = x - self.x, self.change
        bend, across, onward = sums(
            self.move * change, way * change, way * (gradient - self.gradient)
        )
        # That inequality also shows if the curvature has not lasted on the way to x.
        lasting = jnp.minimum(
            divide(bend, across, 1) * divide(jnp.maximum(onward, bend), across, 1), 1
        )
        return jnp.where(bend > 0, divide(change, bend) * change * lasting, 0)


def glance(
    problem: Composite,
    x: jax.Array,
    value: jax.Array,
    gradient: jax.Array,
    steps: jax.Array,
    chord: Chord,
    tolerance: Scalar,
) -> tuple[jax.Array, jax.Array]:
    """The residual at x, and whether x is shown to be optimal within the tolerance.

    Args:
        value: F at x.
        steps: Any admissible ones. The residual is a good guide if they fit the curvature.
    """
    end, leftover = balanced(problem, x, gradient, steps)
    subgradient, error, own = leftover - gradient, jnp.abs(leftover), jnp.abs(x)
    gap, linear, hidden = sums(subgradient * (end - x), abs(gradient * x), error * own)
    curvature = chord.curvature(x, gradient)
    quadratic, proved, to_come = sums(
        own / steps * own, curvature * own * own, error * steps * error
    )
    penalty = problem.penalty(x)
    gap, size = jnp.abs(gap + penalty - problem.penalty(end)), jnp.abs(value)
    energy = jnp.minimum(size, linear + jnp.abs(penalty) + quadratic)

    terms = jnp.abs(gradient) + jnp.abs(subgradient) + own / steps
    # An entry near 0 has no size of its own, and borrows the distance over which F would double.
    shares = divide(error, jnp.maximum(error, terms + jnp.sqrt(energy) / jnp.sqrt(steps)))
    # F may be as low as rounding x lets it be, and not just passing through 0. Then an entry that
    # a few steps would undo is the others' round-off.
    is_round_off = (value >= 0) & (value < epsilon(x) ** 2 * proved)
    is_round_off &= to_come <= tolerance**2 * quadratic
    shares = jnp.where(is_round_off & (own <= 4 * steps * error), 0, shares)
    # A gradient below its own round-off is that small by chance, unless its terms cancel exactly.
    known = jnp.where(error > 0, jnp.maximum(error, epsilon(x) * terms), 0)
    shown = known <= tolerance * jnp.sqrt(energy) * jnp.sqrt(curvature)
    shown &= error <= tolerance**0.5 * terms  # Beside a barrier, the curvature does not last.
    # Sizes that overflow would excuse any error.
    residual = jnp.where(all_finite((linear, quadratic, proved)), jnp.max(shares), 1)
    # Whatever the curvature, a flat direction may hide the error times the size of x.
    is_shown = shown.all() & (gap + hidden <= tolerance * energy + epsilon(x) * linear)
    return residual, (is_shown | is_round_off) & (residual <= tolerance)


def is_unbounded(problem: Composite, x: jax.Array, ray: jax.Array) -> jax.Array:
    """Whether F falls without end along a ray that is not 0, for a problem without rows."""
    reach = jnp.abs(x) + jnp.abs(ray)
    reach = jnp.where(reach > 0, reach, jnp.finfo(x.dtype).tiny)
    return jax.lax.cond(
        ray.any(), lambda: falls_along(_AsGiven(problem), x, ray, reach, 0, Cones()), lambda: False
    )


class _AsGiven:
    """A problem's values in the user's own precision."""

    def __init__(self, problem: Composite) -> None:
        self._problem, self.eps = problem, float(jnp.finfo(problem.dtype).eps)

    def values(self, z: jax.Array) -> tuple[jax.Array, Rows]:
        return self._problem.loss(z) + self._problem.penalty(z), self._problem.rows(z)

    def restore(self, z: jax.Array) -> jax.Array:
        return self._problem.restore(z)
