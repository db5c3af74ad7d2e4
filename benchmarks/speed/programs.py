"""Dispatch, a portfolio and MPC as fixed sequences of quadratic programs.

Holdings and plant states come from an exact run, so that every method meets the same rounds.
"""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import tvjax as tv
from benchmarks import real_data
from tvjax.problems import Problem
from tvjax.problems.mpc import MAX_FORCE, A, B

_NEXT_STAGE = np.r_[2:40, 38:40]


@dataclasses.dataclass(frozen=True)
class Program:
    """`x P x / 2 + q x + fee |x - center|_1` within `lower` and `upper`, summing to any `total`.

    Attributes:
        fixed: The terms that never change.
        moving: The others, with a row for each round.
        g: `g(solution, terms)` for tvjax.
        shift: Turns one round's answer into the start of the next.
    """

    fixed: dict[str, Any]
    moving: dict[str, Any]
    g: Callable[[Any, Any], tv.Convex]
    shift: Callable[[Any], Any] | None = None

    def problem(self) -> Problem:
        terms = self.fixed | self.moving
        x0, L = np.zeros(terms["q"].shape[-1]), np.linalg.eigvalsh(terms["P"]).max()
        rounds = np.arange(len(next(iter(self.moving.values()))))
        data = jax.device_put((self.fixed, self.moving))
        return Problem(_loss, x0, data, tv.Reals(), L, prepare=_prepare, rounds=rounds)

    def gaps(self) -> Callable[[Any], np.ndarray]:
        """The gaps of answers after the first quarter. Infeasible ones are projected for free."""
        problem = self.problem()

        @jax.jit
        def values(answers: jax.Array) -> jax.Array:
            def value(row: Any) -> jax.Array:
                f, g = self._round(problem, row[0])
                return f(x := g.restore(row[1])) + g.penalty(x)

            return jax.lax.map(value, (problem.rounds, answers))

        def solve(k: jax.Array) -> tv.Minimum:
            return tv.minimize(*self._round(problem, k), problem.x0, tolerance=1e-11)

        found = jax.lax.map(solve, problem.rounds)
        if not found.gap.mean() < 1e-10:
            raise RuntimeError(f"the optima are certified to {found.gap.mean():.1e} only")
        start = len(problem.rounds) // 4
        return lambda answers: np.asarray(values(answers) - found.value)[start:]

    def _round(self, problem: Problem, k: jax.Array) -> tuple[tv.Objective, tv.Convex]:
        return (f := problem.objective(k)), self.g(None, f.data)


def _prepare(data: Any, k: jax.Array) -> Any:
    return data[0] | {name: rows[k] for name, rows in data[1].items()}


def _loss(x: jax.Array, terms: Any) -> jax.Array:
    return x @ (terms["P"] @ x / 2 + terms["q"])


def _box(_: Any, terms: Any) -> tv.Convex:
    return tv.Box(terms["lower"], terms["upper"])


def _box_sum(_: Any, terms: Any) -> tv.BoxSum:
    return tv.BoxSum(terms["lower"], terms["upper"], terms["total"])


def _turnover(_: Any, terms: Any) -> tv.Convex:
    return tv.L1(terms["fee"], terms["center"], _box_sum(None, terms))


def dispatch() -> Program:
    problem = tv.problems.dispatch(0)
    return Program(*problem.data, problem.moving_g)


def portfolio(folder: Path) -> Program:
    returns = 100 * real_data.table(folder, "sp500").pct_change().iloc[-1250:]
    hessians = 2 * returns.rolling(250).cov().to_numpy().reshape(-1, 20, 20)[250:]
    fixed = {"q": np.zeros(20), "lower": np.zeros(20), "upper": np.full(20, 0.15)}
    fixed |= {"total": 1.0, "fee": 0.02}

    def trade(held: jax.Array, hessian: jax.Array) -> Any:
        terms = fixed | {"P": hessian, "center": held}
        return tv.minimize(tv.Objective(_loss, terms), _turnover(None, terms), held).x, held

    _, holdings = jax.lax.scan(trade, jnp.full(20, 0.05), hessians)
    return Program(fixed, {"P": hessians, "center": np.asarray(holdings)}, _turnover)


def mpc() -> Program:
    """The built-in plant with a longer plan, and limits on the forces alone, as all peers take."""
    gusts = 0.03 * np.random.default_rng(0).normal(size=(800, 6))
    gusts[100::100, 4] = 2

    def residuals(plan: jax.Array, plant: jax.Array) -> jax.Array:
        _, path = jax.lax.scan(lambda s, u: (A @ s + B @ u,) * 2, plant, plan.reshape(-1, 2))
        return jnp.append(path, 0.3 * plan)

    by_plan, by_plant = map(np.asarray, jax.jacobian(residuals, (0, 1))(np.zeros(40), np.zeros(6)))
    limit = np.full(40, MAX_FORCE)
    fixed = {"P": 2 * by_plan.T @ by_plan, "lower": -limit, "upper": limit}

    def tick(plant: jax.Array, gust: jax.Array) -> Any:
        terms = fixed | {"q": 2 * by_plan.T @ by_plant @ plant}
        plan = tv.minimize(tv.Objective(_loss, terms), _box(None, terms), jnp.zeros(40)).x
        return A @ plant + B @ plan[:2] + gust, terms["q"]

    _, linear = jax.lax.scan(tick, jnp.array([2.0, -1.0, 1.5, 0, 0, 0]), gusts)
    return Program(fixed, {"q": np.asarray(linear)}, _box, _recede)


def _recede(plan: jax.Array) -> jax.Array:
    return plan[_NEXT_STAGE]
