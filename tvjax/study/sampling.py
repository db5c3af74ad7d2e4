"""Autoregressions on random subsets of a table's series."""

from typing import Any

import numpy as np

from tvjax._core.parameters import require_count
from tvjax.problems.autoregression import as_table, autoregression, require_rows, usable_series
from tvjax.problems.problem import Problem

MOST_SERIES = 128
"""The most series that a seed draws by default. It is the count in the paper's experiments."""


class SeriesSampler:
    """The `problem(seed)` of a study on a table of time series: each seed draws its own series.

    The problem is `tv.problems.autoregression`, which fits one linear forecast to a sliding window
    of all the series drawn.

    Args:
        table: A DataFrame or array with a row for each time and a column for each series.
        series: How many to draw from those that can be standardized. By default half, and at most
            128.
        lags: The past values in a forecast.
        window: The samples of each series in a round.
        calibration: The first rows, whose mean and spread standardize each series.

    Attributes:
        usable: The columns that can be drawn.

    Raises:
        ValueError: The table is too short, or fewer than `series` of its series vary.

    Example:
        >>> import numpy as np
        >>> from tvjax.study import SeriesSampler
        >>> table = np.random.default_rng(0).normal(size=(60, 6)).cumsum(axis=0)
        >>> problem = SeriesSampler(table, lags=3, window=5, calibration=12)
        >>> len(problem.columns(seed=0)), len(problem(0, radius=5.0).rounds)
        (3, 44)
    """

    def __init__(
        self,
        table: Any,
        series: int | None = None,
        *,
        lags: int = 168,
        window: int = 168,
        calibration: int = 720,
    ) -> None:
        self.values = as_table(table)
        self.options = {"lags": lags, "window": window, "calibration": calibration}
        require_rows(self.values, **self.options)
        self.usable = usable_series(self.values, calibration)
        self.series = min(max(len(self.usable) // 2, 1), MOST_SERIES) if series is None else series
        require_count(self.series, "series")
        if self.series > len(self.usable):
            raise ValueError(
                f"series is {self.series}, but only {len(self.usable)} of the table's series vary "
                "over the calibration rows"
            )

    @property
    def is_random(self) -> bool:
        """Whether seeds differ. They do not when every series is drawn."""
        return self.series < len(self.usable)

    def columns(self, seed: int) -> np.ndarray:
        """Which series a seed draws.

        Args:
            seed: The seed.

        Returns:
            Their positions in the table, in order.
        """
        return np.sort(np.random.default_rng(seed).choice(self.usable, self.series, replace=False))

    def __call__(self, seed: int, radius: float | None = None) -> Problem:
        """The autoregression on the series that `seed` draws.

        Args:
            seed: The seed.
            radius: The radius of the ball that holds the coefficients; see `autoregression`.

        Returns:
            The problem.
        """
        return autoregression(self.values[:, self.columns(seed)], radius=radius, **self.options)
