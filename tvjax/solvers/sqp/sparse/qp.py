"""The quadratic program of one step, in sparse matrices.

A KKT matrix cannot resolve the loss beside multipliers at the hard rows' caps. So those rows first
have no cap. If they seem to conflict they get lower ones, and the loss is then left out
while those rise.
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
from tvjax.solvers.sqp.sparse.active_set import Guess, Scaled, largest
from tvjax.solvers.sqp.sparse.model import SparseModel, System
from tvjax.solvers.sqp.sparse.search import Progress, Search, searched, with_caps_up_to
from tvjax.solvers.sqp.sparse.weights import Balance
from tvjax.solvers.sqp.subproblem import Limits, Step, Subproblem

_UNBALANCED = 100
"""A balance is kept, and with it the factor, until it is off by this much."""
_RAISED, _BALANCED = 10.0, 1e-12
"""In a conflict the caps rise by this factor, until the metric has this share of the force."""
_MOST_FACTORIZATIONS = 300


class WorkingSet(Module):
    """What one quadratic program leaves for the next.

    Attributes:
        y: The multipliers in the model's units, and with the lower caps.
        progress: That of a program which was cut short.
    """

    system: System
    balance: jax.Array
    y: jax.Array
    progress: Progress

    @classmethod
    def empty(cls, model: SparseModel, factor: Factor) -> Self:
        system = System(model.weightless, factor)
        return cls(system, jnp.ones(()), jnp.zeros_like(model.penalties), Progress.none(model))


class _Pass(NamedTuple):
    """What the searches for one step have come to. Only a conflict takes more than one.

    Attributes:
        search: The start of the next, or the end of the last.
        value: The rows' values after the step d.
        y: The multipliers of the first.
        alone: Those that balance the hard rows at their lower caps, with no loss.
    """

    search: Search
    value: jax.Array
    d: jax.Array
    y: jax.Array
    alone: jax.Array
    passes: jax.Array
    goes_on: jax.Array


def solve(model: SparseModel, rows: WorkingSet, given: Subproblem) -> tuple[Step, jax.Array]:
    """The step, and whether it is of use."""
    units, (lower, upper, cap, cones), may_yield = model.row_units, given.limits, given.may_yield
    to_y, easing = units / model.energy, jnp.where(given.is_eased, 1, EASED)
    lower_caps = cap * to_y * jnp.where(may_yield, easing, 1)
    limits = Limits(lower / units, upper / units, lower_caps, cones)
    value, gradient = given.at.value / units, given.gradient * model.lengths / model.energy
    size = largest(given.at.z / model.lengths, jnp.where(cap > 0, limits.violation(value), 0))
    qp = Scaled(model, gradient, value, limits, size, given.at.eps)

    # Hard inequalities give way before equalities.
    ranks, was_capped = jnp.int32(may_yield * (1 + (lower == upper))), jnp.abs(given.y) >= cap
    capped = jnp.max(ranks * was_capped, initial=0)
    y = jnp.where(capped > 0, limits.admissible(rows.y), given.y * to_y)
    y = jnp.where(was_capped, jnp.sign(given.y) * limits.cap, y)
    capped = jnp.where(rows.progress.is_begun, rows.progress.capped, capped)
    first = _first_guess(with_caps_up_to(capped, qp, ranks), y, rows)
    most = jnp.minimum(given.left, _MOST_FACTORIZATIONS)
    start = Search(first, rows.progress._replace(capped=capped), *[jnp.asarray(False)] * 2)
    end, value, d, y, alone, passes, _ = _passes(qp, start, ranks, given.is_eased, most)

    full = y + jnp.where(passes > 1, (1 / EASED - 1) * alone, 0)
    is_capped = jnp.abs(full) >= (1 - LEAK) * cap * to_y
    full = jnp.where(is_capped, jnp.sign(full) * jnp.where(full == 0, 0, cap), full / to_y)
    system, balance, count = end.guess[3:]
    is_cut_short = ~end.is_solved & ~end.is_over & (count >= given.left)
    left_off = end.progress._replace(interior=end.progress.interior._replace(d=0 * d))
    is_dropped = end.progress.is_begun & ~is_cut_short
    progress = when(is_dropped, lambda _: Progress.none(model), left_off)
    overall = largest(balance.unknowns) / _RAISED ** jnp.float64(passes - 1)
    rows = WorkingSet(system, overall, y, progress)
    step = Step(d * model.lengths, full, units * value, rows, jnp.zeros_like(y), count)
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
    even = Balance.even(jnp.where(is_off, balance, rows.balance), qp.model.matrix.shape)
    return Guess(jnp.zeros_like(qp.gradient), y, side, rows.system, even, jnp.int32(0))


def _passes(
    qp: Scaled, start: Search, ranks: jax.Array, is_eased: jax.Array, most: jax.Array
) -> _Pass:
    """Solve the program. In a conflict, go on with proximal steps on the violation alone."""
    hard_caps = jnp.where((ranks > 0) | (qp.limits.cap == jnp.inf), qp.limits.cap, 0)

    def again(last: _Pass) -> _Pass:
        is_first, growth = last.passes == 0, _RAISED ** jnp.float64(last.passes)
        limits = qp.limits._replace(cap=jnp.where(is_first, qp.limits.cap, growth * hard_caps))
        now = qp._replace(gradient=is_first * qp.gradient, value=last.value, limits=limits)
        found = searched(now, *last.search[:2], ranks, most)
        d, y = select(
            is_first | found.is_solved, found.guess[:2], (0 * last.d, growth * last.alone)
        )
        pull, change = qp.model.products(d, 0 * y)
        goes_on = found.is_solved & ~is_eased & (growth * EASED < 1)
        goes_on &= jnp.any((ranks > 0) & (ranks <= found.progress.capped) & (abs(y) >= limits.cap))
        goes_on &= is_first | (largest(pull) > _BALANCED * largest(y))

        def raised(search: Search) -> Search:
            guess = search.guess._replace(
                d=0 * d,
                y=jnp.where(hard_caps > 0, _RAISED * y, 0),
                side=jnp.where(hard_caps > 0, search.guess.side, 0),
                balance=Balance(*(_RAISED * part for part in search.guess.balance)),
            )
            return search._replace(
                guess=guess, progress=Progress.none(qp.model, search.progress.capped)
            )

        return _Pass(
            when(goes_on, raised, found._replace(is_solved=found.is_solved | ~is_first)),
            last.value + change,
            last.d + d,
            *select(is_first, (y, y), (last.y, y / growth)),
            last.passes + 1,
            goes_on,
        )

    d, y = start.guess[:2]
    first = _Pass(start, qp.value, d, y, y, jnp.int32(0), jnp.asarray(True))
    return jax.lax.while_loop(lambda last: last.goes_on, again, first)
