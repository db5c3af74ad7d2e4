"""The gaps of any method's points, against certified optima."""

import jax
import numpy as np

import tvjax as tv
from tvjax.problems import Problem
from tvjax.study.trial import recorded_rounds


class Judge:
    """Scores decisions in every `every`-th round, without the first `warmup` share of records.

    Attributes:
        previous: The mean gap of the exact answer to the round before, unless minima are known.
        error: The mean certified error of the optima.
    """

    def __init__(self, problem: Problem, every: int = 1, warmup: float = 0.25) -> None:
        rounds = recorded_rounds(problem, every)
        self.problem, self.rounds = problem, rounds[round(warmup * len(rounds)) :]
        self.minimum, self.previous, self.error = 0.0, np.nan, 0.0
        if problem.minimum is None:
            wanted = np.union1d(self.rounds - 1, self.rounds)
            found = tv.problems.optima(problem, wanted, tolerance=1e-9)
            at = np.searchsorted(wanted, self.rounds)
            self.minimum, self.error = found.value[at], float(found.gap[at].mean())
            self.previous = float(
                np.mean(_values(problem, self.rounds, found.x[at - 1]) - self.minimum)
            )

    def gaps(self, decisions: np.ndarray) -> np.ndarray:
        """From the decision x_k of every round. A method that diverged gets infinite gaps."""
        chosen = np.asarray(decisions)[self.rounds - self.problem.rounds[0]]
        gaps = np.asarray(_values(self.problem, self.rounds, chosen) - self.minimum)
        return np.where(np.isnan(gaps), np.inf, gaps)

    def gaps_a_round_later(self, answers: np.ndarray) -> np.ndarray:
        """From a method that plays its answer to the round before."""
        return self.gaps(np.roll(answers, 1, axis=0))


@jax.jit
def _values(problem: Problem, rounds: jax.Array, points: jax.Array) -> jax.Array:
    def value(row: tuple[jax.Array, jax.Array]) -> jax.Array:
        k, x = row[0], problem.g.restore(row[1])
        return problem.objective(k)(x) + problem.g.penalty(x)

    return jax.lax.map(value, (rounds, points))
