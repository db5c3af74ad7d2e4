"""Shifts that move a plan on by one stage."""

import functools
from collections.abc import Callable, Hashable

import jax
import jax.numpy as jnp
from jax.tree_util import KeyPath

from tvjax._core.inputs import own_data
from tvjax._core.types import Array, PyTree


def recede(plan: PyTree) -> PyTree:
    """Move a plan on by one stage: drop the first row of each leaf, and repeat the last.

    Args:
        plan: A point or multipliers, whose leaves have a leading axis for the stages of the
            horizon. A scalar has no stages, and stays.

    Returns:
        A plan of the same shape, from which the next round can start.

    Example:
        >>> print(tv.recede(jnp.array([1, 2, 3])))
        [2 3 3]
    """
    return jax.tree.map(_next_stage, own_data(plan))


def recede_only(*names: Hashable) -> Callable[[PyTree], PyTree]:
    """A shift like `recede`, for a plan of which only some parts have stages.

    Args:
        *names: The dict keys, field names or tuple positions of the parts to move, at any depth.

    Returns:
        A function to pass as `shift` or `shift_dual`. It raises `ValueError` for a name that is
        not in the plan.

    Example:
        >>> plan = tv.recede_only("inputs")({"inputs": jnp.arange(3), "start": jnp.arange(2)})
        >>> print(plan["inputs"], plan["start"])
        [1 2 2] [0 1]
    """
    if not names or not all(isinstance(name, Hashable) for name in names):
        raise TypeError('recede_only takes the names of parts, as in recede_only("inputs")')
    return functools.partial(_recede_named, names)


def _recede_named(names: tuple[Hashable, ...], plan: PyTree) -> PyTree:
    known = [name for path, _ in jax.tree.leaves_with_path(plan) for name in _names(path)]
    for name in names:
        if name not in known:
            raise ValueError(f"recede_only: {name!r} is not among {list(dict.fromkeys(known))}")

    def move(path: KeyPath, leaf: Array) -> Array:
        return _next_stage(leaf) if set(names) & set(_names(path)) else leaf

    return jax.tree.map_with_path(move, own_data(plan))


def _names(path: KeyPath) -> list[Hashable]:
    return [getattr(entry, entry.__match_args__[0]) for entry in path]


def _next_stage(leaf: Array) -> Array:
    return jnp.concatenate([leaf[1:], leaf[-1:]]) if jnp.ndim(leaf) else leaf
