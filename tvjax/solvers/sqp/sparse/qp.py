"""The quadratic program of one step: by the last active rows, or else from the interior.

A KKT matrix cannot resolve the loss beside multipliers at the hard rows' caps. So those rows first
have no cap. If they seem to conflict they get lower ones, which give the same step.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.loops import when
from tvjax._core.module import Module
from tvjax._core.points import select
from tvjax._core.types import Boolean
from tvjax.linalg.ldl import Factor
from tvjax.program.round_off import LEAK
from tvjax.solvers.sqp.caps import EASED
from tvjax.solvers.sqp.sparse.active_set import Guess, Scaled, largest, settled
from tvjax.solvers.sqp.sparse.interior import Interior, Iterate
from tvjax.solvers.sqp.sparse.model import SparseModel, System
from tvjax.solvers.sqp.subproblem import Limits, Step, Subproblem

_UNBALANCED = 100
"""A balance is kept, and with it the factor, until it is off by this much."""
_FIRST_GUESS, _NEXT_GUESS = 1e-11, 1e-2
"""The interior's error at which its active rows are tried, and the factor until the next try."""
_NEAR = 1e-6
"""An error that the interior reaches with cones too, at whose boundaries it loses half its digits.

They get their first guess there. If all guesses fail, a point this near is itself the step.
"""
_MOST_FACTORIZATIONS = 300


class _Progress(NamedTuple):
    """How far the interior has come.

    Attributes:
        tolerance: Its error at the next guess.
        has_caps: Whether the hard rows do.
        is_begun: Whether the last active rows have been tried.
    """

    interior: Iterate
    tolerance: jax.Array
    has_caps: jax.Array
    is_begun: jax.Array

    @classmethod
    def none(cls, model: SparseModel, has_caps: Boolean = np.False_) -> Self:
        blank, no = Iterate.blank(model), jnp.asarray(False)
        tolerance = _NEAR if model.structure.cones else _FIRST_GUESS
        return cls(blank, jnp.asarray(tolerance), jnp.asarray(has_caps), no)


class WorkingSet(Module):
    """What one quadratic program leaves for the next.

    Attributes:
        y: The multipliers in the model's units, and with the lower caps.
        progress: That of a program which was cut short.
    """

    system: System
    balance: jax.Array
    y: jax.Array
    progress: _Progress

    @classmethod
    def empty(cls, model: SparseModel, factor: Factor) -> Self:
        system = System(model.weightless, factor)
        return cls(system, jnp.ones(()), jnp.zeros_like(model.penalties), _Progress.none(model))


class _Search(NamedTuple):
    guess: Guess
    progress: _Progress
    is_solved: jax.Array
    is_over: jax.Array


def solve(model: SparseModel, rows: WorkingSet, given: Subproblem) -> tuple[Step, jax.Array]:
    """The step, and whether it is of use."""
    units, (lower, upper, cap, cones), may_yield = model.row_units, given.limits, given.may_yield
    to_y, easing = units / model.energy, jnp.where(given.is_eased, 1, EASED)
    lower_caps = cap * to_y * jnp.where(may_yield, easing, 1)
    limits = Limits(lower / units, upper / units, lower_caps, cones)
    value, gradient = given.at.value / units, given.gradient * model.lengths / model.energy
    size = largest(given.at.z / model.lengths, jnp.where(cap > 0, limits.violation(value), 0))
    qp = Scaled(model, gradient, value, limits, size, given.at.eps)

    was_capped = jnp.abs(given.y) >= cap
    was_in_conflict = jnp.any(may_yield & was_capped)
    y = jnp.where(was_in_conflict, limits.admissible(rows.y), given.y * to_y)
    y = jnp.where(was_capped, jnp.sign(given.y) * limits.cap, y)
    has_caps = jnp.where(rows.progress.is_begun, rows.progress.has_caps, was_in_conflict)
    first = _first_guess(_with_caps_if(has_caps, qp, may_yield), y, rows)
    most = jnp.minimum(given.left, _MOST_FACTORIZATIONS)
    end = _searched(qp, first, rows.progress._replace(has_caps=has_caps), may_yield, most)

    d, y, _, _, balance, count = end.guess
    is_capped = jnp.abs(y) >= _with_caps_if(end.progress.has_caps, qp, may_yield).limits.cap

    def at_full_caps(guess: Guess) -> Guess:
        """Add the multipliers that balance the hard rows at their caps, with no loss.

        Those of a cone turn as they do, and the step must turn with them.
        """
        level = Limits(0 * y, 0 * y, y + jnp.inf, cones)
        alone = qp._replace(gradient=0 * d, value=0 * y, limits=level)
        yields = cones.pooled(jnp.where(may_yield & is_capped, 1.0, 0.0)) > 0
        start = guess._replace(d=0 * d, y=jnp.where(yields, y, 0))
        found, _ = settled(alone, start, most, changes_rows=False)
        turned = d + (1 - easing) * found.d if cones else d
        return guess._replace(d=turned, y=y + (1 / easing - 1) * found.y, system=found.system)

    is_in_conflict = end.is_solved & jnp.any(may_yield & is_capped)
    d, full, _, system = when(is_in_conflict, at_full_caps, end.guess)[:4]
    full = jnp.where(is_capped, jnp.sign(y) * jnp.where(y == 0, 0, cap), full / to_y)
    after = given.at.value + units * model.products(d, 0 * y)[1]
    is_cut_short = ~end.is_solved & ~end.is_over & (count >= given.left)
    left_off = end.progress._replace(interior=end.progress.interior._replace(d=0 * d))
    is_dropped = end.progress.is_begun & ~is_cut_short
    progress = when(is_dropped, lambda _: _Progress.none(model), left_off)
    rows = WorkingSet(system, balance, y, progress)
    step = Step(d * model.lengths, full, after, rows, jnp.zeros_like(y), count)
    return step, end.is_solved | is_cut_short


def _first_guess(qp: Scaled, y: jax.Array, rows: WorkingSet) -> Guess:
    """The rows that have a multiplier, and those that are at a limit or beyond it."""
    (lower, upper, cap, cones), near = qp.limits, LEAK * qp.size
    is_plain = ~cones.has(len(y))
    side = jnp.where(qp.value >= upper - near, 1.0, jnp.where(qp.value <= lower + near, -1.0, 0.0))

    def without_stale(y: jax.Array) -> jax.Array:
        """A shift moves the point, and not the multipliers of g. The gradient shows if it has."""
        residual = qp.gradient + qp.model.products(0 * qp.gradient, y)[0]
        return jnp.where(has_left & (y * qp.model.taken_up(residual) < -y * y / 2), 0, y)

    has_left = is_plain & (lower < upper) & (y != 0) & (y * side <= 0)
    y = when(has_left.any(), without_stale, y)
    side = jnp.where(is_plain & (jnp.abs(y) < cap), jnp.where(y == 0, side, jnp.sign(y)), 0)
    balance = largest(qp.gradient, y) / qp.size
    drift = jnp.abs(jnp.log(balance / rows.balance))
    is_off = y.any() & (drift > jnp.log(_UNBALANCED)) & (drift < jnp.inf)
    balance = jnp.where(is_off, balance, rows.balance)
    return Guess(jnp.zeros_like(qp.gradient), y, side, rows.system, balance, jnp.int32(0))


def _searched(
    qp: Scaled, first: Guess, progress: _Progress, may_yield: jax.Array, most: jax.Array
) -> _Search:
    def from_the_interior(search: _Search) -> _Search:
        guess, progress = search[:2]
        method = Interior(_with_caps_if(progress.has_caps, qp, may_yield))

        def goes_on(carry: tuple[Iterate, System, jax.Array]) -> jax.Array:
            at, _, count = carry
            return (at.error > progress.tolerance) & ~method.is_over(at) & (count < most)

        def step(carry: tuple[Iterate, System, jax.Array]) -> tuple[Iterate, System, jax.Array]:
            return *method.step(*carry[:2]), carry[2] + 1

        at = when(progress.interior.error == jnp.inf, lambda _: method.start(), progress.interior)
        at, system, count = jax.lax.while_loop(
            goes_on, step, (at, guess.system, guess.factorizations)
        )
        guess, progress = method.guess(at, system, count), progress._replace(interior=at)
        return _Search(guess, progress, method.is_on_a_ray(at), method.is_over(at) & (count < most))

    def tried(search: _Search) -> _Search:
        old, progress = search[:2]
        guess, is_solved = settled(_with_caps_if(progress.has_caps, qp, may_yield), old, most)
        kept = old._replace(system=guess.system, factorizations=guess.factorizations)
        tolerance = jnp.minimum(progress.tolerance, progress.interior.error * _NEXT_GUESS)
        progress = progress._replace(tolerance=tolerance, is_begun=progress.is_begun | ~is_solved)
        is_near = search.is_over & (progress.interior.error < _NEAR)
        guess = select(is_solved, guess, kept)
        return _Search(guess, progress, is_solved | is_near, search.is_over)

    def with_caps(search: _Search) -> _Search:
        progress = _Progress.none(qp.model, np.True_)._replace(is_begun=jnp.asarray(True))
        return _Search(search.guess, progress, no, no)

    def attempt(search: _Search) -> _Search:
        search = when(search.progress.is_begun, from_the_interior, search)
        search = when(~search.is_solved & (search.guess.factorizations < most), tried, search)
        has_failed = search.is_over & ~search.is_solved
        return when(has_failed & ~search.progress.has_caps & may_yield.any(), with_caps, search)

    def is_wanted(search: _Search) -> jax.Array:
        return ~search.is_solved & ~search.is_over & (search.guess.factorizations < most)

    no = jnp.asarray(False)
    return jax.lax.while_loop(is_wanted, attempt, _Search(first, progress, no, no))


def _with_caps_if(has_caps: jax.Array, qp: Scaled, may_yield: jax.Array) -> Scaled:
    cap = jnp.where(may_yield & ~has_caps, jnp.inf, qp.limits.cap)
    return qp._replace(limits=qp.limits._replace(cap=cap))
