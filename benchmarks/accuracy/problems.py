"""The problems of the accuracy table."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import tvjax as tv
from benchmarks import real_data
from benchmarks.accuracy import held_out, simulated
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
        tolerance = 1e-11 if self.is_smooth else 1e-9
        problems = map(self.build, range(self.seeds))
        return [Judge(problem, self.every, self.warmup, tolerance) for problem in problems]


def cases(folder: Path) -> dict[str, Case]:
    """The fourteen on which the defaults were chosen."""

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


def held_out_cases(folder: Path) -> dict[str, Case]:
    return {
        "Sensors": Case(held_out.sensors),
        "Formation": Case(held_out.formation),
        "Moving classes": Case(held_out.classes),
        "Routing": Case(held_out.routing),
        "Index tracking": Case(lambda _: held_out.index_tracking(folder), 1, is_smooth=False),
    }
