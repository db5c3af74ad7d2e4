"""A quartic that is flat at its minimum, and so not strongly convex."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.parameters import MOST_ROWS, MOST_SIDE, require_count
from tvjax._core.points import inner
from tvjax._core.reductions import matmul
from tvjax._core.types import PyTree
from tvjax.convex.boxes import Box
from tvjax.problems._adjoint import with_gradient
from tvjax.problems.problem import Problem


def quartic(
    seed: int, *, period: float = 0.01, dim: int = 100, rank: int = 90, duration: float = 10.0
) -> Problem:
    """`|x - y_k|^4 / 4` in the norm of a rotating matrix of low rank, on the box [-1, 1].

    With `t = k * period`, the matrix is `exp(tS) diag(lambda) exp(-tS)` for a random
    skew-symmetric S of norm 1, and `y_k = sin(omega t)`. The rounds are all k with t in
    `[0, duration]`. Each minimum is 0, and of the many minimizers a study measures the distance
    to `y_k`. It is the experiment in appendix G.2 of
    "Accelerated Proximal Gradient Method for Non-Strongly Convex Time-Varying Optimization".

    Args:
        seed: The seed of the random instance.
        period: The time between rounds. The objective drifts in proportion to it.
        dim: The entries of x.
        rank: The rank of the matrix.
        duration: The time of the last round.

    Returns:
        The problem, with its known minima and the constants that the paper's trackers need.

    Raises:
        ValueError: If `rank` exceeds `dim`, or `period` or `duration` is out of range.
    """
    require_count(dim, "dim", 2, most=MOST_SIDE)
    require_count(rank, "rank")
    if rank > dim:
        raise ValueError(f"rank must be at most dim ({dim}), not {rank}")
    if not (0 < period < math.inf and 0 <= duration < math.inf):
        raise ValueError(f"period and duration must be positive, not {period} and {duration}")
    if duration / period > MOST_ROWS:
        raise ValueError(
            f"duration / period must be at most {MOST_ROWS:,}, not {duration / period:g}"
        )
    rng = np.random.default_rng(seed)
    square = rng.normal(size=(dim, dim))
    omega = rng.uniform(size=dim)
    basis, rates = _planes(square - square.T)
    weights = np.zeros(dim)
    weights[:rank] = np.logspace(0, -1, rank)
    data = {
        "basis": basis,
        "metric": (basis * weights) @ basis.T,
        "rates": period * rates / rates.max(),
        "omega": period * omega,
    }
    diameter = 2 * math.sqrt(dim)
    return Problem(
        _loss,
        np.ones(dim),
        data,
        Box(-1, 1),
        smoothness=3 * diameter**2,
        minimum=_zero,
        minimizer=_target,
        prepare=_prepare,
        rounds=np.arange(math.floor(duration / period + 1e-9) + 1),
        gradient_bound=diameter**3,
        speed=period * np.linalg.norm(omega),
        history=[-1],
    )


def _planes(skew: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The real Schur form: `exp(t skew)` turns rows i and `i + n / 2` together at `rates[i]`."""
    rates, vectors = np.linalg.eigh(1j * skew)
    half, odd = divmod(len(skew), 2)
    rates, vectors = rates[half:], vectors[:, half:].T
    first, second = math.sqrt(2) * vectors.real, math.sqrt(2) * vectors.imag
    if odd:  # One axis does not turn. Its eigenvector is real, but for a phase.
        axis = (vectors[0] / vectors[0, np.argmax(np.abs(vectors[0]))]).real
        first[0], second[0], rates[0] = axis / np.linalg.norm(axis), 0, 0
    return np.concatenate([first, second]), rates


def _prepare(data: PyTree, k: jax.Array) -> PyTree:
    cos, sin = jnp.cos(k * data["rates"]), jnp.sin(k * data["rates"])
    turn = jnp.stack([cos, cos]), jnp.stack([sin, -sin])
    return data["basis"], data["metric"], turn, jnp.sin(k * data["omega"])


@with_gradient
def _loss(x: jax.Array, data: PyTree) -> tuple[jax.Array, jax.Array]:
    basis, metric, (cos, sin), target = data

    def turn(v: jax.Array, sign: int) -> jax.Array:
        pairs = v.reshape(2, -1)
        return (cos * pairs + sign * sin * pairs[::-1]).ravel()

    u = turn(matmul(basis, x - target), 1)
    weighted = matmul(metric, u)
    square = inner(u, weighted)
    return square * square / 4, square * matmul(turn(weighted, -1), basis)


def _zero(data: PyTree) -> float:
    return 0.0


def _target(data: PyTree) -> jax.Array:
    return data[-1]
