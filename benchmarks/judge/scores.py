"""Play an instance, and set its gaps beside those of the exact answer to the round before."""

import functools
from typing import NamedTuple, Self

import jax
import numpy as np

import tvjax as tv
from benchmarks.judge.families import ROUNDS, SIZE, Instance, loss

FLOOR = 1e-9
"""No user could tell smaller shares of a gap apart."""
SETTLED = ROUNDS // 4


class Score(NamedTuple):
    """Gaps are shares of the median one of the exact answer to the round before.

    Attributes:
        median: The gap of `x`.
        tail: Its 99th percentile.
        solution: The median gap of `solution`.
        solution_tail: Its 99th percentile.
        worse: The rate of rounds in which `x` is over twice as bad as not moving, and above 1.
    """

    median: float
    tail: float
    solution: float
    solution_tail: float
    worse: float

    @classmethod
    def pooled(cls, scores: list[Self]) -> Self:
        """Geometric means of the gaps, so that no one run decides, and the mean rate."""
        table = np.array(scores)
        return cls(*np.exp(np.log(table[:, :-1]).mean(axis=0)), table[:, -1].mean())


class Trial:
    """An instance with its minima. Its data are rounded to float32, so both precisions share it."""

    def __init__(self, given: Instance) -> None:
        self._given = given = given._replace(A=np.float32(given.A), b=np.float32(given.b))
        exact = given.planted
        if exact is None:
            exact = self.played(tv.Newton(), "float64")[1]
        self._least = self._values(exact)
        self._usual = np.median(self._gaps(np.roll(exact, 1, axis=0)))

    def posed(self, dtype: str) -> tuple:
        """g, the start, and the data of all rounds."""
        kind, A, b, bound, l1, on_simplex, _ = self._given
        box = tv.Box(-bound.astype(dtype), bound.astype(dtype))
        g = tv.Simplex() if on_simplex else tv.L1(np.array(l1, dtype), domain=box)
        data = np.full(ROUNDS, kind, np.int32), A.astype(dtype), b.astype(dtype)
        return g, np.full(SIZE, on_simplex / SIZE, dtype), data

    def played(self, tracker: tv.Tracker, dtype: str) -> tuple[np.ndarray, np.ndarray]:
        """Each round's `x` and `solution`."""
        with jax.enable_x64(dtype == "float64"):
            g, *rest = self.posed(dtype)
            return jax.device_get(_played(tracker.replace(g=g), *rest))

    def score(self, x: np.ndarray, solution: np.ndarray) -> Score:
        points = x, solution, np.roll(solution, 1, axis=0)
        ahead, after, still = (np.maximum(self._gaps(p) / self._usual, FLOOR) for p in points)
        quantiles = (np.quantile(gaps, share) for gaps in (ahead, after) for share in (0.5, 0.99))
        return Score(*quantiles, np.mean(ahead > np.maximum(2 * still, 1)))

    def _gaps(self, points: np.ndarray) -> np.ndarray:
        gaps = (self._values(points) - self._least)[SETTLED:]
        return np.where(np.isfinite(gaps), gaps, np.finfo(np.float32).max)

    def _values(self, points: np.ndarray) -> np.ndarray:
        with jax.enable_x64(True):
            g, _, data = self._wide
            return np.asarray(_values(g, np.float64(points), data))

    @functools.cached_property
    def _wide(self) -> tuple:
        return self.posed("float64")


@jax.jit
def _played(tracker: tv.Tracker, x0: jax.Array, data: tuple) -> tuple[jax.Array, jax.Array]:
    run = tv.track(tracker, loss, x0, data)
    return run.x, run.solution


@jax.jit
def _values(g: tv.Convex, points: jax.Array, data: tuple) -> jax.Array:
    def value(row: tuple) -> jax.Array:
        # Rounding leaves a point off the simplex, where a steep loss is lower than its minimum.
        x = row[0] / row[0].sum() if isinstance(g, tv.Simplex) else g.restore(row[0])
        return loss(x, row[1]) + g.penalty(x)

    return jax.lax.map(value, (points, data))
