"""Second-order cones among a program's rows.

`norm(v) <= t` takes a row for each entry of v, its *tail*, and a row for `0 <= t`, its *head*. The
tail has no limits of its own: its norm is added to the head's value. The multipliers lie in a cone
too, `norm(y_tail) <= y_head <= price`, and the head's is that of the limit as a whole.
"""

import dataclasses
import functools
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.points import divide, sqrt
from tvjax._core.types import Numeric
from tvjax.linalg.sparse import put, sums_at, take


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Cones:
    """Which rows form cones. It is false if none do, and then its methods change nothing.

    Attributes:
        blocks: For each limit, its first row, its number of cones, and the length of a tail. All of
            its tails come before its heads.
    """

    blocks: tuple[tuple[int, int, int], ...] = ()

    def __bool__(self) -> bool:
        return bool(self.blocks)

    def followed_by(self, others: "Cones", start: int) -> "Cones":
        """With others, whose rows are counted from `start`."""
        return Cones(self.blocks + tuple((start + first, n, k) for first, n, k in others.blocks))

    @functools.cached_property
    def tails(self) -> np.ndarray:
        return _joined([first + np.arange(count * length) for first, count, length in self.blocks])

    @functools.cached_property
    def heads(self) -> np.ndarray:
        return _joined([first + n * length + np.arange(n) for first, n, length in self.blocks])

    @functools.cached_property
    def owners(self) -> np.ndarray:
        """The cone of each of the `tails`."""
        lengths = _joined([np.full(count, length) for _, count, length in self.blocks])
        return np.repeat(np.arange(len(lengths)), lengths)

    def has(self, count: int) -> np.ndarray:
        """For each of so many rows, whether it is in a cone."""
        return np.isin(np.arange(count), np.append(self.tails, self.heads))

    def split(self, of_rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The tails' entries, and the heads'."""
        return take(of_rows, self.tails), take(of_rows, self.heads)

    def merged(self, of_rows: jax.Array, tail: Numeric, head: Numeric) -> jax.Array:
        """The inverse of `split`. Other rows keep their entries."""
        return put(put(of_rows, self.tails, tail), self.heads, head) if self else of_rows

    def dot(self, one: jax.Array, other: jax.Array) -> jax.Array:
        """For each cone, the inner product of two tails."""
        return sums_at(self.owners, one * other, len(self.heads))

    def norm(self, tail: jax.Array) -> jax.Array:
        return sqrt(self.dot(tail, tail))

    def each(self, of_cones: jax.Array) -> jax.Array:
        """A cone's entry, for each row of its tail."""
        return take(of_cones, self.owners)

    def levels(self, value: jax.Array) -> jax.Array:
        """The values to which the rows' limits apply."""
        if not self:
            return value
        tail, head = self.split(value)
        return put(value, self.heads, head + self.norm(tail))

    def pooled(self, sizes: jax.Array) -> jax.Array:
        """The rows of a cone have one unit, so each gets the norm of all their sizes."""
        if not self:
            return sizes
        tail, head = self.split(sizes)
        whole = sqrt(self.dot(tail, tail) + head * head)
        return self.merged(sizes, self.each(whole), whole)

    def admissible(
        self, y: jax.Array, lower: jax.Array, upper: jax.Array, cap: jax.Array
    ) -> jax.Array:
        """The nearest multipliers that are within the caps, and 0 towards an infinite limit."""
        most = jnp.where(upper < jnp.inf, cap, 0)
        clipped = jnp.clip(y, jnp.where(lower > -jnp.inf, -cap, 0), most)
        return Face.nearest(self, y, most).among(clipped) if self else clipped

    def face(
        self, y: jax.Array, value: jax.Array, upper: jax.Array, cap: jax.Array, penalty: Numeric
    ) -> "Face":
        """That after a step of the multipliers y, by `penalty` times the rows' excess."""
        stepped = y + penalty * self.excess(value, upper)
        return Face.nearest(self, stepped, jnp.where(upper < jnp.inf, cap, 0))

    def excess(self, value: jax.Array, upper: jax.Array) -> jax.Array:
        """The rows of the cones, measured from their tips."""
        return value - jnp.where(upper < jnp.inf, upper, 0)


class Face(NamedTuple):
    """The nearest admissible multipliers to some point, and how they move with it.

    A cone is idle, without multipliers. Or it *slides*: it is then one smooth row, `norm(v) - t`.
    Or it *sticks* at v = 0, where its tail is held as equalities are.

    Attributes:
        tail: The tails' multipliers.
        head: The heads'.
        direction: The unit vector along the tail of a cone that slides, and otherwise 0.
        bend: The curvature of such a cone across that direction, over the penalty.
        sticks: Whether each cone does.
        holds: Whether its head's multiplier is strictly between 0 and its cap.
    """

    cones: Cones
    tail: jax.Array
    head: jax.Array
    direction: jax.Array
    bend: jax.Array
    sticks: jax.Array
    holds: jax.Array

    @classmethod
    def nearest(cls, cones: Cones, y: jax.Array, caps: jax.Array) -> Self:
        """Both arguments have an entry for every row."""
        (tail, head), cap = cones.split(y), take(caps, cones.heads)
        length = cones.norm(tail)
        head = jnp.clip(jnp.maximum(head, (length + head) / 2), 0, cap)
        slides, sticks = (head > 0) & (length > head), (head > 0) & (length <= head)
        direction = tail * cones.each(jnp.where(slides, divide(1, length), 0))
        tail = jnp.where(cones.each(sticks), tail, cones.each(head) * direction)
        bend = jnp.where(slides, divide(head, length - head), 0)
        return cls(cones, tail, head, direction, bend, sticks, (head > 0) & (head < cap))

    def among(self, y: jax.Array) -> jax.Array:
        """These multipliers, with those of y for the other rows."""
        return self.cones.merged(y, self.tail, self.head)

    def across(self, tail: jax.Array) -> jax.Array:
        """The part of a tail that is across the `direction`, times the `bend`."""
        cones, direction = self.cones, self.direction
        return cones.each(self.bend) * (tail - direction * cones.each(cones.dot(direction, tail)))

    def binding(self, change: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The projection of a change in the rows on what the cones do not let them do."""
        cones, (tail, head) = self.cones, self.cones.split(change)
        share = jnp.where(self.sticks, 1.0, 0.5) * self.holds
        head = share * (head + cones.dot(self.direction, tail))
        return jnp.where(cones.each(self.sticks), tail, cones.each(head) * self.direction), head


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0, int), *parts])
