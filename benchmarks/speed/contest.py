"""Each method's gaps against its time, as rows of a table and as a figure."""

import collections
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from matplotlib.colors import TABLEAU_COLORS
from matplotlib.figure import Figure

from benchmarks.speed.ladders import Ladder
from benchmarks.tables import Rows
from benchmarks.timing import once, race, show

COLUMNS = "Work | tvjax | A round | Fastest peer | A round | Times faster"
Score = Callable[[Any], float]


class Entry(NamedTuple):
    """One run of all rounds, whose `name` starts with that of its method."""

    name: str
    run: Callable[[], Any]
    seconds: float
    gap: float

    @property
    def method(self) -> str:
        return re.split("[ ,]", self.name)[0]


class Contest(NamedTuple):
    """The entries for one sequence of rounds, and the mean gaps that they are to hold.

    No method is followed past `patience` times the time in which tvjax holds the last target.
    """

    rounds: int
    targets: Sequence[float]
    patience: int
    ours: list[Entry]
    theirs: list[Entry]

    @classmethod
    def held(
        cls,
        rounds: int,
        targets: Sequence[float],
        ours: tuple[Iterable[Ladder], Score],
        theirs: tuple[Iterable[Ladder], Score],
        patience: int = 10,
    ) -> Self:
        entries = _climbed(*ours, targets[-1], patience, [])
        others = _climbed(*theirs, targets[-1], patience, entries)
        return cls(rounds, targets, patience, entries, others)

    def rows(self, work: str) -> Rows:
        """The fastest of each side are timed again, in turns."""
        for target in self.targets:
            best = [one for side in (self.ours, self.theirs) if (one := _fastest(side, target))]
            times = race({entry.name: entry.run for entry in best}).values()
            each = [timing.seconds / self.rounds for timing in times]
            cells = f"{work} to {target:.0e}", best[0].name, show(each[0])
            if len(best) == 2:
                yield *cells, best[1].name, show(each[1]), f"{each[1] / each[0]:.2g}"
            else:
                yield *cells, "None", "", f"Over {self.patience}"


def _fastest(entries: Iterable[Entry], target: float) -> Entry | None:
    return min((e for e in entries if e.gap <= target), key=lambda e: e.seconds, default=None)


def _climbed(
    ladders: Iterable[Ladder], score: Score, target: float, patience: int, ours: list[Entry]
) -> list[Entry]:
    """Climb each ladder until it holds the target, or is slower than another of its method."""
    entries: list[Entry] = []
    for ladder in ladders:
        for name, run in ladder:
            first, points = once(run)
            seconds = min(once(run)[0] for _ in range(2 if first < 0.2 else 1))
            entries.append(entry := Entry(name, run, seconds, score(points)))
            alike = _fastest([e for e in entries if e.method == entry.method], target)
            lead = _fastest(ours or entries, target)
            if entry.gap <= target or (alike and seconds > 1.2 * alike.seconds):
                break
            if lead and seconds > patience * lead.seconds:
                break
    return entries


def draw(contests: Mapping[str, Contest], path: Path) -> None:
    """A panel for each contest, with the least gap that each method has in a given time."""
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    colours = collections.defaultdict(iter([*TABLEAU_COLORS, "black", "gold"]).__next__)
    lines = {}
    for axes, (title, contest) in zip(figure.subplots(2, 3).flat, contests.items(), strict=False):
        floor = contest.targets[-1] / 100
        for side, style in (contest.ours, "o-"), (contest.theirs, "x:"):
            for method in dict.fromkeys(entry.method for entry in side):
                points = sorted((e.seconds, e.gap) for e in side if e.method == method)
                seconds, gaps = np.transpose(points)
                leads = np.r_[True, gaps[1:] < np.minimum.accumulate(gaps)[:-1]]
                curve = 1e6 * seconds[leads] / contest.rounds, gaps[leads].clip(floor)
                (lines[method],) = axes.loglog(*curve, style, color=colours[method], markersize=4)
        axes.set(title=title, xlabel="µs a round", ylabel="Mean gap")
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(path, dpi=100)
