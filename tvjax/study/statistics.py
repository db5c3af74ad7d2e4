"""Means over seeds, with their confidence intervals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from tvjax.study.means import Mean

_QUANTILE = 0.975
"""The upper end of a two-sided 95% interval."""


class Estimate(NamedTuple):
    """A gap averaged over seeds, with its uncertainty. Printing a single one shows both.

    Attributes:
        mean: The mean gap.
        margin: The half-width of its 95% Student t interval. It is NaN for one seed, unless that
            seed's rounds were sampled.
        error: The mean error of the references.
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
        margin = stdtrit(max(count - 1, 1), _QUANTILE) * spread / np.sqrt(count)
        return cls(np.mean(gaps, axis=0), margin, np.mean(errors, axis=0))

    @classmethod
    def of_means(cls, means: Sequence[Mean]) -> "Estimate":
        """From each seed's mean over the rounds.

        Seeds sample their rounds independently, so their spread already holds the sampling error.
        A single seed has that error alone.
        """
        gaps, errors, variances, freedoms = np.array(means).T
        estimate = cls.over_seeds(gaps, errors)
        if len(means) > 1 or np.isnan(variances[0]):
            return estimate
        return estimate._replace(margin=stdtrit(freedoms[0], _QUANTILE) * np.sqrt(variances[0]))

    @property
    def resolved(self) -> np.ndarray:
        """Whether the mean exceeds the references' error. If not, only `ceiling` is known."""
        return self.mean > self.error

    @property
    def ceiling(self) -> np.ndarray:
        """The most that the true mean gap can be, given the references' error."""
        return np.maximum(self.mean, 0) + self.error

    def __str__(self) -> str:
        if np.isnan(self.mean):
            return "undefined"
        if not self.resolved:
            return f"< {self.ceiling:.1e} (unresolved)"
        return f"{self.mean:.2e}" + ("" if np.isnan(self.margin) else f" ± {self.margin:.1e}")
