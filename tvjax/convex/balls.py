"""Euclidean and L1 balls."""

import jax
import jax.numpy as jnp

from tvjax._core.parameters import parameter
from tvjax._core.points import Point, Scalar, inner, norm, select
from tvjax.convex._flat import FlatSet
from tvjax.convex._knapsack import project_on_sum
from tvjax.convex.base import round_off


class Ball(FlatSet):
    """`|x - center| <= radius`, in the Euclidean norm over all of x's entries."""

    radius: Scalar = parameter("non-negative or inf")
    center: Point = parameter(default=0.0, shape="point")

    def sample(self, key: jax.Array, like: Point) -> Point:
        """A uniform point, if the radius is finite."""

        def draw(g: Ball, x: jax.Array) -> jax.Array:
            return g.center + g.radius * jax.random.ball(key, x.size, dtype=x.dtype)

        return select(self.radius < jnp.inf, self._map(draw, like), super().sample(key, like))

    def _project(self, v: jax.Array) -> jax.Array:
        distance = norm(v - self.center)
        inside = distance <= self.radius
        direction = (v - self.center) / jnp.where(inside, 1, distance)
        return jnp.where(inside, v, self.center + jnp.where(inside, 0, self.radius) * direction)

    def _contains(self, x: jax.Array) -> jax.Array:
        slack = round_off(x) * (self.radius + norm(jnp.broadcast_to(self.center, x.shape)) / 8)
        return norm(x - self.center) <= self.radius + slack

    def _diameter(self, size: int) -> Scalar:
        return 2 * self.radius

    def _linear_gap(self, x: jax.Array, slope: jax.Array) -> jax.Array:
        return inner(slope, x - self.center) + reach(self.radius, norm(slope))


class L1Ball(FlatSet):
    """`sum(|x|) <= radius`."""

    radius: Scalar = parameter("non-negative or inf")

    def _project(self, v: jax.Array) -> jax.Array:
        inside = jnp.sum(jnp.abs(v)) <= self.radius
        shrunk = project_on_sum(jnp.abs(v), 0.0, jnp.inf, jnp.where(inside, 1, self.radius))
        return jnp.where(inside, v, jnp.sign(v) * shrunk)

    def _contains(self, x: jax.Array) -> jax.Array:
        return jnp.sum(jnp.abs(x)) <= self.radius * (1 + round_off(x))

    def _diameter(self, size: int) -> Scalar:
        return 2 * self.radius

    def _linear_gap(self, x: jax.Array, slope: jax.Array) -> jax.Array:
        return inner(slope, x) + reach(self.radius, jnp.max(jnp.abs(slope)))


def reach(radius: Scalar, steepness: jax.Array) -> jax.Array:
    """How far a linear function falls from the centre of a ball, whose radius may be infinite."""
    return jnp.where(steepness == 0, 0, radius) * steepness
