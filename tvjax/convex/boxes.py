"""The whole space and boxes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.parameters import Conditions, parameter
from tvjax._core.points import Point, Scalar, norm, select
from tvjax.convex._flat import FlatSet


class Reals(FlatSet):
    """No constraint: `g = 0`."""

    def restore(self, x: Point) -> Point:
        return x

    def _restore(self, v: jax.Array, steps: Scalar) -> jax.Array:
        return v

    def _linear_gap(self, x: jax.Array, slope: jax.Array) -> jax.Array:
        return box_gap(x, slope, -jnp.inf, jnp.inf)


class Box(FlatSet):
    """`lower <= x <= upper`. The bounds broadcast over x and may be infinite."""

    lower: Point = parameter("a number", shape="point")
    upper: Point = parameter("a number", shape="point")

    def conditions(self) -> Conditions:
        return ordered(self.lower, self.upper)

    def sample(self, key: jax.Array, like: Point) -> Point:
        """A uniform point, if the box is bounded."""

        def draw(g: Box, x: jax.Array) -> jax.Array:
            return jax.random.uniform(key, x.shape, x.dtype, g.lower, g.upper)

        bounded = self.diameter(like) < np.inf
        return select(bounded, self._map(draw, like), super().sample(key, like))

    def restore(self, x: Point) -> Point:
        return self.project(x)

    def _project(self, v: jax.Array, steps: Scalar) -> jax.Array:
        return clip(v, self.lower, self.upper)

    def _restore(self, v: jax.Array, steps: Scalar) -> jax.Array:
        return self._project(v, steps)

    def _contains(self, x: jax.Array) -> jax.Array:
        return jnp.all((self.lower <= x) & (x <= self.upper))

    def _diameter(self, size: int) -> Scalar:
        return box_diameter(self.lower, self.upper, size)

    def _linear_gap(self, x: jax.Array, slope: jax.Array) -> jax.Array:
        return box_gap(x, slope, self.lower, self.upper)


def clip(v: jax.Array, lower: Any, upper: Any) -> jax.Array:
    """`jnp.clip`, which would halve the derivative of an entry that rests on its bound."""
    return jnp.where(v < lower, lower, jnp.where(v > upper, upper, v))


def ordered(lower: Point, upper: Point) -> Conditions:
    """The conditions under which the bounds leave room for a point."""
    try:
        deeper = max(lower, upper, key=_depth)
        lows, highs = (jax.tree.leaves(jax.tree.broadcast(b, deeper)) for b in (lower, upper))
        pairs = list(zip(lows, highs, strict=True))
        for low, high in pairs:
            np.broadcast_shapes(low.shape, high.shape)
    except ValueError:
        shapes = jax.tree.map(np.shape, (lower, upper))
        yield False, "lower has shape {} and upper {}; make them match".format(*shapes)
        return
    for low, high in pairs:
        holds = (low <= high) & (low < np.inf) & (high > -np.inf)
        yield holds, "lower exceeds upper, so the set is empty; pass the lower bound first"


def _depth(tree: Point) -> int:
    return sum(len(path) for path, _ in jax.tree.leaves_with_path(tree))


def box_diameter(lower: Any, upper: Any, size: int) -> Scalar:
    width = upper - lower
    return width * size**0.5 if width.ndim == 0 else norm(width)


def box_gap(x: jax.Array, slope: jax.Array, lower: Any, upper: Any) -> jax.Array:
    """`<slope, x>` less its minimum over the box, as a sum of non-negative terms."""
    return jnp.sum(slope * (x - best_corner(x, slope, lower, upper)))


def best_corner(x: jax.Array, slope: jax.Array, lower: Any, upper: Any) -> jax.Array:
    """The minimizer of `<slope, x>` over the box, keeping x where the slope is 0."""
    return jnp.where(slope > 0, lower, jnp.where(slope < 0, upper, x))
