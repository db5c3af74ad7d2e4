"""Economic dispatch, on a set that moves with the demand and the sun."""

import jax
import numpy as np

from tvjax._core.parameters import MOST_ROWS, require_count
from tvjax._core.points import inner
from tvjax._core.reductions import matmul
from tvjax._core.types import PyTree
from tvjax.convex.boxes import Box
from tvjax.convex.sums import BoxSum
from tvjax.drivers._scan import row_of
from tvjax.problems.problem import Problem

_UNITS, _SOLAR_UNITS, _LINES = 50, 15, 10


def dispatch(seed: int, *, rounds: int = 7 * 96) -> Problem:
    """Share a demand among 50 generators at least cost, every 15 minutes.

    The loss is `x' P x / 2 + q' x`, where q holds the prices, and P the wear of each unit and the
    losses on ten lines. Each round's g is a `BoxSum`: the outputs lie between `lower` and `upper`,
    which follow the sun for 15 of the units, and sum to the demand, `total`.

    Args:
        seed: The seed of the random instance.
        rounds: How many quarter hours there are.

    Returns:
        The problem, with its `smoothness`. Its `data` is a dict of P and q, and a dict of the
        three limits with a row for each round.
    """
    require_count(rounds, "rounds", most=MOST_ROWS)
    rng, hours = np.random.default_rng(seed), np.arange(rounds) / 4
    size, price = rng.uniform(1, 3, _UNITS), rng.uniform(0, 1, _UNITS)
    wear = rng.uniform(0.1, 1, _UNITS)
    lines = rng.normal(size=(_LINES, _UNITS)) / 10
    hessian = np.diag(wear) + 2 * lines.T @ lines
    demand = 1 + 0.25 * np.sin(2 * np.pi * (hours - 10) / 24) + 0.1 * np.sin(hours / 30)
    sun = np.sin(2 * np.pi * (hours - 6) / 24).clip(0)
    upper = size * np.where(np.arange(_UNITS) < _SOLAR_UNITS, sun[:, None], 1)
    limits = {"lower": 0.1 * upper, "upper": upper, "total": 45 * demand / demand.mean()}
    return Problem(
        _loss,
        np.zeros(_UNITS),
        ({"P": hessian, "q": price}, limits),
        Box(0, size),
        smoothness=np.linalg.eigvalsh(hessian)[-1],
        moving_g=_feasible_set,
        prepare=_prepare,
        rounds=np.arange(rounds),
    )


def _prepare(data: PyTree, k: jax.Array) -> PyTree:
    costs, limits = data
    return costs | row_of(limits, k)


def _loss(output: jax.Array, terms: PyTree) -> jax.Array:
    return inner(output, matmul(terms["P"], output) / 2 + terms["q"])


def _feasible_set(_: jax.Array, terms: PyTree) -> BoxSum:
    return BoxSum(terms["lower"], terms["upper"], terms["total"])
