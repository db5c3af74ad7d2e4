"""Whether a function is the same as in an earlier call, from its program and the data it reads."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from tvjax._core.tracing.digest import Digest
from tvjax._core.tracing.jaxprs import hoisted, trace_open

_ODD = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
"""Those of Steele, Lea and Flood, "Fast Splittable Pseudorandom Number Generators"."""


def fingerprint(function: Callable[..., Any], *examples: Any, x64: bool) -> jax.Array:
    """Two int32 that change with the function's results, but not with data that they ignore.

    Call it inside `in_float64`. The arguments are as for `widened`.
    """
    with jax.enable_x64(x64):
        jaxpr, constants, _ = trace_open(function, *examples)
        jaxpr, _ = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)
        data, _ = hoisted(jaxpr, constants)
    digest = Digest(rules=False)
    digest.add(jaxpr)
    total = jnp.asarray(np.uint64(int(digest.hex()[:16], 16)))
    for array in data.values():
        words = _words(jnp.asarray(array))
        places = jnp.arange(words.size, dtype=jnp.uint64) * np.uint64(_ODD[0])
        total = _mixed(total) + jnp.sum(_mixed(words + places))
    return jax.lax.bitcast_convert_type(total, jnp.int32)


def _words(array: jax.Array) -> jax.Array:
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    if jnp.iscomplexobj(array):
        array = jnp.stack([array.real, array.imag])
    if jnp.issubdtype(array.dtype, jnp.floating):
        array = jax.lax.bitcast_convert_type(array, f"uint{8 * array.dtype.itemsize}")
    return array.astype(jnp.uint64).ravel()


def _mixed(words: jax.Array) -> jax.Array:
    for odd in _ODD[1:]:
        words = (words ^ (words >> 31)) * np.uint64(odd)
    return words ^ (words >> 31)
