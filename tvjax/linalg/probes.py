"""Vectors whose products with a matrix show the sizes of its rows."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.reductions import is_size

_PASSES = 4
"""Each pass of scaling halves the logarithm of the error."""


def probes(count: int, like: jax.Array) -> jax.Array:
    """Fixed vectors that look random, with sizes from a half to 1.5 so that equal terms stay."""
    seeds = jnp.arange(1, count * like.size + 1, dtype=jnp.uint32).reshape(count, like.size)
    uniform = noise(seeds).astype(like.dtype)
    return 2 * uniform + jnp.where(uniform < 0, -0.5, 0.5)


def row_sizes(operator: Callable[[jax.Array], jax.Array], like: jax.Array, count: int) -> jax.Array:
    """About the norm of each row, from this many products."""
    return jnp.abs(jax.vmap(operator)(probes(count, like))).mean(axis=0)


def equilibrated(operator: Callable[[jax.Array], jax.Array], units: jax.Array) -> jax.Array:
    """Better units for a symmetric operator, in which its rows have norms near 1.

    See Bradley and Murray, "Matrix-Free Approximate Equilibration". A row of 0 keeps its unit.
    """

    def rescale(_: jax.Array, units: jax.Array) -> jax.Array:
        sizes = row_sizes(lambda w: units * operator(units * w), units, 2)
        return jnp.where(is_size(sizes), units / jnp.sqrt(sizes), units)

    return jax.lax.fori_loop(0, _PASSES, rescale, units)


def noise(seeds: jax.Array) -> jax.Array:
    """A number from -0.5 to 0.5 for each seed. A hash compiles far faster than `jax.random`."""
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):
        seeds = (seeds ^ (seeds >> 15)) * np.uint32(multiplier)
    return (seeds >> 8).astype(jnp.float32) / 2**24 - 0.5
