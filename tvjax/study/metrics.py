"""What a study measures: the built-in metrics, and a user's own."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self, TypeAlias

import jax

from tvjax._core.points import dtype_of
from tvjax._core.tracing.programs import Program, trace
from tvjax._core.types import Point, PyTree, Scalar
from tvjax.drivers._scan import row_type
from tvjax.problems.problem import Problem

BUILT_IN = (
    "gap",
    "solution_gap",
    "distance",
    "violation",
    "solution_violation",
    "regret",
    "static_regret",
    "cost",
)
GAPS = ("gap", "solution_gap")
"""These are negative only at a point that violates a constraint, or by a reference's error."""
TOTALS = ("regret", "static_regret", "cost")
"""These are running sums, and are reported by their last value."""
VIOLATION_BESIDE = {
    "gap": "violation",
    "regret": "violation",
    "static_regret": "violation",
    "solution_gap": "solution_violation",
    "cost": "solution_violation",
}
"""A loss is lower outside the constraints, so it is never reported without the violation."""
_RESERVED = (
    *BUILT_IN,
    *("tracker", "seed", "round", "gaps", "reference", "reference_error", "resolved"),
    *("mean", "last", "mean_gap", "last_gap", "evaluations", "seconds_per_round", "failed_rounds"),
)
"""Tables and files take their names from a metric's, and would then have two of the same."""


class Outcome(NamedTuple):
    """One round of one tracker, as a metric of your own is given it.

    Attributes:
        k: The problem's k.
        data: What the loss was given, which in a closed loop is `(plant, data_k)`.
        x: The decision made before the round was seen, projected onto the round's g.
        solution: The answer after the round's update.
        minimizer: The reference solution of the round.
        minimum: F at that point.
    """

    k: jax.Array
    data: PyTree
    x: Point
    solution: Point
    minimizer: Point
    minimum: jax.Array


Metric: TypeAlias = Callable[[Outcome], Scalar]
MetricsOption: TypeAlias = str | Mapping[str, Metric] | Iterable[str | Mapping[str, Metric]] | None


@dataclasses.dataclass(frozen=True)
class Metrics:
    """The metrics that were asked for.

    Attributes:
        built_in: Their names, or nothing for those that suit the problem.
        own: A user's functions by name.
    """

    built_in: tuple[str, ...]
    own: Mapping[str, Metric]

    @classmethod
    def parse(cls, option: MetricsOption) -> Self:
        """From the argument `metrics` of `compare`."""
        items: Any = () if option is None else option
        is_list = isinstance(items, Iterable) and not isinstance(items, (str, Mapping))
        names: list[str] = []
        own: dict[str, Metric] = {}
        for item in items if is_list else [items]:
            if isinstance(item, str):
                names.append(item)
            elif isinstance(item, Mapping) and all(map(callable, item.values())):
                own |= dict(item)
            else:
                raise TypeError(f"metrics takes names, and dicts of functions, not {item!r}")
        if unknown := [name for name in names if name not in BUILT_IN]:
            raise ValueError(
                f"no metric is called {unknown[0]!r}; choose from {', '.join(BUILT_IN)}"
            )
        if taken := [name for name in own if not isinstance(name, str) or name in _RESERVED]:
            raise ValueError(f"a metric of your own cannot be called {taken[0]!r}; rename it")
        return cls(tuple(names), own)

    def only(self, name: str) -> "Metrics":
        """The fewest metrics that include this one."""
        if name in self.own:
            return Metrics(("gap",), {name: self.own[name]})
        return self.parse(name)

    def on(self, problem: Problem) -> "Plan":
        """All that is measured on a traced problem."""
        names = {"gap", *self.built_in}
        moves, is_loop = problem.moving_g is not None, problem.dynamics is not None
        if "static_regret" in names and (moves or is_loop):
            raise ValueError(
                "static_regret needs one point that every round allows, so a fixed g and no plant; "
                "write limits that move as constraints="
            )
        if not self.built_in and (moves or is_loop or problem.constraints is not None):
            names |= {"solution_gap", "violation"} if moves else {"solution_gap"}
        if is_loop:
            names.add("cost")
        if problem.constraints is not None:
            names |= {VIOLATION_BESIDE[name] for name in names if name in VIOLATION_BESIDE}
        own = {name: _traced(name, metric, problem) for name, metric in self.own.items()}
        return Plan(tuple(name for name in BUILT_IN if name in names), own)


class Plan(NamedTuple):
    """The metrics of one problem: the names of built-in ones, and a user's traced functions."""

    built_in: tuple[str, ...]
    own: dict[str, Program]

    @property
    def needs_minimizers(self) -> bool:
        return "distance" in self.built_in or any(map(_reads_minimizer, self.own.values()))


def needs_reference(metric: Program) -> bool:
    return _reads_minimizer(metric) or metric.reads()[0].minimum


def _reads_minimizer(metric: Program) -> bool:
    return any(jax.tree.leaves(metric.reads()[0].minimizer))


def _traced(name: str, metric: Metric, problem: Problem) -> Program:
    x, k = problem.x0, row_type(problem.rounds)
    data = problem.prepare.result  # type: ignore[attr-defined]
    data = data if problem.dynamics is None else (problem.plant, data)
    value: Any = jax.ShapeDtypeStruct((), dtype_of(x))
    program = trace(metric, Outcome(k, data, x, x, x, value), differentiable=False)
    if getattr(program.result, "shape", None) != ():
        raise ValueError(f"the metric {name!r} must return one number, not {program.result}")
    return program
