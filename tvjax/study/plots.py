"""Gaps on log axes, with one colour for each method."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tvjax.study.statistics import Estimate

# Paul Tol's "muted" scheme, which is safe for colour-blind readers, with black and grey.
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
}
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


def panels(count: int) -> tuple[Figure, list[Axes]]:
    """A figure with `count` plots side by side, and room for a legend."""
    figure, axes = plt.subplots(
        1, count, figsize=(1.8 + 4.4 * count, 3.8), layout="constrained", squeeze=False, dpi=130
    )
    return figure, list(axes[0])


def plot_rounds(
    rounds: np.ndarray, curves: Mapping[str, Estimate], title: str, ax: Axes | None = None
) -> Figure:
    """Gaps against the round, with bands."""
    return _plot(rounds, curves, title, ax, "round k", "gap", bands=True)


def plot_periods(
    periods: np.ndarray, curves: Mapping[str, Estimate], title: str, ax: Axes | None = None
) -> Figure:
    """Last gaps against the sampling period, with error bars."""
    return _plot(periods, curves, title, ax, "sampling period h", "last gap", bands=False)


def _plot(
    x: np.ndarray,
    curves: Mapping[str, Estimate],
    title: str,
    ax: Axes | None,
    xlabel: str,
    ylabel: str,
    bands: bool,
) -> Any:
    ax = panels(1)[1][0] if ax is None else ax
    ax.set(xlabel=xlabel, ylabel=ylabel, xscale="linear" if bands else "log", yscale="log")
    ax.set_title(title, **_PLAIN)
    ax.grid(color="0.92")
    ax.set_axisbelow(True)
    handles, styles = {}, _styles(curves)
    for i, (label, gap) in enumerate(curves.items()):
        marks = (0.1 * i / len(curves), 0.1) if bands and len(x) > 20 else 1
        shown = np.where(gap.resolved, gap.mean, np.nan)
        (handles[label],) = ax.plot(x, shown, lw=1.3, ms=4, markevery=marks, **styles[label])
        if (bound := ~gap.resolved & (gap.ceiling > 0) & (gap.ceiling < np.inf)).any():
            ax.plot(x[bound], gap.ceiling[bound], "1", color=styles[label]["color"], ms=5)
    if any((~gap.resolved & ~np.isnan(gap.mean)).any() for gap in curves.values()):
        handles["at most this (unresolved)"] = Line2D([], [], color="0.3", marker="1", ls="")

    # An interval may reach below 0, so the means alone set the limits.
    bottom, top = ax.set_ylim(ax.get_ylim())
    for label, gap in curves.items():
        shown, color = np.where(gap.resolved, gap.mean, np.nan), styles[label]["color"]
        low, high = (
            np.maximum(shown - gap.margin, bottom / 2),
            np.minimum(shown + gap.margin, 2 * top),
        )
        if bands:
            ax.fill_between(x, low, high, color=color, alpha=0.22, lw=0)
        else:
            ax.vlines(x, low, high, color=color, lw=1.3)

    legend = ax.legend(
        list(handles.values()), [""] * len(handles), loc="upper left", bbox_to_anchor=(1, 1)
    )
    legend.set_frame_on(False)
    for text, label in zip(legend.get_texts(), handles, strict=True):
        text.set(text=label, **_PLAIN)
    return ax.get_figure(root=True)


def _styles(labels: Iterable[str]) -> dict[str, dict[str, Any]]:
    """The built-in methods keep their look. Others take the colours left over, dashed."""
    unused = [style for label, style in _STYLES.items() if label not in labels]
    spare = itertools.cycle(unused + list(_STYLES.values()))
    styles = {}
    for label in labels:
        color, marker = _STYLES.get(label) or next(spare)
        styles[label] = {"color": color, "marker": marker, "ls": "-" if label in _STYLES else "--"}
    return styles
