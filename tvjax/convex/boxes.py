"""The whole space and boxes."""

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.parameters import Conditions, parameter
from tvjax._core.points import norm, select
from tvjax._core.types import Array, Numeric, Point, Scalar
from tvjax.convex._flat import Description, Entries, FlatSet
from tvjax.convex._upward import add_up, dot_up


class Reals(FlatSet):
    """No constraint and no penalty: `g = 0`. Its prox returns v unchanged."""

    def restore(self, x: Point) -> Point:
        return x

    def _restore(self, v: jax.Array, steps: Scalar) -> jax.Array:
        return v

    def _linear_gap(self, x: jax.Array, gradient: jax.Array) -> jax.Array:
        return box_gap(x, gradient, -jnp.inf, jnp.inf)

    def _described(self) -> Description:
        return Description()


class Box(FlatSet):
    """Bounds on each entry: `lower <= x <= upper`.

    Args:
        lower: The lower bounds. They broadcast over x and may be `-inf`.
        upper: The upper bounds. They broadcast over x and may be `inf`.

    Example:
        >>> tv.Box(0.0, [1.0, 2.0]).project([-3.0, 3.0]).tolist()
        [0.0, 2.0]
    """

    lower: Entries = parameter("a number", shape="point")
    upper: Entries = parameter("a number", shape="point")

    def conditions(self) -> Conditions:
        return ordered(self.lower, self.upper)

    def sample(self, key: jax.Array, like: Point) -> Point:
        """A uniform point, if the box is bounded.

        Args:
            key: A JAX random key.
            like: A point that gives the shape and dtype.

        Returns:
            A point of the set.
        """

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

    def _linear_gap(self, x: jax.Array, gradient: jax.Array) -> jax.Array:
        return box_gap(x, gradient, self.lower, self.upper)

    def _described(self) -> Description:
        return Description((self.lower, self.upper))


def clip(v: jax.Array, lower: Numeric, upper: Numeric) -> jax.Array:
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


def box_diameter(lower: Array, upper: Array, size: int) -> Scalar:
    width = upper - lower
    return width * size**0.5 if width.ndim == 0 else norm(width)


@jax.jit
def box_gap(
    x: jax.Array, gradient: jax.Array, lower: Numeric, upper: Numeric, shift: Numeric = 0
) -> jax.Array:
    """`<gradient + shift, x>` less its minimum over the box, rounded up. No term is negative."""
    costs = gradient + shift
    sign, corner = jnp.sign(costs), best_corner(x, costs, lower, upper)
    return dot_up((add_up(sign * gradient, sign * shift), add_up(sign * x, -sign * corner)))


def best_corner(x: jax.Array, costs: jax.Array, lower: Numeric, upper: Numeric) -> jax.Array:
    """The minimizer of `<costs, x>` over the box, keeping x where the cost is 0."""
    return jnp.where(costs > 0, lower, jnp.where(costs < 0, upper, x))
