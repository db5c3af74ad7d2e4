"""The autoregression's loss by FFT, with no design matrix.

The residuals of a series are its recent values convolved with `(-1, x_1, ..., x_lags)`, plus
`x_0`. Two real series travel as one complex one, in blocks small enough to stay in the cache.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.module import Module, static
from tvjax._core.points import inner
from tvjax._core.types import Array, Integer, PyTree
from tvjax.losses import pseudo_huber
from tvjax.problems._adjoint import with_gradient

_PAIRS_IN_A_BLOCK = 16


class Lagged(Module):
    """Series laid out as (block, pair, 2, time).

    Attributes:
        values: The series, with 0 where one is missing.
        usable: Whether a value and the `lags` before it are all present.
    """

    values: Array
    usable: Array
    lags: int = static()
    window: int = static()

    @classmethod
    def of(cls, values: np.ndarray, usable: np.ndarray, lags: int, window: int) -> "Lagged":
        """From arrays of shape (time, series)."""
        pairs = math.ceil(values.shape[1] / 2)
        blocks = math.ceil(pairs / _PAIRS_IN_A_BLOCK)
        padding = 2 * blocks * math.ceil(pairs / blocks) - values.shape[1]

        def lay_out(table: np.ndarray) -> np.ndarray:
            rows = np.pad(table.T, ((0, padding), (0, 0)))
            return np.ascontiguousarray(rows).reshape(blocks, -1, 2, len(table))

        return cls(lay_out(values), lay_out(usable), lags, window)


def prepare(series: Lagged, k: Integer) -> PyTree:
    """The transform of the values that round k sees, and the weight of each sample."""
    span = series.lags + series.window
    values = jax.lax.dynamic_slice_in_dim(series.values, k + 1 - span, span, axis=-1)
    usable = jax.lax.dynamic_slice_in_dim(series.usable, k + 1 - series.window, series.window, -1)
    count = jnp.sum(usable, dtype=jnp.int32).astype(values.dtype)

    # Block by block, no kernel is large enough for XLA to hand it to another thread.
    def of_block(block: Any) -> Any:
        pairs, present = block
        spectrum = jnp.fft.fft(jax.lax.complex(pairs[:, 0], pairs[:, 1]), _fast_length(span))
        # A window without samples has no mean: its weights are NaN, and the round is skipped.
        return spectrum, present.astype(count.dtype) / count

    return jax.lax.map(of_block, (values, usable))


@with_gradient
@jax.jit  # Drivers trace a loss at every call, and this one never changes.
def loss(x: jax.Array, data: PyTree) -> tuple[jax.Array, jax.Array]:
    spectra, weights = data
    lags, window, length = len(x) - 1, weights.shape[-1], spectra.shape[-1]
    kernel = jnp.fft.fft(x.at[0].set(-1), length)

    def add_block(sums: PyTree, block: Any) -> tuple[Any, None]:
        spectrum, weight = block
        fit = jnp.fft.ifft(spectrum * kernel)[:, lags : lags + window]
        terms, slopes = [], []
        for part, r in enumerate((fit.real + x[0], fit.imag + x[0])):
            term, slope = jax.jvp(pseudo_huber, (r,), (weight[:, part].astype(r.dtype),))
            terms.append(inner(term, weight[:, part]))
            slopes.append(slope)
        padded = jnp.pad(jax.lax.complex(*slopes), ((0, 0), (lags, length - lags - window)))
        back = jnp.fft.fft(padded)
        # Slopes used only once would be fused into the padding, which XLA does not vectorize.
        second_use = 0 * (slopes[0][0, 0] + slopes[1][0, 0])
        level = jnp.sum(back[:, 0].real + back[:, 0].imag) + second_use
        new = terms[0] + terms[1], jnp.sum(back * spectrum.conj(), 0), level
        return jax.tree.map(jnp.add, sums, new), None

    zero = jnp.zeros_like(kernel * spectra[0, 0])
    (value, product, level), _ = jax.lax.scan(add_block, (zero[0].real, zero, zero[0].real), data)
    return value, jnp.fft.ifft(product).real[: lags + 1].at[0].set(level)


def _fast_length(least: int) -> int:
    """The first length from `least` with no prime factor above 7."""
    return next(n for n in range(least, 2 * least + 1) if pow(210, n, n) == 0)
