"""A different g for each part of a pytree."""

import functools
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp

from tvjax._core.points import as_point, dtype_of, namespace, norm
from tvjax._core.types import Point, PyTree, Scalar
from tvjax.convex._upward import add_up
from tvjax.convex.base import Convex, overrides, require_convex


class Product(Convex):
    """A different set or penalty for each part of x. Its value is the sum of theirs.

    Args:
        parts: A pytree of sets and penalties that is a prefix of x. Give `Reals()` to a part that
            is free.

    Example:
        >>> g = tv.Product({"weights": tv.Simplex(), "bias": tv.Reals()})
        >>> g.project({"weights": [2.0, 0.0], "bias": 3.0})["weights"].tolist()
        [1.0, 0.0]
    """

    parts: PyTree

    def __post_init__(self) -> None:
        for part in self._flatten()[0]:
            require_convex(part, "Product: each of parts")

    @property
    def is_set(self) -> bool:
        return all(part.is_set for part in self._flatten()[0])

    def penalty(self, x: Point) -> jax.Array:
        return functools.reduce(jnp.add, [g.penalty(part) for g, part in self._parts(x)])

    def prox(self, v: Point, step: Scalar) -> Point:
        return self._join([g.prox(part, step) for g, part in self._parts(v)])

    def project(self, v: Point) -> Point:
        return self._join([g.project(part) for g, part in self._parts(v)])

    def admissible_steps(self, steps: Point) -> Point:
        if self._has_own_prox():
            return super().admissible_steps(steps)
        return self._join([g.admissible_steps(part) for g, part in self._parts(steps)])

    def diagonal_prox(self, v: Point, steps: Point) -> Point:
        if self._has_own_prox():
            return super().diagonal_prox(v, steps)
        return self._join([g.diagonal_prox(*pair) for g, *pair in self._pairs(v, steps)])

    def diagonal_project(self, v: Point, steps: Point) -> Point:
        if self._has_own_prox():
            return super().restore(v)
        return self._join([g.diagonal_project(*pair) for g, *pair in self._pairs(v, steps)])

    def restore(self, x: Point) -> Point:
        return self._join([g.restore(part) for g, part in self._parts(x)])

    def contains(self, x: Point) -> jax.Array:
        return functools.reduce(jnp.logical_and, [g.contains(part) for g, part in self._parts(x)])

    def diameter(self, like: Point) -> Scalar:
        diameters = [g.diameter(part) for g, part in self._parts(like)]
        return norm(namespace(diameters).asarray(diameters, dtype_of(as_point(like))))

    def linear_gap(self, x: Point, slope: Point) -> jax.Array:
        gaps = [g.linear_gap(*pair) for g, *pair in self._pairs(x, slope)]
        return functools.reduce(add_up, gaps)

    def _has_own_prox(self) -> bool:
        return overrides(self, Product, "prox", "project")

    def _flatten(self) -> tuple[list[Convex], Any]:
        return jax.tree.flatten(self.parts, is_leaf=lambda node: isinstance(node, Convex))

    def _parts(self, like: Point) -> Iterable[tuple[Convex, Point]]:
        parts, structure = self._flatten()
        try:
            pieces = structure.flatten_up_to(like)
        except ValueError:
            raise ValueError(
                f"Product: parts has the structure {structure}, but x has "
                f"{jax.tree.structure(like)}; give each part of x a g, or Reals() for none"
            ) from None
        return zip(parts, map(as_point, pieces), strict=True)

    def _pairs(self, x: Point, other: Point) -> list[tuple[Convex, Point, Point]]:
        """Each g with its part of x and of another point."""
        both = zip(self._parts(x), self._parts(other), strict=True)
        return [(g, first, second) for (g, first), (_, second) in both]

    def _join(self, pieces: list[Point]) -> Point:
        return jax.tree.unflatten(self._flatten()[1], pieces)
