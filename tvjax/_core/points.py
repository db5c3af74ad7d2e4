"""Points, which are pytrees of floating arrays, and the arithmetic on them."""

import functools
import numbers
from collections.abc import Callable
from types import ModuleType
from typing import TypeVar, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from tvjax._core.inputs import is_missing, own, require_fit
from tvjax._core.reductions import matmul, norms
from tvjax._core.tracing.values import ShapedArray
from tvjax._core.types import Array, Boolean, Numeric, Point, PyTree, Scalar

Tree = TypeVar("Tree")
RESOLUTION = 16
"""A difference of fewer units in the last place than this is taken for round-off."""
ROUND_OFF = 4
"""The units in the last place by which a few operations may round a number."""


def namespace(*trees: PyTree) -> ModuleType:
    """NumPy unless a JAX array is involved, so that known values stay known under `jit`."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def _is_number_list(node: object) -> bool:
    return (
        isinstance(node, list)
        and len(node) > 0
        and all(
            isinstance(item, numbers.Number) or is_missing(item) or _is_number_list(item)
            for item in node
        )
    )


def as_arrays(tree: PyTree) -> PyTree:
    """Make every leaf an array that the caller cannot change any more, with NaN for its gaps.

    A list of numbers is one array, as is a pandas object.
    """
    return jax.tree.map(
        lambda leaf: leaf if isinstance(leaf, jax.Array) else own(leaf),
        tree,
        is_leaf=_is_number_list,
    )


def is_floating(leaf: Array | ShapedArray) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, np.floating)


def require_real(leaf: Array, name: str) -> None:
    if not (is_floating(leaf) or leaf.dtype.kind in "biu"):
        raise TypeError(f"{name} must hold real numbers, not {leaf!r}")


def as_point(x: Point, name: str = "x") -> Point:
    """Give all leaves one floating dtype: the widest among them, or else JAX's default."""
    x = as_arrays(x)
    leaves = jax.tree.leaves(x)
    if sum(leaf.size for leaf in leaves) == 0:
        raise ValueError(f"{name} has no entries; pass an array or a pytree of arrays")
    for leaf in leaves:
        require_real(leaf, name)
    floats = {leaf.dtype for leaf in leaves if is_floating(leaf)}
    dtype = jax.dtypes.canonicalize_dtype(
        max(floats, key=lambda kind: kind.itemsize, default=np.dtype(float))
    )
    for leaf in leaves:
        if isinstance(leaf, np.ndarray):
            require_fit(leaf, dtype, name)
    return jax.tree.map(lambda leaf: leaf.astype(dtype), x)


def dtype_of(x: Point) -> np.dtype:
    return jax.tree.leaves(x)[0].dtype


def size_of(x: Point) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(x))


def epsilon(x: Point) -> float:
    return float(jnp.finfo(dtype_of(x)).eps)


def is_key(leaf: PyTree) -> bool:
    """Whether a leaf is a typed random key, from `jax.random.key`."""
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def map_floats(function: Callable[[jax.Array], PyTree], tree: Tree) -> Tree:
    """Apply `function` to the floating leaves alone."""
    return jax.tree.map(
        lambda leaf: function(leaf) if is_floating(jax.typeof(leaf)) else leaf, tree
    )


def cast(tree: Tree, like: Point) -> Tree:
    """Give the floating leaves of `tree` the dtype of the point `like`."""
    return map_floats(lambda leaf: jnp.asarray(leaf, dtype_of(like)), tree)


def flatten(x: Point) -> jax.Array:
    return ravel_pytree(x)[0]


def spread(value: PyTree, like: Point, name: str) -> Array:
    """Broadcast `value`, an array or a pytree prefix of `like`, and lay it out as `flatten` does.

    A scalar stays a scalar.
    """
    if getattr(value, "ndim", None) == 0:
        return value
    xp = namespace(value)
    try:
        if isinstance(value, (list, tuple)) and hasattr(like, "shape"):
            value = xp.asarray(value)
        parts = jax.tree.leaves(jax.tree.broadcast(value, like))
        pairs = zip(parts, jax.tree.leaves(like), strict=True)
        return xp.concatenate([xp.broadcast_to(part, x.shape).ravel() for part, x in pairs])
    except ValueError:
        have, want = jax.tree.map(np.shape, (value, like))
        raise ValueError(
            f"{name} has shape {have}, which does not broadcast to {want}; "
            "give a scalar or a value of that shape"
        ) from None


def full_like(value: Point, like: Point, name: str) -> Point:
    """Broadcast `value` to a point shaped as `like`."""
    flat, unflatten = ravel_pytree(like)
    return unflatten(jnp.broadcast_to(spread(value, like, name), flat.shape).astype(flat.dtype))


def lerp(x: Point, z: Point, t: Scalar) -> Point:
    """`(1 - t) x + t z`, rounded so that for `t` in [0, 1] each entry stays between its ends."""
    return jax.tree.map(
        lambda a, b: jnp.where(t < 0.5, a + t * (b - a), b - (1 - t) * (b - a)), x, z
    )


def subtract(x: Point, z: Point) -> Point:
    return jax.tree.map(jnp.subtract, x, z)


def add_scaled(x: Point, t: Scalar, z: Point) -> Point:
    """`x + t z`."""
    return jax.tree.map(lambda a, b: a + t * b, x, z)


def inner(x: Point, z: Point) -> jax.Array:
    terms = jax.tree.map(lambda a, b: matmul(jnp.ravel(a), jnp.ravel(b)), x, z)
    return functools.reduce(jnp.add, jax.tree.leaves(terms))


def divide(top: Numeric, bottom: Numeric, otherwise: Numeric = 0.0) -> jax.Array:
    """`top / bottom`, or `otherwise` where `bottom` is 0, with finite derivatives in both."""
    zero = bottom == 0
    return jnp.where(zero, otherwise, top / jnp.where(zero, 1, bottom))


def sqrt(value: Numeric) -> jax.Array:
    """The square root, with derivative 0 at 0."""
    zero = value == 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, value)))


@overload
def norm(x: jax.Array) -> jax.Array: ...
@overload
def norm(x: Point) -> Array: ...
def norm(x: Point) -> Array:
    """The Euclidean norm, safe from overflow and underflow, with derivative 0 at 0."""
    if namespace(x) is np:
        return np.hypot.reduce(np.abs(np.concatenate(jax.tree.leaves(x), axis=None)))
    return norms(flatten(x))[0]


def select(condition: Boolean, chosen: Tree, other: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)


def nan_unless(condition: Boolean, tree: Tree) -> Tree:
    return map_floats(lambda leaf: jnp.where(condition, leaf, jnp.nan), tree)


def all_finite(tree: PyTree) -> jax.Array:
    """Whether no floating leaf holds NaN or infinity. Leaves of one shape share a reduction."""
    finite: dict[tuple[int, ...], jax.Array] = {}
    for leaf in filter(is_floating, jax.tree.leaves(tree)):
        finite[leaf.shape] = finite.get(leaf.shape, True) & jnp.isfinite(leaf)
    return functools.reduce(jnp.logical_and, map(jnp.all, finite.values()))
