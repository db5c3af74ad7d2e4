"""Problems whose round k sees the last rows of a table of samples."""

from typing import Any

import jax
import numpy as np

from tvjax._core.module import Module, static
from tvjax._core.parameters import MOST_ROWS, require_count
from tvjax._core.types import PyTree

_CALIBRATION = 50


class Sliding(Module):
    """A pytree of arrays with one sample a row."""

    samples: PyTree
    window: int = static()

    def __post_init__(self) -> None:
        require_count(self.window, "window", most=MOST_ROWS)

    def until(self, k: jax.Array) -> PyTree:
        """The `window` samples that end with row k."""

        def cut(rows: jax.Array) -> jax.Array:
            return jax.lax.dynamic_slice_in_dim(rows, k + 1 - self.window, self.window)

        return jax.tree.map(cut, self.samples)


def schedule(window: int, rounds: int) -> tuple[int, dict[str, Any]]:
    """The rows needed for `rounds` rounds after a calibration, and the fields of the `Problem`."""
    require_count(window, "window", most=MOST_ROWS)
    require_count(rounds, "rounds", most=MOST_ROWS)
    first = window - 1 + _CALIBRATION
    before = np.arange(window - 1, first)
    fields = {"rounds": np.arange(first, first + rounds), "history": before, "calibration": before}
    return first + rounds, {**fields, "prepare": Sliding.until}


def largest_eigenvalue(rows: np.ndarray, window: int) -> float:
    """The largest eigenvalue of `A^T A / window` over all windows A."""
    gram, largest = rows[: window - 1].T @ rows[: window - 1], 0.0
    for new, old in zip(rows[window - 1 :], rows, strict=False):
        gram += np.outer(new, new)
        largest = max(largest, np.linalg.eigvalsh(gram)[-1])
        gram -= np.outer(old, old)
    return largest / window
