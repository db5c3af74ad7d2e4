"""The interface of g: a closed convex set, or a penalty on one."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from tvjax._core.parameters import Parametrized
from tvjax._core.points import (
    Point,
    Scalar,
    add_scaled,
    as_point,
    cast,
    dtype_of,
    epsilon,
    flatten,
    nan_unless,
    norm,
    size_of,
    subtract,
)
from tvjax._core.reductions import SHORT
from tvjax.objective import Objective
from tvjax.status import Status


def round_off(x: Point) -> float:
    """The relative error that a feasible point may show in a sum or a norm."""
    return (32 + min(size_of(x), SHORT) / 2) * epsilon(x)


class Convex(Parametrized):
    """A penalty on a convex domain, with an exact proximal operator.

    A subclass declares its parameters as dataclass fields and defines `penalty` and `prox`. If
    its domain is not everything, it also defines `project`. For a plain set, see `ConvexSet`.
    """

    def __call__(self, x: Point) -> jax.Array:
        """The penalty at x, and infinity outside the domain."""
        x = as_point(x)
        penalty = self.penalty(x)
        return jnp.where(self.contains(x) | jnp.isnan(penalty), penalty, jnp.inf)

    @property
    def is_set(self) -> bool:
        """Whether the penalty is zero, so that `prox` is `project`."""
        return False

    def penalty(self, x: Point) -> jax.Array:
        """The value at a point of the domain."""
        raise NotImplementedError(f"{type(self).__name__} must define penalty(x)")

    def prox(self, v: Point, step: Scalar) -> Point:
        """The x that minimizes `step * g(x) + |x - v|^2 / 2`."""
        raise NotImplementedError(f"{type(self).__name__} must define prox(v, step)")

    def project(self, v: Point) -> Point:
        """The point of the domain nearest to v."""
        return v

    def admissible_steps(self, steps: Point) -> Point:
        """The steps that `diagonal_prox` really takes when it is given `steps`.

        A built-in g takes them as they are. A g that has only `prox` takes the smallest of them
        in every entry.

        Args:
            steps: A positive step for each entry, shaped like x.

        Returns:
            Steps of the same shape, none larger than the one given.
        """
        smallest = _smallest(steps)
        return jax.tree.map(lambda leaf: jnp.full_like(leaf, smallest), as_point(steps, "steps"))

    def diagonal_prox(self, v: Point, steps: Point) -> Point:
        """The proximal operator with a step for each entry.

        Args:
            v: Any point.
            steps: Positive steps, shaped like v. They are used as `admissible_steps` says.

        Returns:
            The x that minimizes `g(x) + sum((x - v)**2 / (2 * steps))`.
        """
        return self.prox(v, _smallest(steps))

    def diagonal_project(self, v: Point, steps: Point) -> Point:
        """`restore` in the metric of `diagonal_prox`: entries with larger steps move further.

        Args:
            v: Any point.
            steps: Positive steps, shaped like v. They are used as `admissible_steps` says.

        Returns:
            The x in the domain that minimizes `sum((x - v)**2 / steps)`. A v that `contains`
            accepts keeps every bit.
        """
        return self.restore(v)

    def contains(self, x: Point) -> jax.Array:
        """Whether x is in the domain, up to round-off."""
        return norm(subtract(self.project(x), x)) <= round_off(x) * norm(x)

    def diameter(self, like: Point) -> Scalar:
        """An upper bound on the distance between points of the domain shaped as `like`."""
        return np.inf

    def linear_gap(self, x: Point, slope: Point) -> jax.Array:
        """How far `<slope, x> + g(x)` is above its minimum over x, or an upper bound on that."""
        return jnp.asarray(jnp.inf, dtype_of(x))

    def sample(self, key: jax.Array, like: Point) -> Point:
        """A random point of the domain: by default, the projection of noise around `like`."""
        diameter = cast(self.diameter(like), like)
        reach = jnp.where(diameter < jnp.inf, diameter, 1 + norm(like))
        noise = optax.tree.random_like(key, like)
        return self.project(add_scaled(like, reach / size_of(like) ** 0.5, noise))

    def restore(self, x: Point) -> Point:
        """`project`, except that a point which `contains` accepts keeps every bit."""
        return jax.lax.cond(self.contains(x), lambda: x, lambda: self.project(x))


class ConvexSet(Convex):
    """A closed convex set. A subclass defines `project`, and `diameter` if it is bounded."""

    _failure: ClassVar[Status] = Status.EMPTY_SET

    @property
    def is_set(self) -> bool:
        return True

    def penalty(self, x: Point) -> jax.Array:
        return jnp.zeros((), dtype_of(x))

    def prox(self, v: Point, step: Scalar) -> Point:
        return self.project(v)

    def project(self, v: Point) -> Point:
        raise NotImplementedError(f"{type(self).__name__} must define project(v)")


def _smallest(steps: Point) -> jax.Array:
    return jnp.min(flatten(as_point(steps, "steps")))


def overrides(g: Convex, base: type[Convex], *methods: str) -> bool:
    """Whether the class of g has its own version of any of these methods of `base`."""
    return any(getattr(type(g), name) is not getattr(base, name) for name in methods)


def require_convex(g: Any, name: str = "g") -> None:
    if not isinstance(g, Convex):
        raise TypeError(
            f"{name} must be a set or penalty such as tv.Box(-1, 1) or tv.Reals(), not {g!r}"
        )


def gap_bound(f: Objective, g: Convex, x: Point) -> jax.Array:
    """A certified upper bound on `F(x) - min F` for convex f, from one gradient.

    A convex f lies above its tangent at x, so the gap of the tangent bounds the gap of f:
    `<grad f(x), x> + g(x) + g*(-grad f(x))`. The bound is finite on a bounded domain and 0 at a
    minimizer there. It may be infinite on an unbounded one, and is infinite at an infeasible x.
    """
    require_convex(g)
    x = as_point(x)
    slope = f.grad(x) if isinstance(f, Objective) else jax.grad(f)(x)
    bound = jnp.where(g.contains(x), jnp.maximum(g.linear_gap(x, slope), 0), jnp.inf)
    return nan_unless(jnp.isfinite(norm(slope)), bound)
