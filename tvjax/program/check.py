"""The one check, which gives every status. A solver only proposes.

It reads the user's functions at the proposed point, in float64. A small gradient proves little,
since a flat direction can hide a long way to go. So the solver also proposes the Newton step d that
is left, and the check confirms with a product that `gradient + J'y + H d` is next to 0. Then
`d'H d / 2` and the multipliers' slack bound the gap of a convex quadratic program, by duality.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from tvjax._core.points import all_finite, divide
from tvjax._core.types import Boolean, Scalar
from tvjax.program.certificates import falls_along, is_conflict
from tvjax.program.composite import Composite
from tvjax.program.evaluation import Evaluation, Evaluator
from tvjax.program.round_off import LEAK, RoundOff, below_limits
from tvjax.program.rows import Rows
from tvjax.program.sizes import Sizes, share
from tvjax.status import Status


def default_tolerance(like: jax.Array) -> float:
    """Half the digits of float64, and in float32 as many as a fair condition number leaves."""
    return 1e-8 if like.dtype == np.float64 else 1e-5


def tolerance_or_default(tolerance: Scalar | None, like: jax.Array) -> Scalar:
    return default_tolerance(like) if tolerance is None else tolerance


class Candidate(NamedTuple):
    """What a solver proposes.

    Attributes:
        at: The point, which is in the domain of g.
        step: The way from there to the minimizer of the quadratic model.
        y: The multipliers at the end of that step, or any that show the rows to conflict.
        lengths: A typical size for each unknown.
        ray: A direction along which F may fall without end, or 0.
        is_far: Whether F has led the search so far out that round-off could hide a conflict of
            rows which was plain at its start.
    """

    at: Evaluation
    step: jax.Array
    y: jax.Array
    lengths: jax.Array
    ray: jax.Array
    is_far: Boolean = np.False_


class Verdict(NamedTuple):
    """What is so of a candidate.

    Attributes:
        z: Its point in the user's dtype, to which `value` and `violation` belong.
        residual: The largest relative error in any condition, from 0 to 1.
        value: F, with the prices of soft rows.
        violation: That of the worst of the user's hard rows, in its own units.
        gap: An estimate of how far F is above its minimum, if the status is `OK`.
        falls: Whether F falls without end along the ray, which no row stops.
    """

    z: jax.Array
    status: jax.Array
    residual: jax.Array
    value: jax.Array
    violation: jax.Array
    gap: jax.Array
    falls: jax.Array

    @classmethod
    def undefined(cls, z: jax.Array, dtype: DTypeLike = np.float64) -> "Verdict":
        """That of a point z, in the user's dtype, at which nothing finite is known."""
        unknown, no = jnp.full((), jnp.inf, dtype), jnp.asarray(False)
        return cls(z, jnp.int32(Status.NONFINITE), unknown, unknown, unknown, unknown, no)

    def says(self, status: Status) -> jax.Array:
        return self.status == int(status)


def check(problem: Evaluator, candidate: Candidate, tolerance: Scalar) -> Verdict:
    """Judge a candidate. This runs inside `in_float64`."""
    at, z = candidate.at, problem.rounded(candidate.at.z)
    value, returned = problem.values(z.astype(jnp.float64))
    value, rows = value + returned.charge, returned._replace(value=at.value)
    y = rows.admissible(candidate.y)
    sizes = Sizes.at(problem, at, rows, y, candidate.lengths)
    round_off, no = RoundOff.at(problem, at, rows, y, sizes), jnp.asarray(False)

    excused = jnp.where(candidate.is_far, below_limits(rows, round_off.rows), round_off.rows)
    missed = row_errors(rows, returned, y, sizes.spread * sizes.row_terms, excused)
    error, gap = _optimality(problem, candidate._replace(y=y), rows, sizes, round_off, tolerance)
    residual = jnp.maximum(missed, error)
    # The rounding of the data leaves a flat direction some slope, which the tolerance allows.
    length = jnp.max(jnp.abs(candidate.ray) / sizes.reach)
    falls = jax.lax.cond(
        -at.gradient @ candidate.ray > tolerance * length * sizes.energy,
        lambda: falls_along(problem, at.z, candidate.ray, sizes.reach, round_off.floor, rows.cones),
        lambda: no,
    )
    conflicts = jax.lax.cond(
        missed > tolerance,
        lambda: is_conflict(problem, at, rows, y, sizes, round_off.rows),
        lambda: no,
    )
    # Far along a ray, the usual round-off would hide any conflict.
    is_met = ~rows.is_hard | (rows.violation <= below_limits(rows, round_off.exact_rows))
    overflows = ~all_finite((value.astype(z.dtype), round_off))
    cases = {
        Status.NONFINITE: ~(at.is_finite & rows.is_defined.all() & jnp.isfinite(z).all()),
        Status.UNBOUNDED: falls & is_met.all(),
        Status.OK: (residual <= tolerance) & ~falls & ~overflows,
        Status.INFEASIBLE: conflicts,
    }
    codes = list(map(jnp.int32, cases))
    status = jnp.select(list(cases.values()), codes, jnp.int32(Status.NOT_CONVERGED))
    violation = returned.worst_violation(first=problem.problem.own_rows)
    return Verdict(z, status, residual, value, violation, gap, falls)


def row_errors(
    rows: Rows, returned: Rows, y: jax.Array, sizes: jax.Array, round_off: jax.Array
) -> jax.Array:
    """The worst relative violation of a hard row. It is 1 if any row is outside its `within`.

    `returned` has the rows once the point is rounded to the user's dtype. A soft row need not
    hold while its multiplier y is at its price.
    """
    is_given = rows.within >= 0
    outside = is_given & (jnp.abs(y) < rows.price) & ~(returned.violation <= rows.within)
    errors = jnp.where(rows.is_hard & ~is_given, rows.violation - round_off, 0)
    return jnp.where(outside.any(), 1, share(errors, sizes))


def _optimality(
    problem: Evaluator,
    candidate: Candidate,
    rows: Rows,
    sizes: Sizes,
    round_off: RoundOff,
    tolerance: Scalar,
) -> tuple[jax.Array, jax.Array]:
    """The worst relative error in stationarity or in F, and an estimate of the gap."""
    (at, d, y, *_), terms, size = candidate, sizes.terms, jnp.abs(sizes.value)
    slope, bend = at.gradient + problem.forces(at, y), problem.products(at, y, d)[0]
    steps = problem.admissible(divide(sizes.reach, terms + sizes.turn, 1))
    end, leftover = balanced(problem, at.z + d, slope + bend, steps)
    subgradient = leftover - slope - bend

    # The first-order gap is what the rows and g have left to give.
    of_g = problem.penalty(at.z) - problem.penalty(end) + subgradient @ (end - at.z)
    of_g = jnp.maximum(jnp.abs(of_g) - problem.eps * sizes.linear, 0)
    gap = jnp.maximum(_slackness(rows, y, round_off) + of_g - round_off.least, 0)
    # Along a flat direction, what the step leaves of the gradient may count over a whole length.
    hidden = jnp.where(size <= round_off.floor, 0, jnp.abs(leftover) @ sizes.reach)
    # An entry on its way to 0 is never near it, but ceases to matter to F.
    whole = sizes.linear + sizes.quadratic + size
    imbalance = jnp.abs(slope + subgradient) * (terms * (abs(at.z) + abs(d)) > LEAK * whole)

    def missed() -> jax.Array:
        """How far the gradient at half of the step is from the model's, beyond round-off."""
        half = problem.at(at.z + d / 2)
        change = half.gradient + problem.forces(half, y) - slope
        return jnp.abs(change - bend / 2) - round_off.evaluated

    of_step = jnp.maximum(
        share(imbalance - round_off.gradient, terms),
        share(jnp.abs(d @ bend) - round_off.least, sizes.energy) ** 0.5,
    )
    others = [
        share(jnp.abs(leftover) - round_off.flat, terms) ** 0.5,
        share(gap - round_off.gap, jnp.minimum(sizes.energy, sizes.spread * sizes.linear)),
        share(hidden - round_off.gap, sizes.energy),
    ]
    if problem.is_quadratic:
        # The model is exact, so it misses only noise. A step that is mostly that counts as none.
        def is_noise() -> jax.Array:
            return jnp.maximum(missed(), 0) @ jnp.abs(d) > jnp.abs(d @ bend) / 8

        of_step = jnp.where(jax.lax.cond(of_step > tolerance, is_noise, lambda: False), 0, of_step)
    else:
        # Beside a barrier the curvature is huge, but lasts for next to none of the way.
        excess = missed() - jnp.abs(bend) / 4
        others += [share(excess, terms) ** 0.5, share(excess @ jnp.abs(d) - round_off.least, 0)]
    return jnp.max(jnp.stack([of_step, *others])), gap + hidden + jnp.abs(d @ bend)


def _slackness(rows: Rows, y: jax.Array, round_off: RoundOff) -> jax.Array:
    """The rows' part of the gap: what the multipliers and the prices fail to account for."""
    beyond, is_violated = rows.beyond(y), rows.violation > 0
    excused = jnp.where(is_violated, round_off.rows, round_off.exact_rows)
    is_paying = ~rows.is_hard & (y * beyond > 0)
    is_allowed = is_paying | (is_violated & (rows.violation <= rows.within))
    # The force on a cone may point elsewhere than its violation does.
    astray = rows.violation - beyond if rows.cones else 0
    unexplained = jnp.where(is_allowed, jnp.where(rows.cones.has(len(y)), astray, 0), beyond)
    pressing = jnp.abs(y) * jnp.maximum(jnp.abs(unexplained) - excused, 0)
    # Soft rows never conflict, so the rounding of the data is no reason to pay for one.
    unpaid = jnp.where(rows.is_hard, 0, rows.price - is_paying * jnp.abs(y))
    return jnp.sum(pressing + unpaid * jnp.maximum(rows.violation - round_off.exact_rows, 0))


def balanced(
    problem: Evaluator | Composite, z: jax.Array, slope: jax.Array, steps: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The proximal gradient step from z, and the slope plus a subgradient of g at its end."""
    v = z - steps * slope
    end = problem.prox(v, steps)
    # Where the prox does nothing that is the slope, even if the step is lost in rounding.
    return end, jnp.where(end == v, slope, (z - end) / steps)
