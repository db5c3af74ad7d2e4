"""Bringing each tick's data to the types for which a live loop was compiled."""

from typing import Any

import jax
import numpy as np

from tvjax._core.inputs import own, require_fit, require_range
from tvjax._core.points import as_arrays
from tvjax._core.types import PyTree

_ARRAY = np.ndarray


class Intake:
    """Takes data that is shaped as an example.

    Attributes:
        structure: The example's tree.
        types: The shape and dtype of each of the example's leaves, at JAX's precision.
    """

    def __init__(self, like: PyTree) -> None:
        named, structure = jax.tree.flatten_with_path(as_arrays(like))
        self.structure: Any = structure
        self._names = [f"data{jax.tree_util.keystr(path)}" for path, _ in named]
        self.types = [
            jax.ShapeDtypeStruct(leaf.shape, jax.dtypes.canonicalize_dtype(leaf.dtype, True))
            for _, leaf in named
        ]
        self._expected = [
            (i, kind.shape, kind.dtype, float if (kind.shape, kind.dtype) == ((), float) else None)
            for i, kind in enumerate(self.types)
        ]

    def __call__(self, data: PyTree) -> list[Any]:
        """The leaves of `data`, which are not copied if they have the right types already."""
        try:
            leaves = self.structure.flatten_up_to(data)
        except ValueError as error:
            raise ValueError(f"data must have the structure of like: {error}") from None
        # The usual cases are spelled out, since a call for each leaf would slow a small tick.
        for i, shape, dtype, number in self._expected:
            leaf = leaves[i]
            if type(leaf) is _ARRAY:
                if leaf.dtype is dtype and leaf.shape == shape:
                    continue
            elif type(leaf) is number:
                continue
            leaves[i] = _converted(leaf, self.types[i], self._names[i])
        return leaves


def _converted(leaf: Any, kind: Any, name: str) -> Any:
    if isinstance(leaf, jax.Array) and leaf.dtype == kind.dtype and leaf.shape == kind.shape:
        return leaf
    array = own(leaf)
    if array.dtype.kind not in "biufc":
        require_range(array, name)  # This says what the array holds instead.
    if array.shape != kind.shape:
        raise ValueError(f"{name} has shape {array.shape}, but like had {kind.shape}")
    if array.dtype.kind == "c" and kind.dtype.kind != "c":
        raise TypeError(f"{name} is complex, but like had {kind.dtype}")
    if kind.dtype.kind not in "biu":
        require_fit(array, kind.dtype, name)
        return array.astype(kind.dtype)
    with np.errstate(invalid="ignore"):
        whole = array.astype(kind.dtype)
    if (lost := array[whole != array]).size:
        raise ValueError(
            f"{name} holds {lost[0]}, which does not fit the {kind.dtype} that like had; "
            "if it is a measurement, give it as a float in like"
        )
    return whole
