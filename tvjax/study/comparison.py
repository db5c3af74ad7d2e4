"""The result of a study."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tvjax._core.files import PathLike
from tvjax.study.folder import Folder
from tvjax.study.statistics import Estimate
from tvjax.study.tables import write_csv
from tvjax.study.trial import Trial

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Comparison:
    """The gaps of several trackers over several seeds. Printing it gives the summary.

    Attributes:
        seeds: The seeds, one for each row of the arrays.
        rounds: The problem's k in the recorded rounds, one for each column.
        gaps: For each label, `F_k(x_k)` less the reference minimum.
        error: The references' own error. The true gap is between `gap` and `gap + error`.
        resolved: For each label, where the gap exceeds that error.
        steps: For each label, the gradient evaluations a round.
        seconds: For each label and seed, the time a round, with other runs on the other cores.
        failures: For each label and seed, the rounds whose status was not `OK`.
    """

    def __init__(self, trials: Sequence[Trial]) -> None:
        first = trials[0]
        for trial in trials:
            if trial.labels != first.labels or not np.array_equal(trial.rounds, first.rounds):
                raise ValueError(
                    f"seeds {first.seed} and {trial.seed} differ in their trackers' labels or "
                    "their rounds; every seed must have the same"
                )

        def by_label(rows: list[np.ndarray]) -> dict[str, np.ndarray]:
            return dict(zip(first.labels, np.stack(rows, axis=1), strict=True))

        self.seeds = [trial.seed for trial in trials]
        self.rounds = first.rounds
        self.gaps = by_label([trial.losses - trial.minimum for trial in trials])
        self.error = np.stack([trial.error for trial in trials])
        self.resolved = {label: gaps > self.error for label, gaps in self.gaps.items()}
        self.steps = dict(zip(first.labels, first.steps.tolist(), strict=True))
        self.seconds = by_label([trial.seconds for trial in trials])
        self.failures = by_label([trial.failures for trial in trials])

    @classmethod
    def load(cls, folder: PathLike) -> "Comparison":
        """The seeds that a study has finished in `folder`, without running anything."""
        store = Folder(folder)
        if not (seeds := store.seeds()):
            raise ValueError(f"{folder} holds no finished seed of a study")
        return cls([store.load(seed) for seed in seeds])

    def curve(self, label: str) -> Estimate:
        """The gap in each recorded round."""
        return Estimate.over_seeds(self.gaps[label], self.error)

    def last_gap(self, label: str) -> Estimate:
        return Estimate.over_seeds(self.gaps[label][:, -1], self.error[:, -1])

    def mean_gap(self, label: str, warmup: float = 0.25) -> Estimate:
        """The mean over the records after the first `warmup` share, where f_k is defined."""
        if not 0 <= warmup < 1:
            raise ValueError(f"warmup must be a share from 0 to below 1, not {warmup}")
        counted = ~np.isnan(self.error)
        counted[:, : int(warmup * len(self.rounds))] = False
        with np.errstate(invalid="ignore"):
            gaps, errors = (
                np.sum(rows, axis=1, where=counted) / counted.sum(axis=1)
                for rows in (self.gaps[label], self.error)
            )
        return Estimate.over_seeds(gaps, errors)

    def summary(self, warmup: float = 0.25) -> pd.DataFrame:
        """A row for each tracker, with 95% intervals for its mean and last gap.

        Where a gap is not resolved, its column holds an upper bound and its interval is NaN.
        """
        rows = {}
        for label in self.gaps:
            row: dict[str, Any] = {}
            for name, gap in (
                ("mean", self.mean_gap(label, warmup)),
                ("last", self.last_gap(label)),
            ):
                margin = gap.margin if gap.resolved else np.nan
                row[f"{name}_gap"] = float(gap.mean if gap.resolved else gap.ceiling)
                row[f"{name}_low"], row[f"{name}_high"] = gap.mean - margin, gap.mean + margin
                row[f"{name}_resolved"] = bool(gap.resolved)
            rows[label] = row | {
                "evaluations": self.steps[label],
                "seconds_per_round": self.seconds[label].mean(),
                "failed_rounds": self.failures[label].sum(),
            }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("tracker")

    def to_frame(self) -> pd.DataFrame:
        """One row for each tracker, seed and recorded round."""
        index = pd.MultiIndex.from_product(
            [list(self.gaps), self.seeds, self.rounds], names=["tracker", "seed", "round"]
        )
        columns = {
            "gap": np.ravel(list(self.gaps.values())),
            "reference_error": np.tile(self.error.ravel(), len(self.gaps)),
            "resolved": np.ravel(list(self.resolved.values())),
        }
        return pd.DataFrame(columns, index).reset_index()

    def to_csv(self, path: PathLike) -> None:
        """Write `to_frame()`, such that a spreadsheet reads every label as text."""
        write_csv(self.to_frame(), path)

    def plot(
        self, ax: "Axes | None" = None, *, labels: Sequence[str] | None = None, title: str = ""
    ) -> "Figure":
        """Draw the gaps against the round, with their bands, and return the figure."""
        from tvjax.study.plots import plot_rounds  # Matplotlib takes half a second to import.

        curves = {label: self.curve(label) for label in labels or self.gaps}
        return plot_rounds(self.rounds, curves, title, ax)

    def __repr__(self) -> str:
        rows = {
            label: {
                "mean gap": str(self.mean_gap(label)),
                "last gap": str(self.last_gap(label)),
                "gradients": self.steps[label],
                "ms a round": f"{1e3 * self.seconds[label].mean():.3f}",
                "failed rounds": self.failures[label].sum(),
            }
            for label in self.gaps
        }
        count = len(self.seeds)
        seeds = "One run, so no intervals" if count == 1 else f"{count} seeds, with 95% intervals"
        table = pd.DataFrame.from_dict(rows, orient="index").to_string()
        return f"{table}\n{seeds}. The mean leaves out the first quarter of the rounds."
