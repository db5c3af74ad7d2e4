"""The quadratic program of one step: by the last active rows, or else from the interior.

A KKT matrix cannot resolve the loss beside multipliers at the hard rows' caps. So those rows first
have no cap. If they seem to conflict they get lower ones, which give the same step.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax._core.loops import when
from tvjax._core.module import Module
from tvjax._core.points import select
from tvjax.linalg.ldl import Factor
from tvjax.program.round_off import LEAK
from tvjax.solvers.sqp.caps import EASED
from tvjax.solvers.sqp.sparse.active_set import Guess, Scaled, largest, settled
from tvjax.solvers.sqp.sparse.interior import Interior, Iterate
from tvjax.solvers.sqp.sparse.model import SparseModel
from tvjax.solvers.sqp.subproblem import Limits, Step, Subproblem

_UNBALANCED = 100
"""A balance is kept, and with it the factor, until it is off by this much."""
_FIRST_GUESS, _NEXT_GUESS = float(__import__("os").environ.get("FG", 1e-11)), 1e-2
"""The interior's error at which its active rows are tried, and the factor until the next try."""
_MOST_FACTORIZATIONS = 300


class WorkingSet(Module):
    """What one quadratic program leaves for the next.

    Attributes:
        y: The multipliers in the model's units, and with the lower caps.
    """

    factor: Factor
    balance: jax.Array
    y: jax.Array

    @classmethod
    def empty(cls, model: SparseModel, factor: Factor) -> Self:
        return cls(factor, jnp.ones(()), jnp.zeros_like(model.penalties))


class _Search(NamedTuple):
    """The state between two guesses.

    Attributes:
        tolerance: The interior's error at the next.
        has_caps: Whether the hard rows do.
    """

    guess: Guess
    interior: Iterate
    tolerance: jax.Array
    has_caps: jax.Array
    is_solved: jax.Array
    is_over: jax.Array


def solve(model: SparseModel, rows: WorkingSet, given: Subproblem) -> tuple[Step, jax.Array]:
    """The step, and whether it is of use."""
    units, (lower, upper, cap) = model.row_units, given.limits
    to_y, easing = units / model.energy, jnp.where(given.is_eased, 1, EASED)
    limits = Limits(
        lower / units, upper / units, cap * to_y * jnp.where(given.may_yield, easing, 1)
    )
    value, gradient = given.at.value / units, given.gradient * model.lengths / model.energy
    violation = jnp.where(cap > 0, limits.violation(value), 0)
    qp = Scaled(
        model, gradient, value, limits, largest(given.at.z / model.lengths, violation), given.at.eps
    )

    was_in_conflict = jnp.any(given.may_yield & (jnp.abs(given.y) >= cap))
    y = jnp.where(jnp.abs(given.y) >= cap, jnp.sign(given.y) * limits.cap, given.y * to_y)
    y = jnp.where(was_in_conflict & (jnp.abs(given.y) < cap), limits.admissible(rows.y), y)
    most = jnp.minimum(given.left, _MOST_FACTORIZATIONS)
    first = _first_guess(_with_caps_if(was_in_conflict, qp, given.may_yield), y, rows)
    end = _searched(qp, first, given.may_yield, was_in_conflict, most)

    d, y, _, factor, balance, count = end.guess
    is_capped = jnp.abs(y) >= _with_caps_if(end.has_caps, qp, given.may_yield).limits.cap

    def at_full_caps(pair: tuple[jax.Array, Factor]) -> tuple[jax.Array, Factor]:
        """Add the multipliers that balance the hard rows at their caps, with no loss."""
        conflict = jnp.where(given.may_yield & is_capped, y, 0)
        free = Limits(0 * y, 0 * y, y + jnp.inf)
        alone = qp._replace(gradient=0 * d, value=0 * y, limits=free)
        found, _ = settled(
            alone, Guess(0 * d, conflict, end.guess.side, pair[1], balance, count), most, False
        )
        return y + (1 / easing - 1) * found.y, found.factor

    full, factor = when(jnp.any(given.may_yield & is_capped), at_full_caps, (y, factor))
    full = jnp.where(is_capped, jnp.sign(y) * jnp.where(y == 0, 0, cap), full / to_y)
    after = given.at.value + units * model.products(d, 0 * y)[1]
    step = Step(
        d * model.lengths, full, after, WorkingSet(factor, balance, y), jnp.zeros_like(y), count
    )
    return step, end.is_solved | (count >= given.left)


def _first_guess(qp: Scaled, y: jax.Array, rows: WorkingSet) -> Guess:
    """The rows that have a multiplier, and those that are at a limit or beyond it."""
    (lower, upper, cap), near = qp.limits, LEAK * qp.size
    side = jnp.where(qp.value >= upper - near, 1.0, jnp.where(qp.value <= lower + near, -1.0, 0.0))

    def without_stale(y: jax.Array) -> jax.Array:
        """A shift moves the point, and not the multipliers of g. The gradient shows if it has."""
        residual = qp.gradient + qp.model.products(0 * qp.gradient, y)[0]
        return jnp.where(has_left & (y * qp.model.taken_up(residual) < -y * y / 2), 0, y)

    has_left = (lower < upper) & (y != 0) & (y * side <= 0)
    y = when(has_left.any(), without_stale, y)
    side = jnp.where(jnp.abs(y) < cap, jnp.where(y == 0, side, jnp.sign(y)), 0)
    balance = largest(qp.gradient, y) / qp.size
    drift = jnp.abs(jnp.log(balance / rows.balance))
    is_off = y.any() & (drift > jnp.log(_UNBALANCED)) & (drift < jnp.inf)
    balance = jnp.where(is_off, balance, rows.balance)
    return Guess(jnp.zeros_like(qp.gradient), y, side, rows.factor, balance, jnp.int32(0))


def _searched(
    qp: Scaled, first: Guess, may_yield: jax.Array, has_caps: jax.Array, most: jax.Array
) -> _Search:
    def from_the_interior(search: _Search) -> _Search:
        method = Interior(_with_caps_if(search.has_caps, qp, may_yield))

        def goes_on(carry: tuple[Iterate, Factor, jax.Array]) -> jax.Array:
            return (
                (carry[0].error > search.tolerance) & ~method.is_over(carry[0]) & (carry[2] < most)
            )

        at = when(search.interior.error == jnp.inf, lambda _: method.start(), search.interior)
        start = at, search.guess.factor, search.guess.factorizations
        at, *spent = jax.lax.while_loop(goes_on, lambda c: (*method.step(*c[:2]), c[2] + 1), start)
        return search._replace(
            guess=method.guess(at, *spent),
            interior=at,
            tolerance=at.error * _NEXT_GUESS,
            is_solved=method.is_on_a_ray(at),
            is_over=method.is_over(at) | (at.error < LEAK**1.5),
        )

    def tried(search: _Search) -> _Search:
        guess, is_solved = settled(
            _with_caps_if(search.has_caps, qp, may_yield), search.guess, most
        )
        kept = search.guess._replace(factor=guess.factor, factorizations=guess.factorizations)
        return search._replace(guess=select(is_solved, guess, kept), is_solved=is_solved)

    def attempt(carry: tuple[_Search, jax.Array]) -> tuple[_Search, jax.Array]:
        search = when(carry[1], from_the_interior, carry[0])
        search = when(~search.is_solved & (search.guess.factorizations < most), tried, search)
        again = search.is_over & ~search.is_solved & ~search.has_caps & may_yield.any()
        anew = start._replace(guess=search.guess, has_caps=jnp.asarray(True))
        return select(again, anew, search), jnp.asarray(True)

    def is_wanted(carry: tuple[_Search, jax.Array]) -> jax.Array:
        return ~carry[0].is_solved & ~carry[0].is_over & (carry[0].guess.factorizations < most)

    no, blank = jnp.asarray(False), Iterate.blank(*qp.model.matrix.shape)
    start = _Search(first, blank, jnp.asarray(_FIRST_GUESS), has_caps, no, no)
    return jax.lax.while_loop(is_wanted, attempt, (start, no))[0]


def _with_caps_if(has_caps: jax.Array, qp: Scaled, may_yield: jax.Array) -> Scaled:
    cap = jnp.where(may_yield & ~has_caps, jnp.inf, qp.limits.cap)
    return qp._replace(limits=qp.limits._replace(cap=cap))
