"""A metric's mean in one seed, from all rounds or from a stratified random sample of them."""

import dataclasses
from typing import NamedTuple

import numpy as np

WARMUP = 0.25
"""The share of the rounds that a mean leaves out by default, so that the start does not rule it."""
_DRAWS = 2
"""The rounds drawn from each stratum: the fewest that show the spread within it."""
LEAST_SAMPLE = 10 * _DRAWS
"""Fewer rounds say too little about their own sampling error."""
_STREAM = 0x6D65616E
"""Keeps the draws independent of those that `problem(seed)` makes from the same seed."""


class Mean(NamedTuple):
    """One seed's mean.

    Attributes:
        value: The mean.
        error: The mean error of the references.
        variance: The variance of `value` from sampling the rounds, or NaN if all were used.
        freedom: The degrees of freedom of that variance.
    """

    value: float
    error: float
    variance: float
    freedom: float


@dataclasses.dataclass(frozen=True)
class Sample:
    """The rounds that stand for a run, numbered from 0.

    The rounds are split into groups, the strata, and each round of a stratum is as likely to be
    drawn as the others. Weighting the rounds drawn by the size of their stratum therefore gives a
    mean without bias, however the strata are chosen and whatever period the data have.

    Attributes:
        drawn: The rounds in the sample.
        strata: The stratum of each.
        sizes: How many rounds each stratum holds.
    """

    drawn: np.ndarray
    strata: np.ndarray
    sizes: np.ndarray

    @classmethod
    def complete(cls, rounds: int) -> "Sample":
        """Every round, each as a stratum of its own."""
        return cls(np.arange(rounds), np.arange(rounds), np.ones(rounds, int))

    @classmethod
    def draw(cls, signs: np.ndarray, size: int, seed: int) -> "Sample":
        """At most `size` rounds, from strata of rounds whose gaps are likely to be alike.

        A few rounds, such as those after a jump in the data, may hold most of the mean. An even
        sample could miss them all and see no sign of that in its spread. So the rounds are sorted
        by their likely gaps, and strata are small where those are large.

        Args:
            signs: Rows with a column for each round, each large where some gap may be.
            size: The most rounds to draw.
            seed: The seed of the study.
        """
        rounds, warmup = signs.shape[1], int(WARMUP * signs.shape[1])
        likely = _shares(np.sum([_shares(row) for row in signs], axis=0))
        # No stratum holds rounds from both sides of the default warm-up.
        order = np.lexsort((likely, np.arange(rounds) >= warmup))
        # A third of the strata go to the largest gaps and a third to the middling ones. The rest
        # are spread evenly, for the gaps that no sign shows.
        weight = (likely + _shares(np.sqrt(likely)) + 1 / rounds)[order]
        middle = (np.cumsum(weight) - weight / 2) / weight.sum()
        cuts = np.flatnonzero(np.diff(np.floor(middle * (size // _DRAWS - 1)))) + 1
        groups = np.split(order, np.union1d(cuts, [warmup]))
        rng = np.random.default_rng([seed, _STREAM])
        drawn = [rng.choice(group, min(len(group), _DRAWS), replace=False) for group in groups]
        strata = np.repeat(np.arange(len(groups)), list(map(len, drawn)))
        return cls(np.concatenate(drawn), strata, np.array(list(map(len, groups))))

    @property
    def rounds(self) -> int:
        """How many rounds the sample stands for."""
        return int(self.sizes.sum())

    @property
    def is_complete(self) -> bool:
        """Whether every round is in the sample."""
        return len(self.drawn) == self.rounds

    def mean(self, gaps: np.ndarray, errors: np.ndarray, warmup: float) -> Mean:
        """The mean after the first `warmup` share of the rounds.

        Args:
            gaps: The gap, or another metric, in each round drawn.
            errors: The error of its reference, which is NaN where the round is left out.
            warmup: The share of the rounds to leave out.
        """
        counted = (self.drawn >= int(warmup * self.rounds)) & ~np.isnan(errors)
        if not counted.any():
            return Mean(np.nan, np.nan, np.nan, np.inf)
        stratum, sizes, draws = self.strata, self.sizes, np.bincount(self.strata)
        weights = (sizes / draws)[stratum][counted]
        with np.errstate(invalid="ignore", over="ignore"):  # A tracker that diverges has inf.
            gap, error = (np.average(row[counted], weights=weights) for row in (gaps, errors))
            if self.is_complete:
                return Mean(gap, error, np.nan, np.inf)
            deviation = np.where(counted, gaps - gap, 0) / weights.sum()
            deviation -= (np.bincount(stratum, deviation) / draws)[stratum]
            spread = np.bincount(stratum, deviation**2) / np.maximum(draws - 1, 1)
            parts = (spread * sizes * (sizes - draws) / draws)[sizes > draws]
            # Satterthwaite's rule: each stratum gives its part of the variance one degree.
            freedom = 1 / (np.sum(_shares(parts) ** 2) or 1)
            return Mean(gap, error, parts.sum(), freedom)


def _shares(sizes: np.ndarray) -> np.ndarray:
    """The sizes as shares of their sum. Infinite ones take all, and NaN takes none."""
    sizes = 1.0 * np.isinf(sizes) if np.isinf(sizes).any() else np.nan_to_num(sizes)
    if not sizes.any():
        return sizes
    sizes = sizes / sizes.max()
    return sizes / sizes.sum()
