"""Names for pytree classes, so that `jax.export` can serialize functions of them."""

import ast
import collections
import contextlib
from collections.abc import Callable
from typing import Any

import jax

from tvjax._core.types import PyTree

_MOVED = {"tvjax._core.tracing.": "tvjax._core."}
"""Packages with the names that they had in 0.2.0, whose exported functions must still load."""

_definitions: collections.Counter[str] = collections.Counter()
_namedtuples: set[Any] = set()


def register_module(cls: type, unflatten: Callable[..., Any]) -> None:
    """Register a `Module`. Its static fields are stored as Python literals."""

    def serialize(constants: tuple[Any, ...]) -> bytes:
        text = repr(constants)
        try:
            ast.literal_eval(text)
        except (ValueError, SyntaxError):
            raise TypeError(
                f"{cls.__name__} cannot be serialized, as its static fields are not all numbers, "
                f"strings and tuples: {text}; let the exported function close over it"
            ) from None
        return text.encode()

    jax.export.register_pytree_node_serialization(
        cls,
        serialized_name=_unique_name(cls),
        serialize_auxdata=serialize,
        deserialize_auxdata=lambda stored: ast.literal_eval(stored.decode()),
        from_children=unflatten,
    )


def register_namedtuples(tree: PyTree) -> None:
    """Register the named tuples in another library's state."""
    _register_namedtuples(jax.tree.structure(tree))


def _register_namedtuples(structure: Any) -> None:
    cls: Any = (structure.node_data() or [None])[0]
    if hasattr(cls, "_fields") and cls not in _namedtuples:
        _namedtuples.add(cls)
        with contextlib.suppress(ValueError):  # The user has registered it already.
            jax.export.register_namedtuple_serialization(cls, serialized_name=_unique_name(cls))
    for child in structure.children():
        _register_namedtuples(child)


def _unique_name(cls: type) -> str:
    """JAX gives a name to one class only, and a notebook's cell may define a class many times."""
    name = f"{cls.__module__}.{cls.__qualname__}"
    for now, before in _MOVED.items():
        name = name.replace(now, before)
    _definitions[name] += 1
    return name if _definitions[name] == 1 else f"{name} (definition {_definitions[name]})"


def plain(tree: PyTree) -> PyTree:
    """The tree with a tuple of its leaves for each node that JAX alone could not deserialize."""
    if type(tree) is dict and all(isinstance(key, str) for key in tree):
        return {key: plain(value) for key, value in tree.items()}
    if type(tree) in (list, tuple):
        return type(tree)(map(plain, tree))
    return (
        tree if tree is None or jax.tree_util.all_leaves([tree]) else tuple(jax.tree.leaves(tree))
    )
