"""The names of the types in tvjax's signatures."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias, TypeVar

import chex
import jax
import numpy as np

Array: TypeAlias = jax.Array | np.ndarray

SameArray = TypeVar("SameArray", jax.Array, np.ndarray)
"""For a function that works in NumPy or in JAX, whichever its arguments are in."""

Numeric: TypeAlias = float | np.floating | Array
"""A number or an array of any shape. Unlike chex's, it leaves out truth values and complex ones."""

Scalar: TypeAlias = Numeric
"""A Python number, or a NumPy or JAX array with no axes."""

Boolean: TypeAlias = bool | np.bool_ | Array
"""A truth value or an array of them, known or traced."""

Integer: TypeAlias = int | np.integer | Array
"""An index or a code, known or traced."""

Point: TypeAlias = chex.Numeric | Iterable["Point"] | Mapping[Any, "Point"]
"""A value of x: an array, or a pytree of arrays such as a dict. Numbers are accepted as input."""

PyTree: TypeAlias = Any
"""A pytree whose structure only the user knows, such as the data of a round."""
