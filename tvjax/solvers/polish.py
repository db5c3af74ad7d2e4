"""Finish a first-order search with Newton steps in float64, without forming a matrix.

A search in the user's precision can stall far from the answer along a flat direction, and knows no
Newton step for the check to confirm. Near the answer, these steps supply both. They are those of
Qi and Sun, "A nonsmooth version of Newton's method", on the fixed point of the prox and of the
multipliers' update.

On a large problem that system takes many products. The check needs only the minimizer of the
Lagrangian at some multipliers, which takes far fewer. So where there is one, rough steps of all
unknowns take turns with exact ones of x alone, which are only there to be checked.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from tvjax._core.points import divide, norm, select
from tvjax._core.types import Integer, Scalar
from tvjax.linalg.krylov import Map, minres
from tvjax.linalg.probes import equilibrated
from tvjax.program.check import Candidate, Verdict, balanced, check
from tvjax.program.derivative import fixed_point_system
from tvjax.program.evaluation import Evaluation, Evaluator, finite_or_zero
from tvjax.program.round_off import rounding
from tvjax.program.rows import Rows
from tvjax.solvers.augmented.lagrangian import Terms
from tvjax.solvers.recovery import has_gone_far
from tvjax.solvers.vanishing import flushed, without_strays
from tvjax.status import Status

SMALL = 200
"""Up to this many unknowns and rows, a linear solve soon ends, however ill-conditioned it is."""
_MOST_STEPS = 20
"""Beside a barrier a step gains only one digit."""
_REDUCTION = 1e-4
"""The share of its right side that a linear solve may leave. After two steps it is squared."""
_FURTHEST = 1e3
"""The most lengths that a step may go, if the problem is not quadratic."""
_STEADY = 0.9
"""Steps form a series if each is below this share of the last, and agrees with it as closely."""
_TO_BOUNDARY = 0.9
"""A step that ends where f is not finite is cut to this share, once."""


class Guess(NamedTuple):
    """Where a search stands, in flat vectors.

    Attributes:
        units: One over the root of the curvature of each entry of x, and the root of the penalty
            of each row. They need only be roughly right.
        start: The point from which the search began.
        ray: A direction along which F may fall without end, or 0.
    """

    x: jax.Array
    y: jax.Array
    units: jax.Array
    start: jax.Array
    ray: jax.Array


class _Carry(NamedTuple):
    """The loop's state.

    Attributes:
        trial: The next point.
        extent: The largest size of each entry so far.
        nearer: The point to try if f is not finite there.
        step: The last one, if it was a plain one.
        holds_y: Whether the next step is one of x alone.
        is_rough: Whether such steps serve, so that the others may be rough.
        is_damped: Whether a step has flown off along a flat direction, so that x gets a penalty.
        error: The norm of the last right side.
        verdict: The first one, or a later one that settles the round.
        dual: The multipliers that go with it.
    """

    trial: jax.Array
    extent: jax.Array
    nearer: jax.Array
    step: jax.Array
    y: jax.Array
    units: jax.Array
    holds_y: jax.Array
    is_rough: jax.Array
    is_damped: jax.Array
    error: jax.Array
    verdict: Verdict
    dual: jax.Array
    products: jax.Array
    tries: jax.Array
    is_over: jax.Array


def polished(
    problem: Evaluator, guess: Guess, tolerance: Scalar, products: Integer
) -> tuple[Verdict, jax.Array]:
    """The verdict on a point near the guess, and its multipliers. This runs inside `in_float64`.

    If no step leads to a status, the point is the guess. The linear solves share the `products`.
    """
    rows, size, is_small = problem.values(guess.x)[1], len(guess.x), len(guess.units) <= SMALL

    def step(old: _Carry, at: Evaluation) -> _Carry:
        first = old.tries == 0
        d, y, ray, units, error, used = _newton_step(
            problem, at, rows._replace(value=at.value), old
        )
        longest = jnp.max(jnp.abs(at.z) / units[:size])
        lengths = units[:size] * jnp.where(longest > 0, longest, jnp.where(error > 0, error, 1))
        is_far = has_gone_far(at.z, at.loss, guess.start)
        candidate = Candidate(at, d, y, lengths, jnp.where(ray.any(), ray, guess.ray), is_far)
        verdict = check(problem, candidate, tolerance)
        is_ok, settles = verdict.says(Status.OK), ~verdict.says(Status.NOT_CONVERGED)
        # The check allows for round-off, in which an entry that hardly bears on F may be lost. So
        # the first step that it confirms is taken, and an early second if beyond the tolerance.
        was_ok = old.verdict.says(Status.OK)
        shows = jnp.abs(d) > jnp.where(was_ok, tolerance, problem.eps) * jnp.abs(at.z)
        goes_on = is_small & (~was_ok | (old.tries < 2)) & is_ok & shows.any()
        goes_on &= ~ray.any()  # It would only drift along a flat direction.
        flies = ray.any() & ~old.is_damped & jnp.any(jnp.abs(d) > lengths)
        stays = old.holds_y | flies
        gains = stays | (error < old.error) | (old.tries < 2)
        is_spent = (used >= old.products) | ~gains | (old.tries + 1 >= _MOST_STEPS)
        if not problem.is_quadratic:  # Nothing searches along a step, so it must stay near.
            is_spent |= jnp.any(jnp.abs(d) > _FURTHEST * (jnp.abs(at.z) + lengths)) & ~flies
        d, is_rough = jnp.where(stays, 0, d), old.is_rough & ~(old.holds_y & ray.any())
        ahead = d if problem.is_quadratic else _to_the_limit(d, old.step, units[:size])
        kept = verdict, jnp.where(is_ok, y, guess.y)
        return _Carry(
            *flushed(at.z + ahead, jnp.maximum(old.extent, jnp.abs(at.z))),
            at.z + _TO_BOUNDARY * d,
            jnp.where(ahead == d, d, 0),
            jnp.where(stays, old.y, y),
            jnp.where(old.holds_y, old.units, units),
            is_rough & ~old.holds_y,
            is_rough,
            old.is_damped | (flies & ~old.holds_y),
            jnp.where(stays, old.error, error),
            *select(first | jnp.where(was_ok, is_ok, settles), kept, (old.verdict, old.dual)),
            old.products - used,
            old.tries + 1,
            is_over=(settles & ~goes_on) | is_spent,
        )

    def attempt(old: _Carry) -> _Carry:
        at = problem.at(problem.restore(old.trial))
        back = old._replace(trial=old.nearer, is_over=~jnp.any(jnp.abs(old.trial - old.nearer) > 0))
        return jax.lax.cond(at.is_finite, lambda: step(old, at), lambda: back)

    x, y, units, start, _ = guess
    nothing = Verdict.undefined(problem.rounded(x))
    is_rough = jnp.asarray(not is_small and len(y) > 0)
    points = x, jnp.abs(start), x, 0 * x
    modes = is_rough, is_rough, jnp.asarray(False), jnp.full((), jnp.inf)
    counts = jnp.int32(products), jnp.int32(0), jnp.asarray(False)
    first = _Carry(*points, y, units, *modes, nothing, y, *counts)
    last = jax.lax.while_loop(lambda carry: ~carry.is_over, attempt, first)
    return last.verdict, last.dual


def _to_the_limit(d: jax.Array, last: jax.Array, units: jax.Array) -> jax.Array:
    """The sum of all steps to come, if they shrink by a steady share (Aitken's extrapolation).

    Newton's steps do that where the curvature vanishes at the answer, as a quartic's does.
    """
    now, before = d / units, last / units
    ratio = divide(now @ before, before @ before)
    is_parallel = norm(now - ratio * before) < (1 - _STEADY) * norm(now)
    is_steady = is_parallel & (ratio > 0) & (ratio < _STEADY)
    return jnp.where(is_steady, d / (1 - ratio), d)


def _newton_step(
    problem: Evaluator, at: Evaluation, rows: Rows, old: _Carry
) -> tuple[jax.Array, ...]:
    """The step, its multipliers, a ray, better units, the error's norm, and the products used.

    What no step can remove of the error lies in a flat direction, and is the ray.
    """
    # A rough step leaves products for the step that is to check it, and for another try.
    size, most = len(at.z), jnp.where(old.is_rough & ~old.holds_y, old.products // 3, old.products)
    target = jnp.where(old.tries < 2, _REDUCTION, _REDUCTION**2)
    target = jnp.where(old.is_rough, jnp.where(old.holds_y, _REDUCTION, _REDUCTION**0.5), target)

    def saddle(y: jax.Array, damping: Scalar, softness: Scalar, bent: Map) -> Map:
        def product(w: jax.Array) -> jax.Array:
            curved, moved = problem.products(at, y, w[:size])
            dy, moved = jnp.where(old.holds_y, 0, jnp.stack([w[size:], moved]))
            curved += damping * w[:size]
            return jnp.concatenate(
                [curved + problem.forces(at, dy + bent(moved)), moved - softness * dy]
            )

        return product

    units = equilibrated(saddle(old.y, 0.0, 0.0, jnp.zeros_like), old.units)
    steps, cones = problem.admissible(units[:size] ** 2), rows.cones
    penalties = 1 / cones.pooled(1 / units[size:]) ** 2
    y, of_cones = Terms.of(rows, old.y, penalties).estimate, rows.face(old.y, penalties)
    binds = ((y != 0) | (rows.lower == rows.upper)) & (jnp.abs(y) < rows.price)

    def binding(w: jax.Array) -> jax.Array:
        return jnp.where(old.holds_y, 0, cones.merged(jnp.where(binds, w, 0), *of_cones.binding(w)))

    def bent(change: jax.Array) -> jax.Array:
        """How the multipliers of the cones turn with their rows."""
        return penalties * cones.merged(0 * y, of_cones.across(cones.split(change)[0]), 0)

    limit = jnp.where(y > 0, rows.upper, rows.lower)
    beyond = binding(rows.value - finite_or_zero(limit))
    y = jnp.where(old.holds_y, old.y, y + bent(rows.value))
    slope = at.gradient + problem.forces(at, y)
    error = jnp.concatenate([balanced(problem, at.z, slope, steps)[1], beyond])

    def face(w: jax.Array) -> jax.Array:
        along = problem.face(at.z - steps * slope, w[:size], steps)
        return jnp.concatenate([along, binding(w[size:])])

    both = jnp.concatenate([steps, penalties])
    # Rows that differ only by the rounding of the data must not be told apart.
    damping, softness = old.is_damped * problem.eps**0.5 / steps, rounding(problem.eps) / penalties
    matrix = saddle(y, damping, softness, bent)
    system, right, move_for = fixed_point_system(matrix, face, both, 0 * both, -both * error)
    length = norm(right)
    w, used = minres(system, divide(right, length), target, most)
    move, left = move_for(length * w), (divide(right, length) - system(w))[:size]
    move = jnp.where(jnp.isfinite(move).all(), move, 0)
    is_flat = (used < most) & (norm(left) > 10 * jnp.maximum(target, _REDUCTION))
    ray = jnp.where(is_flat, jnp.sqrt(steps) * without_strays(left, 1), 0)
    if cones:
        y += jnp.where(old.holds_y, 0, bent(problem.row_products(at, y, move[:size])[1]))
    return move[:size], y + move[size:], ray, units, norm(jnp.sqrt(both) * error), used
