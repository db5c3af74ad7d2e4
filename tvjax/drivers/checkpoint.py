"""Save states and windows, and load them to go on."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import keystr

from tvjax._core.files import PathLike, read_archive, replacing, write_archive
from tvjax._core.inputs import own
from tvjax._core.memory import WorkingMemory
from tvjax._core.points import Tree, is_key
from tvjax._core.types import PyTree
from tvjax.drivers._migration import Stored, parts_in, upgraded

FORMAT_VERSION = 2


def save(path: PathLike, tree: PyTree) -> None:
    """Write a pytree of arrays and numbers to a file, atomically and without pickle.

    Args:
        path: The file. A kill while writing leaves the old one whole.
        tree: Such as a state, or a tuple of a state, a window and a counter.

    Raises:
        TypeError: If a leaf is no array or number.

    Example:
        >>> tracker = tv.Adaptive()
        >>> tv.save("state.npz", tracker.init(jnp.ones(2)))
        >>> print(tv.load("state.npz", like=tracker.init(jnp.zeros(2))).x)
        [1. 1.]
    """
    leaves = _named_leaves(tree)
    arrays = {str(i): _to_numpy(name, leaf) for i, (name, leaf) in enumerate(leaves.items())}
    header = {
        "leaves": {name: _describe(leaf) for name, leaf in leaves.items()},
        "memories": {keystr(at): part.version for at, part in parts_in(tree, WorkingMemory)},
    }
    with replacing(path) as file:
        write_archive(file, "checkpoint", FORMAT_VERSION, header, arrays)


def load(path: PathLike, *, like: Tree) -> Tree:
    """Read what `save` wrote, in this release or an earlier one.

    On a CPU, with the same release, machine and JAX, a run goes on bit for bit. From an earlier
    release, all that a user can read is unchanged, and what the method had learned is carried over.

    Args:
        path: The file.
        like: A tree with the structure, shapes and dtypes of the saved one, such as a fresh state.
            Its values are not used, so it may come from `jax.eval_shape`.

    Returns:
        The saved tree.

    Raises:
        ValueError: If the file is cut short, damaged, from a later release or unlike `like`.
    """
    with open(path, "rb") as file:
        header, arrays, version = read_archive(file, "checkpoint", FORMAT_VERSION)
    types, memories = (header, None) if version == 1 else (header["leaves"], header["memories"])
    if len(arrays) != len(types):
        raise ValueError(f"{path} is damaged: it lists {len(types)} arrays and has {len(arrays)}")
    stored = {name: Stored(types[name], arrays[str(i)]) for i, name in enumerate(types)}
    wanted = _named_leaves(like)
    try:
        stored = upgraded(stored, memories, like)
        _require_match(stored, wanted)
    except ValueError as error:
        raise ValueError(f"{path} {error}") from None
    leaves = [_from_numpy(stored[name].array, leaf) for name, leaf in wanted.items()]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def _require_match(stored: Mapping[str, Stored], wanted: Mapping[str, Any]) -> None:
    for name in {**wanted, **stored}:
        here = _describe(wanted[name]) if name in wanted else "absent"
        if (there := stored[name].type if name in stored else "absent") != here:
            raise ValueError(
                f"does not match like: tree{name} is {there} in the file and {here} in like; "
                "build like with the tracker, sizes and precision of the saved run, "
                "and by tracker.init(x0, f) if it had constraints"
            )


def _named_leaves(tree: PyTree) -> dict[str, Any]:
    return {keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def _dtype(leaf: Any) -> Any:
    return leaf.dtype if hasattr(leaf, "dtype") else np.asarray(leaf).dtype


def _describe(leaf: Any) -> str:
    return f"{_dtype(leaf)}{list(np.shape(leaf))}"


def _to_numpy(name: str, leaf: Any) -> np.ndarray:
    if isinstance(leaf, np.ma.MaskedArray):
        leaf = own(leaf)  # Its gaps become NaN, as everywhere else.
    array = np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)
    if array.dtype.kind in "OSU":
        raise TypeError(f"tree{name} is {leaf!r}, but only arrays and numbers can be saved")
    return array


def _from_numpy(array: np.ndarray, like: PyTree) -> Any:
    if is_key(like):
        return jax.random.wrap_key_data(jnp.asarray(array), dtype=like.dtype)
    array = array.view(_dtype(like))  # NumPy stores bfloat16 and its kin as plain bytes.
    if isinstance(like, jax.Array):
        return jax.device_put(array, like.sharding) if like.committed else jnp.asarray(array)
    return array if hasattr(like, "dtype") else array.item()
