"""The evidence that a problem has no feasible point, or no minimizer."""

from typing import Protocol

import jax
import jax.numpy as jnp

from tvjax._core.points import divide, epsilon
from tvjax._core.types import Scalar
from tvjax.linalg.probes import probes
from tvjax.program.cones import Cones
from tvjax.program.evaluation import Evaluation, Evaluator
from tvjax.program.round_off import LEAK, rounding
from tvjax.program.rows import Rows
from tvjax.program.sizes import Sizes

_BLUR = 1e-7
"""Directions that differ by less than this, or than the user's precision, count as the same."""
_FAR = 10
"""The sizes of the point within which a conflict must hold, whatever is left of its slope."""
_RUNGS, _TOP = 16, 1e30
"""The points on a ray at which F is compared, and the distance of the last: beyond any limit."""


def is_conflict(
    problem: Evaluator, at: Evaluation, rows: Rows, y: jax.Array, sizes: Sizes, round_off: jax.Array
) -> jax.Array:
    """Whether a hard row is hopeless alone, or y weighs them into one that is (Farkas' lemma).

    Such a row is violated, and has no slope within g. If the rows are convex, no point meets it.
    """
    y, soft, reach = jnp.where(rows.is_hard, y, 0), jnp.where(rows.is_hard, 0, y), sizes.reach
    force, pull = problem.forces(at, y), at.gradient + problem.forces(at, soft)
    curved = jax.vmap(lambda v: problem.row_products(at, y, v)[0])(reach * probes(2, reach))
    curving, blur = jnp.abs(curved).mean(0), _BLUR + rounding(problem.eps)
    whole = jnp.abs(y) @ sizes.swing + curving @ reach
    steps = problem.admissible(divide(reach * reach, whole, 1))
    v = at.z - steps * force
    end = problem.project(v, steps)
    slope = jnp.abs(jnp.where(end == v, force, (at.z - end) / steps))
    excess = y @ rows.beyond(y) + force @ (end - at.z) - jnp.abs(y) @ round_off
    # A solver's multipliers also balance F, which is all that some entries feel.
    is_level = jnp.all(slope <= blur * (sizes.terms + curving) + _FAR * jnp.abs(pull))
    weighed = is_level & (slope @ reach <= jnp.minimum(blur * whole, excess / _FAR)) & (excess > 0)

    is_flat = (sizes.swing == 0) & (rows.violation > round_off)
    crossed = (rows.lower > rows.upper) | (rows.lower == jnp.inf) | (rows.upper == -jnp.inf)
    return weighed | jnp.any(rows.is_hard & (is_flat | crossed))


class Valued(Protocol):
    """The part of an `Evaluator` that a ray is tested with."""

    eps: float

    def values(self, z: jax.Array, /) -> tuple[jax.Array, Rows]: ...

    def restore(self, z: jax.Array, /) -> jax.Array: ...


def falls_along(
    problem: Valued, z: jax.Array, ray: jax.Array, reach: jax.Array, floor: Scalar, cones: Cones
) -> jax.Array:
    """Whether F falls without end from z along the ray, and no limit stops it.

    F must fall at least half as far at each rung of a geometric ladder as at the one before, as
    `-log(x)` still does. The ray is not exact, so F and the rows may rise by as much as they do
    along a blur of it. A fall within `floor` is round-off.
    """
    first = jnp.max(jnp.abs(ray)) / jnp.max(jnp.abs(ray) / reach)
    unit, top = ray / jnp.max(jnp.abs(ray)), jnp.maximum(_TOP, first / _BLUR)
    rungs = jnp.geomspace(epsilon(z) ** 0.5 * first, top, _RUNGS, dtype=z.dtype)
    noise = probes(2, z)
    # The blur keeps the ray's signs, since F may not be defined behind z.
    blurs = (_BLUR + 16 * problem.eps) * unit * (1.5 + noise) + LEAK * reach / first * noise
    moves = rungs[:, None, None] * jnp.vstack([unit, blurs])

    def look(move: jax.Array) -> tuple[jax.Array, ...]:
        point = problem.restore(z + move)
        value, rows = problem.values(point)
        stopped = jnp.abs(point - (z + move)) > _BLUR * jnp.abs(move) + LEAK * _span(move, reach)
        return value + rows.charge, rows.value, jnp.where(rows.is_hard, rows.violation, 0), stopped

    seen = jax.lax.map(look, jnp.vstack([0 * z, moves.reshape(-1, len(z))]))
    (start, at_start, violated, _) = (part[0] for part in seen)
    value, row_values, violation, stopped = (p[1:].reshape(_RUNGS, 3, *p.shape[1:]) for p in seen)
    rise = jnp.max(jnp.maximum(value[:, 1:] - start, 0), axis=1)
    drift = jnp.sum(jnp.abs(row_values[:, 1:] - at_start), axis=1)
    drift = jax.vmap(cones.pooled)(drift)
    fall = -jnp.diff(value[:, 0], prepend=start[None])
    keeps_on = fall + rise >= jnp.concatenate([0 * fall[:1], fall[:-1]]) / 2
    keeps_on |= ~jnp.isfinite(rise) | (value[:, 0] == -jnp.inf)
    # Where squares overflow, a term of 0 times infinity hides F.
    keeps_on |= jnp.isnan(value[:, 0]) & (jnp.max(moves[:, 0] ** 2, axis=1) == jnp.inf)
    # A convex F falls no faster than a line. Rounding its data can bend a flat direction down.
    fastest = 2 * rungs[1] / rungs[0] * (jnp.abs(fall) + rise + epsilon(z) * jnp.abs(start))
    keeps_on &= ~jnp.any((fall - rise)[2:] > fastest[1:-1])
    is_free = jnp.all(violation[:, 0] <= violated + drift) & ~stopped[:, 0].any()
    # A loss that is never negative has a limit, however long it keeps falling.
    return keeps_on.all() & is_free & jnp.any(value[:, 0] + rise < -jnp.abs(start) - floor)


def _span(move: jax.Array, reach: jax.Array) -> jax.Array:
    """For each entry, the size that it would have if it moved as far as any."""
    return reach * jnp.max(jnp.abs(move) / reach)
