"""Solve a quadratic program on a guess of its active rows, and change all wrong rows at once.

This is the method of Hintermüller, Ito and Kunisch, "The Primal-Dual Active Set Strategy as a
Semismooth Newton Method". From a good guess it takes few factorizations, and from a poor one it may
cycle. A guess with too many rows or too few has no solution, and then one row changes, by the ratio
test of the simplex method. Each turn also refines the last, which undoes the regularization,
and takes a Newton step for any cones.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from tvjax._core.loops import when
from tvjax._core.points import divide, select
from tvjax.program.round_off import LEAK, rounding
from tvjax.solvers.sqp.sparse.faces import Aim
from tvjax.solvers.sqp.sparse.model import SparseModel, System
from tvjax.solvers.sqp.sparse.weights import Balance
from tvjax.solvers.sqp.subproblem import Limits

_MOST_TURNS = 60
_MOST_EFFORT, _CHANGE, _LOST = 32, 4, 12
"""A pivot counts 1, and a change of many rows more, since it remakes more of the factor.

A turn that leaves the cones without a correct digit counts most, as it seldom leads anywhere.
"""
_STALLED = 0.8
"""Refinement ends when it leaves more than this share of the error."""
_ACCURATE = 1e-9
"""An error that stalls above this shows that the guess is wrong."""
_EXACT = LEAK / 16
_RUNAWAY = 1e3
"""A step of this many times the error that it mends may be held by the regularization alone."""


class Scaled(NamedTuple):
    """A quadratic program in the model's units.

    Attributes:
        value: The rows' values before the step.
        size: The largest entry of the point, or of the way to a row that it violates.
        eps: The precision of the data.
    """

    model: SparseModel
    gradient: jax.Array
    value: jax.Array
    limits: Limits
    size: jax.Array
    eps: float

    def sizes(self, d: jax.Array, *forces: jax.Array) -> tuple[jax.Array, jax.Array]:
        """What errors in the rows and in the gradient are compared with."""
        return jnp.maximum(self.size, largest(d)), largest(self.gradient, *forces)


class Guess(NamedTuple):
    """A step, multipliers, and the rows that are held at a limit.

    Attributes:
        side: For a row that is held, 1 at its upper limit and -1 at its lower. Otherwise 0,
            as it is in a cone.
        factorizations: Those of the program so far.
    """

    d: jax.Array
    y: jax.Array
    side: jax.Array
    system: System
    balance: Balance
    factorizations: jax.Array


class _Turn(NamedTuple):
    """A guess with its errors.

    Attributes:
        side: That which each row is to have next.
        error: The worst that refinement can mend, relative to its size. It is infinite if the next
            turn has other rows.
        aim: That of the cones, if there are any.
        is_stale: Whether the next turn needs a new factor for them.
        is_stalled: Whether refinement has just ceased to mend an error that is above round-off.
    """

    guess: Guess
    residual: jax.Array
    value: jax.Array
    side: jax.Array
    error: jax.Array
    goes_on: jax.Array
    is_met: jax.Array
    effort: jax.Array
    turns: jax.Array
    aim: Aim | None
    is_stale: jax.Array
    is_stalled: jax.Array


def settled(qp: Scaled, guess: Guess, most: jax.Array) -> tuple[Guess, jax.Array]:
    """The last guess within `most` factorizations, and whether it solves the program."""
    model, limits, firmness = qp.model, qp.limits, guess.balance.firmest
    is_cold, cones = ~guess.y.any(), limits.cones
    is_plain = ~cones.has(len(guess.y))

    def evaluated(last: _Turn, guess: Guess) -> tuple[_Turn, jax.Array]:
        force, change = model.products(guess.d, guess.y)
        now = last._replace(guess=guess, residual=qp.gradient + force, value=qp.value + change)
        if cones:
            aim = Aim.of(limits, guess.y, now.value, guess.balance)
            now = now._replace(aim=aim, is_stale=aim.has_left(guess.system.weights, cones))
        return now, force

    def judged(now: _Turn, force: jax.Array) -> _Turn:
        d, y, held = now.guess[:3]
        of_rows, of_forces = qp.sizes(d, y, force)
        missed = divide(largest(_missed(limits, now.value, held)), of_rows)
        unbalanced = divide(largest(now.residual), of_forces)
        error = jnp.maximum(missed, unbalanced)
        if now.aim:
            off_face = largest((now.aim.y - y) / guess.balance.rows)
            error = jnp.maximum(error, divide(off_face, of_rows))
        noise = jnp.clip(error, LEAK / 8, _ACCURATE)
        stays = jnp.abs(y - jnp.clip(y, *limits.span(held))) <= noise * of_forces
        excess = limits.excess(now.value, y)
        entering = jnp.sign(jnp.where(y == 0, excess, y)) * (jnp.abs(excess) > noise * of_rows)
        side = jnp.where(held != 0, held * stays, is_plain * entering)
        moves = jnp.any(side != held)
        turns = now.is_stale & (error > _ACCURATE)
        cancelled = LEAK * divide(model.stiffest * largest(d), of_forces)
        gains = error < _STALLED * now.error
        is_stalled = ~(moves | gains | now.is_stalled) & (error > rounding(qp.eps) + cancelled)
        is_stalled &= not cones  # The ratio test would step through them.
        return now._replace(
            # Along a flat direction, round-off in the gradient would drive a long step.
            residual=jnp.where(unbalanced > _EXACT, now.residual, 0),
            side=side,
            error=jnp.where(moves, jnp.inf, error),
            goes_on=moves | turns | is_stalled | ((error > _EXACT) & gains),
            is_stalled=is_stalled,
            is_met=~moves & (error <= _ACCURATE + rounding(qp.eps) + cancelled),
            effort=now.effort + jnp.where(error > 1, _LOST, jnp.maximum(_CHANGE * moves, turns)),
        )

    def turn(last: _Turn) -> _Turn:
        (d, y, old, before, balance, count), side, aim = last.guess, last.side, last.aim
        is_new = last.error == jnp.inf

        def refactored(system: System) -> System:
            weights = select(last.is_stale, aim.weights, system.weights) if aim else system.weights
            weights = weights.beside(cones, jnp.where(side != 0, firmness, 0))
            return model.factored(system.factor, weights, balance.unknowns)

        system = when(is_new | last.is_stale, refactored, before)
        freed = jnp.where(old != side, jnp.clip(y, *limits.span(old + side)), y)
        offset = jnp.where(side != 0, _missed(limits, last.value, side) * firmness, freed - y)
        if aim:
            offset = cones.merged(offset, *aim.offset(y, system.weights, cones))
        move, change, _ = model.solve(system, last.residual, offset)
        change = jnp.where((side != 0) | ~is_plain, y + change - freed, 0)
        count += jnp.any(system.factor.diagonal != before.factor.diagonal)
        here = Guess(d, freed, side, system, balance, count)

        missed = _missed(limits, last.value, side) + ((aim.y - y) / balance.rows if aim else 0)
        unbalanced = last.residual / balance.unknowns, (freed - y) / balance.rows
        reach = _RUNAWAY * largest(missed, *unbalanced)
        runs = largest(move) > reach, largest(change / balance.rows) > reach
        is_pivot = (runs[0] | runs[1]) & (is_new | last.is_stalled)

        def shortened(_: tuple) -> tuple[jax.Array, jax.Array]:
            # A stalled turn is one of many alike, which would go on until a row changes.
            far = _RUNAWAY / jnp.maximum(*map(divide, map(largest, (move, change)), qp.sizes(d, y)))
            most = jnp.where(last.is_stalled, far, 1)
            return _ratio_test(qp, here, last.value, move, change, *runs, most)

        share, after = when(is_pivot, shortened, (jnp.ones(()), side))
        new, force = evaluated(last, here._replace(d=d + share * move, y=freed + share * change))
        new = jax.lax.cond(
            jnp.any(after != side),
            lambda: new._replace(
                side=after,
                error=jnp.asarray(jnp.inf),
                goes_on=~is_cold,
                is_met=jnp.asarray(False),
                is_stalled=jnp.asarray(False),
                effort=new.effort + 1,
            ),
            lambda: judged(new, force),
        )
        is_spent = (new.effort > _MOST_EFFORT) | (new.guess.factorizations >= most)
        is_spent &= (new.error == jnp.inf) | new.is_stale
        goes_on = new.goes_on & ~is_spent & (new.turns < _MOST_TURNS)
        return new._replace(goes_on=goes_on, turns=new.turns + 1)

    yes, zero = jnp.asarray(True), jnp.int32(0)
    figures = jnp.asarray(jnp.inf), yes, ~yes, zero, zero
    blank = _Turn(guess, guess.d, guess.y, guess.side, *figures, None, ~yes, ~yes)
    end = jax.lax.while_loop(lambda last: last.goes_on, turn, evaluated(blank, guess)[0])
    y, side = end.guess.y, end.guess.side
    y = jnp.where(side != 0, jnp.clip(y, *limits.span(side)), end.aim.y if end.aim else y)
    return end.guess._replace(y=y), end.is_met


def largest(*vectors: jax.Array) -> jax.Array:
    return jnp.max(jnp.stack([jnp.max(jnp.abs(vector), initial=0) for vector in vectors]))


def _ratio_test(
    qp: Scaled,
    at: Guess,
    value: jax.Array,
    move: jax.Array,
    change: jax.Array,
    is_loose: jax.Array,
    is_tight: jax.Array,
    most: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """The share of a step up to the first row that must change, and the sides after it.

    If the guess `is_loose`, that is a row which reaches a limit. If it `is_tight`, it is one whose
    multiplier reaches the end of its span. If none does below `most`, the share is 1.
    """
    (lower, upper, cap, cones), is_held = qp.limits, at.side != 0
    slope = qp.model.products(move, 0 * change)[1]
    towards = jnp.where(at.y == 0, jnp.sign(slope), jnp.sign(at.y))
    to_limit = (jnp.where(towards > 0, upper, lower) - value) / slope
    meets = is_loose & ~is_held & (cap > 0) & (at.y * slope <= 0) & ~cones.has(len(cap))
    meets &= jnp.abs(slope) > _ACCURATE * largest(move)
    low, high = qp.limits.span(at.side)
    to_end = (jnp.where(change > 0, high, low) - at.y) / change
    ends = is_tight & is_held & (jnp.abs(change) > _ACCURATE * largest(change))
    shares = jnp.maximum(jnp.where(meets, to_limit, jnp.where(ends, to_end, jnp.inf)), 0)
    share = jnp.min(shares)
    changes = (shares <= share) & (share < most)
    after = jnp.where(changes, jnp.where(is_held, 0, towards), at.side)
    return jnp.where(share < most, share, 1), after


def _missed(limits: Limits, value: jax.Array, side: jax.Array) -> jax.Array:
    return jnp.where(side == 0, 0, value - jnp.where(side > 0, limits.upper, limits.lower))
