"""An ill-conditioned quadratic whose centre circles a box."""

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.parameters import MOST_ROWS, MOST_SIDE, require_count
from tvjax._core.points import inner
from tvjax._core.reductions import matmul
from tvjax._core.types import PyTree
from tvjax.convex.boxes import Box
from tvjax.problems.problem import Problem


def box_qp(seed: int, *, dim: int = 60, rounds: int = 1200) -> Problem:
    """`(x - c_k)^T H (x - c_k) / 2` on [-1, 1], with `c_k = 1.5 sin(0.01 k w + phase)`.

    H has random eigenvectors and eigenvalues from 1 to 1e-4, and w is uniform on [0, 1].

    Args:
        seed: The seed of the random instance.
        dim: The entries of x.
        rounds: How many rounds there are.

    Returns:
        The problem, with the constants that the paper's trackers need.
    """
    require_count(dim, "dim", most=MOST_SIDE)
    require_count(rounds, "rounds", most=MOST_ROWS)
    rng = np.random.default_rng(seed)
    basis, _ = np.linalg.qr(rng.normal(size=(dim, dim)))
    hessian = (basis * np.logspace(0, -4, dim)) @ basis.T
    rates, phases = 0.01 * rng.uniform(size=dim), rng.uniform(0, 2 * np.pi, dim)
    return Problem(
        _loss,
        np.zeros(dim),
        (hessian, rates, phases),
        Box(-1, 1),
        smoothness=1.0,
        prepare=_prepare,
        rounds=np.arange(rounds),
        gradient_bound=2.5 * np.sqrt(dim),
        speed=1.5 * np.linalg.norm(rates),
        history=[-1],
    )


def _prepare(data: PyTree, k: jax.Array) -> PyTree:
    hessian, rates, phases = data
    return hessian, 1.5 * jnp.sin(k * rates + phases)


def _loss(x: jax.Array, data: PyTree) -> jax.Array:
    hessian, center = data
    return inner(x - center, matmul(hessian, x - center)) / 2
