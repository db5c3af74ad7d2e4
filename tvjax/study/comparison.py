"""The result of a study."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from tvjax._core.files import PathLike
from tvjax.study.folder import load_seed, stored_seeds
from tvjax.study.means import WARMUP, Mean
from tvjax.study.metrics import BUILT_IN, GAPS, TOTALS, VIOLATION_BESIDE
from tvjax.study.report import Report
from tvjax.study.statistics import Estimate
from tvjax.study.tables import Cell, Formatted, Table
from tvjax.study.trial import Series, Trial, in_words

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Comparison(Report):
    """The metrics of several trackers over several seeds. Printing it gives their table.

    `compare` and `Comparison.load` make one. With constraints a gap may be negative. The arrays
    keep its sign, and means, tables and plots take its absolute value, so that it cannot cancel.

    Attributes:
        seeds: The seeds, one for each row of the arrays.
        rounds: The problem's k in the recorded rounds, one for each column.
        metrics: For each metric and label, its values.
        gaps: `metrics["gap"]`, which is `F_k(x_k)` less the reference minimum.
        errors: For each label, its references' own error. The true gap is within this of `gaps`.
        error: The largest of those. They are the same unless decisions shape the problem.
        resolved: For each label, where the gap exceeds its error.
        steps: For each label, the gradients that it was counted to take in a round, on average.
        seconds: For each label and seed, the time a round, with other runs on the other cores.
        failures: For each label and seed, the rounds whose status was not `OK`.
        left_out: For each label and seed, how many of the mean's rounds had no minimum.
        tuned: For each tuned label, the settings that were chosen.
    """

    def __init__(self, trials: Sequence[Trial]) -> None:
        first = trials[0]
        for trial in trials:
            same = (trial.labels, list(trial.metrics)) == (first.labels, list(first.metrics))
            if not same or not np.array_equal(trial.rounds, first.rounds):
                raise ValueError(
                    f"seeds {first.seed} and {trial.seed} differ in their trackers' labels, "
                    "metrics or rounds; every seed must have the same"
                )

        def by_label(rows: Callable[[Trial], np.ndarray]) -> dict[str, np.ndarray]:
            return dict(zip(first.labels, np.stack(list(map(rows, trials)), axis=1), strict=True))

        def values(metric: str) -> dict[str, np.ndarray]:
            return by_label(lambda trial: trial.series(metric).values)

        self._trials, self._constrained = list(trials), first.constrained
        self.seeds = [trial.seed for trial in trials]
        self.rounds, self.tuned = first.rounds, first.tuned
        self.metrics = {name: values(name) for name in ("gap", *first.metrics)}
        self.gaps = self.metrics["gap"]
        self.errors = by_label(lambda trial: trial.series("gap").error)
        self.error = np.fmax.reduce(list(self.errors.values()))
        self.resolved = {
            label: (np.abs(gaps) if self._constrained else gaps) > self.errors[label]
            for label, gaps in self.gaps.items()
        }
        steps = by_label(lambda trial: trial.steps)
        self.steps = {label: _int_if_whole(counts.mean()) for label, counts in steps.items()}
        self.seconds = by_label(lambda trial: trial.seconds)
        self.failures = by_label(lambda trial: trial.failures)
        self.left_out = by_label(lambda trial: np.isnan(trial.series("gap").sample_error).sum(1))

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

    def curve(self, label: str, metric: str = "gap") -> Estimate:
        """A tracker's metric in each recorded round, averaged over seeds.

        Args:
            label: The tracker's label.
            metric: The metric's name.

        Returns:
            The mean, with its 95% interval.
        """
        rows = self._series(label, metric)
        values, errors = np.array([(row.values, row.error) for row in rows]).swapaxes(0, 1)
        return self._judged(Estimate.over_seeds(values, errors), metric)

    def estimate(
        self, label: str, metric: str = "gap", *, last: bool = False, warmup: float = WARMUP
    ) -> Estimate:
        """A tracker's metric, averaged over the rounds and then over seeds.

        All rounds count, recorded or not, but for those that have no minimum. Where `compare` had
        too few references for all, the mean is an estimate from a random sample of them, and its
        interval includes the sampling error. For a regret or cost, this is the total of all rounds.

        Args:
            label: The tracker's label.
            metric: The metric's name.
            last: Whether to take the last round, in place of the mean over the rounds.
            warmup: The share of the rounds that the mean leaves out at the start.

        Returns:
            The mean, with its 95% interval.

        Raises:
            ValueError: The label or metric is not in the study, or `warmup` is not in [0, 1).
        """
        return self._judged(Estimate.of_means(self._means(label, metric, last, warmup)), metric)

    def by_seed(self, label: str, metric: str = "gap", *, last: bool = False) -> pd.DataFrame:
        """What `estimate` averages over seeds, as a paired test needs it.

        Args:
            label: The tracker's label.
            metric: The metric's name.
            last: As in `estimate`.

        Returns:
            A table by seed, with the `value` and the references' `error`.
        """
        means = pd.DataFrame(self._means(label, metric, last, WARMUP), self.seeds)
        return means[["value", "error"]].rename_axis("seed")

    def last_gap(self, label: str) -> Estimate:
        """The `estimate` of a tracker's gap in the last round.

        Args:
            label: The tracker's label.

        Returns:
            The mean over seeds, with its 95% interval.
        """
        return self.estimate(label, last=True)

    def mean_gap(self, label: str, warmup: float = WARMUP) -> Estimate:
        """The `estimate` of a tracker's gap.

        Args:
            label: The tracker's label.
            warmup: The share of the rounds to leave out at the start.

        Returns:
            The mean, with its 95% interval.
        """
        return self.estimate(label, warmup=warmup)

    def summary(self, warmup: float = WARMUP) -> pd.DataFrame:
        """A row for each tracker, with 95% intervals for its metrics.

        Args:
            warmup: The share of the rounds that means leave out at the start.

        Returns:
            A table by label. Its columns are `mean_gap`, `mean_low`, `mean_high` and
            `mean_resolved`, and the same four for `last`. Each other metric has four, such as
            `regret`, `regret_low`, `regret_high` and `regret_resolved`. Then come `evaluations`
            (gradients a round), `seconds_per_round`, `failed_rounds` and `rounds_left_out`. Where a
            metric is not resolved, its column holds an upper bound and its interval is NaN.
        """
        rows = {}
        for label in self.gaps:
            row = _columns("mean_gap", "mean", self.mean_gap(label, warmup))
            row |= _columns("last_gap", "last", self.last_gap(label))
            for name in self._trials[0].metrics:
                row |= _columns(name, name, self.estimate(label, name, warmup=warmup))
            rows[label] = row | {
                "evaluations": self.steps[label],
                "seconds_per_round": self.seconds[label].mean(),
                "failed_rounds": self.failures[label].sum(),
                "rounds_left_out": self.left_out[label].sum(),
            }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("tracker")

    def to_frame(self) -> pd.DataFrame:
        """The metrics as a long table, with a row for each tracker, seed and recorded round.

        Returns:
            The columns `tracker`, `seed`, `round`, `gap`, `reference_error` and `resolved`. Each
            other metric has two, such as `regret` and `regret_error`.
        """
        index = pd.MultiIndex.from_product(
            [list(self.gaps), self.seeds, self.rounds], names=["tracker", "seed", "round"]
        )
        columns = {"gap": self.gaps, "reference_error": self.errors, "resolved": self.resolved}
        flat = {name: np.ravel(list(column.values())) for name, column in columns.items()}
        for name in self._trials[0].metrics:
            values, errors = np.stack([trial.metrics[name][:2] for trial in self._trials], axis=2)
            flat |= {name: values.ravel(), f"{name}_error": errors.ravel()}
        return pd.DataFrame(flat, index).reset_index()

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        metric: str = "gap",
        labels: Sequence[str] | None = None,
        title: str = "",
        interval: Literal["log", "t"] = "log",
        math: bool = False,
    ) -> "Figure":
        """Draw a metric against the round, with its 95% bands.

        The axis is logarithmic, except for a running total and a metric with negative means.

        Args:
            ax: The Matplotlib axes to draw on, by default those of a new figure.
            metric: The metric's name.
            labels: The trackers to show, by default all.
            title: The plot's title.
            interval: The bands on a log axis: `Estimate.log_interval`, which stays above 0, or
                with "t" the tables' own.
            math: Whether to draw what stands between two dollar signs as mathematics.

        Returns:
            The figure, for `savefig`.
        """
        from tvjax.study.plots import Curve, Plot  # Matplotlib takes half a second to import.

        curves = {one: Curve(self.rounds, self.curve(one, metric)) for one in labels or self.gaps}
        plot = Plot(
            title, "round k", self._name(metric), True, metric not in TOTALS, interval, math
        )
        return plot.draw(curves, ax)

    def _series(self, label: str, metric: str) -> list[Series]:
        """One tracker's rows of a metric in each seed, as the means take them."""
        for name, known in ((metric, self.metrics), (label, self.gaps)):
            if name not in known:
                raise ValueError(f"this study has no {name!r}, only {', '.join(known)}")
        at, unsigned = list(self.gaps).index(label), self._constrained and metric in GAPS
        rows = ([part[at] for part in trial.series(metric)] for trial in self._trials)
        return [Series(*(map(np.abs, row) if unsigned else row)) for row in rows]

    def _means(self, label: str, metric: str, last: bool, warmup: float) -> list[Mean]:
        if not 0 <= warmup < 1:
            raise ValueError(f"warmup must be a share from 0 to below 1, not {warmup}")
        rows = self._series(label, metric)
        if last or metric in TOTALS:
            return [Mean(row.values[-1], row.error[-1], np.nan, np.inf) for row in rows]
        pairs = zip(self._trials, rows, strict=True)
        return [trial.mean(row.sample_values, row.sample_error, warmup) for trial, row in pairs]

    def _judged(self, estimate: Estimate, metric: str) -> Estimate:
        """Without constraints, a negative gap shows that its reference is off by that much."""
        if self._constrained or metric not in (*GAPS, "regret"):
            return estimate
        return estimate._replace(error=np.maximum(estimate.error, -estimate.mean))

    def _name(self, metric: str) -> str:
        name = metric.replace("_", " ") if metric in BUILT_IN else metric
        return f"|{name}|" if self._constrained and metric in GAPS else name

    def _heading(self, metric: str, last: bool = False) -> str:
        return f"{'total' if metric in TOTALS else 'last' if last else 'mean'} {self._name(metric)}"

    def _cell(self, label: str, metric: str) -> Cell:
        estimate = self.estimate(label, metric)
        # Good controllers differ in a cost's fourth digit.
        return Formatted(estimate, ".5g", ".2g") if metric == "cost" else estimate

    def _figures(self, title: str, math: bool) -> "dict[str, Figure]":
        return {name: self.plot(metric=name, title=title, math=math) for name in self.metrics}

    def _table(self, metrics: Sequence[str]) -> Table:
        shown = metrics or list(self.metrics)
        rows: dict[str, dict[str, Cell]] = {label: {} for label in self.gaps}
        for label, row in rows.items():
            for name in shown:
                row[self._heading(name)] = self._cell(label, name)
                if name == "gap" and not metrics:
                    row[self._heading(name, last=True)] = self.last_gap(label)
                if name in TOTALS and self._constrained:
                    # A total counts the first quarter too, where violations are often largest.
                    beside = VIOLATION_BESIDE[name]
                    values = [series.sample_values for series in self._series(label, beside)]
                    worst = float(np.fmax.reduce(np.hstack(values)))
                    row[f"worst {self._name(beside)}"] = _exactly(worst)
            if not metrics:
                row["gradients"] = f"{self.steps[label]:.6g}"
                row["ms a round"] = f"{1e3 * self.seconds[label].mean():.3f}"
                row["failed rounds"] = str(self.failures[label].sum())
        return Table(rows, self._notes())

    def _notes(self) -> list[str]:
        """What the intervals and the means are taken over, and what they leave out."""
        first, count = self._trials[0], len(self.seeds)
        is_sampled = not first.sample.is_complete
        alone = "One run" if is_sampled else "One run, so no intervals"
        seeds = alone if count == 1 else f"{count} seeds, with 95% intervals"
        notes = [f"{seeds}. The mean leaves out the first quarter of the rounds."]
        if first.recorded_only:
            notes.append("It is over the recorded rounds alone.")
        if is_sampled:
            drawn = round(np.mean([len(trial.sample_drawn) for trial in self._trials]))
            notes.append(
                f"It is estimated from a random sample of {drawn} of a run's {first.sample.rounds} "
                "rounds, and its 95% interval includes the sampling error."
            )
        if self._constrained:
            notes.append("A point that violates a constraint can have less than the least loss.")
        if counts := [f"{n.sum()} for {label}" for label, n in self.left_out.items() if n.any()]:
            cause = "an undefined objective or no feasible point"
            notes.append(f"Rounds with {cause} have no gap, and are left out: {', '.join(counts)}.")
        if "static_regret" in self.metrics:
            errors = self.by_seed(first.labels[0], "static_regret")["error"]
            if lacking := errors.isna().sum():
                notes.append(
                    f"Static regret leaves out {lacking} of {count} seeds, in which no one point "
                    "meets the constraints of every round."
                )
        if tuned := [f"{label} has {in_words(chosen)}" for label, chosen in self.tuned.items()]:
            notes.append(f"Tuned on other seeds, {'; '.join(tuned)}.")
        if ends := [
            f"{name} of {label}" for label, names in first.at_an_end.items() for name in names
        ]:
            notes.append(f"At an end of its grid, so a wider one may do better: {', '.join(ends)}.")
        return notes


def _columns(name: str, prefix: str, estimate: Estimate) -> dict[str, Any]:
    margin = estimate.margin if estimate.resolved else np.nan
    return {
        name: float(estimate.mean if estimate.resolved else estimate.ceiling),
        f"{prefix}_low": estimate.mean - margin,
        f"{prefix}_high": estimate.mean + margin,
        f"{prefix}_resolved": bool(estimate.resolved),
    }


def _exactly(value: float) -> Estimate:
    return Estimate(*np.array([value, np.nan, 0]))


def _int_if_whole(number: float) -> float:
    return int(number) if float(number).is_integer() else float(number)
