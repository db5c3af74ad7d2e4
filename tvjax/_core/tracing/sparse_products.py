"""The products of JAX's sparse matrices, as a gather and a scatter."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def plain_product(equation: Any) -> Callable[..., Any] | None:
    """A function that stands for the equation, if it multiplies or transposes a sparse matrix."""
    name, params = equation.primitive.name, equation.params
    if name == "bcoo_transpose" and equation.invars[0].aval.ndim == 1:
        return lambda entries, places: (entries, places[:, np.array(params["permutation"])])
    if name not in ("bcoo_dot_general", "bcsr_dot_general"):
        return None
    shape, ((own, theirs), (batched, _)) = params["lhs_spinfo"].shape, params["dimension_numbers"]
    if len(shape) != 2 or len(own) != 1 or batched or equation.invars[0].aval.ndim != 1:
        return None
    result = equation.outvars[0].aval
    product = functools.partial(_product, own[0], theirs[0], result.shape, result.dtype)
    if name == "bcoo_dot_general":
        return lambda entries, places, dense: product(entries, (*places.T,), dense)

    def by_rows(entries: Any, columns: Any, starts: Any, dense: Any) -> jax.Array:
        rows = jnp.cumsum(jnp.zeros_like(columns).at[starts].add(1, mode="drop")) - 1
        return product(entries, (rows, columns), dense)

    return by_rows


def _product(
    own: int, theirs: int, shape: tuple[int, ...], dtype: Any, entries: Any, places: Any, dense: Any
) -> jax.Array:
    """`own` and `theirs` are the axes that are summed. A place out of range is padding."""
    taken = jnp.moveaxis(dense, theirs, 0).at[places[own]].get(mode="fill", fill_value=0)
    terms = jnp.expand_dims(entries, range(1, taken.ndim)).astype(dtype) * taken.astype(dtype)
    return jnp.zeros(shape, dtype).at[places[1 - own]].add(terms, mode="drop")
