"""Turn what a run measured into each metric and its error, for every round."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.tracing.compiled import compiled
from tvjax._core.tracing.programs import Program
from tvjax._core.types import Point
from tvjax.problems._dependence import g_follows_solution, is_reactive
from tvjax.problems.problem import Problem
from tvjax.study.hindsight import in_hindsight
from tvjax.study.measure import Columns
from tvjax.study.metrics import Outcome, Plan, needs_reference
from tvjax.study.reference import Reference, Rounds, reference

_WITHOUT_REFERENCE = ("violation", "solution_violation", "cost")


class Score(NamedTuple):
    """A quantity in every round.

    Attributes:
        values: It is NaN in the rounds that have no reference, if it needs one.
        error: How far the references may have moved it. NaN leaves the round out of all means.
    """

    values: np.ndarray
    error: np.ndarray


def columns_for(problem: Problem, plan: Plan) -> frozenset[str]:
    """What a run has to keep of every round. Points take memory, so they are kept only if used."""
    wanted = {
        "solution_loss": "solution_gap" in plan.built_in,
        "x": "distance" in plan.built_in or plan.own,
        "solution": plan.own,
        "plant": problem.dynamics is not None,
        "last": g_follows_solution(problem),
        **{name: name in plan.built_in for name in _WITHOUT_REFERENCE},
    }
    return frozenset(["loss", "move", *filter(wanted.get, wanted)])


def in_every_round(plan: Plan) -> list[str]:
    """The metrics that need no reference, and so no sample of the rounds."""
    own = [name for name, metric in plan.own.items() if not needs_reference(metric)]
    return [*_WITHOUT_REFERENCE, *own]


class Scorer:
    """Scores the runs on one problem. They share references unless their decisions shape it.

    Args:
        problem: The traced problem.
        plan: The metrics.
        solved: The positions of the rounds that get a reference.
    """

    def __init__(self, problem: Problem, plan: Plan, solved: np.ndarray) -> None:
        self.problem, self.plan, self.solved = problem, plan, solved
        self._shared: Reference | None = None
        self._fixed: Score | None = None

    def __call__(self, run: Columns) -> tuple[Score, dict[str, Score]]:
        """The reference minimum, and every metric but the gap."""
        rounds = Rounds(np.asarray(self.problem.rounds), run.get("plant"), run.get("last"))
        found = self._shared or reference(
            self.problem, self._in_solved(rounds), self.plan.needs_minimizers
        )
        self._shared = None if is_reactive(self.problem) else found
        least = self._in_all(found.minimum, found.error, found)
        with np.errstate(invalid="ignore", over="ignore"):  # A tracker that diverges has inf.
            built_in = [name for name in self.plan.built_in if name != "gap"]
            scores = {name: self._built_in(name, run, found, least) for name in built_in}
            for name, metric in self.plan.own.items():
                scores[name] = self._own(metric, run, rounds, found)
        return least, scores

    def _built_in(self, name: str, run: Columns, found: Reference, least: Score) -> Score:
        if name == "solution_gap":
            return Score(run["solution_loss"] - least.values, least.error)
        if name == "regret":
            return _running_sum(Score(run["loss"] - least.values, least.error))
        if name == "static_regret":
            fixed = self._fixed = self._fixed or self._in_hindsight(found)
            return _running_sum(Score(run["loss"] - fixed.values, fixed.error))
        if name == "distance":
            ends = self._in_solved(run["x"]), found.displaced
            distance, error = (_distances(end, found.minimizer) for end in ends)
            return self._in_all(distance, error, found)
        return _running_sum(_exact(run[name])) if name == "cost" else _exact(run[name])

    def _in_hindsight(self, found: Reference) -> Score:
        """F at the best fixed point for the rounds that have a minimum, which share its error."""
        counted = self.solved[np.isfinite(found.minimum)]
        score = Score(*np.full((2, len(self.problem.rounds)), np.nan))
        if len(counted):
            values, error = in_hindsight(self.problem, np.asarray(self.problem.rounds)[counted])
            score.values[counted] = values
            score.error[counted] = np.where(np.isnan(values), np.nan, error / len(counted))
        return score

    def _own(self, metric: Program, run: Columns, rounds: Rounds, found: Reference) -> Score:
        def evaluate(*columns: Any) -> np.ndarray:
            return np.asarray(_evaluate(metric, self.problem, *columns))

        played = rounds, run["x"], run["solution"]
        if not needs_reference(metric):
            return _exact(evaluate(*played, None, run["loss"]))
        played = self._in_solved(played)
        values = evaluate(*played, found.minimizer, found.minimum)
        moved_point = evaluate(*played, found.displaced, found.minimum)
        moved_value = evaluate(*played, found.minimizer, found.minimum - found.error)
        error = np.abs(moved_point - values) + np.abs(moved_value - values)
        return self._in_all(values, error, found)

    def _in_solved(self, rows: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf[self.solved], rows)

    def _in_all(self, values: np.ndarray, error: np.ndarray, found: Reference) -> Score:
        """A score from its values in the solved rounds, of which those with a minimum count."""
        counted = np.isfinite(found.minimum)
        score = Score(*np.full((2, len(self.problem.rounds)), np.nan))
        score.values[self.solved[counted]] = values[counted]
        score.error[self.solved[counted]] = np.where(np.isnan(error), np.inf, error)[counted]
        return score


def _exact(values: np.ndarray) -> Score:
    return Score(values, np.where(np.isnan(values), np.nan, 0))


def _running_sum(terms: Score) -> Score:
    counted = ~np.isnan(terms.error)
    sums = (np.cumsum(np.where(counted, part, 0)) for part in terms)
    return Score(*(np.where(counted.cumsum() > 0, part, np.nan) for part in sums))


def _distances(first: Point, second: Point) -> np.ndarray:
    parts = jax.tree.map(lambda a, b: np.abs(a - b).reshape(len(a), -1), first, second)
    return np.hypot.reduce(np.hstack(jax.tree.leaves(parts)), axis=1)


@compiled
def _evaluate(metric: Program, problem: Problem, *columns: Any) -> jax.Array:
    def one(row: Any) -> jax.Array:
        at, x, solution, minimizer, minimum = row
        minimizer = x if minimizer is None else minimizer  # The metric does not read it.
        data = problem.objective(at.k, at.plant).data
        return jnp.asarray(metric(Outcome(at.k, data, x, solution, minimizer, minimum)), float)

    return jax.lax.map(one, columns)
