"""What every entry point does to input from the host: copy it, mark its gaps and check its range.

JAX may read a NumPy array after the call has returned, reads through a mask, and narrows 64-bit
numbers without a word.
"""

import datetime
import numbers
import sys
from typing import Any

import jax
import numpy as np

from tvjax._core.types import PyTree


def own(value: Any) -> np.ndarray:
    """A read-only copy as an array, with NaN for masked and missing entries.

    An array that is read-only and has its own memory, as these copies are, is not copied again.
    """
    if is_owned(value):
        return value
    array = np.array(_filled(value))
    if array.dtype == object:
        array = np.array(_filled(array.tolist()))
    array.flags.writeable = False
    return array


def is_owned(value: Any) -> bool:
    """Whether this array is beyond the caller's reach. A masked array never is: it has a base."""
    return isinstance(value, np.ndarray) and not value.flags.writeable and value.base is None


def is_missing(value: object) -> bool:
    """Whether this is NumPy's or pandas' stand-in for one missing entry."""
    pandas = sys.modules.get("pandas")  # An optional dependency, and without it there is no NA.
    return value is np.ma.masked or (pandas is not None and value is pandas.NA)


def own_data(tree: PyTree, name: str | None = None) -> PyTree:
    """`own` for the host arrays of a pytree. Other leaves, such as Python numbers, stay.

    With a `name` for its messages, it also does as `require_range`.
    """

    def take(leaf: Any) -> Any:
        if isinstance(leaf, jax.Array):
            return leaf
        if (hasattr(leaf, "__array__") and not isinstance(leaf, np.generic)) or is_missing(leaf):
            leaf = own(leaf)
        if name is not None:
            _check(leaf, name)
        return leaf

    leaves, structure = jax.tree_util.tree_flatten(tree)
    return jax.tree_util.tree_unflatten(structure, map(take, leaves))


def require_range(tree: PyTree, name: str) -> None:
    """Refuse host values that JAX, at its present precision, cannot hold or would misread."""
    for path, leaf in jax.tree.leaves_with_path(tree):
        _check(leaf, name + jax.tree_util.keystr(path))


def require_fit(array: np.ndarray, dtype: np.dtype, name: str) -> None:
    """Refuse values that would wrap around, or become infinite, as `dtype`."""
    if array.dtype == dtype or array.size == 0:
        return
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        outside = [end for end in (array.min(), array.max()) if not limits.min <= end <= limits.max]
        advice = "convert it to floats, subtract an offset"
    else:
        try:
            with np.errstate(all="ignore", over="raise"):
                array.astype(dtype)
            return
        except FloatingPointError:
            outside = [max(array[np.isfinite(array)], key=abs)]
        advice = "change its units"
    if outside:
        wider = "use a wider dtype" if jax.enable_x64.value else "turn on jax_enable_x64"
        raise ValueError(
            f"{name} holds {outside[0]}, which is beyond the range of {np.dtype(dtype)}; "
            f"{advice}, or {wider}"
        )


def _check(leaf: Any, name: str) -> None:
    if not isinstance(leaf, (np.ndarray, np.generic, int, float, *_TIMES)):
        return
    array = np.asarray(leaf)
    if array.dtype.kind not in "mMOSU":
        require_fit(array, jax.dtypes.canonicalize_dtype(array.dtype), name)
        return
    entries = array.ravel().tolist()
    if array.dtype.kind in "mM" or any(isinstance(entry, _TIMES) for entry in entries):
        raise TypeError(
            f"{name} holds dates or durations, which JAX has no type for; convert them to numbers, "
            'as in (times - times[0]) / np.timedelta64(1, "s")'
        )
    if all(isinstance(entry, numbers.Integral) for entry in entries):
        raise ValueError(f"{name} holds an integer beyond 64 bits; convert it to a float")
    wrong = next((entry for entry in entries if not isinstance(entry, (int, float))), leaf)
    raise TypeError(f"{name} must hold numbers, not {wrong!r}")


_TIMES = datetime.date, datetime.timedelta


def _filled(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [_filled(item) for item in value]
    if is_missing(value):
        return np.nan
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        return np.ma.filled(value if value.dtype.kind in "fcO" else value.astype(float), np.nan)
    return value
