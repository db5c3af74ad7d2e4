"""The next change of a sequence of vectors, by Newton's backward difference formula.

The formula adds up the last change and its differences. It is cut off where that leaves the least
error, and its last term is weighted by that difference's correlation from one round to the next,
as in an ARIMA(1, d, 0) model. So a point on a smooth path is predicted to fifth order, and one on a
random walk stays where it is.
"""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.module import Module, static
from tvjax._core.points import divide, epsilon
from tvjax._core.reductions import matmul, norms
from tvjax._core.types import Integer

TERMS = 4
_ORDERS = np.arange(TERMS, dtype=np.int32)


class Extrapolator(Module):
    """The recent changes of a sequence.

    Attributes:
        differences: The last change and its backward differences.
        weights: Those on them that give the next change.
        correlations: The mean of each one's correlation with its value a round before.
        usual: The size that each has lately reached, and the next difference too.
        miss: The mean squared error of the predictions, relative to the change. It is 1 at first.
        age: The changes so far that were not 0, until the means are full.
        window: About how many rounds those means cover.
        jump: A term of more than this many times its usual size may span a jump or a kink.
    """

    differences: jax.Array
    weights: jax.Array
    correlations: jax.Array
    usual: jax.Array
    miss: jax.Array
    age: jax.Array
    window: int = static(default=30)
    jump: float = static(default=2.0)

    @classmethod
    def start(cls, like: jax.Array) -> Self:
        zeros, differences = jnp.zeros(TERMS, like.dtype), jnp.zeros((TERMS, like.size), like.dtype)
        usual, miss = jnp.zeros(TERMS + 1, like.dtype), jnp.ones((), like.dtype)
        return cls(differences, zeros, zeros, usual, miss, jnp.int32(0))

    @property
    def next_change(self) -> jax.Array:
        return matmul(self.weights, self.differences)

    @jax.jit  # A round has two sequences, and this traces them once.
    def after(self, change: jax.Array, scale: jax.Array, most: Integer = TERMS) -> Self:
        """Take in a change, and predict the next from at `most` so many terms.

        Entries are compared in units of `scale`.
        """
        table, expected = differenced(self.differences, change), self.next_change
        vectors = *table, *self.differences, expected, change - expected
        *lengths, planned, missed = norms(*(vector / scale for vector in vectors))
        sizes, before = jnp.stack(lengths[: TERMS + 1]), jnp.stack(lengths[TERMS + 1 :])
        # The first change is only the way in, and each further term takes a round longer to clear.
        # A rest says nothing of how the sequence moves.
        counts = (self.age - _ORDERS - 1) * (sizes[:-1] + before > 0)
        correlations = self._mean(self.correlations, _correlations(sizes, before), counts)
        weights = _weights(correlations, counts, most) * self._are_sound(sizes, before)
        usual = jnp.clip(sizes, self.usual / self.jump**0.5, self.usual * self.jump)
        share = divide(missed, jnp.maximum(sizes[0], planned)) ** 2
        return self.replace(
            differences=table[:-1],
            weights=jnp.where(self.age > TERMS, weights, 0),
            correlations=correlations,
            usual=jnp.where(self.usual > 0, usual, sizes),
            miss=self._mean(self.miss, share, (self.age - TERMS - 1) * (missed > 0)),
            age=jnp.minimum(self.age + (sizes[0] > 0), self.window + TERMS + 1),
        )

    def _are_sound(self, sizes: jax.Array, before: jax.Array) -> jax.Array:
        """A term that has leapt is left out with all after it, until it has become predictable."""
        now = sizes[:-1]
        # A kink shows in two changes, whose differences may agree by chance.
        surprise = jnp.append(sizes[1], jnp.maximum(sizes[2:], jnp.append(before[2:], now[-1])))
        is_usual = now <= self.jump * (self.usual[:-1] + self.usual[1:])
        return jnp.cumprod((is_usual | (self.jump * surprise < now)).astype(now.dtype))

    def _mean(self, old: jax.Array, new: jax.Array, count: jax.Array) -> jax.Array:
        """With the `count`-th sample, or unchanged before the first."""
        return old + divide(new - old, jnp.clip(count, 0, self.window).astype(old.dtype))


def differenced(differences: jax.Array, change: jax.Array) -> jax.Array:
    """A new change and its backward differences, from those of the last, with one more row."""
    rows = [change]
    for old in differences:
        rows.append(rows[-1] - old)
    return jnp.stack(rows)


def _correlations(sizes: jax.Array, before: jax.Array) -> jax.Array:
    """Burg's `2 u'v / (u'u + v'v)` of each difference u and its last value v, from the lengths."""
    unit = jnp.maximum(sizes[:-1], before)
    u, v, apart = (divide(length, unit) ** 2 for length in (sizes[:-1], before, sizes[1:]))
    return 1 - divide(apart, u + v, 1)


def _weights(correlations: jax.Array, counts: jax.Array, most: Integer) -> jax.Array:
    """Those that leave the least error, if each correlation rests on so many rounds."""
    # Each difference's mean square is `2 (1 - correlation)` times that of the one before.
    squares = jnp.cumprod(jnp.append(1, 2 * (1 - correlations[:-1])))
    unexplained = jnp.maximum(1 - correlations**2, epsilon(correlations))
    errors = jnp.where(most > _ORDERS, squares * unexplained, jnp.inf)
    last = jax.lax.argmin(errors, 0, jnp.int32)
    # A correlation counts only as far as it exceeds what chance would give.
    chance = unexplained / jnp.maximum(counts, 1).astype(errors.dtype)
    shrunk = correlations * jnp.maximum(1 - divide(chance, correlations**2), 0)
    return jnp.where(last > _ORDERS, 1, jnp.where(last == _ORDERS, shrunk, 0))
