"""The gaps of any method's points, against certified optima."""

from typing import Any

import jax
import numpy as np

import tvjax as tv
from tvjax.problems import Problem
from tvjax.study.trial import recorded_positions


class Judge:
    """Scores decisions in every `every`-th round, without the first `warmup` share of records.

    Infeasible ones are projected for free.

    Attributes:
        exact: The minimizers of those rounds and the three before each, with NaN in the rows of
            other rounds. It is `None` where the minima are known.
        error: The mean certified error of the optima.
    """

    def __init__(
        self, problem: Problem, every: int = 1, warmup: float = 0.25, tolerance: float = 1e-9
    ) -> None:
        rounds = np.asarray(problem.rounds)[recorded_positions(problem, every)]
        self.problem, self.rounds = problem, rounds[round(warmup * len(rounds)) :]
        self.minimum, self.exact, self.error = 0.0, None, 0.0
        if problem.minimum is None:
            wanted = np.unique(self.rounds[:, None] - np.arange(4))
            found = tv.problems.optima(problem, wanted, tolerance=tolerance)
            at = np.searchsorted(wanted, self.rounds)
            self.minimum, self.error = found.value[at], float(found.gap[at].mean())
            self.exact = np.full((len(problem.rounds), *found.x.shape[1:]), np.nan)
            self.exact[wanted - problem.rounds[0]] = found.x

    def gaps(self, decisions: np.ndarray) -> np.ndarray:
        """From the decision x_k of every round. A method that diverged gets infinite gaps."""
        chosen = np.asarray(decisions)[self.rounds - self.problem.rounds[0]]
        gaps = np.asarray(_values(self.problem, self.rounds, chosen) - self.minimum)
        return np.where(np.isnan(gaps), np.inf, gaps)

    def gaps_a_round_later(self, answers: np.ndarray, weights: Any = (1,)) -> np.ndarray:
        """From a method that plays a sum of its last answers, with `weights` from the newest."""
        return self.gaps(sum(w * np.roll(answers, lag, axis=0) for lag, w in enumerate(weights, 1)))


@jax.jit
def _values(problem: Problem, rounds: jax.Array, points: jax.Array) -> jax.Array:
    def value(row: tuple[jax.Array, jax.Array]) -> jax.Array:
        f = problem.objective(row[0])
        g = problem.g if problem.moving_g is None else problem.moving_g(problem.x0, f.data)
        return f(x := g.restore(row[1])) + g.penalty(x)

    return jax.lax.map(value, (rounds, points))
