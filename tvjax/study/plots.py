"""Curves with their intervals, in one colour for each method."""

import dataclasses
import itertools
import re
import textwrap
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, LogLocator, NullLocator

from tvjax.study.statistics import Estimate
from tvjax.study.tables import FORMULA

# Paul Tol's "muted" scheme, which is safe for colour-blind readers, with black, grey and orange.
_STYLES = {
    "Adaptive": ("#000000", "o"),
    "TV-APG": ("#CC6677", "s"),
    "TV-APGe": ("#332288", "D"),
    "TV-PG": ("#117733", "^"),
    "ORPG": ("#999933", "v"),
    "TV-APGr": ("#88CCEE", "<"),
    "TV-APGn": ("#AA4499", ">"),
    "SWORD": ("#DDCC77", "P"),
    "SWORD++": ("#44AA99", "X"),
    "Safeguarded": ("#882255", "*"),
    "Prediction-correction": ("#888888", "h"),
    "Newton": ("#EE7733", "p"),
}
_LEGEND_WIDTH = 25
"""In characters. Longer entries are wrapped, so that the plot keeps two thirds of its figure."""
_MOST_TICKS = 7
"""With no more values of x than this, each has its tick, if they are round numbers."""
_MARKERS = 14
"""About how many markers a long curve has. Those of different curves are staggered."""


class Curve(NamedTuple):
    """One tracker's points, and perhaps a line fitted to them, with its words for the legend."""

    x: np.ndarray
    y: Estimate
    fit: np.ndarray | None = None
    remark: str = ""

    @property
    def shown(self) -> np.ndarray:
        return np.where(self.y.resolved, self.y.mean, np.nan)

    @property
    def bounds(self) -> np.ndarray:
        """Upper bounds where the mean is unresolved, and NaN elsewhere."""
        return np.where(~self.y.resolved & (self.y.ceiling < np.inf), self.y.ceiling, np.nan)


@dataclasses.dataclass(frozen=True)
class Plot:
    """The look of a plot.

    Attributes:
        over_rounds: Whether x is the round, with bands. Otherwise it is on a log axis, with bars.
        log: Whether y is on a log axis, if its values allow.
        interval: "log" for intervals that stay above 0 on a log axis, or "t" for Student's.
        math: Whether text between dollar signs is mathematics.
    """

    title: str
    xlabel: str
    ylabel: str
    over_rounds: bool
    log: bool
    interval: str
    math: bool

    def draw(self, curves: Mapping[str, Curve], ax: Axes | None) -> Any:
        """Draw on `ax` or a new figure, and return the figure."""
        if self.interval not in ("log", "t"):
            raise ValueError(f'interval must be "log" or "t", not {self.interval!r}')
        is_own = ax is None
        text: dict[str, Any] = {"parse_math": self.math, "usetex": False}
        ax = panels(1)[1][0] if ax is None else ax
        ys = np.concatenate([[c.shown, c.bounds] for c in curves.values()], axis=None)
        log = self.log and bool((ys > 0).any() and not (ys < 0).any())
        log_x = not self.over_rounds and all((curve.x > 0).all() for curve in curves.values())
        ax.set(xscale="log" if log_x else "linear", yscale="log" if log else "linear")
        if log_x:
            _tick(ax, [curve.x for curve in curves.values()])
        ax.set_title(self.title, **text)
        ax.set_xlabel(self.xlabel, **text)
        ax.set_ylabel(self.ylabel, **text)
        ax.grid(color="0.92")
        ax.set_axisbelow(True)

        styles, entries = _styles(curves), []
        for i, (label, curve) in enumerate(curves.items()):
            line = _line(ax, curve, log, styles[label], stagger=i / len(curves))
            is_drawn = np.isfinite(curve.shown).any() or np.isfinite(curve.bounds).any()
            entries.append((line, label + (curve.remark if is_drawn else " (no finite value)")))
        if log and self.interval == "t":  # It may reach below 0, so the means set the limits.
            ax.set_ylim(ax.get_ylim())
        for label, curve in curves.items():
            self._interval(ax, curve, log, styles[label]["color"])

        if any((~c.y.resolved & ~np.isnan(c.y.mean)).any() for c in curves.values()):
            entries.append(
                (Line2D([], [], c="0.3", marker="1", ls=""), "at most this (unresolved)")
            )
        if log and (ys == 0).any():
            entries.append((Line2D([], [], c="0.3", marker="|", ls=""), "exactly 0"))
        height, figure = _legend(ax, entries, text), ax.get_figure(root=True)
        if is_own and figure is not None:  # The title and the ticks take an inch.
            figure.set_figheight(max(figure.get_figheight(), height / figure.dpi + 1))
        return figure

    def _interval(self, ax: Axes, curve: Curve, log: bool, color: str) -> None:
        y = curve.y._replace(mean=curve.shown)
        low, high = y.mean - y.margin, y.mean + y.margin
        if log and self.interval == "log":
            low, high = y.log_interval
        elif log:
            bottom, top = ax.get_ylim()
            low, high = np.maximum(low, bottom / 2), np.minimum(high, 2 * top)
        if self.over_rounds:
            ax.fill_between(curve.x, low, high, color=color, alpha=0.22, lw=0)
        else:
            ax.vlines(curve.x, low, high, color=color, lw=1.3)


def panels(count: int) -> tuple[Figure, list[Axes]]:
    """A figure with `count` plots side by side, and room for a legend."""
    figure, axes = plt.subplots(
        1, count, figsize=(2.4 + 4.4 * count, 3.8), layout="constrained", squeeze=False, dpi=130
    )
    return figure, list(axes[0])


def save(figure: Figure, folder: Path, name: str) -> None:
    """Write a figure as PNG and PDF, and close it."""
    with plt.rc_context({"pdf.fonttype": 42}):  # Publishers refuse the default, Type 3.
        for suffix in ("png", "pdf"):
            figure.savefig(folder / f"{name}.{suffix}")
    plt.close(figure)


def _tick(ax: Axes, xs: list[np.ndarray]) -> None:
    """Label a logarithmic x axis. Matplotlib's own labels run into each other within a decade."""
    x = np.unique(xs)
    is_few = len(x) <= _MOST_TICKS and (x == x.round(6)).all()
    multiples = (1, 2, 5) if x.max() < 100 * x.min() else (1,)
    ticks = FixedLocator(list(x)) if is_few else LogLocator(subs=multiples)
    ax.xaxis.set(major_locator=ticks, major_formatter="{x:g}", minor_locator=NullLocator())


def _line(ax: Axes, curve: Curve, log: bool, style: dict[str, Any], stagger: float) -> Line2D:
    x, y, color = curve.x, curve.shown, style["color"]
    zero = (y == 0) & log
    y, apart = np.where(zero, np.nan, y), 1 + len(x) // _MARKERS
    hidden = np.pad(np.isnan(y), 1, constant_values=True)
    # No line shows a point between two hidden ones, such as a single round's violation.
    marked = (np.arange(len(x)) % apart == int(stagger * apart)) | (hidden[:-2] & hidden[2:])
    (line,) = ax.plot(x, y, lw=1.3, ms=4, markevery=marked, **style)
    if (bounded := curve.bounds > 0).any():
        ax.plot(x[bounded], curve.bounds[bounded], "1", color=color, ms=5)
    if zero.any():
        floor = ax.get_xaxis_transform()
        ax.plot(x[zero], 0 * x[zero], "|", color=color, ms=6, transform=floor, clip_on=False)
    if curve.fit is not None:
        ax.plot(x, curve.fit, ":", color=color, lw=1)
    return line


def _legend(ax: Axes, entries: list[tuple[Line2D, str]], text: dict[str, Any]) -> float:
    """Returns its height in pixels."""
    lines, labels = zip(*entries, strict=True)
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    legend = ax.legend(lines, [""] * len(lines), frameon=False, fontsize="small", **place)
    # Set afterwards, since Matplotlib hides a label that starts with an underscore.
    for entry, label in zip(legend.get_texts(), labels, strict=True):
        entry.set(text=_wrapped(label, text["parse_math"]), **text)
    return legend.get_window_extent().height


def _wrapped(label: str, math: bool) -> str:
    """A formula stays on one line, and counts as one letter."""
    formulas = iter(FORMULA.findall(label))
    lines = (FORMULA.sub("\0", label) if math else label).split("\n")
    wrapped = "\n".join(textwrap.fill(line, _LEGEND_WIDTH) for line in lines)
    return re.sub("\0", lambda _: next(formulas), wrapped) if math else wrapped


def _styles(labels: Collection[str]) -> dict[str, dict[str, Any]]:
    """The built-in methods keep their look. Others take the colours left over, dashed."""
    looks = [_STYLES[label] for label in sorted(_STYLES, key=labels.__contains__)]
    spare = itertools.cycle(itertools.product(["--", "-.", (0, (6, 1, 1, 1, 1, 1))], looks))
    styles = {}
    for label in labels:
        dashes, (color, marker) = ("-", _STYLES[label]) if label in _STYLES else next(spare)
        styles[label] = {"color": color, "marker": marker, "ls": dashes}
    return styles
