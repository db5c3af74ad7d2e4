"""Means over seeds, with their confidence intervals."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit


class Estimate(NamedTuple):
    """A mean gap and the half-width of its 95% Student t interval, which is NaN for one seed.

    `error` is the mean error of the references. A mean that is not above it is unresolved: all
    that is known is that the gap is at most `ceiling`.
    """

    mean: np.ndarray
    margin: np.ndarray
    error: np.ndarray

    @classmethod
    def over_seeds(cls, gaps: np.ndarray, errors: np.ndarray) -> "Estimate":
        """From arrays with a row for each seed."""
        count = len(gaps)
        with np.errstate(invalid="ignore"):  # An infeasible tracker has infinite gaps.
            spread = np.std(gaps, axis=0, ddof=1) if count > 1 else np.full(gaps.shape[1:], np.nan)
        margin = stdtrit(max(count - 1, 1), 0.975) * spread / np.sqrt(count)
        return cls(np.mean(gaps, axis=0), margin, np.mean(errors, axis=0))

    @property
    def resolved(self) -> np.ndarray:
        return self.mean > self.error

    @property
    def ceiling(self) -> np.ndarray:
        return np.maximum(self.mean, 0) + self.error

    def __str__(self) -> str:
        if np.isnan(self.mean):
            return "undefined"
        if not self.resolved:
            return f"< {self.ceiling:.1e} (unresolved)"
        return f"{self.mean:.2e}" + ("" if np.isnan(self.margin) else f" ± {self.margin:.1e}")
