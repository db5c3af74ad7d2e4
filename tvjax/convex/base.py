"""The interface of g: a closed convex set, or a penalty on one."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from tvjax._core.parameters import Parametrized
from tvjax._core.points import (
    add_scaled,
    as_point,
    cast,
    dtype_of,
    epsilon,
    flatten,
    nan_unless,
    norm,
    size_of,
)
from tvjax._core.reductions import SHORT
from tvjax._core.tracing.values import is_traced
from tvjax._core.types import Point, Scalar
from tvjax.objective import Objective
from tvjax.status import Status

_PROBE_MARGIN = 16
"""By chance, five probes may all move an entry of a projection this much less than is typical."""


def round_off(x: Point) -> float:
    """The relative error that a feasible point may show in a sum or a norm."""
    return (32 + min(size_of(x), SHORT) / 2) * epsilon(x)


class Convex(Parametrized):
    """The part g of the objective `f + g`: a convex penalty on a convex domain.

    A point x is an array or a pytree of arrays, and g acts on all of its entries together.

    A subclass declares its parameters as dataclass fields and defines `penalty` and `prox`. If
    its domain is not everything, it also defines `project`. For a plain set, see `ConvexSet`.

    Example:
        >>> class Ridge(tv.Convex):
        ...     weight: float = tv.parameter("non-negative")
        ...
        ...     def penalty(self, x):
        ...         return self.weight * jnp.sum(x**2) / 2
        ...
        ...     def prox(self, v, step):
        ...         return v / (1 + step * self.weight)
        >>> Ridge(3.0).prox(jnp.array([8.0]), 1.0).tolist()
        [2.0]
    """

    def __call__(self, x: Point) -> jax.Array:
        """The value of g.

        Args:
            x: Any point.

        Returns:
            The penalty at x, or infinity if x is outside the domain.
        """
        x = as_point(x)
        penalty = self.penalty(x)
        return jnp.where(self.contains(x) | jnp.isnan(penalty), penalty, jnp.inf)

    @property
    def is_set(self) -> bool:
        """Whether the penalty is zero, so that `prox` is `project`."""
        return False

    def penalty(self, x: Point) -> jax.Array:
        """The value of g, without a test of the domain.

        Args:
            x: A point of the domain.

        Returns:
            A scalar, which is 0 for a set.
        """
        raise NotImplementedError(f"{type(self).__name__} must define penalty(x)")

    def prox(self, v: Point, step: Scalar) -> Point:
        """The proximal operator: a point near v at which g is small.

        Args:
            v: Any point.
            step: A non-negative scalar. The larger it is, the more the penalty counts.

        Returns:
            The x in the domain that minimizes `step * g(x) + |x - v|^2 / 2`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define prox(v, step)")

    def project(self, v: Point) -> Point:
        """The Euclidean projection on the domain, whatever the penalty.

        Args:
            v: Any point.

        Returns:
            The point of the domain nearest to v.
        """
        return v

    def admissible_steps(self, steps: Point) -> Point:
        """The steps that `diagonal_prox` really takes when it is given `steps`.

        The built-in g take them as they are, except those for matrices. A g that has only `prox`
        takes the smallest of them in every entry.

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
        """Whether x is in the domain, up to round-off.

        By default this asks how far `project` moves x. A large entry excuses an error in a small
        one only if the projection mixes the two.

        Args:
            x: Any point.

        Returns:
            A Boolean scalar.
        """
        flat, unflatten = ravel_pytree(x)
        tolerance, nearest = round_off(flat), flatten(self.project(x))
        error = jnp.abs(nearest - flat) - tolerance * jnp.abs(flat)

        def explained() -> jax.Array:
            """Whether the projection is itself that uncertain in each entry."""
            wave = jnp.sin(jnp.arange(1, flat.size + 1, dtype=flat.dtype) ** 2)
            patterns = jnp.stack([wave, -wave, jnp.ones_like(wave), -jnp.ones_like(wave)])
            # A real violation is normal to the domain, so more of it has the same projection.
            further = nearest + (flat - nearest) / epsilon(flat) ** 0.5
            disturbed = jnp.vstack([flat * (1 + tolerance * patterns), further])
            moved = jax.lax.map(lambda y: flatten(self.project(unflatten(y))), disturbed)
            return jnp.all(error <= _PROBE_MARGIN * jnp.abs(moved - nearest).max(axis=0))

        close = norm(nearest - flat) - tolerance * norm(flat) <= 0
        doubtful = close & jnp.any(error > 0)
        if is_traced(doubtful):
            return jax.lax.cond(doubtful, explained, lambda: close)
        return explained() if doubtful else close

    def diameter(self, like: Point) -> Scalar:
        """An upper bound on the Euclidean distance between two points of the domain.

        Args:
            like: A point whose shape is used.

        Returns:
            A scalar, which is infinite if the domain is unbounded or no bound is known.
        """
        return np.inf

    def linear_gap(self, x: Point, slope: Point) -> jax.Array:
        """How far x is from minimizing a linear function plus g. `gap_bound` is built on this.

        Args:
            x: A point of the domain.
            slope: The gradient of the linear function, shaped like x.

        Returns:
            `<slope, x> + g(x)` less its minimum over x, or an upper bound on that. A built-in g
            rounds it up. It is infinite if there is no minimum, or no bound is known.
        """
        return jnp.asarray(jnp.inf, dtype_of(x))

    def sample(self, key: jax.Array, like: Point) -> Point:
        """A random point of the domain: by default, the projection of noise around `like`.

        Args:
            key: A JAX random key.
            like: A point that gives the shape and dtype.

        Returns:
            A point of the domain.
        """
        diameter = cast(self.diameter(like), like)
        spread = jnp.where(diameter < jnp.inf, diameter, 1 + norm(like))
        import optax  # It is slow to import.

        noise = optax.tree.random_like(key, like)
        return self.project(add_scaled(like, spread / size_of(like) ** 0.5, noise))

    def restore(self, x: Point) -> Point:
        """Make a point feasible, without disturbing one that already is.

        Args:
            x: Any point.

        Returns:
            x to the last bit if `contains` accepts it, and otherwise `project(x)`.
        """
        return jax.lax.cond(self.contains(x), lambda: x, lambda: self.project(x))


class ConvexSet(Convex):
    """A constraint: a g that is 0 on a closed convex set and infinite outside it.

    A subclass declares its parameters as dataclass fields and defines `project`, and also
    `diameter` if the set is bounded.

    Example:
        >>> class Above(tv.ConvexSet):
        ...     floor: float = tv.parameter()
        ...
        ...     def project(self, v):
        ...         return jnp.maximum(v, self.floor)
        >>> Above(1.0).prox(jnp.array([0.0, 2.0]), 1.0).tolist()
        [1.0, 2.0]
    """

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


def require_convex(g: object, name: str = "g") -> None:
    """Raise `TypeError` unless the argument called `name` is a set or penalty."""
    if not isinstance(g, Convex):
        raise TypeError(
            f"{name} must be a set or penalty such as tv.Box(-1, 1) or tv.Reals(), not {g!r}"
        )


def gap_bound(f: Objective, g: Convex, x: Point) -> jax.Array:
    """A certified upper bound on how far `F = f + g` at x is above its minimum, from one gradient.

    A convex f lies above its tangent at x, so the gap of the tangent bounds the gap of f. This is
    the Frank-Wolfe gap; see Jaggi, "Revisiting Frank-Wolfe: Projection-Free Sparse Convex
    Optimization". For a built-in g all arithmetic after the gradient is rounded up.

    Args:
        f: A convex `Objective`.
        g: A set or penalty.
        x: The point to certify.

    Returns:
        A scalar that is at least `F(x) - min F`. It is finite on a bounded domain, and there it
        falls to 0 as x nears a minimizer. It may be infinite on an unbounded domain. It is
        infinite if x is infeasible, and NaN if the gradient is not finite.

    Example:
        >>> f = tv.Objective(lambda x, target: jnp.sum((x - target) ** 2), 3.0)
        >>> [float(tv.gap_bound(f, tv.Box(-1, 1), x)) for x in (0.0, 1.0)]
        [6.0, 0.0]
    """
    require_convex(g)
    if isinstance(f, Objective) and f.constraints is not None:
        raise TypeError("gap_bound takes no constraints; tv.minimize(f, g, x).gap has that bound")
    x = as_point(x)
    gradient = f.grad(x) if isinstance(f, Objective) else jax.grad(f)(x)
    bound = jnp.where(g.contains(x), jnp.maximum(g.linear_gap(x, gradient), 0), jnp.inf)
    return nan_unless(jnp.isfinite(norm(gradient)), bound)
