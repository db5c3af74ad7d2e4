"""Small quadratic programs. Holdings and plants come from an exact run, the same for all."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import tvjax as tv
from benchmarks import real_data
from benchmarks.problems.staged import RECEDING
from tvjax.problems import Problem
from tvjax.problems.mpc import MAX_FORCE, A, B

_NEXT_STAGE = np.r_[2:40, 38:40]


def portfolio(folder: Path) -> Problem:
    """The least variance of 20 stocks, less a fee for trading."""
    returns = 100 * real_data.table(folder, "sp500").pct_change().iloc[-1250:]
    hessians = 2 * returns.rolling(250).cov().to_numpy().reshape(-1, 20, 20)[250:]

    def variance(x: jax.Array, now: Any) -> jax.Array:
        return x @ now[1] @ x / 2

    def trading(_: Any, now: Any) -> tv.Convex:
        return tv.L1(0.02, now[0], tv.BoxSum(0.0, 0.15, 1.0))

    start, L = np.full(20, 0.05), np.linalg.eigvalsh(hessians).max()
    loop = {"plant": start, "dynamics": lambda held, x, _: x, "moving_g": trading}
    return Problem(variance, np.zeros(20), hessians, tv.Box(0.0, 0.15), L, **loop)


def mpc_on_a_box() -> Problem:
    """The built-in plant with a longer plan, and limits on the forces alone, as all peers take."""
    gusts = 0.03 * np.random.default_rng(0).normal(size=(800, 6))
    gusts[100::100, 4] = 2

    def residuals(plan: jax.Array, plant: jax.Array) -> jax.Array:
        _, path = jax.lax.scan(lambda s, u: (A @ s + B @ u,) * 2, plant, plan.reshape(-1, 2))
        return jnp.append(path, 0.3 * plan)

    by_plan, by_plant = map(np.asarray, jax.jacobian(residuals, (0, 1))(np.zeros(40), np.zeros(6)))
    P, F = 2 * by_plan.T @ by_plan, 2 * by_plan.T @ by_plant

    def dynamics(plant: Any, plan: jax.Array, gust: jax.Array) -> Any:
        state = A @ plant[0] + B @ plan[:2] + gust
        return state, F @ state

    first = np.array([2.0, -1.0, 1.5, 0, 0, 0])
    return Problem(
        lambda x, now: x @ (P @ x / 2 + now[0][1]),
        np.zeros(40),
        gusts,
        tv.Box(-MAX_FORCE, MAX_FORCE),
        np.linalg.eigvalsh(P).max(),
        plant=(first, F @ first),
        dynamics=dynamics,
        shift=lambda plan: plan[_NEXT_STAGE],
    )


def battery() -> Problem:
    """A site's battery of 1 MW and 4 MWh plans a day ahead for a week: a dense linear program."""
    rng, hours = np.random.default_rng(0), np.arange(7 * 24 + 23)
    price = 60 + 25 * np.cos(np.pi * (hours - 19) / 6) + 8 * rng.normal(size=hours.size)
    load = 1.2 + 0.6 * np.cos(np.pi * (hours - 17) / 12) + 0.1 * rng.normal(size=hours.size)
    days = {"price": sliding_window_view(price, 24), "load": sliding_window_view(load, 24)}

    def stored(plan):
        return 0.95 * plan["charge"] - plan["discharge"] / 0.95

    def cost(plan, now):
        return now[1]["price"] @ (plan["charge"] - plan["discharge"]) + 5 * plan["discharge"].sum()

    def limits(plan, now):
        levels = now[0] + jnp.cumsum(stored(plan))
        return {
            "level": tv.between(0, levels, 4.0),
            "grid": tv.between(0, now[1]["load"] + plan["charge"] - plan["discharge"], 1.8),
            "end": tv.at_least(levels[-1], 2.0),
        }

    def dynamics(level, plan, _):
        return level + stored(plan)[0]

    idle = {"charge": np.zeros(24), "discharge": np.zeros(24)}
    loop = {"plant": 2.0, "dynamics": dynamics, **RECEDING}
    return Problem(cost, idle, days, tv.Box(0, 1.0), constraints=limits, **loop)
