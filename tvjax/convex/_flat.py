"""What the built-in sets and penalties share: each is written for one flat vector."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from tvjax._core.module import static
from tvjax._core.points import Tree, as_arrays, as_point, cast, flatten, nan_unless, size_of, spread
from tvjax._core.tracing.values import is_traced
from tvjax._core.types import Array, Numeric, Point, Scalar
from tvjax.convex.base import Convex, ConvexSet, overrides
from tvjax.convex.product import Product

EQUAL = 1.0
"""The steps of the Euclidean metric."""


class Entries(Protocol):
    """The type of a parameter that is given as a point, and is an array in the flat methods."""

    def __get__(self, g: object, owner: object) -> jax.Array: ...

    def __set__(self, g: object, value: Point) -> None: ...


class Description(NamedTuple):
    """A g without its prox, for a solver that works on rows. Each part may be absent.

    Attributes:
        bounds: The least and the largest value of each entry.
        kink: The centre and the weight of an L1 term.
        ridge: The weight of `|x|^2 / 2`.
        slacks: The values of further unknowns that the rows need, at x.
        rows: Blocks of `(value, lower, upper)`, at x and the slacks.
    """

    bounds: tuple[Numeric, Numeric] | None = None
    kink: tuple[Numeric, Numeric] | None = None
    ridge: Scalar | None = None
    slacks: Callable[[jax.Array], jax.Array] = lambda x: x[:0]
    rows: Callable[..., list[tuple[jax.Array, Numeric, Numeric]]] = lambda x, slacks: []


class Flat(Convex):
    """Checks, casts and flattens, then calls the method of the same name with an underscore.

    In those methods x is a vector, and each "point" parameter is a scalar or a vector like x.
    So is `steps`, where a scalar, even 0, stands for the Euclidean metric.
    """

    _trusted: bool = static(default=False, init=False)

    def penalty(self, x: Point) -> jax.Array:
        return self._call(lambda g, x: g._penalty(x), x)

    def prox(self, v: Point, step: Scalar) -> Point:
        if not is_traced(step) and not np.all(np.asarray(step) >= 0):
            raise ValueError(f"step must be non-negative, not {step}")
        return self._map(lambda g, v: g._prox(v, cast(step, v)), v)

    def project(self, v: Point) -> Point:
        return self._map(lambda g, v: g._project(v, EQUAL), v)

    def admissible_steps(self, steps: Point) -> Point:
        return super().admissible_steps(steps) if self._has_own_prox() else steps

    def diagonal_prox(self, v: Point, steps: Point) -> Point:
        if self._has_own_prox():
            return super().diagonal_prox(v, steps)
        flat = _flat_steps(steps, v)
        return self._map(lambda g, v: g._prox(v, flat), v)

    def diagonal_project(self, v: Point, steps: Point) -> Point:
        if self._has_own_prox():
            return super().diagonal_project(v, steps)
        flat = _flat_steps(steps, v)
        return self._map(lambda g, v: g._restore(v, flat), v)

    def contains(self, x: Point) -> jax.Array:
        return self._call(lambda g, x: g._contains(x), x)

    def diameter(self, like: Point) -> Scalar:
        like = as_point(like, "like")
        return self._bind(like)._diameter(size_of(like))

    def linear_gap(self, x: Point, slope: Point) -> jax.Array:
        gradient = flatten(as_point(slope, "slope"))
        return self._call(lambda g, x: _compiled_gap(g, x, cast(gradient, x)), x)

    def _penalty(self, x: jax.Array) -> jax.Array:
        raise NotImplementedError

    def _prox(self, v: jax.Array, steps: Scalar) -> jax.Array:
        raise NotImplementedError

    def _project(self, v: jax.Array, steps: Scalar) -> jax.Array:
        return v

    def _restore(self, v: jax.Array, steps: Scalar) -> jax.Array:
        return jax.lax.cond(self._contains(v), lambda: v, lambda: self._project(v, steps))

    def _contains(self, x: jax.Array) -> jax.Array:
        return jnp.asarray(True)

    def _diameter(self, size: int) -> Scalar:
        return np.inf

    def _linear_gap(self, x: jax.Array, gradient: jax.Array) -> jax.Array:
        raise NotImplementedError

    def _described(self) -> Description:
        """Each class that has rows defines this itself, since a subclass may mean anything."""
        raise NotImplementedError

    def _has_own_prox(self) -> bool:
        """Whether a user's subclass has replaced the operators that the flat methods give."""
        return overrides(self, Flat, "prox", "project")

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

    def _prox(self, v: jax.Array, steps: Scalar) -> jax.Array:
        return self._project(v, steps)


@jax.jit
def _compiled_gap(g: Flat, x: jax.Array, gradient: jax.Array) -> jax.Array:
    """Rounding up takes many small operations, which are slow when they run one at a time."""
    return g._linear_gap(x, gradient)


def _flat_steps(steps: Point, v: Point) -> Array:
    v, steps = as_point(v), as_arrays(steps)
    if not is_traced(steps):
        for leaf in map(np.asarray, jax.tree.leaves(steps)):
            if not np.all((leaf > 0) & (leaf < np.inf)):
                raise ValueError(f"steps must be positive and finite, not {leaf}")
    return cast(spread(steps, v, "steps") * 1.0, v)


def relative(steps: Scalar, like: jax.Array) -> jax.Array:
    """The steps over the largest of them. A projection depends on these ratios alone."""
    if jnp.ndim(steps) == 0:
        return jnp.ones((), like.dtype)
    ratios = steps / jax.lax.stop_gradient(jnp.max(steps))
    # The floor also keeps the compiler from undoing the division in what follows.
    return jnp.maximum(ratios, jnp.finfo(like.dtype).tiny)


def built_in(g: Convex) -> bool:
    """Whether no part of g has a user's own operator, whose derivative might be NaN."""
    operators = "prox", "project", "diagonal_prox", "diagonal_project"
    if isinstance(g, Product):
        return not overrides(g, Product, *operators) and all(map(built_in, g._flatten()[0]))
    return isinstance(g, Flat) and not overrides(g, Flat, *operators)


def trusted(tree: Tree) -> Tree:
    """Turn off the check in each call, for a caller that validates once and then loops."""

    def is_flat(node: object) -> bool:
        return isinstance(node, Flat)

    return jax.tree.map(
        lambda node: node.replace(_trusted=True) if is_flat(node) else node, tree, is_leaf=is_flat
    )
