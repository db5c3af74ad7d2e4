"""The group lasso."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.parameters import Conditions, parameter
from tvjax._core.points import as_arrays, divide, epsilon, size_of, spread, sqrt
from tvjax._core.types import Point, PyTree, Scalar
from tvjax.convex._flat import Entries, Flat
from tvjax.convex._secular import secular_root
from tvjax.convex._upward import dot_up


class GroupLasso(Flat):
    """The sum over groups of `weight * |x_group|`, in the Euclidean norm.

    It sets whole groups of entries to zero together.

    Args:
        weight: A scalar, or one weight for each group.
        groups: The number of each entry's group, from 0, broadcast over x. By default each leaf
            of x is a group.

    Example:
        >>> g = tv.GroupLasso(5.0, groups=[0, 0, 1])
        >>> g.prox([6.0, 8.0, 2.0], step=1.0).round().tolist()
        [3.0, 4.0, 0.0]
    """

    weight: Entries = parameter("non-negative", shape="any")
    groups: PyTree = None

    def __post_init__(self) -> None:
        self.__dict__["groups"] = as_arrays(self.groups)
        super().__post_init__()

    def conditions(self) -> Conditions:
        for leaf in jax.tree.leaves(self.groups):
            yield leaf.dtype.kind in "iu", "groups must hold integers"
            yield leaf >= 0, "groups must be numbered from 0"

    def conditions_on(self, like: Point) -> Conditions:
        count = self._bind(like).groups.max() + 1
        yield count <= size_of(like), "groups must be numbered below the number of entries in x"
        shape = getattr(self.weight, "shape", (0, 0))
        yield (
            not shape or (len(shape) == 1 and shape[0] == count),
            "weight must be a scalar or a vector with one entry for each group",
        )

    def _bind(self, like: Point) -> Self:
        if self.groups is not None:
            return self.replace(groups=spread(self.groups, like, "GroupLasso: groups"))
        sizes = [leaf.size for leaf in jax.tree.leaves(like)]
        return self.replace(groups=np.repeat(np.arange(len(sizes)), sizes))

    def _penalty(self, x: jax.Array) -> jax.Array:
        # Each entry carries its share of its group's norm.
        return jnp.sum(self._weights() * x * divide(x, self._norms(x)))

    def _prox(self, v: jax.Array, steps: Scalar) -> jax.Array:
        threshold, length = steps * self._weights(), self._norms(v)
        if jnp.ndim(steps) == 0:
            return jnp.where(length < threshold, 0, v * (1 - divide(threshold, length)))
        # The answer is `v * t / (t + threshold)`, where t is the norm of its own group. Any
        # constant unit of length gives the same answer, and this one keeps the terms near 1.
        unit = jax.lax.stop_gradient(jnp.where(length == 0, 1, length))
        scaled = jnp.minimum(threshold / unit, jnp.finfo(v.dtype).max ** 0.5)
        groups = jnp.broadcast_to(self.groups, v.shape)
        t = secular_root(v / unit, scaled, jnp.ones_like(v), groups)
        return v * divide(t, t + scaled, 1)

    def _restore(self, v: jax.Array, steps: Scalar) -> jax.Array:
        return v

    def _linear_gap(self, x: jax.Array, gradient: jax.Array) -> jax.Array:
        bounded = jnp.all(self._norms_up(gradient) <= self._weights())
        # One entry of each group carries its norm.
        entries, groups = jnp.arange(x.size), jnp.broadcast_to(self.groups, x.shape)
        first = jax.ops.segment_min(entries, groups, x.size)[groups] == entries
        gap = dot_up((gradient, x), (self._weights(), jnp.where(first, self._norms_up(x), 0)))
        return jnp.where(bounded, gap, jnp.inf)

    def _norms_up(self, x: jax.Array) -> jax.Array:
        """`_norms`, raised by all that it can have lost. A norm of one term is exact."""
        groups = jnp.broadcast_to(self.groups, x.shape)
        terms = jax.ops.segment_sum((x != 0).astype(x.dtype), groups, x.size)[groups]
        # A sum loses half a unit for each term, and the root halves that. Six more operations
        # lose half a unit each.
        return self._norms(x) * (1 + jnp.where(terms > 1, terms / 4 + 4, 0) * epsilon(x))

    def _weights(self) -> jax.Array:
        """Each entry's weight."""
        return self.weight[self.groups] if self.weight.ndim else self.weight

    def _norms(self, x: jax.Array) -> jax.Array:
        """The norm of each entry's group, scaled against overflow."""
        groups = jnp.broadcast_to(self.groups, x.shape)
        scale = jax.ops.segment_max(jax.lax.stop_gradient(jnp.abs(x)), groups, x.size)[groups]
        squares = jax.ops.segment_sum(divide(x, scale) ** 2, groups, x.size)[groups]
        return scale * sqrt(squares)
