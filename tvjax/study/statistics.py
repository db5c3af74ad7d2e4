"""Means over seeds, with their confidence intervals."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from tvjax.study.means import Mean

_QUANTILE = 0.975
"""The upper end of a two-sided 95% interval."""


class Estimate(NamedTuple):
    """A metric averaged over seeds, with its uncertainty. Printing a single one shows both.

    Attributes:
        mean: The mean.
        margin: The half-width of its 95% Student t interval. It is NaN for one seed, unless that
            seed's rounds were sampled.
        error: How far the references' own error may have moved the mean.
    """

    mean: np.ndarray
    margin: np.ndarray
    error: np.ndarray

    @classmethod
    def over_seeds(cls, values: np.ndarray, errors: np.ndarray) -> "Estimate":
        """From arrays with a row for each seed. Entries whose error is NaN are left out."""
        counted = ~np.isnan(errors)
        count = counted.sum(axis=0)
        with np.errstate(all="ignore"):  # A tracker that diverges has inf.
            mean, error = (np.sum(a, axis=0, where=counted) / count for a in (values, errors))
            variance = np.sum((values - mean) ** 2, axis=0, where=counted) / (count - 1)
            margin = stdtrit(np.maximum(count - 1, 1), _QUANTILE) * np.sqrt(variance / count)
        return cls(mean, margin, error)

    @classmethod
    def of_means(cls, means: Sequence[Mean]) -> "Estimate":
        """From each seed's mean over the rounds.

        Seeds sample their rounds independently, so their spread already holds the sampling error.
        A single seed has that error alone.
        """
        values, errors, variances, freedoms = np.array(means).T
        estimate = cls.over_seeds(values, errors)
        if len(means) > 1 or np.isnan(variances[0]):
            return estimate
        return estimate._replace(margin=stdtrit(freedoms[0], _QUANTILE) * np.sqrt(variances[0]))

    @classmethod
    def stacked(cls, estimates: Iterable["Estimate"]) -> "Estimate":
        """Single estimates as one, with an entry for each."""
        return cls(*np.array(list(estimates)).T)

    @property
    def resolved(self) -> np.ndarray:
        """Whether the mean stands out from the references' error. If not, see `ceiling`."""
        return (np.abs(self.mean) > self.error) | ((self.mean == 0) & (self.error == 0))

    @property
    def ceiling(self) -> np.ndarray:
        """The most that the true mean can be, given the references' error."""
        return np.maximum(self.mean, 0) + self.error

    @property
    def log_interval(self) -> tuple[np.ndarray, np.ndarray]:
        """The ends of a 95% interval for a positive mean, which are both positive.

        It is the t interval of the mean's logarithm, whose margin is `margin / mean`.
        """
        with np.errstate(all="ignore"):
            factor = np.exp(self.margin / self.mean)
            return self.mean / factor, self.mean * factor

    def __str__(self) -> str:
        if np.isnan(self.mean):
            return "undefined"
        if not self.resolved:
            return f"< {self.ceiling:.1e} (unresolved)"
        if self.mean == 0 and not self.margin > 0:
            return "0"
        return f"{self.mean:.2e}" + ("" if np.isnan(self.margin) else f" ± {self.margin:.1e}")


def log_slope(x: np.ndarray, values: np.ndarray, errors: np.ndarray) -> Estimate:
    """The least-squares slope of `log(mean)` against `log(x)`.

    The points share their seeds, so the interval is the jackknife's, which leaves out one seed at
    a time from all of them.

    Args:
        x: Positive numbers, of which two or more differ.
        values: A row for each seed and a column for each x, whose means are positive.
        errors: The references' errors in those.
    """
    centered = np.log(x) - np.log(x).mean()
    weights, means = centered / (centered @ centered), Estimate.over_seeds(values, errors)
    slope, seeds = np.log(means.mean) @ weights, np.arange(len(values))
    counted = ~np.isnan(errors)
    with np.errstate(all="ignore"):
        terms = np.where(counted, values, 0)
        others = (terms.sum(axis=0) - terms) / (counted.sum(axis=0) - counted)
        pseudovalues = len(seeds) * slope - (len(seeds) - 1) * (np.log(others) @ weights)
    margin = Estimate.over_seeds(pseudovalues, 0.0 * seeds).margin
    return Estimate(slope, margin, -np.log1p(-means.error / means.mean) @ np.abs(weights))
