"""Bring the leaves of an earlier release's checkpoint into today's layout."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import KeyPath, keystr

from tvjax._core.memory import WorkingMemory
from tvjax._core.types import PyTree
from tvjax.drivers.run import Failures
from tvjax.status import Info

Part = TypeVar("Part")


class Stored(NamedTuple):
    """A leaf in a file, with its dtype and shape as text, such as `float32[3]`."""

    type: str
    array: np.ndarray

    @classmethod
    def of(cls, leaf: Any) -> Self:
        array = np.asarray(leaf)
        return cls(f"{array.dtype}{list(array.shape)}", array)


def parts_in(tree: PyTree, kind: type[Part]) -> list[tuple[KeyPath, Part]]:
    """The subtrees of this kind, with their paths."""
    nodes = jax.tree.leaves_with_path(tree, is_leaf=lambda node: isinstance(node, kind))
    return [(path, node) for path, node in nodes if isinstance(node, kind)]


def upgraded(
    stored: dict[str, Stored], versions: Mapping[str, int] | None, like: PyTree
) -> dict[str, Stored]:
    """The leaves by their paths in `like`, as today's release would have stored them.

    Args:
        versions: Those of the file's working memories, by path. Format 1 has `None`.
    """
    if versions is None:  # Format 1 had no info.
        for path, info in parts_in(like, Info):
            shape, zero = info.steps.shape, np.zeros((), info.value.dtype)
            fill = functools.partial(np.full, shape)
            stored = _with(stored, path, jax.tree.map(fill, Info.unknown(zero)))
    for path, info in parts_in(like, Info):
        if info.iterations is not None and f"{keystr(path)}.iterations" not in stored:
            none = np.zeros(info.iterations.shape, np.int32)  # Up to 0.2.0 they were not counted.
            stored = _with(
                stored, path, jax.tree.map(lambda _: None, info).replace(iterations=none)
            )
    for path, tally in parts_in(like, Failures):
        if tally.counts is not None and f"{keystr(path)}.counts" not in stored:  # Up to 0.2.0.
            zeros = np.zeros(tally.counts.shape, np.int32)
            blank = jax.tree.map(lambda _: None, tally).replace(counts=zeros, rounds=zeros - 1)
            stored = _with(stored, path, blank)
    for path, memory in parts_in(like, WorkingMemory):
        version = (versions or {}).get(keystr(path), 0)
        if version > memory.version:
            raise ValueError(f"has tree{keystr(path)} from a later release; upgrade tvjax")
        if version < memory.version:
            stored = _migrated(stored, path, memory, version)
    return stored


def _migrated(
    stored: dict[str, Stored], path: KeyPath, memory: WorkingMemory, version: int
) -> dict[str, Stored]:
    state = keystr(path[:-1])
    fields = [keystr(path[-1:])] if version else [f".{f}" for f in memory.unversioned_fields]
    old = {name: leaf for field in fields for name, leaf in _under(stored, state + field).items()}
    if not (old or (memory.can_start_anew and f"{state}.round" in stored)):
        return stored  # The file holds another kind of state, which the caller will name.
    # A state from `vmap` has leading axes, which its count of rounds shows.
    batch = stored[f"{state}.round"].array.shape
    leaves = _under(stored, f"{state}.solution").values()
    solution = np.concatenate([leaf.array.reshape(*batch, -1) for leaf in leaves], axis=-1)

    def migrate(like: WorkingMemory, solution: jax.Array, arrays: Any) -> WorkingMemory:
        return like.migrated(version, solution, arrays)

    for _ in batch:
        migrate = jax.vmap(migrate)
    arrays = {name.removeprefix(state): leaf.array for name, leaf in old.items()}
    new = migrate(jax.tree.map(jnp.zeros_like, memory), jnp.asarray(solution), arrays)
    return _with({name: leaf for name, leaf in stored.items() if name not in old}, path, new)


def _under(stored: Mapping[str, Stored], prefix: str) -> dict[str, Stored]:
    """The leaves of the subtree at a path."""
    inside = f"{prefix}.", f"{prefix}["
    return {name: x for name, x in stored.items() if name == prefix or name.startswith(inside)}


def _with(stored: dict[str, Stored], path: KeyPath, part: Any) -> dict[str, Stored]:
    leaves = jax.tree.leaves_with_path(part)
    return stored | {keystr((*path, *inner)): Stored.of(leaf) for inner, leaf in leaves}
