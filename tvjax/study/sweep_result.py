"""The result of a sweep."""

import itertools
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from tvjax._core.files import PathLike
from tvjax.study.comparison import Comparison
from tvjax.study.folder import stored_seeds
from tvjax.study.report import Report
from tvjax.study.statistics import Estimate, log_slope
from tvjax.study.tables import Cell, Formatted, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Against = Literal["setting", "gradients", "seconds"]


def folder_of(folder: Path, setting: str, value: float) -> Path:
    """Where a sweep keeps the study of one value."""
    return folder / f"{setting}-{value}"


def stored_values(folder: Path, setting: str) -> dict[Path, float]:
    """The value of each subfolder in which a sweep has finished a seed, if only one of tuning."""
    name = re.compile(re.escape(setting) + r"-(-?\d+(\.\d+)?(e[+-]\d+)?)")
    named = {at: match[1] for at in sorted(folder.glob("*")) if (match := name.fullmatch(at.name))}
    return {at: json.loads(text) for at, text in named.items() if any(at.rglob("seed-*.npz"))}


def require_same_labels(setting: str, labels: Iterable[list[str]]) -> None:
    if len(set(map(tuple, labels))) > 1:
        raise ValueError(f"the trackers' labels must be the same at every value of {setting}")


class Sweep(Report):
    """A comparison for each value of a setting. Printing it gives the mean gaps and their slopes.

    `sweep` and `Sweep.load` make one.

    Attributes:
        setting: The setting's name.
        results: The `Comparison` at each value, from the least value to the largest.
        labels: The trackers' labels.
    """

    def __init__(self, setting: str, results: Mapping[float, Comparison]) -> None:
        self.setting, self.results = setting, dict(sorted(results.items()))
        self._first = next(iter(self.results.values()))
        self.labels = list(self._first.gaps)
        require_same_labels(setting, (list(result.gaps) for result in results.values()))

    @classmethod
    def load(cls, folder: PathLike, setting: str) -> "Sweep":
        """Open the values and seeds that a sweep has finished, without running anything.

        Args:
            folder: The `folder` that was given to `sweep`.
            setting: The setting's name.

        Returns:
            The sweep over the values that are there.

        Raises:
            ValueError: The folder holds no seed of such a sweep, or a damaged one.
        """
        stored = stored_values(Path(folder), setting)
        found = {value: at for at, value in stored.items() if stored_seeds(at)}
        if not found:
            raise ValueError(f"{folder} holds no finished seed of a sweep over {setting}")
        return cls(setting, {value: Comparison.load(at) for value, at in found.items()})

    def curve(self, label: str, metric: str = "gap", *, last: bool = False) -> Estimate:
        """A tracker's `Comparison.estimate` at each value.

        Args:
            label: The tracker's label.
            metric: The metric's name.
            last: Whether to take the last round, in place of the mean over the rounds.

        Returns:
            The means, with their 95% intervals.
        """
        results = self.results.values()
        return Estimate.stacked(result.estimate(label, metric, last=last) for result in results)

    def slope(
        self, label: str, metric: str = "gap", *, last: bool = False, against: Against = "setting"
    ) -> Estimate:
        """The least-squares slope of a tracker's curve on log-log axes.

        Points that are unresolved, or not positive, are left out.

        Args:
            label: The tracker's label.
            metric: The metric's name.
            last: As in `curve`.
            against: What is on the x axis: the "setting", or the "gradients" or "seconds" a round.

        Returns:
            The slope, with the jackknife's 95% interval over seeds. It is NaN without two points.
            Against seconds it has no interval, since the seeds do not show the noise in the times.
        """
        x = self._x(label, against)
        fitted = _fitted(x, self.curve(label, metric, last=last))
        if len(set(x[fitted])) < 2:
            return Estimate(*np.full(3, np.nan))
        results = itertools.compress(self.results.values(), fitted)
        tables = [result.by_seed(label, metric, last=last) for result in results]
        values, errors = (pd.concat([t[c] for t in tables], axis=1) for c in ("value", "error"))
        slope = log_slope(x[fitted], values.to_numpy(), errors.to_numpy())
        return slope._replace(margin=np.array(np.nan)) if against == "seconds" else slope

    def summary(self) -> pd.DataFrame:
        """The rows of each `Comparison.summary`.

        Returns:
            A table by the setting's value and the tracker's label.
        """
        summaries = {value: result.summary() for value, result in self.results.items()}
        return pd.concat(summaries, names=[self.setting])

    def to_frame(self) -> pd.DataFrame:
        """The rows of each `Comparison.to_frame`.

        Returns:
            A long table, whose first column is the setting.
        """
        frames = {value: result.to_frame() for value, result in self.results.items()}
        return pd.concat(frames, names=[self.setting]).reset_index(0).reset_index(drop=True)

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        metric: str = "gap",
        last: bool = False,
        against: Against = "setting",
        slopes: bool = True,
        labels: Sequence[str] | None = None,
        title: str = "",
        interval: Literal["log", "t"] = "log",
        math: bool = False,
    ) -> "Figure":
        """Draw each tracker's curve on log-log axes, with 95% bars and its fitted slope.

        Args:
            ax: The Matplotlib axes to draw on, by default those of a new figure.
            metric: The metric's name.
            last: As in `curve`.
            against: As in `slope`.
            slopes: Whether to draw the fitted lines, and give their slopes in the legend.
            labels: The trackers to show, by default all.
            title: The plot's title.
            interval: As in `Comparison.plot`.
            math: The same.

        Returns:
            The figure, for `savefig`.
        """
        from tvjax.study.plots import Curve, Plot  # Matplotlib takes half a second to import.

        curves = {}
        for label in labels or self.labels:
            x, y = self._x(label, against), self.curve(label, metric, last=last)
            curves[label] = Curve(x, y)
            slope = self.slope(label, metric, last=last, against=against)
            if slopes and not np.isnan(slope.mean):
                trend = np.where(fitted := _fitted(x, y), x, np.nan) ** slope.mean
                level = np.exp(np.log(y.mean[fitted] / trend[fitted]).mean())
                curves[label] = Curve(x, y, level * trend, f", slope {_as_slope(slope)}")
        xlabel = self.setting if against == "setting" else f"{against} a round"
        ylabel = self._first._heading(metric, last)
        return Plot(title, xlabel, ylabel, False, True, interval, math).draw(curves, ax)

    def _x(self, label: str, against: Against) -> np.ndarray:
        results = self.results.values()
        axes = {
            "setting": list(self.results),
            "gradients": [result.steps[label] for result in results],
            "seconds": [np.median(result.seconds[label]) for result in results],
        }
        if against not in axes:
            raise ValueError(f"against must be one of {', '.join(axes)}, not {against!r}")
        return np.array(axes[against], float)

    def _figures(self, title: str, math: bool) -> "dict[str, Figure]":
        return {
            name: self.plot(metric=name, title=title, math=math) for name in self._first.metrics
        }

    def _table(self, metrics: Sequence[str]) -> Table:
        shown = metrics or (["gap", "violation"] if self._first._constrained else ["gap"])
        headings = [self._first._heading(metric) for metric in shown]
        rows: dict[str, dict[str, Cell]] = {}
        has_failed = any(n.any() for one in self.results.values() for n in one.failures.values())
        for metric, heading in zip(shown, headings, strict=True):
            for label in self.labels:
                row = rows[f"{label}, {heading}" if len(shown) > 1 else label] = {
                    f"{self.setting} = {value}": result._cell(label, metric)
                    for value, result in self.results.items()
                }
                row["slope"] = _as_slope(self.slope(label, metric))
                if has_failed:
                    failed = (result.failures[label].sum() for result in self.results.values())
                    row["failed rounds"] = " / ".join(map(str, failed))
        notes = {value: result._notes() for value, result in self.results.items()}
        shared = [note for note in self._first._notes() if all(note in n for n in notes.values())]
        others = [
            f"At {self.setting} = {value}: {note}"
            for value, own in notes.items()
            for note in own
            if note not in shared
        ]
        return Table(rows, [f"Entries are the {' and the '.join(headings)}.", *shared, *others])


def _fitted(x: np.ndarray, y: Estimate) -> np.ndarray:
    return y.resolved & (x > 0) & (y.mean > 0) & (y.mean < np.inf)


def _as_slope(slope: Estimate) -> Formatted:
    """A slope near 0 is a result like any other, so the references' error widens its margin."""
    margin = slope.margin + slope.error
    return Formatted(Estimate(slope.mean, margin, np.zeros(())), ".2f", ".2f")
