"""Constraints without a matrix.

A fleet of batteries levels a feeder's demand, which drifts from round to round. Adaptive and a
tuned PrimalDual follow it in float32, and are judged in float64 against Clarabel.
"""

import functools
import time
import warnings
from typing import Any, NamedTuple

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np

import tvjax as tv
from benchmarks.tables import Rows

PERIODS, BATTERIES, ROUNDS = 50, 99, 40
BUDGETS = 10, 30, 100, 300
JUDGED = np.arange(ROUNDS // 2, ROUNDS)
GRID = 2.0 ** np.arange(-12, 5), 2.0 ** np.arange(-20, 3), np.array([0, 0.1, 1, 10, 100])
"""PrimalDual's `step_size`, `dual_step_size` and `dual_regularization`."""
Cell = tuple[int, ...]


class Fleet(NamedTuple):
    """Each battery's largest power, and how far its charge may move from half full."""

    power: np.ndarray
    room: np.ndarray
    demand: np.ndarray

    @classmethod
    def draw(cls, batteries: int) -> "Fleet":
        random, t, k = np.random.default_rng(0), np.arange(PERIODS), np.arange(ROUNDS)[:, None]
        waves = 0.6 * np.sin(2 * np.pi * (t / 48 + 0.002 * k))
        waves += 0.3 * np.sin(2 * np.pi * (t / 24 - 0.003 * k))
        power, room = random.uniform([[[0.2]], [[1]]], [[[1]], [[4]]], (2, batteries, 1))
        return cls(*map(np.float32, (power, room, batteries * (1 + waves))))

    def loss(self, x: Any, _: Any) -> Any:
        wear = ((x["charging"] ** 2).T @ (1 / self.power)).sum()
        return (x["supply"] ** 2).sum() / len(self.power) / 2 + wear / 40

    def limits(self, x: Any, demand: Any) -> Any:
        return {
            "charge": tv.between(-self.room, jnp.cumsum(x["charging"], axis=1), self.room),
            "balance": tv.equal(x["supply"] - x["charging"].sum(axis=0), demand),
        }

    @property
    def g(self) -> tv.Box:
        return tv.Box(
            {"charging": -self.power, "supply": 0}, {"charging": self.power, "supply": np.inf}
        )

    @property
    def start(self) -> Any:
        charging = np.zeros((len(self.power), PERIODS), "f")
        return {"charging": charging, "supply": self.demand[0]}

    def track(self, tracker: tv.Tracker) -> tv.Run:
        return tv.track(tracker, self.loss, self.start, self.demand, constraints=self.limits)

    def minima(self) -> tuple[np.ndarray, float]:
        """Those of the judged rounds, and Clarabel's own mean time."""
        charging, supply = cp.Variable((len(self.power), PERIODS)), cp.Variable(PERIODS)
        charge, demand = cp.cumsum(charging, axis=1), cp.Parameter(PERIODS)
        rules = [-self.room <= charge, charge <= self.room, supply >= 0]
        rules += [-self.power <= charging, charging <= self.power]
        wear = cp.sum_squares(cp.multiply(charging, self.power.astype(float) ** -0.5))
        problem = cp.Problem(
            cp.Minimize(cp.sum_squares(supply) / len(self.power) / 2 + wear / 40),
            [*rules, supply - charging.sum(axis=0) == demand],
        )
        rows = []
        for demand.value in self.demand[JUDGED]:
            rows.append((problem.solve(cp.CLARABEL), problem.solver_stats.solve_time))
        values, seconds = np.transpose(rows)
        return values, seconds.mean()

    def errors(self, run: tv.Run, minima: np.ndarray) -> tuple[float, float]:
        """The mean relative gap, and the mean of each round's worst violation over its limit."""
        x = jax.tree.map(lambda leaf: np.asarray(leaf, float)[JUDGED], run.solution)
        values = [self.loss({key: x[key][k] for key in x}, None) for k in range(len(JUDGED))]
        charge = np.abs(x["charging"].cumsum(axis=2)) / self.room - 1
        balance = np.abs((x["supply"] - x["charging"].sum(axis=1)) / self.demand[JUDGED] - 1)
        violations = np.maximum(charge.max(axis=(1, 2)), balance.max(axis=1))
        return np.abs(values / minima - 1).mean(), violations.mean()


def timed(fleet: Fleet, tracker: tv.Tracker) -> tuple[tv.Run, float]:
    """A run, and its milliseconds of processor time a round once it is compiled."""
    play = jax.jit(fleet.track).lower(tracker).compile()
    began = time.process_time()
    run = jax.block_until_ready(play(tracker))
    return run, 1e3 * (time.process_time() - began) / ROUNDS


def primal_dual(fleet: Fleet, steps: int, cell: Cell) -> tv.PrimalDual:
    a, b, d = (axis[i] for axis, i in zip(GRID, cell, strict=True))
    return tv.PrimalDual(fleet.g, a, steps=steps, dual_step_size=b, dual_regularization=d)


def tune(fleet: Fleet, steps: int, minima: np.ndarray, starts: list[Cell]) -> list[Cell]:
    """Cells with a locally least sum of gap and violation, the best first.

    Each start moves to its best neighbour with the same regularization, until there is no better.
    Without starts, a coarse grid gives one for each regularization, and one with a long step.
    """
    play, cells = jax.jit(fleet.track), list(np.ndindex(*map(len, GRID)))

    @functools.cache
    def error(cell: Cell) -> float:
        run = play(primal_dual(fleet, steps, cell))
        return np.nan_to_num(sum(fleet.errors(run, minima)), nan=np.inf)

    def descend(cell: Cell) -> Cell:
        near = [other for other in cells if np.all(np.abs(np.subtract(other, cell)) <= (1, 1, 0))]
        best = min(near, key=error)
        return descend(best) if error(best) < error(cell) else cell

    if not starts:
        coarse = [cell for cell in cells if cell[0] % 2 == cell[1] % 3 == 0]
        groups = [[cell for cell in coarse if cell[2] == d] for d in range(len(GRID[2]))]
        groups.append([cell for cell in groups[0] if GRID[0][cell[0]] >= 1])
        starts = [min(group, key=error) for group in groups]
    return sorted(set(map(descend, starts)), key=error)


def rows() -> Rows:
    yield (
        "Steps | Adaptive's gap | Its violation | ms | PrimalDual's gap | Its violation | ms"
        " | Its a, b and d | Clarabel, ms"
    )
    warnings.simplefilter("ignore", tv.TrackingWarning)
    fleet = Fleet.draw(BATTERIES)
    minima, seconds = fleet.minima()
    best: list[Cell] = []
    for steps in BUDGETS:
        best = tune(fleet, steps, minima, best)
        rival, cells = primal_dual(fleet, steps, best[0]), []
        for tracker in (tv.Adaptive(fleet.g, steps=steps), rival):
            run, milliseconds = timed(fleet, tracker)
            cells += [
                *(f"{error:.1e}" for error in fleet.errors(run, minima)),
                f"{milliseconds:.3g}",
            ]
        setting = rival.step_size, rival.dual_step_size, rival.dual_regularization
        cells.append(", ".join(f"{each:.2g}" for each in setting))
        yield steps, *cells, f"{1e3 * seconds:.0f}"
