"""The fourteen problems of the accuracy table."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import tvjax as tv
from benchmarks import real_data
from benchmarks.accuracy import simulated
from benchmarks.gaps import Judge
from tvjax.problems import Problem


class Case(NamedTuple):
    """`build(seed)` makes the problem. `every` and `warmup` are those of its `Judge`.

    A problem `is_smooth` if its objective is a sample of a function of time, and does not change by
    taking in new data.
    """

    build: Callable[[int], Problem]
    seeds: int = 5
    every: int = 1
    warmup: float = 0.25
    is_smooth: bool = True

    def judges(self) -> list[Judge]:
        return [Judge(self.build(seed), self.every, self.warmup) for seed in range(self.seeds)]


def cases(folder: Path) -> dict[str, Case]:
    def short(name: str) -> Case:
        return Case(lambda _: real_data.short_autoregression(folder, name), 1, is_smooth=False)

    def full_length(_: int) -> Problem:
        return tv.problems.autoregression(real_data.table(folder, "traffic"))

    return {
        "Quartic, h = 0.1": Case(functools.partial(tv.problems.quartic, period=0.1)),
        "Quartic, h = 0.01": Case(tv.problems.quartic),
        "Box QP": Case(tv.problems.box_qp),
        "Traffic": short("traffic"),
        "EIA load": short("eia"),
        "Traffic, full length": Case(full_length, 1, every=168, warmup=0.1, is_smooth=False),
        "Solar": short("solar"),
        "Portfolio": Case(tv.problems.portfolio, is_smooth=False),
        "Sparse logistic": Case(tv.problems.sparse_logistic, is_smooth=False),
        "Electricity": short("electricity"),
        "Soft maximum": Case(simulated.soft_maximum),
        "Deblurring": Case(simulated.deblurring),
        "Poisson counts": Case(simulated.counts),
        "Allocation": Case(simulated.allocation),
    }
