"""A dual active-set method for the quadratic program of one step.

It starts from any multipliers and any working set, so a small change in the problem takes few
pivots. Without caps, it is that of Arnström, Bemporad and Axehill, "A Dual Active-Set Solver for
Embedded Quadratic Programming Using Recursive LDL' Updates", on another factorization.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.loops import when
from tvjax._core.reductions import place_of_largest
from tvjax.program.round_off import LEAK, rounding
from tvjax.solvers.sqp.dense.model import DenseModel
from tvjax.solvers.sqp.dense.working_set import WorkingSet
from tvjax.solvers.sqp.subproblem import Limits, Origin, Step, Subproblem

_PIVOTS = 10
"""For each unknown and row. Cold starts on degenerate linear programs take about two."""
_DEPENDENT = 1e-11
"""A row is a combination of those in the set if it leaves their span by a smaller angle."""
_DRIFT = 8 * float(np.finfo(np.float64).eps)
"""The round-off that a step leaves in a row, for each unit of the longest step on the way."""
_FAR = 1e3
"""After a step of this many lengths on the way, that round-off is worth one more correction."""
_FIRST = 1e100
"""Rows that already have a multiplier enter first, since they were probably right."""


def solve(model: DenseModel, rows: WorkingSet, qp: Subproblem) -> tuple[Step, jax.Array]:
    """The step, and whether it is of use, as it is not if the pivots seem to have no end."""
    gradient, limits, at, y, *_, left = qp
    # A new model has lost the working set. To bring that back is part of its cost.
    returning = jnp.sum(limits.holds(y) & ~rows.members, dtype=jnp.int32)
    value, endless = at.value, _PIVOTS * sum(model.matrix.shape)
    most = jnp.minimum(jnp.minimum(left, endless) + returning, endless)
    # Solving for corrections keeps the step accurate.
    residual = when(y.any(), lambda gradient: gradient + y @ model.matrix, gradient)
    d, y, rows, pivots, _ = _settle(model, rows, limits, value, y, residual, most)
    start = Step(d, y, value + model.matrix @ d, rows, jnp.zeros_like(y), pivots)
    step, solved, longest = when(
        jnp.any(~rows.members & (limits.excess(start.value, y) != 0)),
        lambda first: _enter_rows(model, limits, first[0], at, most),
        (start, jnp.asarray(True), _lengths_gone(start, model)),
    )

    def polish(d: jax.Array) -> jax.Array:
        after = value + model.matrix @ d
        return d + step.rows.by_slot(limits.target(after, step.y) - after) @ step.rows.basis

    d, pivots = when(longest > _FAR, polish, step.d), jnp.maximum(step.pivots - returning, 0)
    return step._replace(d=d, pivots=pivots), solved | (most < endless)


class _Settling(NamedTuple):
    """The minimizer d on a working set, and its multipliers y, which may be outside their spans.

    Attributes:
        row: That whose multiplier is the furthest outside, or -1.
    """

    d: jax.Array
    y: jax.Array
    rows: WorkingSet
    pivots: jax.Array
    row: jax.Array


def _settle(
    model: DenseModel,
    rows: WorkingSet,
    limits: Limits,
    value: jax.Array,
    y: jax.Array,
    residual: jax.Array,
    most: jax.Array,
) -> _Settling:
    """Minimize on the working set, dropping each row whose multiplier leaves its span."""
    shortfall, (low, high) = limits.target(value, y) - value, limits.span(y)
    none = jnp.int32(-1)

    def worst(y: jax.Array) -> jax.Array:
        return place_of_largest(jnp.abs(y - jnp.clip(y, low, high)) * model.row_norms)

    def is_blocked(now: _Settling) -> jax.Array:
        return (now.row >= 0) & (now.pivots < most)

    def drop(old: _Settling) -> _Settling:
        rows, move, shares = old.rows.without(old.row, model.metric)
        held = jnp.clip(old.y, low, high)
        beyond = old.y[old.row] - held[old.row]
        y = jnp.where(rows.members, old.y - beyond * rows.by_row(shares), held)
        return _Settling(old.d + beyond * move, y, rows, old.pivots + 1, worst(y))

    def from_scratch(carry: tuple) -> tuple:
        _, residual, (_, start, rows, pivots, _) = carry
        d = jnp.where(rows.used, rows.by_slot(shortfall), -(rows.basis @ residual)) @ rows.basis

        def with_multipliers(old: _Settling) -> _Settling:
            y = old.y - old.rows.by_row(old.rows.basis @ (residual + d @ model.metric))
            end = jax.lax.while_loop(is_blocked, drop, old._replace(y=y, row=worst(y)))
            return end._replace(y=jnp.clip(end.y, low, high))

        end = when(rows.used.any(), with_multipliers, _Settling(d, start, rows, pivots, none))
        # The way back from far off leaves much round-off.
        again = (end.pivots > pivots) & jnp.any(jnp.abs(d) > _FAR * model.lengths)
        return again, when(again, lambda old: old + (end.y - start) @ model.matrix, residual), end

    start = jnp.asarray(True), residual, _Settling(residual, y, rows, jnp.int32(0), none)
    return jax.lax.while_loop(lambda carry: carry[0], from_scratch, start)[2]


def _enter_rows(
    model: DenseModel, limits: Limits, start: Step, at: Origin, most: jax.Array
) -> tuple[Step, jax.Array, jax.Array]:
    """Move the multiplier of the worst row until that row is met, and repeat.

    Returns:
        The last step, whether all rows are met, and the most lengths that any step went.
    """
    sizes = at.sizes(model)

    def worst(step: Step, longest: jax.Array) -> tuple[jax.Array, ...]:
        longest = jnp.maximum(longest, _lengths_gone(step, model))
        excess = jnp.abs(limits.excess(step.value, step.y))
        allowed = LEAK / 8 * sizes + step.excused + _DRIFT * longest * model.row_lengths
        unmet = ~step.rows.members & (excess > allowed)
        distance = excess / model.row_norms * jnp.where(step.y == 0, 1, _FIRST)
        return place_of_largest(jnp.where(unmet, distance, 0)), longest

    def pivot(carry: tuple) -> tuple:
        step, (row, longest) = carry
        step = _pivot(model, limits, step, row, sizes, at.eps)
        return step, worst(step, longest)

    def unfinished(carry: tuple) -> jax.Array:
        return (carry[1][0] >= 0) & (carry[0].pivots < most)

    first = start, worst(start, jnp.zeros(()))
    step, (row, longest) = jax.lax.while_loop(unfinished, pivot, first)
    return step, row < 0, longest


def _pivot(
    model: DenseModel, limits: Limits, step: Step, row: jax.Array, sizes: jax.Array, eps: float
) -> Step:
    """Move one row's multiplier until the row is met, or some multiplier ends its span."""
    rows, y = step.rows, step.y
    chosen = jnp.arange(len(y), dtype=jnp.int32) == row
    excess = jax.tree.map(lambda part: part[row], limits).excess(step.value[row], y[row])
    sign = jnp.sign(excess)
    coordinates = model.matrix.coordinates(rows.basis, row)
    free = jnp.where(rows.used, 0, coordinates)
    square, direction = free @ free, free @ rows.basis
    slopes = model.matrix @ direction

    # The other multipliers change so as to keep their rows at their limits.
    change = sign * jnp.where(chosen, 1, -rows.by_row(coordinates))
    independent = square > (_DEPENDENT * model.row_norms[row]) ** 2
    if eps > _DEPENDENT:  # Then rounding the matrix is enough to tilt a row out of the span.
        terms = jnp.abs(change) @ (model.matrix_sizes @ jnp.abs(direction))
        independent &= square > rounding(eps) * terms
    span = limits.span(jnp.where(chosen & (y == 0), sign, y))
    room = _room(y, change, *span)
    to_block, to_meet = jnp.min(room), jnp.where(independent, jnp.abs(excess) / square, jnp.inf)

    def is_round_off(_: jax.Array) -> jax.Array:
        """A row that the others fix, and that is unmet only by their round-off, is no conflict."""
        weights = jnp.abs(change) * model.row_lengths
        gives_way = (weights > rounding(eps) * jnp.sum(weights)) & (change * y < 0) & ~chosen
        is_fixed = ~jnp.any(gives_way & (limits.lower < limits.upper))
        return is_fixed & (jnp.abs(excess) <= rounding(eps) * (jnp.abs(change) @ sizes))

    excused = when(~independent, is_round_off, jnp.asarray(False))
    excused |= jnp.minimum(to_meet, to_block) == jnp.inf
    length = jnp.where(excused, 0, jnp.minimum(to_meet, to_block))
    stride = jnp.where(independent, -sign * length, 0)

    enters = ~excused & (to_meet <= to_block)
    leaves = ~excused & ~enters & (room[row] > to_block)
    rows = jax.lax.switch(
        enters + 2 * leaves.astype(jnp.int32),
        [
            lambda: rows,
            lambda: rows.adding(row, coordinates, direction),
            lambda: rows.without(jax.lax.argmin(room, 0, jnp.int32), model.metric)[0],
        ],
    )
    d, value = step.d + stride * direction, step.value + stride * slopes
    excuses = jnp.where(chosen & excused, 2 * jnp.abs(excess), step.excused)
    y = _moved(y, length, change, *span)
    return Step(d, y, value, rows, excuses, step.pivots + 1)


def _lengths_gone(step: Step, model: DenseModel) -> jax.Array:
    return jnp.max(jnp.abs(step.d) / model.lengths)


def _room(y: jax.Array, change: jax.Array, low: jax.Array, high: jax.Array) -> jax.Array:
    """How many times `change` each multiplier can move within its span."""
    return jnp.where(change == 0, jnp.inf, (jnp.where(change > 0, high, low) - y) / change)


def _moved(
    y: jax.Array, length: jax.Array, change: jax.Array, low: jax.Array, high: jax.Array
) -> jax.Array:
    """`y + length * change`, with those that have no more room exactly at the end of their span."""
    ended = _room(y, change, low, high) <= length
    return jnp.where(
        ended, jnp.where(change > 0, high, low), jnp.clip(y + length * change, low, high)
    )
