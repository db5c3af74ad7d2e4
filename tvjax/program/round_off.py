"""What the check excuses: the rounding of the user's data, and that of solving in float64."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from tvjax.linalg.probes import probes
from tvjax.program.evaluation import Evaluation, Evaluator
from tvjax.program.rows import Rows
from tvjax.program.sizes import Sizes

LEAK = 64 * float(np.finfo(np.float64).eps)
"""The share of the largest scaled entry that solving in float64 may leave in any other."""
_COMPUTED = 32
"""How many roundings data may hold if they are long sums, as `X'X` and `X'y` are."""
_MARGIN = 8
"""The largest of a few samples of round-off is within this factor of any other."""


def rounding(eps: float) -> float:
    """The share of its terms by which a sum may be off because its data were rounded to `eps`."""
    return 2 * eps + LEAK


class RoundOff(NamedTuple):
    """The errors that no solver could avoid at a point.

    Attributes:
        exact_rows: Those of the rows, if their data were exact.
        rows: Those of the rows.
        gradient: Those of the Lagrangian's gradient.
        flat: Those along a flat direction, where a matrix that was itself computed leaves a slope.
        evaluated: The part of them that shows in a difference of two gradients.
        least: The change in F that rounding the point may make, to second order.
        gap: That of the first-order terms of the gap.
        floor: The size up to which F itself is all round-off.
    """

    exact_rows: jax.Array
    rows: jax.Array
    gradient: jax.Array
    flat: jax.Array
    evaluated: jax.Array
    least: jax.Array
    gap: jax.Array
    floor: jax.Array

    @classmethod
    def at(cls, problem: Evaluator, at: Evaluation, rows: Rows, y: jax.Array, sizes: Sizes) -> Self:
        rounds, reach, size = rounding(problem.eps), sizes.reach, jnp.abs(sizes.value)
        # At a limit of about 0 a row's terms may all vanish, and it gets the others' round-off.
        of_row = LEAK * sizes.swing
        of_row *= at.z.any() & (_nearest_limit(rows) <= of_row)
        of_row = jnp.where(sizes.swing > 0, of_row, LEAK * rows.leaf_size)
        # So does an entry of the gradient. If all terms vanish, the curvature still does not.
        is_idle = at.z.any() & (sizes.quadratic <= LEAK**2 * sizes.turn @ reach)
        works = (sizes.terms + is_idle * sizes.turn) * reach
        of_entry = LEAK * (jnp.max(works) + jnp.sqrt(size * sizes.turn * reach)) / reach
        if not problem.is_quadratic:  # An entry beside a barrier has next to no reach.
            of_entry = jnp.where(at.gradient == 0, of_entry, jnp.min(of_entry))
        # A negative F may be running away, and then the size of the point excuses nothing.
        least = rounds**2 * (size + jnp.where(sizes.value >= 0, sizes.quadratic, 0))
        vanished, hidden = LEAK**2 * jnp.sum(works), _hidden(problem, at, sizes)
        if not problem.is_quadratic:
            lasts = _lasts(problem, at, sizes, size <= least + vanished + hidden)
            least, vanished, hidden = (
                jnp.where(lasts, part, 0) for part in (least, vanished, hidden)
            )
        # More than the rounding of F's own terms comes from an offset in the data.
        is_drowned = hidden > _MARGIN**2 * rounds * sizes.quadratic
        of_entry += jnp.sqrt(hidden * jnp.where(is_drowned, 1, rounds) * sizes.turn / reach)
        # Large multipliers bring their round-off, up to where it would matter.
        most = LEAK**0.5 * jnp.minimum(size, sizes.linear + sizes.quadratic)
        return cls(
            exact_rows=LEAK * sizes.row_terms + of_row,
            rows=rounds * sizes.row_terms + of_row,
            gradient=rounds * sizes.terms + of_entry,
            flat=_COMPUTED * rounds * sizes.terms + of_entry,
            evaluated=(LEAK if problem.is_wide else rounds) * sizes.terms + of_entry,
            # Where the curvature vanishes too, no step is small beside F before it is round-off.
            least=least + vanished + hidden * (rounds**0.5 if problem.is_quadratic else 1),
            gap=LEAK * sizes.linear + jnp.minimum(LEAK * jnp.abs(y) @ sizes.swing, most),
            floor=jnp.where(sizes.value >= 0, vanished, 0) + hidden,
        )


def below_limits(rows: Rows, round_off: jax.Array) -> jax.Array:
    """The round-off of each row, but never a share of its nearest limit that could be noticed."""
    limit = _nearest_limit(rows)
    return jnp.where(limit > 0, jnp.minimum(round_off, LEAK**0.5 * limit), round_off)


def _nearest_limit(rows: Rows) -> jax.Array:
    return jnp.abs(jnp.clip(rows.cones.levels(rows.value), rows.lower, rows.upper))


def _hidden(problem: Evaluator, at: Evaluation, sizes: Sizes) -> jax.Array:
    """The round-off of terms that cancel inside the loss, where no derivative shows them.

    `e' Q e` has such terms at its minimum, if Q is singular but for its rounding. They are measured
    only where F is small enough to be lost in them.
    """
    rounds = rounding(problem.eps)

    def measured() -> jax.Array:
        points = problem.rounded(at.z * (1 + problem.eps * probes(4, at.z)))
        noise = jnp.max(jnp.abs(problem.losses_as_given(points) - at.loss))
        shown = _MARGIN * rounds**2 * sizes.quadratic + rounds * (sizes.linear + jnp.abs(at.loss))
        return jnp.where((noise > _MARGIN * shown) & (noise < jnp.inf), _MARGIN * noise, 0)

    most = _MARGIN * sizes.quadratic
    # An offset in the data leaves noise at any size. For a quadratic, its step shows that.
    if problem.is_quadratic:
        is_small = jnp.abs(sizes.value) < rounds * most
    else:
        is_small = (sizes.value >= 0) & (sizes.value < most)
    return jax.lax.cond(is_small, measured, lambda: jnp.zeros(()))


def _lasts(problem: Evaluator, at: Evaluation, sizes: Sizes, matters: jax.Array) -> jax.Array:
    """Whether F is anything like its model over many roundings of z, if that `matters`.

    Far out, an exponential changes by any factor within the last places of z. It is then all
    round-off at any height.
    """
    shift = _MARGIN**2 * rounding(problem.eps)

    def measured() -> jax.Array:
        moves = shift * at.z * probes(2, at.z)
        values = jax.lax.map(lambda z: problem.values(z)[0], at.z + jnp.vstack([moves, -moves]))
        expected = jnp.abs(sizes.value) + shift * sizes.linear + shift**2 * sizes.quadratic
        return ~jnp.any(values > expected / rounding(problem.eps))

    return jax.lax.cond(matters, measured, lambda: jnp.asarray(True))
