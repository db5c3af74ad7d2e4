"""The problems of the accuracy table."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import tvjax as tv
from benchmarks import real_data
from benchmarks.gaps import Judge
from benchmarks.problems import held_out, simulated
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
    """Those on which the defaults were chosen."""

    def short(name: str) -> Case:
        return Case(lambda _: real_data.short_autoregression(folder, name), 1, is_smooth=False)

    def full_length(_: int) -> Problem:
        return tv.problems.autoregression(real_data.table(folder, "traffic"))

    coarse = functools.partial(tv.problems.quartic, period=0.1)
    return {
        "Quartic, h = 0.1": Case(coarse, seeds=30),
        "Quartic, h = 0.01": Case(tv.problems.quartic, seeds=30),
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
        "Sensors": Case(simulated.sensors),
        "Formation": Case(simulated.formation),
        "Moving classes": Case(simulated.classes),
        "Routing": Case(simulated.routing),
        "Index tracking": Case(lambda _: real_data.index_tracking(folder), 1, is_smooth=False),
    }


def held_out_cases(folder: Path) -> dict[str, Case]:
    return {
        "Heating": Case(held_out.heating),
        "Meeting point": Case(held_out.meeting_point),
        "Turning lasso": Case(held_out.turning_lasso),
        "Water filling": Case(held_out.water_filling),
        "Missing meter": Case(lambda _: held_out.missing_meter(folder), 1, is_smooth=False),
    }
