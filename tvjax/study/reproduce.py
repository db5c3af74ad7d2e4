"""The figures of the paper.

The paper is "Accelerated Proximal Gradient Method for Non-Strongly Convex Time-Varying
Optimization". This follows the protocol of its appendix G, and takes means over recorded rounds.
"""

import functools
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import pandas as pd

from tvjax.data.writing import write_csv
from tvjax.problems.paper import LABELS, minimizer_speed, paper_trackers
from tvjax.problems.problem import Problem
from tvjax.problems.quartic import quartic
from tvjax.study import plots
from tvjax.study.comparison import Comparison
from tvjax.study.experiment import Experiment
from tvjax.study.processes import own_share
from tvjax.study.runner import checked
from tvjax.study.sampling import MOST_SERIES, SeriesSampler
from tvjax.study.sweeps import sweep
from tvjax.study.tables import write_text
from tvjax.study.workers import default_workers, in_parallel

PERIODS = (0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001)
"""The paper's sampling periods for the quartic. A shorter one moves the optimum less a round."""
ROWS = 17544
"""The steps of each series that the paper uses."""
_MAIN_LABELS = ("TV-PG", "TV-APG", "TV-APGe", "ORPG")


def quartic_figures(out: Path, seeds: int, periods: tuple[float, ...]) -> dict[str, Any]:
    """Compare the paper's trackers on its quartic, and write Figures 1 and 3.

    Args:
        out: The folder for the figures, the CSV files and the finished seeds.
        seeds: How many random quartics to run at each period.
        periods: The times between rounds.

    Returns:
        Each period's `Comparison`, by its title.
    """
    found = sweep(
        paper_trackers, quartic, "period", periods, seeds, folder=out, references="recorded"
    )
    shown, (left, right) = min(periods, key=lambda h: abs(h - 0.01)), plots.panels(2)[1]
    found.results[shown].plot(left, title=f"Quartic, h = {shown}", interval="t")
    for name, ax, labels in (("figure1", None, _MAIN_LABELS), ("figure3", right, LABELS)):
        figure = found.plot(
            ax, last=True, slopes=False, labels=labels, title="Quartic", interval="t"
        )
        figure.axes[-1].set_xlabel("sampling period h")
        plots.save(figure, out, name)
    return _tabulate({f"quartic, h = {h}": found.results[h] for h in periods}, out / "quartic")


class SharedProtocol:
    """The paper's autoregressions on several tables, which share two constants for each seed.

    These are the radius of the ball that holds the coefficients, and the speed of the minimizer,
    which sets ORPG's step. Each is the largest that any table needs. They take hundreds of solves,
    so they are kept in `out` under a hash of their data.

    Args:
        tables: The time series by name, as `read_series` gives them.
        out: The folder for results.
        options: The options of `SeriesSampler`.

    Raises:
        ValueError: A table is too short, or has too few series.
    """

    def __init__(self, tables: Mapping[str, pd.DataFrame], out: Path, **options: int) -> None:
        self.out, self.samplers = out, {}
        self._unsaved: dict[int, tuple[float, float]] = {}
        for name, table in tables.items():
            try:
                sampler = SeriesSampler(table.iloc[:ROWS], **options)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
            if "series" not in options and len(sampler.usable) > MOST_SERIES:
                sampler.series = MOST_SERIES
            self.samplers[name] = sampler

    def problem(self, name: str, seed: int) -> Problem:
        """The autoregression that `seed` draws from the table called `name`."""
        radius, speed = self.constants(seed)
        return self.samplers[name](seed, radius).replace(speed=speed)

    def constants(self, seed: int) -> tuple[float, float]:
        """The radius and the speed that the tables share for `seed`."""
        samplers, path = self.samplers.values(), self._file(seed)
        if path.exists():
            radius, speed = json.loads(path.read_bytes())
            return radius, speed
        if seed not in self._unsaved:
            with jax.enable_x64(True):
                radius = max(float(s(seed).g.diameter(0.0)) / 2 for s in samplers)
                speed = max(minimizer_speed(s(seed, radius)) for s in samplers)
            self._unsaved[seed] = radius, speed
        return self._unsaved[seed]

    def keep_constants(self, seed: int) -> None:
        """Store them. Nothing else does, so that checking a folder leaves it as it was."""
        if not (path := self._file(seed)).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_text(json.dumps(self.constants(seed)), path)

    def studies(self, seeds: int) -> dict[str, Experiment]:
        """Each table's study on `seeds` random draws of series, with its folder checked."""
        return {
            name: checked(
                paper_trackers,
                functools.partial(self.problem, name),
                seeds if sampler.is_random else 1,
                every=168,
                references="recorded",
                folder=self.out / f"autoregression-{i}",
            )
            for i, (name, sampler) in enumerate(self.samplers.items(), 1)
        }

    def _file(self, seed: int) -> Path:
        digest = hashlib.sha256()
        for sampler in self.samplers.values():
            digest.update(repr(sampler.options).encode())
            digest.update(sampler.values[:, sampler.columns(seed)].tobytes())
        return self.out / "constants" / f"{digest.hexdigest()[:32]}.json"


def autoregression_figures(
    protocol: SharedProtocol, studies: Mapping[str, Experiment]
) -> dict[str, Any]:
    """Compare the paper's trackers on each table, and write Figures 2 and 4.

    Args:
        protocol: The tables, and the folder for results.
        studies: What `protocol.studies` gave.

    Returns:
        Each table's `Comparison`, by its name.
    """
    seeds = max((one.study.seeds for one in studies.values()), key=len)
    in_parallel(protocol.keep_constants, own_share(seeds), default_workers())
    results = {name: one.run() for name, one in studies.items()}
    for file, labels in (("figure2", _MAIN_LABELS), ("figure4", LABELS)):
        figure, axes = plots.panels(len(results))
        for ax, (name, result) in zip(axes, results.items(), strict=True):
            result.plot(ax, labels=labels, title=name, interval="t")
        plots.save(figure, protocol.out, file)
    return _tabulate(results, protocol.out / "autoregression")


def _tabulate(results: dict[str, Comparison], stem: Path) -> dict[str, Comparison]:
    """Write the gaps and summaries of several comparisons."""
    gaps = {name: result.to_frame() for name, result in results.items()}
    summaries = {name: result.summary().reset_index() for name, result in results.items()}
    for suffix, frames in (("gaps", gaps), ("summary", summaries)):
        write_csv(pd.concat(frames, names=["problem"]).reset_index(0), f"{stem}-{suffix}.csv")
    return results
