"""What the built-in sets and penalties share: each is written for one flat vector."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from tvjax._core.module import static
from tvjax._core.points import (
    Point,
    Scalar,
    Tree,
    as_point,
    cast,
    flatten,
    is_traced,
    nan_unless,
    size_of,
    spread,
)
from tvjax.convex.base import Convex, ConvexSet


class Flat(Convex):
    """Checks, casts and flattens, then calls the method of the same name with an underscore.

    In those methods x is a vector, and each "point" parameter is a scalar or a vector like x.
    """

    _trusted: bool = static(default=False, init=False)

    def penalty(self, x: Point) -> jax.Array:
        return self._call(lambda g, x: g._penalty(x), x)

    def prox(self, v: Point, step: Scalar) -> Point:
        if not is_traced(step) and not np.all(np.greater_equal(step, 0)):
            raise ValueError(f"step must be non-negative, not {step}")
        return self._map(lambda g, v: g._prox(v, cast(step, v)), v)

    def project(self, v: Point) -> Point:
        return self._map(lambda g, v: g._project(v), v)

    def contains(self, x: Point) -> jax.Array:
        return self._call(lambda g, x: g._contains(x), x)

    def diameter(self, like: Point) -> Scalar:
        like = as_point(like, "like")
        return self._bind(like)._diameter(size_of(like))

    def linear_gap(self, x: Point, slope: Point) -> jax.Array:
        return self._call(lambda g, x: g._linear_gap(x, flatten(slope)), x)

    def _penalty(self, x: jax.Array) -> jax.Array:
        raise NotImplementedError

    def _prox(self, v: jax.Array, step: Scalar) -> jax.Array:
        raise NotImplementedError

    def _project(self, v: jax.Array) -> jax.Array:
        return v

    def _contains(self, x: jax.Array) -> jax.Array:
        return jnp.asarray(True)

    def _diameter(self, size: int) -> Scalar:
        return np.inf

    def _linear_gap(self, x: jax.Array, slope: jax.Array) -> jax.Array:
        raise NotImplementedError

    def _bind(self, like: Point) -> Self:
        """A copy for flattened points."""
        changes = {
            name: spread(value, like, f"{type(self).__name__}: {name}")
            for name, value, field in self._parameters()
            if field.metadata["shape"] == "point"
        }
        parts = {name: g._bind(like) for name, g in vars(self).items() if isinstance(g, Flat)}
        return self.replace(**changes, **parts)

    def _call(self, method: Callable[[Self, jax.Array], jax.Array], x: Point) -> jax.Array:
        x = as_point(x)
        status = 0 if self._trusted else self.validate(x)
        result = method(cast(self._bind(x), x), flatten(x))
        return nan_unless(status == 0, result) if is_traced(status) else result

    def _map(self, method: Callable[[Self, jax.Array], jax.Array], v: Point) -> Point:
        return ravel_pytree(as_point(v))[1](self._call(method, v))


class FlatSet(Flat, ConvexSet):
    """A built-in set."""

    def _penalty(self, x: jax.Array) -> jax.Array:
        return jnp.zeros((), x.dtype)

    def _prox(self, v: jax.Array, step: Scalar) -> jax.Array:
        return self._project(v)


def trusted(tree: Tree) -> Tree:
    """Turn off the check in each call, for a caller that validates once and then loops."""

    def is_flat(node: Any) -> bool:
        return isinstance(node, Flat)

    return jax.tree.map(
        lambda node: node.replace(_trusted=True) if is_flat(node) else node, tree, is_leaf=is_flat
    )
