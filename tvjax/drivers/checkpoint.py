"""Save states and windows, and load them to go on bit for bit."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.files import PathLike, read_archive, replacing, write_archive
from tvjax._core.points import Tree

FORMAT_VERSION = 1


def save(path: PathLike, tree: Any) -> None:
    """Write a pytree of arrays and numbers to `path`, atomically and without pickle."""
    leaves = _named_leaves(tree)
    arrays = {str(i): _to_numpy(name, leaf) for i, (name, leaf) in enumerate(leaves.items())}
    header = {name: _describe(leaf) for name, leaf in leaves.items()}
    with replacing(path) as file:
        write_archive(file, "checkpoint", FORMAT_VERSION, header, arrays)


def load(path: PathLike, *, like: Tree) -> Tree:
    """Read what `save` wrote, into a tree with the structure, shapes and dtypes of `like`.

    Raises:
        ValueError: If the file is cut short or damaged, or does not match `like`.
    """
    with open(path, "rb") as file:
        header, arrays, _ = read_archive(file, "checkpoint", FORMAT_VERSION)
    wanted = _named_leaves(like)
    for name in {**wanted, **header}:
        here = _describe(wanted[name]) if name in wanted else "absent"
        if (there := header.get(name, "absent")) != here:
            raise ValueError(
                f"{path} does not match like: tree{name} is {there} in the file and {here} in "
                "like; build like with the tracker, sizes and precision of the saved run"
            )
    if len(arrays) != len(header):
        raise ValueError(f"{path} is damaged: it lists {len(header)} arrays and has {len(arrays)}")
    stored = {name: arrays[str(i)] for i, name in enumerate(header)}
    leaves = [_from_numpy(stored[name], leaf) for name, leaf in wanted.items()]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def _named_leaves(tree: Any) -> dict[str, Any]:
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def _dtype(leaf: Any) -> Any:
    return leaf.dtype if hasattr(leaf, "dtype") else np.asarray(leaf).dtype


def _describe(leaf: Any) -> str:
    return f"{_dtype(leaf)}{list(np.shape(leaf))}"


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _to_numpy(name: str, leaf: Any) -> np.ndarray:
    array = np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
    if array.dtype.kind in "OSU":
        raise TypeError(f"tree{name} is {leaf!r}, but only arrays and numbers can be saved")
    return array


def _from_numpy(array: np.ndarray, like: Any) -> Any:
    if _is_key(like):
        return jax.random.wrap_key_data(jnp.asarray(array), impl=jax.random.key_impl(like))
    array = array.view(_dtype(like))  # NumPy stores bfloat16 and its kin as plain bytes.
    if isinstance(like, jax.Array):
        return jax.device_put(array, like.sharding) if like.committed else jnp.asarray(array)
    return array if hasattr(like, "dtype") else array.item()
