"""The best fixed point in hindsight, against which static regret is measured."""

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.tracing.compiled import compiled
from tvjax._core.types import Point, PyTree
from tvjax.constraints import Cone, Limit
from tvjax.problems.problem import Problem
from tvjax.program.flat_constraints import charge_of
from tvjax.study.reference import Rounds, solved


def in_hindsight(problem: Problem, ks: np.ndarray) -> tuple[np.ndarray, float]:
    """F at that point in each of these rounds, and the error of their sum.

    The point meets the hard constraints of all the rounds. If none does, all are NaN.
    """
    whole = Problem(
        _mean_loss,
        problem.x0,
        (problem, ks),
        problem.g,
        constraints=problem.constraints and _all_limits,
        prepare=lambda data, _: data,
        rounds=[0],
    )
    minimum, error, x, _ = solved(whole.traced(), Rounds(np.zeros(1, int)))
    values = np.asarray(_values(problem, ks, jax.tree.map(lambda leaf: leaf[0], x)))
    return np.where(np.isnan(minimum), np.nan, values), len(ks) * error[0]


def _mean_loss(x: Point, data: tuple[Problem, jax.Array]) -> jax.Array:
    # Without the checkpoint, a gradient would keep what every round computes.
    problem, ks = data
    return jnp.mean(jax.lax.map(jax.checkpoint(lambda k: problem.objective(k)(x)), ks))


def _all_limits(x: Point, data: tuple[Problem, jax.Array]) -> PyTree:
    problem, ks = data

    def stackable(limit: Limit) -> Limit:
        """With all parts in full shape, and the price of one round among those in the mean."""
        shape = limit.shape[:-1] if isinstance(limit, Cone) else limit.shape
        price = None if limit.price is None else limit.price / len(ks)
        parts = limit.replace(value=None, price=price)
        value = limit.value if isinstance(limit, Cone) else jnp.broadcast_to(limit.value, shape)
        return jax.tree.map(lambda part: jnp.broadcast_to(part, shape), parts).replace(value=value)

    def of_round(k: jax.Array) -> PyTree:
        limits = problem.objective(k).limits(x)
        return jax.tree.map(stackable, limits, is_leaf=lambda node: isinstance(node, Limit))

    return jax.vmap(of_round)(ks)


@compiled
def _values(problem: Problem, ks: jax.Array, x: Point) -> jax.Array:
    def value(k: jax.Array) -> jax.Array:
        f = problem.objective(k)
        return f(x) + problem.g.penalty(x) + charge_of(f, x)

    return jax.lax.map(value, ks)
