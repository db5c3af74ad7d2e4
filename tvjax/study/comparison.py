"""The result of a study."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tvjax._core.files import PathLike
from tvjax.study.folder import load_seed, stored_seeds
from tvjax.study.means import WARMUP
from tvjax.study.statistics import Estimate
from tvjax.study.tables import write_csv
from tvjax.study.trial import Trial

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Comparison:
    """The gaps of several trackers over several seeds. Printing it gives the summary.

    `compare` and `Comparison.load` make one.

    Attributes:
        seeds: The seeds, one for each row of the arrays.
        rounds: The problem's k in the recorded rounds, one for each column.
        gaps: For each label, `F_k(x_k)` less the reference minimum.
        error: The references' own error. The true gap is between `gap` and `gap + error`.
        resolved: For each label, where the gap exceeds that error.
        steps: For each label, the gradients that it was counted to take in a round, on average.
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
        steps = by_label([trial.steps for trial in trials])
        self.steps = {label: _plain(counts.mean()) for label, counts in steps.items()}
        self.seconds = by_label([trial.seconds for trial in trials])
        self.failures = by_label([trial.failures for trial in trials])
        self._trials = list(trials)

    @classmethod
    def load(cls, folder: PathLike) -> "Comparison":
        """Open the seeds that a study has finished, without running anything.

        Args:
            folder: The `folder` that was given to `compare`, by this or an earlier release.

        Returns:
            The comparison of the seeds that are there.

        Raises:
            ValueError: The folder holds no seed, or a damaged one.
        """
        if not (seeds := stored_seeds(Path(folder))):
            raise ValueError(f"{folder} holds no finished seed of a study")
        return cls([load_seed(Path(folder), seed) for seed in seeds])

    def curve(self, label: str) -> Estimate:
        """A tracker's gap in each recorded round, averaged over seeds.

        Args:
            label: The tracker's label.

        Returns:
            The mean, with its 95% interval.
        """
        return Estimate.over_seeds(self.gaps[label], self.error)

    def last_gap(self, label: str) -> Estimate:
        """A tracker's gap in the last round, averaged over seeds.

        Args:
            label: The tracker's label.

        Returns:
            The mean, with its 95% interval.
        """
        return Estimate.over_seeds(self.gaps[label][:, -1], self.error[:, -1])

    def mean_gap(self, label: str, warmup: float = WARMUP) -> Estimate:
        """A tracker's gap, averaged over the rounds and then over seeds.

        All rounds count, recorded or not, but for those whose objective is undefined. Where
        `compare` had too few references for all, the mean is an estimate from a random sample of
        them, and its interval includes the sampling error.

        Args:
            label: The tracker's label.
            warmup: The share of the rounds to leave out at the start.

        Returns:
            The mean, with its 95% interval.

        Raises:
            ValueError: `warmup` is not from 0 to below 1.
        """
        if not 0 <= warmup < 1:
            raise ValueError(f"warmup must be a share from 0 to below 1, not {warmup}")
        return Estimate.of_means([trial.mean(label, warmup) for trial in self._trials])

    def summary(self, warmup: float = WARMUP) -> pd.DataFrame:
        """A row for each tracker, with 95% intervals for its mean and last gap.

        Args:
            warmup: The share of the rounds that the mean leaves out at the start.

        Returns:
            A table by label. Its columns are `mean_gap`, `mean_low`, `mean_high` and
            `mean_resolved`, the same four for `last`, and `evaluations` (gradients a round),
            `seconds_per_round` and `failed_rounds`. Where a gap is not resolved, its column holds
            an upper bound and its interval is NaN.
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
        """The gaps as a long table, with a row for each tracker, seed and recorded round.

        Returns:
            The columns `tracker`, `seed`, `round`, `gap`, `reference_error` and `resolved`.
        """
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
        """Write `to_frame()` to a file, such that a spreadsheet reads every label as text.

        Args:
            path: The CSV file.
        """
        write_csv(self.to_frame(), path)

    def plot(
        self, ax: "Axes | None" = None, *, labels: Sequence[str] | None = None, title: str = ""
    ) -> "Figure":
        """Draw the gaps against the round on a log axis, with their 95% bands.

        Args:
            ax: The Matplotlib axes to draw on, by default those of a new figure.
            labels: The trackers to show, by default all.
            title: The plot's title.

        Returns:
            The figure, for `savefig`.
        """
        from tvjax.study.plots import plot_rounds  # Matplotlib takes half a second to import.

        curves = {label: self.curve(label) for label in labels or self.gaps}
        return plot_rounds(self.rounds, curves, title, ax)

    def __repr__(self) -> str:
        rows = {
            label: {
                "mean gap": str(self.mean_gap(label)),
                "last gap": str(self.last_gap(label)),
                "gradients": f"{self.steps[label]:.6g}",
                "ms a round": f"{1e3 * self.seconds[label].mean():.3f}",
                "failed rounds": self.failures[label].sum(),
            }
            for label in self.gaps
        }
        table = pd.DataFrame.from_dict(rows, orient="index").to_string()
        return f"{table}\n{self._footnote()}"

    def _footnote(self) -> str:
        """What the intervals and the mean are taken over."""
        first, count = self._trials[0], len(self.seeds)
        warmup = "The mean leaves out the first quarter of the rounds."
        seeds = "One run, so no intervals" if count == 1 else f"{count} seeds, with 95% intervals"
        if first.recorded_only:
            return f"{seeds}. {warmup}\nIt is over the recorded rounds alone."
        if first.sample.is_complete:
            return f"{seeds}. {warmup}"
        drawn = round(np.mean([len(trial.sample_drawn) for trial in self._trials]))
        return (
            f"{'One run' if count == 1 else seeds}. {warmup}\n"
            f"It is estimated from a random sample of {drawn} of a run's {first.sample.rounds} "
            "rounds, and its 95% interval includes the sampling error."
        )


def _plain(number: float) -> float:
    """A Python number, which is an integer if it is whole."""
    return int(number) if float(number).is_integer() else float(number)
