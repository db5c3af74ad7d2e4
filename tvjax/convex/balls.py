"""Euclidean and L1 balls."""

import jax
import jax.numpy as jnp

from tvjax._core.parameters import parameter
from tvjax._core.points import divide, epsilon, inner, nan_unless, norm, select
from tvjax._core.types import Point, Scalar
from tvjax.convex._flat import Description, Entries, FlatSet, relative
from tvjax.convex._knapsack import project_on_sum
from tvjax.convex._secular import secular_root
from tvjax.convex._upward import dot_up, exact_sum, norm_up
from tvjax.convex.base import round_off

_CENTER_ROUNDINGS = 4
"""The roundings allowed for adding an offset to the centre, and then averaging such points."""


class Ball(FlatSet):
    """The Euclidean ball `|x - center| <= radius`, with the norm over all entries of x.

    Args:
        radius: The largest distance from the centre. It may be `inf`.
        center: The centre. It broadcasts over x.

    Example:
        >>> tv.Ball(5.0).project([6.0, 8.0]).round().tolist()
        [3.0, 4.0]
    """

    radius: Scalar = parameter("non-negative or inf")
    center: Entries = parameter(default=0.0, shape="point")

    def sample(self, key: jax.Array, like: Point) -> Point:
        """A uniform point, if the radius is finite.

        Args:
            key: A JAX random key.
            like: A point that gives the shape and dtype.

        Returns:
            A point of the set.
        """

        def draw(g: Ball, x: jax.Array) -> jax.Array:
            return g.center + g.radius * jax.random.ball(key, x.size, dtype=x.dtype)

        return select(self.radius < jnp.inf, self._map(draw, like), super().sample(key, like))

    def _project(self, v: jax.Array, steps: Scalar) -> jax.Array:
        offset = v - self.center
        distance = norm(offset)
        inside = distance <= self.radius
        radius = jnp.where(inside, 0, self.radius)
        distance = jnp.where(inside, 1, nan_unless(jnp.isfinite(v).all(), distance))
        if jnp.ndim(steps) == 0:
            return jnp.where(inside, v, self.center + radius * (offset / distance))
        # The answer shrinks each offset by `ratio / (ratio + steps * mu)`. Any constant unit of
        # length gives the same answer, and this one keeps the terms near 1.
        unit, steps = jax.lax.stop_gradient(distance), relative(steps, v)
        direction, ratio = jnp.where(inside, 1, offset / unit), radius / unit
        damping = steps * secular_root(direction, jnp.broadcast_to(ratio, v.shape), steps)
        # Starting from the nearer end keeps the digits of an entry that hardly moves.
        from_v = v - offset * (damping / (ratio + damping))
        from_center = self.center + radius * (direction / (ratio + damping))
        return jnp.where(inside, v, jnp.where(damping < ratio, from_v, from_center))

    def _contains(self, x: jax.Array) -> jax.Array:
        return norm(_distances(x, self.center)) <= self.radius * (1 + round_off(x))

    def _diameter(self, size: int) -> Scalar:
        return 2 * self.radius

    def _linear_gap(self, x: jax.Array, gradient: jax.Array) -> jax.Array:
        return dot_up((gradient, jnp.stack(exact_sum(x, -self.center))), self._support(gradient))

    def _support(self, direction: jax.Array) -> tuple[Scalar, jax.Array]:
        """`radius * |direction|` as a pair for `dot_up`. The radius may be infinite."""
        length = norm_up(direction)
        return self.radius, jnp.where(self.radius < jnp.inf, length, jnp.abs(length))

    def _described(self) -> Description:
        def rows(x: jax.Array, _: jax.Array) -> list:
            offset = divide(x - self.center, self.radius)
            return [(inner(offset, offset), -jnp.inf, 1.0)]

        # The bounds keep a step finite, and hold a ball of radius 0.
        return Description((self.center - self.radius, self.center + self.radius), rows=rows)


class L1Ball(FlatSet):
    """A budget for the absolute values: `sum(|x - center|) <= radius`.

    Its projection leaves many entries exactly at the centre. About 0 that makes x sparse, and
    about the last decision it is a limit on turnover.

    Args:
        radius: The budget. It may be `inf`.
        center: The centre. It broadcasts over x.

    Example:
        >>> tv.L1Ball(2.0).project([3.0, -4.0, 1.0]).tolist()
        [0.5, -1.5, 0.0]
    """

    radius: Scalar = parameter("non-negative or inf")
    center: Entries = parameter(default=0.0, shape="point")

    def _project(self, v: jax.Array, steps: Scalar) -> jax.Array:
        offset = v - self.center
        inside = jnp.sum(jnp.abs(offset)) <= self.radius
        radius = jnp.where(inside, 1, self.radius)
        shrunk = project_on_sum(jnp.abs(offset), relative(steps, v), 0.0, jnp.inf, radius)
        return jnp.where(inside, v, self.center + jnp.sign(offset) * shrunk)

    def _contains(self, x: jax.Array) -> jax.Array:
        return jnp.sum(_distances(x, self.center)) <= self.radius * (1 + round_off(x))

    def _diameter(self, size: int) -> Scalar:
        return 2 * self.radius

    def _linear_gap(self, x: jax.Array, gradient: jax.Array) -> jax.Array:
        offset = jnp.stack(exact_sum(x, -self.center))
        return dot_up((gradient, offset), (self.radius, jnp.max(jnp.abs(gradient))))

    def _described(self) -> Description:
        def rows(x: jax.Array, slacks: jax.Array) -> list:
            sides = [(sign * x - slacks, -jnp.inf, sign * self.center) for sign in (1, -1)]
            return [*sides, (jnp.sum(slacks), -jnp.inf, self.radius)]

        return Description(slacks=lambda x: jnp.abs(x - self.center), rows=rows)


def _distances(x: jax.Array, center: jax.Array) -> jax.Array:
    """Each entry's distance from the centre, less the round-off that the centre brings to it."""
    return jnp.maximum(jnp.abs(x - center) - _CENTER_ROUNDINGS * epsilon(x) * jnp.abs(center), 0)
