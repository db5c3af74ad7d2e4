"""The limits that a `constraints` function returns."""

from collections.abc import Callable
from typing import ClassVar, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from tvjax._core.module import Module, static
from tvjax._core.points import as_arrays, norm, require_real
from tvjax._core.tracing.values import is_traced
from tvjax._core.types import Array, PyTree

Constraints: TypeAlias = Callable[[PyTree, PyTree], PyTree]
"""`constraints(x, data)`, which returns any pytree of `Limit`s."""


class Limit(Module):
    """Rows `lower <= value <= upper`, made by `equal`, `between`, `at_most` or `at_least`.

    Those of `norm_at_most` limit the norm of `value` over its last axis.

    Attributes:
        value: What is limited.
        lower: Its least value, or `None`.
        upper: Its largest value, or `None`.
        price: The cost of a unit of violation, or `None` for a hard limit.
        is_equality: Whether `lower` and `upper` are one and the same.
        within: The violation that a round which is `OK` may keep, or `None` to go by the tolerance.
    """

    value: Array
    lower: Array | None
    upper: Array | None
    price: Array | None
    is_equality: bool = static(default=False)
    within: Array | None = None

    _added_fields: ClassVar[int] = 1

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the rows and of their multipliers, to which all the parts broadcast."""
        return np.broadcast_shapes(*(part.shape for part in jax.tree.leaves(self)))

    @property
    def violation(self) -> jax.Array:
        """How far each row is outside its limits, in the units of `value`."""
        below = 0 if self.lower is None else jnp.maximum(self.lower - self.value, 0)
        above = 0 if self.upper is None else jnp.maximum(self.value - self.upper, 0)
        return jnp.broadcast_to(jnp.add(below, above), self.shape)


class Cone(Limit):
    """`norm(value) <= upper` over the last axis, made by `norm_at_most`."""

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the multipliers. Each cone has one for each entry, and then one for its bound."""
        return *self.value.shape[:-1], self.value.shape[-1] + 1

    @property
    def violation(self) -> jax.Array:
        """How far each norm is above its bound."""
        length = jnp.vectorize(norm, signature="(n)->()")(1.0 * self.value)
        return Limit(length, None, self.upper, self.price, within=self.within).violation


def equal(
    value: ArrayLike,
    target: ArrayLike,
    *,
    price: ArrayLike | None = None,
    within: ArrayLike | None = None,
) -> Limit:
    """The limit `value == target`. With a price it is the penalty `price * |value - target|`.

    Args:
        value: An affine function of x. If it is not affine, the answer is a local one.
        target: What it must equal, which may depend on x too.
        price: The cost of a unit of violation, which makes the limit soft. Infinity is hard.
        within: How closely the limit holds in a round that is `OK`, in the units of `value`.

    Returns:
        The limit, with a row for each entry of the arguments once they are broadcast.

    Example:
        >>> print(tv.equal(jnp.array([1.0, 4.0]), 3.0).violation)
        [2. 1.]
    """
    limit = _limit("equal", value=value, lower=target, upper=target, price=price, within=within)
    return limit.replace(is_equality=True)


def between(
    lower: ArrayLike,
    value: ArrayLike,
    upper: ArrayLike,
    *,
    price: ArrayLike | None = None,
    within: ArrayLike | None = None,
) -> Limit:
    """The limit `lower <= value <= upper`.

    Args:
        lower: The least value. It may be `-inf`, and may depend on x.
        value: A function of x that is affine wherever both limits are finite.
        upper: The largest value. It may be `inf`, and may depend on x.
        price: The cost of a unit of violation, which makes the limit soft. Infinity is hard.
        within: How closely the limit holds in a round that is `OK`, in the units of `value`.

    Returns:
        The limit, with a row for each entry of the arguments once they are broadcast.

    Example:
        >>> print(tv.between(0.0, jnp.array([-1.0, 1.0, 5.0]), 2.0).violation)
        [1. 0. 3.]
    """
    return _limit("between", value=value, lower=lower, upper=upper, price=price, within=within)


def at_most(
    value: ArrayLike,
    upper: ArrayLike,
    *,
    price: ArrayLike | None = None,
    within: ArrayLike | None = None,
) -> Limit:
    """The limit `value <= upper`.

    Args:
        value: A smooth convex function of x.
        upper: The largest value. It may be `inf`, or a concave function of x.
        price: The cost of a unit of violation, which makes the limit soft. Infinity is hard.
        within: How closely the limit holds in a round that is `OK`, in the units of `value`.

    Returns:
        The limit, with a row for each entry of the arguments once they are broadcast.

    Example:
        >>> print(tv.at_most(jnp.array([1.0, 5.0]), 2.0).violation)
        [0. 3.]
    """
    return _limit("at_most", value=value, upper=upper, price=price, within=within)


def at_least(
    value: ArrayLike,
    lower: ArrayLike,
    *,
    price: ArrayLike | None = None,
    within: ArrayLike | None = None,
) -> Limit:
    """The limit `value >= lower`.

    Args:
        value: A smooth concave function of x.
        lower: The least value. It may be `-inf`, or a convex function of x.
        price: The cost of a unit of violation, which makes the limit soft. Infinity is hard.
        within: How closely the limit holds in a round that is `OK`, in the units of `value`.

    Returns:
        The limit, with a row for each entry of the arguments once they are broadcast.

    Example:
        >>> print(tv.at_least(jnp.array([1.0, 5.0]), 2.0).violation)
        [1. 0.]
    """
    return _limit("at_least", value=value, lower=lower, price=price, within=within)


def norm_at_most(
    value: ArrayLike,
    upper: ArrayLike,
    *,
    price: ArrayLike | None = None,
    within: ArrayLike | None = None,
) -> Limit:
    """Second-order cones: the Euclidean norm of `value` over its last axis is at most `upper`.

    Unlike `at_most` on a norm, it is exact where `value` is 0, as at the tip of a friction cone.
    Its multipliers have one more entry along the last axis than `value`. The last is the limit's
    own, and the others are the force on `value`, whose norm is at most that.

    Args:
        value: An affine function of x. If it is not affine, the answer is a local one.
        upper: The largest norm. It may be `inf`, or an affine function of x.
        price: The cost of a unit of violation, which makes the limit soft. Infinity is hard.
        within: How closely the limit holds in a round that is `OK`, in the units of `value`.

    Returns:
        The limit, with a cone for each entry of the other axes, to which the rest broadcast.

    Example:
        >>> print(tv.norm_at_most(jnp.array([[3.0, 4.0], [0.0, 1.0]]), 2.0).violation)
        [3. 0.]
    """
    vectors = _limit("norm_at_most", None, None, value=value).value
    if not vectors.ndim or not vectors.shape[-1]:
        raise ValueError(
            f"norm_at_most: value needs a last axis with entries, but has the shape {vectors.shape}"
        )
    limit = _limit("norm_at_most", value=0.0, upper=upper, price=price, within=within)
    try:
        np.broadcast_to(np.empty(limit.shape, bool), vectors.shape[:-1])
    except ValueError:
        raise ValueError(
            f"norm_at_most: a value of the shape {vectors.shape} has norms of the shape "
            f"{vectors.shape[:-1]}, but upper, price and within have the shape {limit.shape}"
        ) from None
    return Cone(vectors, None, limit.upper, limit.price, within=limit.within)


def limits_in(tree: PyTree) -> tuple[list[Limit], PyTree]:
    """The limits in what a `constraints` function returned, and the structure that holds them."""
    leaves, structure = jax.tree.flatten(tree, is_leaf=lambda node: isinstance(node, Limit))
    if tree is None or not all(isinstance(leaf, Limit) for leaf in leaves):
        raise TypeError(
            "constraints must return tv.equal, tv.between, tv.at_most, tv.at_least or "
            "tv.norm_at_most, or a pytree of them; write `a <= b` as tv.at_most(a, b)"
        )
    return leaves, structure


def _limit(
    name: str, price: ArrayLike | None, within: ArrayLike | None, **given: ArrayLike
) -> Limit:
    options = {key: x for key, x in {"price": price, "within": within}.items() if x is not None}
    parts = as_arrays(given | options)
    for part, array in parts.items():
        if not hasattr(array, "dtype"):
            hint = "; give an infinity for no limit" if array is None else ""
            raise TypeError(f"{name}: {part} must be a number or an array, not {array!r}{hint}")
        require_real(array, f"{name}: {part}")
    if parts["value"].dtype == bool:
        raise TypeError(f"{name}: value is a comparison; write `a <= b` as tv.at_most(a, b)")
    shapes = {part: array.shape for part, array in parts.items()}
    try:
        np.broadcast_shapes(*shapes.values())
    except ValueError:
        raise ValueError(f"{name}: the shapes {shapes} do not broadcast together") from None
    for key, option in options.items():
        if not is_traced(parts[key]) and not np.all(np.asarray(parts[key]) >= 0):
            raise ValueError(f"{name}: {key} must be non-negative, not {option}")
    lower, upper, price, within = map(parts.get, ("lower", "upper", "price", "within"))
    return Limit(parts["value"], lower, upper, price, within=within)
