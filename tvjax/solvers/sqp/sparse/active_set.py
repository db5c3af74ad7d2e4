"""Solve a quadratic program on a guess of its active rows, and change all wrong rows at once.

This is the method of Hintermüller, Ito and Kunisch, "The Primal-Dual Active Set Strategy as a
Semismooth Newton Method". From a good guess it takes few factorizations, and from a poor one it may
cycle. Each turn also refines the last, which undoes the regularization and the round-off.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from tvjax._core.loops import when
from tvjax._core.points import divide
from tvjax.linalg.ldl import Factor
from tvjax.program.round_off import LEAK, rounding
from tvjax.solvers.sqp.sparse.model import DUAL, SparseModel
from tvjax.solvers.sqp.subproblem import Limits

_MOST_TURNS = 40
_STALLED = 0.8
"""Refinement ends when it leaves more than this share of the error."""
_ACCURATE = 1e-9
"""An error that stalls above this shows that the guess is wrong."""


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

    def sizes(self, d: jax.Array, y: jax.Array, force: jax.Array) -> tuple[jax.Array, jax.Array]:
        """What errors in the rows and in the gradient are compared with."""
        return jnp.maximum(self.size, largest(d)), largest(self.gradient, y, force)


class Guess(NamedTuple):
    """A step, multipliers, and the rows that are held at a limit.

    Attributes:
        side: For a row that is held, 1 at its upper limit and -1 at its lower. Otherwise 0.
        factorizations: Those of the program so far.
    """

    d: jax.Array
    y: jax.Array
    side: jax.Array
    factor: Factor
    factorizations: jax.Array


class _Turn(NamedTuple):
    """A guess with its errors, and the side that each row should have.

    Attributes:
        error: The worst that refinement can mend, relative to its size.
        is_new: Whether the weights may differ from the factor's.
    """

    guess: Guess
    residual: jax.Array
    value: jax.Array
    side: jax.Array
    error: jax.Array
    goes_on: jax.Array
    is_met: jax.Array
    turns: jax.Array


def settled(
    qp: Scaled, guess: Guess, most: jax.Array, changes_rows: bool = True
) -> tuple[Guess, jax.Array]:
    """The last guess before `most` factorizations are passed, and whether it solves the program."""
    model, limits = qp.model, qp.limits

    def judged(guess: Guess, last_error: jax.Array, turns: jax.Array) -> _Turn:
        force, change = model.products(guess.d, guess.y)
        value, residual, is_held = qp.value + change, qp.gradient + force, guess.side != 0
        of_rows, of_forces = qp.sizes(guess.d, guess.y, force)
        missed = divide(largest(_missed(limits, value, guess.side)), of_rows)
        unbalanced = divide(largest(residual), of_forces)
        error = jnp.maximum(missed, unbalanced)
        noise = jnp.clip(error, LEAK / 8, _ACCURATE)

        inside = jnp.clip(guess.y, *limits.span(guess.y, guess.side))
        excess = limits.excess(value, guess.y)
        entering = jnp.sign(jnp.where(guess.y == 0, excess, guess.y))
        side = jnp.where(
            is_held,
            jnp.where(jnp.abs(guess.y - inside) > noise * of_forces, 0, guess.side),
            jnp.where(jnp.abs(excess) > noise * of_rows, entering, 0),
        )
        side = jnp.where(changes_rows & (turns > 0), side, guess.side)
        moves = jnp.any(side != guess.side)
        gains = (error > LEAK / 16) & (error < _STALLED * last_error)
        goes_on = jnp.where(moves, guess.factorizations < most, gains | (turns == 0))
        is_met = ~moves & (error <= _ACCURATE + rounding(qp.eps))
        goes_on &= turns < _MOST_TURNS
        error = jnp.where(moves | (turns == 0), jnp.inf, error)
        return _Turn(guess, residual, value, side, error, goes_on, is_met, turns)

    def turn(last: _Turn) -> _Turn:
        (d, y, old, factor, count), side = last.guess, last.side
        weights = jnp.where(side != 0, 1 / DUAL, 0.0)
        is_new = last.error == jnp.inf
        factor = when(is_new, lambda factor: model.factor(factor, weights), factor)
        freed = jnp.where(old != side, jnp.clip(y, *limits.span(y, old + side)), y)
        offset = jnp.where(side != 0, _missed(limits, last.value, side) / DUAL, freed - y)
        move, change, _ = model.solve(factor, weights, last.residual, offset)
        guess = Guess(
            d + move, jnp.where(side != 0, y + change, freed), side, factor, count + is_new
        )
        return judged(guess, last.error, last.turns + 1)

    first = judged(guess, jnp.asarray(jnp.inf), jnp.int32(0))
    end = jax.lax.while_loop(lambda last: last.goes_on, turn, first)
    y, side = end.guess.y, end.guess.side
    return end.guess._replace(
        y=jnp.where(side != 0, jnp.clip(y, *limits.span(y, side)), y)
    ), end.is_met


def largest(*vectors: jax.Array) -> jax.Array:
    return jnp.max(jnp.stack([jnp.max(jnp.abs(vector), initial=0) for vector in vectors]))


def _missed(limits: Limits, value: jax.Array, side: jax.Array) -> jax.Array:
    return jnp.where(side == 0, 0, value - jnp.where(side > 0, limits.upper, limits.lower))
