"""Dispatch on a network, within the limits of its lines."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from tvjax._core.parameters import MOST_ROWS, require_count
from tvjax._core.points import inner
from tvjax._core.reductions import matmul
from tvjax._core.types import PyTree
from tvjax.constraints import Limit, between, equal
from tvjax.convex.boxes import Box
from tvjax.problems.problem import Problem

_ARRAYS = ("ptdf", "line_limit", "load", "gen_bus", "gen_lower", "gen_upper", "cost")


def power_flow(seed: int, *, grid: Mapping[str, Any] | None = None, rounds: int = 96) -> Problem:
    """The DC optimal power flow of a network, every 15 minutes.

    x is each generator's power, and g their limits. The constraint `"balance"` meets the load, and
    `"lines"` keeps each flow within its limit. Over a day the load moves between 70% and 100% of
    the grid's.

    Args:
        seed: The seed of a simulated grid: a ring of 30 buses with ten chords and ten generators.
        grid: A grid to use instead, as arrays by name. `ptdf` is the flow on each line for one MW
            put in at each bus, as lines by buses. `line_limit` and `load` have a number for each
            line and each bus. `gen_bus`, `gen_lower` and `gen_upper` are each generator's bus,
            counted from 0, and limits. `cost` has its quadratic, linear and constant coefficient.
        rounds: How many quarter hours there are.

    Returns:
        The problem. Its `data` is the grid, and the load at each bus with a row for each round.

    Raises:
        ValueError: If `grid` lacks an array, or places a generator at a bus that it does not have.
    """
    require_count(rounds, "rounds", most=MOST_ROWS)
    grid = _ring(np.random.default_rng(seed)) if grid is None else grid
    if absent := [name for name in _ARRAYS if name not in grid]:
        raise ValueError(f"grid has no {', '.join(absent)}")
    grid = {name: np.asarray(grid[name]) for name in _ARRAYS}
    if not np.isin(grid["gen_bus"], np.arange(buses := len(grid["load"]))).all():
        raise ValueError(f"grid: gen_bus must count the buses from 0 to {buses - 1}")
    grid["gen_bus"] = grid["gen_bus"].astype(int)
    hours = np.arange(rounds) / 4
    loads = np.outer(0.85 + 0.15 * np.cos(2 * np.pi * (hours - 18) / 24), grid["load"])
    return Problem(
        _cost,
        np.zeros(len(grid["cost"])),
        (grid, loads),
        Box(grid["gen_lower"], grid["gen_upper"]),
        constraints=_limits,
        prepare=_prepare,
        rounds=np.arange(rounds),
    )


def _ring(rng: np.random.Generator) -> dict[str, Any]:
    buses = np.eye(30)
    lines = np.vstack([buses - np.roll(buses, 1, 1), (buses - np.roll(buses, 7, 1))[::3]])
    return {
        "ptdf": np.linalg.pinv(lines.T, rtol=1e-9),
        "line_limit": rng.uniform(45, 90, 40),
        "gen_bus": np.arange(0, 30, 3),
        "gen_lower": np.zeros(10),
        "gen_upper": rng.uniform(150, 300, 10),
        "cost": rng.uniform([0.01, 10, 0], [0.03, 50, 0], (10, 3)),
        "load": rng.uniform(10, 50, 30),
    }


def _prepare(data: PyTree, k: jax.Array) -> PyTree:
    grid, loads = data
    return grid | {"load": loads[k]}


def _cost(power: jax.Array, grid: PyTree) -> jax.Array:
    quadratic, linear, constant = grid["cost"].T
    return inner(quadratic, power**2) + inner(linear, power) + constant.sum()


def _limits(power: jax.Array, grid: PyTree) -> dict[str, Limit]:
    ptdf, rating = grid["ptdf"], grid["line_limit"]
    flows = matmul(ptdf[:, grid["gen_bus"]], power) - matmul(ptdf, grid["load"])
    return {
        "balance": equal(power.sum(), grid["load"].sum()),
        "lines": between(-rating, flows, rating),
    }
