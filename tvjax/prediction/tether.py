"""Holding x back along flat directions that turn.

A search corrects a prediction only where f is curved. If a flat direction turns, a prediction that
keeps its speed slides out along it ever faster, as a bead does on a spinning rod. Damping the speed
only slows that. To stop it takes a spring, which costs accuracy.

So when x has gathered speed, one prediction is tugged back a little. If the search undoes the tug,
the speed is the minimizer's own. If it twice does not, x is held by a spring for a spell.
"""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp

from tvjax._core.module import Module
from tvjax._core.points import divide
from tvjax._core.reductions import norms, sums
from tvjax._core.types import Boolean
from tvjax.prediction.extrapolation import Extrapolator

_SETTLED = 10
"""After this many predictions, the moves are no longer those of the way in, or after a jump."""
_FASTER = 3
"""A move this many times the usual length is put to the test."""
_TUG = 4
"""A tug is this many times the last error, so that the next error does not hide its fate."""
_KEPT = 0.6
"""If more than this share of a tug is left after a search, x has come mostly by flat directions."""
_FIRMNESS, _FIRMEST = 1.5, 0.4
"""x flies out at about its speed over its distance. The spring's rate is more, up to a cap."""
_SPELL = 50
"""x is let go after this many time constants of the spring, in case f has changed its nature."""
_SLOWEST = 1e-3
"""A round counts as at least this share of one, so that a spell ends even if x is at rest."""
_BREAKING = 5
"""It is let go at once if this many searches in a row fall short, since it may hold them back."""
_STALE = 1 / 2
"""In this many time constants, flat directions turn so far that old pairs push x along them."""


class Tether(Module):
    """What keeps the predictions from running away.

    Attributes:
        post: The point towards which x is pulled.
        usual: The last move that was found to be real, or that was made on the spring.
        tug: What is added to the next prediction as a test, or 0.
        rate: That of the spring, which is critically damped, or 0 if x is free.
        spent: The time constants of the last spell. If there was one, the next needs no tug.
        warned: Whether the last tug was not undone. x may have merely wandered, so it takes two.
        calm: The moves in a row that were well predicted and found, up to `_SETTLED`.
        strain: The searches in a row that fell short, up to `_BREAKING`.
    """

    post: jax.Array
    usual: jax.Array
    tug: jax.Array
    rate: jax.Array
    spent: jax.Array
    warned: jax.Array
    calm: jax.Array
    strain: jax.Array

    @classmethod
    def start(cls, x: jax.Array) -> Self:
        zeros, zero = jnp.zeros_like(x), jnp.zeros((), x.dtype)
        return cls(x, zeros, zeros, zero, zero, jnp.asarray(False), jnp.int32(0), jnp.int32(0))

    @property
    def holds(self) -> jax.Array:
        return self.rate > 0

    @property
    def outdates_pairs(self) -> jax.Array:
        return self.spent % _STALE < _share(self.rate)

    def after(
        self, path: Extrapolator, x: jax.Array, missed: jax.Array, near: Boolean, scale: jax.Array
    ) -> Self:
        """Take in the last move of `path`, which led to x and was off its rule by `missed`.

        A search that did not get `near` the minimizer cannot undo a pull, flat or not.
        """
        move, away = path.differences[0], x - self.post
        vectors = move, self.usual, away, missed, self.tug
        pace, usual, distance, error, tugged = norms(*(vector / scale for vector in vectors))
        (kept,) = sums(divide(missed / scale, tugged) * divide(self.tug / scale, tugged))
        calm = jnp.where(near & (_TUG * error < pace), jnp.minimum(self.calm + 1, _SETTLED), 0)
        strain = jnp.where(near, 0, jnp.minimum(self.strain + 1, _BREAKING))
        spent = jnp.where(strain < _BREAKING, self.spent, 0)

        is_new, was_held = path.predictions < _SETTLED, spent > 0
        is_free = ~is_new & ~self.holds & (tugged == 0)
        is_fast = is_free & (path.weights[0] > 1 / 2) & (pace > _FASTER * usual)
        is_flat = near & (kept > _KEPT)
        begins = (is_flat & self.warned) | (is_fast & was_held)
        is_tested = is_fast & ~begins & (calm == _SETTLED)

        fitting = jnp.minimum(_FIRMNESS * divide(pace, distance), _FIRMEST)
        followed = (was_held & (spent < _SPELL)) * self.rate * (1 + (fitting - self.rate) / 2)
        rate = jnp.where(begins, fitting, followed)
        return type(self)(
            post=jnp.where(is_new & ~was_held, x, self.post),
            usual=jnp.where(is_free, self.usual, move),
            tug=jnp.where(is_tested, -_TUG * divide(error, distance) * away, 0),
            rate=rate,
            spent=jnp.where(begins, 0, spent) + _share(rate),
            warned=jnp.where(tugged > 0, is_flat, self.warned),
            calm=calm,
            strain=strain,
        )

    def pull(self, path: Extrapolator, x: jax.Array) -> jax.Array:
        """What to add to the next change of `path`, which has reached x."""
        spring = self.rate * (2 * path.differences[0] + self.rate * (x - self.post))
        return self.tug - jnp.maximum(path.weights[0], 0) * spring

    def shifted(self, x: jax.Array, to: jax.Array, moved: Callable[[jax.Array], jax.Array]) -> Self:
        """The tether in coordinates that take x `to` a new point, and have its offsets `moved`."""
        post = to + moved(self.post - x)
        return self.replace(post=post, usual=moved(self.usual), tug=moved(self.tug))


def _share(rate: jax.Array) -> jax.Array:
    """How much of a time constant a round at this rate takes."""
    return jnp.where(rate > 0, jnp.maximum(rate, _SLOWEST), 0)
