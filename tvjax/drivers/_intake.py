"""Bringing each tick's data to the types for which a live loop was compiled."""

import contextvars
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from tvjax._core.inputs import own, require_fit, require_range
from tvjax._core.points import as_arrays
from tvjax._core.types import PyTree

_ARRAY, _DOUBLE = np.ndarray, np.dtype(np.float64)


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

    def __call__(self, data: PyTree) -> list[Any]:
        """The leaves of `data`, which are not copied if they have the right types already."""
        return list(itertools.starmap(self.converted, enumerate(self._leaves(data))))

    def converted(self, place: int, leaf: Any) -> Any:
        return _converted(leaf, self.types[place], self._names[place])

    def _leaves(self, data: PyTree) -> list[Any]:
        try:
            return self.structure.flatten_up_to(data)
        except ValueError as error:
            raise ValueError(f"data must have the structure of like: {error}") from None


def filler(intake: Intake, arrays: Sequence[np.ndarray]) -> Callable[[PyTree], None]:
    """A function that copies data into arrays of the intake's types, for one thread at a time.

    The usual cases are spelled out, since a call for each leaf would slow a small tick.
    """
    flatten, count, entries = intake.structure.flatten_up_to, len(arrays), slice(None)
    numbered = intake.structure.unflatten(range(count))
    is_record = type(numbered) is dict and all(type(i) is int for i in numbered.values())
    # A vector is copied faster by its `memoryview`, which checks the shape as well.
    targets = [(array.data, None) if array.ndim == 1 else (array, array.shape) for array in arrays]
    keys = numbered.items() if is_record else enumerate(range(count))
    places: list[Any] = [(key, i, arrays[i].dtype, *targets[i]) for key, i in keys]
    # NumPy keeps its `errstate` in a context. To enter one would take as long as a small tick.
    strictly = contextvars.Context()
    strictly.run(np.seterr, all="ignore", over="raise")

    def convert(i: int, leaf: Any) -> None:
        array = arrays[i]
        if type(leaf) is _ARRAY:
            is_double = leaf.dtype is _DOUBLE and leaf.shape == array.shape
        else:
            is_double = isinstance(leaf, float) and not array.shape
        if not (is_double and array.dtype.kind == "f"):
            leaf = intake.converted(i, leaf)
        strictly.run(array.__setitem__, (), leaf)

    def fill(data: PyTree) -> None:
        try:
            leaves = (
                data if is_record and type(data) is dict and len(data) == count else flatten(data)
            )
            for key, i, dtype, target, shape in places:
                leaf = leaves[key]
                if type(leaf) is not _ARRAY or leaf.dtype is not dtype:
                    convert(i, leaf)
                elif shape is None:
                    target[entries] = leaf
                elif leaf.shape == shape:
                    target[()] = leaf
                else:
                    convert(i, leaf)
        except (FloatingPointError, KeyError, ValueError):
            # This names any fault. An array that is only unaligned has none.
            for array, leaf in zip(arrays, intake(data), strict=True):
                array[...] = leaf

    return fill


def _converted(leaf: Any, kind: Any, name: str) -> Any:
    is_plain = type(leaf) is _ARRAY or isinstance(leaf, jax.Array)
    if is_plain and leaf.dtype == kind.dtype and leaf.shape == kind.shape:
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
