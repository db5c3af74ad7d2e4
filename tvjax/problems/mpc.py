"""Model predictive control of three masses on springs, in a closed loop."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.parameters import MOST_ROWS, MOST_SIDE, require_count
from tvjax._core.reductions import matmul
from tvjax._core.types import PyTree
from tvjax.constraints import Limit, between
from tvjax.convex.boxes import Box
from tvjax.drivers.horizon import recede
from tvjax.problems.problem import Problem

MAX_FORCE, MAX_RATE, WALL = 0.5, 0.2, 1.0
"""The limits on a force, on its change in a tick, and on a position."""
_TICK = 0.25
_TICKS_BETWEEN_KICKS = 40


def _one_tick() -> list[np.ndarray]:
    flow = np.zeros((8, 8))  # Three positions, three speeds, and forces on the outer two masses.
    flow[:3, 3:6], flow[[3, 5], [6, 7]] = np.eye(3), 1
    flow[3:6, :3] = np.eye(3, k=1) + np.eye(3, k=-1) - 2 * np.eye(3)
    terms = [np.linalg.matrix_power(_TICK * flow, n) / math.factorial(n) for n in range(16)]
    return np.hsplit(np.sum(terms, axis=0)[:6], [6])


A, B = _one_tick()
"""A tick takes the positions and speeds s, under the forces u, to `A s + B u`."""


def mpc(
    seed: int, *, stages: int = 15, rounds: int = 200, push: float = 0.8, kick: float = 1.0
) -> Problem:
    """Bring three masses on springs to rest, within limits on force, rate and position.

    x is a plan of two forces for each stage, and the loss is the sum of the squares of the planned
    positions, speeds and forces. g keeps the forces within 0.5. The constraint `"rate"` keeps
    their change in a tick within 0.2, and `"walls"` the positions within 1. The plant is the
    state and the last forces. Each round applies the first stage, and its data is a random gust.

    Args:
        seed: The seed of the gusts.
        stages: The length of a plan.
        rounds: How many ticks there are.
        push: The first speeds, as a multiple of 1.5, -1.6 and 1.7. From 0.85 the masses graze the
            walls, where a gust can leave no plan that meets the limits.
        kick: The speed that a strong gust adds to a random mass in every 40th tick. One of 1.8
            drives the masses through the walls.

    Returns:
        The problem. Its `stage_cost` is the square of the present state and the applied forces.
    """
    require_count(stages, "stages", most=MOST_SIDE)
    require_count(rounds, "rounds", most=MOST_ROWS)
    rng = np.random.default_rng(seed)
    gusts = rng.normal(size=(rounds, 6)) * [0, 0, 0, 0.01, 0.01, 0.01]
    ticks = np.arange(_TICKS_BETWEEN_KICKS, rounds, _TICKS_BETWEEN_KICKS)
    gusts[ticks, rng.integers(3, 6, len(ticks))] += rng.choice([-kick, kick], len(ticks))
    return Problem(
        _loss,
        np.zeros((stages, 2)),
        gusts,
        Box(-MAX_FORCE, MAX_FORCE),
        constraints=_limits,
        plant=(push * np.array([0, 0, 0, 1.5, -1.6, 1.7]), np.zeros(2)),
        dynamics=_dynamics,
        stage_cost=_stage_cost,
        shift=recede,
        shift_dual=recede,
    )


def _step(state: jax.Array, force: jax.Array) -> jax.Array:
    return matmul(A, state) + matmul(B, force)


def _predict(plan: jax.Array, state: jax.Array) -> jax.Array:
    return jax.lax.scan(lambda state, force: (_step(state, force),) * 2, state, plan)[1]


def _loss(plan: jax.Array, data: PyTree) -> jax.Array:
    (state, _), _ = data
    return jnp.sum(_predict(plan, state) ** 2) + jnp.sum(plan**2)


def _limits(plan: jax.Array, data: PyTree) -> dict[str, Limit]:
    (state, last), _ = data
    return {
        "rate": between(-MAX_RATE, jnp.diff(plan, axis=0, prepend=last[None]), MAX_RATE),
        "walls": between(-WALL, _predict(plan, state)[:, :3], WALL),
    }


def _dynamics(plant: PyTree, plan: jax.Array, gust: jax.Array) -> PyTree:
    return _step(plant[0], plan[0]) + gust, plan[0]


def _stage_cost(plan: jax.Array, data: PyTree) -> jax.Array:
    (state, _), _ = data
    return jnp.sum(state**2) + jnp.sum(plan[0] ** 2)
