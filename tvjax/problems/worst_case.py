"""A problem which shows that the bound on TV-PG's gap cannot be much improved."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.parameters import MOST_ROWS, require_count
from tvjax._core.types import PyTree
from tvjax.convex.boxes import Box
from tvjax.problems.problem import Problem


def worst_case(
    *,
    delta: float,
    smoothness: float = 1.0,
    diameter: float = 1.0,
    steps: int = 10,
    periods: int = 1,
) -> Problem:
    """A problem on which the gap of `TVPG` reaches `D sqrt(L delta / steps) / 8` or more.

    It is a half parabola on an interval, tilted to and fro: equation (C.21) of
    "Accelerated Proximal Gradient Method for Non-Strongly Convex Time-Varying Optimization".

    Args:
        delta: Half the largest change in `f(x) - f(y)` from one round to the next.
        smoothness: L, the curvature of the parabola.
        diameter: D, the length of the interval.
        steps: The gradients a round of the tracker that it is built against.
        periods: How many times the tilt goes round.

    Returns:
        The problem, with exactly these constants and its known minima.

    Raises:
        ValueError: Unless `0 < delta < smoothness * diameter**2 / (16 * steps)`.
    """
    require_count(steps, "steps")
    require_count(periods, "periods", most=MOST_ROWS)
    L, D = smoothness, diameter
    if not (L > 0 and D > 0 and 0 < delta < L * D * D / (16 * steps) < math.inf):
        raise ValueError(
            "smoothness and diameter must be positive, and delta between 0 and "
            f"smoothness * diameter^2 / (16 steps) = {L * D * D / (16 * steps):g}, not {delta}"
        )
    m = math.floor(D / 2 * math.sqrt(L / (steps * delta)))
    length = 4 * m + math.ceil(L * D * D / (4 * m * steps * delta))
    require_count(periods * length, "the rounds that periods and delta come to", most=MOST_ROWS)
    k = np.arange(periods * length) % length
    tilt = np.select([k < m, k < 3 * m, k < length - m], [k, 2 * m - k, -m], k - length)
    data = (2 * delta / D * tilt, np.full(len(k), float(L)), np.full(len(k), D / 2))
    return Problem(
        _loss,
        np.array([D / 2]),
        data,
        Box(-D / 2, D / 2),
        smoothness=L,
        minimum=_minimum,
        gradient_bound=L * D / 2 + 2 * delta * m / D,
        speed=D,
    )


def _loss(x: jax.Array, data: PyTree) -> jax.Array:
    tilt, L, _ = data
    return jnp.sum(L / 2 * jnp.minimum(x, 0) ** 2 + tilt * x)


def _minimum(data: PyTree) -> jax.Array:
    tilt, L, edge = data
    return _loss(jnp.where(tilt < 0, edge, jnp.maximum(-tilt / L, -edge)), data)
