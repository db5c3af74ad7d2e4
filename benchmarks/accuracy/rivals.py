"""Each peer with every way to predict, at its best setting."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.accuracy.cases import Case
from benchmarks.gaps import Judge
from benchmarks.peers import first_order, with_tvopt
from benchmarks.peers.first_order import EXTRAPOLATION
from tvjax.problems import Problem

STEPS = 10


class Prediction(NamedTuple):
    """The orders of extrapolation of a peer's warm start and of the cost that it minimizes.

    Order 1 is none. A gradient of an extrapolated cost takes as many gradients as its order.
    """

    warm: int
    cost: int

    def __str__(self) -> str:
        return f"start {self.warm}" + f", cost {self.cost}" * (self.cost > 1)


class Split(NamedTuple):
    """tvopt's order of extrapolation, or 0 for Taylor's, and the gradients that go to it."""

    order: int
    ahead: int

    def __str__(self) -> str:
        return f"cost {self.order} with {self.ahead} gradients" if self.order else "Taylor"


@dataclasses.dataclass
class Family:
    """A peer, with the settings of its solver and its ways to predict.

    Attributes:
        run: From a problem, a setting and a prediction to the peer's answers.
        settings: In an order in which neighbours do alike.
        first: The index of the one to try first.
        reach: How many neighbours on each side are tried.
    """

    run: Callable[[Problem, Any, Any], np.ndarray]
    settings: Sequence[Any]
    predictions: Sequence[Any]
    first: int
    reach: int = 1

    def tuned(self, judges: list[Judge], thorough: bool) -> tuple[str, np.ndarray]:
        """A description of what did best on the first seed, and its gaps on every seed.

        The setting and the prediction are improved in turn until neither changes. If `thorough`,
        the setting is first tuned for each prediction alone.
        """

        @functools.cache
        def trial(index: int, how: Any) -> tuple[float, int]:
            answers = self.run(judges[0].problem, self.settings[index], how)
            orders = EXTRAPOLATION if getattr(how, "cost", 0) == 1 else [1]
            return min((_gaps(judges[0], answers, order).mean(), order) for order in orders)

        def climb(index: int, how: Any) -> tuple[int, Any]:
            near = [i for i in range(len(self.settings)) if abs(i - index) <= self.reach]
            best = min(near, key=lambda i: (trial(i, how)[0], i != index, i))
            return (index, how) if best == index else climb(best, how)

        best, last = climb(self.first, self.predictions[0]), None
        while best != last:
            last, tried = best, [(best[0], how) for how in self.predictions]
            tried = list(itertools.starmap(climb, tried)) if thorough else tried
            best = climb(*min(tried, key=lambda choice: trial(*choice)))
        (index, how), order = best, trial(*best)[1]
        gaps = [_gaps(j, self.run(j.problem, self.settings[index], how), order) for j in judges]
        decision = f", decision {order}" * (order > 1)
        return f"{how}{decision} at {self.settings[index]}", np.array(gaps)


def families(problem: Problem, case: Case) -> dict[str, Family]:
    """The peers that take the problem. Only a cost that is smooth in time is extrapolated."""
    is_smooth = case.is_smooth
    costs = EXTRAPOLATION if is_smooth else [1]
    predictions = [Prediction(warm, cost) for cost in costs for warm in EXTRAPOLATION]

    def family(peer: Any, options: Any, settings: Sequence[Any], reach: int = 1) -> Family:
        def run(problem: Problem, setting: Any, how: Prediction) -> np.ndarray:
            problem = problem if how.cost == 1 else _with_cost_extrapolated(problem, how.cost)
            warm = np.array(EXTRAPOLATION[how.warm])
            return np.asarray(peer(problem, STEPS // how.cost, warm=warm, **options(setting)))

        return Family(run, settings, predictions, len(settings) // 2, reach)

    def tvopt(problem: Problem, step: float, how: Split) -> np.ndarray:
        return with_tvopt.decisions(problem, STEPS, step=step, **how._asdict())

    rates = [float(f"{rate:.1g}") for rate in np.logspace(-7, 1, 17)]
    found = {
        "jaxopt": family(
            first_order.jaxopt_pg,
            first_order.JAXOPT_SETTINGS.get,
            [*first_order.JAXOPT_SETTINGS],
            3,
        ),
        "Adam": family(first_order.adam, lambda rate: {"rate": rate}, rates, 2 if is_smooth else 1),
    }
    if first_order.takes_lbfgsb(problem.g):
        found["L-BFGS-B"] = family(
            first_order.lbfgsb, lambda u: {"unit": u}, [1e-6, 1e-4, 1e-2, 1.0, 1e2]
        )
    if is_smooth:
        multiples = [1.9 * 2.0**power for power in range(-1, 20)]
        splits = [Split(2, 6), Split(2, 10), Split(3, 6), Split(3, 9), Split(0, 0)]
        found["tvopt"] = Family(tvopt, multiples, splits, first=1)
    return found


def _gaps(judge: Judge, answers: np.ndarray, order: int) -> np.ndarray:
    return judge.gaps_a_round_later(answers, EXTRAPOLATION[order][:order])


def _with_cost_extrapolated(problem: Problem, order: int) -> Problem:
    """The problem whose round k is a prediction of the given one's round k + 1."""
    loss, prepare = _extrapolating(problem.loss, problem.prepare)
    data = problem.data, np.array(EXTRAPOLATION[order]), problem.rounds[0]
    return problem.replace(loss=loss, prepare=prepare, data=data)


@functools.cache
def _extrapolating(loss: Any, prepare: Any) -> tuple[Any, Any]:
    """The same functions each time, so that a peer is compiled once."""

    def last_three(data: Any, k: jax.Array) -> Any:
        given, weights, first = data
        return weights, [prepare(given, jnp.maximum(k - lag, first)) for lag in range(3)]

    def weighted(x: jax.Array, data: Any) -> jax.Array:
        return sum(weight * loss(x, row) for weight, row in zip(*data, strict=True))

    return weighted, last_three
