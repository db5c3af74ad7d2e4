"""Searching a root of f, where f is a power of a quadratic.

The curvature of `|Ax - b|^4` vanishes at its minimum, so a quasi-Newton model is always out of date
there. Its square root is a parabola with the same minimizers, on any set. The values and slopes at
two points show which root is one, as in "N-step conjugate gradient minimization scheme for
nonquadratic functions".
"""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.module import Module
from tvjax._core.points import divide
from tvjax._core.reductions import sums
from tvjax.solvers.quasi_newton.secant import Evaluation

_DEGREES = np.arange(2, 9, dtype=np.int32)
_FALL = 0.7
"""F must fall to this share of itself between the points, or every root looks like a parabola."""
_CLEARER = 100
"""A higher degree is taken only if it fits this many times better, which is seldom chance."""
_VOTES = 3
"""And only if it does so in this many rounds in a row, of those in which F fell so far."""


class Degree(Module):
    """The power of a norm that f is taken to be. The search works on `f ** (2 / current)`.

    Attributes:
        current: 2 for any f that is not plainly a higher power.
        rival: The degree that the last round spoke for.
        votes: The rounds in a row that did.
    """

    current: jax.Array
    rival: jax.Array
    votes: jax.Array

    @classmethod
    def start(cls) -> Self:
        return cls(jnp.int32(2), jnp.int32(2), jnp.int32(0))

    def lowered(self, at: Evaluation) -> Evaluation:
        """The value and gradient of the root, from those of f."""
        value = self.root(at.value)
        slope = divide(2 * value, self.current * at.value, 1)
        return at.replace(
            value=value, gradient=jnp.where(self.current == 2, 1, slope) * at.gradient
        )

    def root(self, value: jax.Array) -> jax.Array:
        return _power(value, 2 / self.current.astype(value.dtype))

    def raised(self, root: jax.Array) -> jax.Array:
        return _power(root, self.current.astype(root.dtype) / 2)

    def after(self, first: Evaluation, best: Evaluation) -> Self:
        """Take in two points of a round, which are `lowered` ones."""
        move, share = best.x - first.x, divide(best.value, first.value)
        start, end = sums(first.gradient * move, best.gradient * move)
        # A parabola rises by the mean of its slopes. Here each root is 1 at the first point.
        powers = self.current.astype(move.dtype) / _DEGREES.astype(move.dtype)
        shares = share**powers
        rises = powers * (start / first.value + shares * divide(end, best.value)) / 2
        misfits = jnp.abs(rises / (shares - 1) - 1)
        own, best_fit = misfits[self.current - 2], jax.lax.argmin(misfits, 0, jnp.int32)
        verdict = jnp.where(misfits[0] < own, 2, self.current)
        verdict = jnp.where(_CLEARER * jnp.min(misfits) < own, 2 + best_fit, verdict)

        counts = (share > 0) & (share < _FALL)
        rival = jnp.where(counts, verdict, self.rival)
        votes = jnp.minimum(jnp.where(rival == self.rival, self.votes, 0) + counts, _VOTES)
        # No power of a norm is negative.
        rival, votes = (jnp.where(best.value < 0, *pair) for pair in ((2, rival), (_VOTES, votes)))
        return type(self)(jnp.where(votes == _VOTES, rival, self.current), rival, votes)


def _power(value: jax.Array, exponent: jax.Array) -> jax.Array:
    """It keeps the order of any values, and changes no bit if the exponent is 1."""
    return jnp.where(exponent == 1, value, jnp.sign(value) * jnp.abs(value) ** exponent)
