"""Autoregressions on random subsets of a table's series, as in G.3."""

from typing import Any

import numpy as np

from tvjax._core.parameters import require_count
from tvjax.problems.autoregression import as_table, autoregression, require_rows, usable_series
from tvjax.problems.problem import Problem

MOST_SERIES = 128


class SeriesSampler:
    """The `problem(seed)` of a study on a table: each seed draws its own series.

    Args:
        table: As for `autoregression`, whose other options it also takes.
        series: How many to draw from those that can be standardized. By default half, and at most
            128.

    Attributes:
        usable: The columns that can be drawn.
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
        return np.sort(np.random.default_rng(seed).choice(self.usable, self.series, replace=False))

    def __call__(self, seed: int, radius: float | None = None) -> Problem:
        return autoregression(self.values[:, self.columns(seed)], radius=radius, **self.options)
