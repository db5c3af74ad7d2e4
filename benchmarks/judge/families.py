"""The families. A round's loss is a sum over the rows of `A x - b`, and g a box or the simplex."""

import enum
import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks import real_data

ROUNDS, ROWS, SIZE = 400, 100, 40


class Loss(enum.IntEnum):
    SQUARES = 0
    COSH = 1  # This and the next three have terms that cancel, and leave round-off in the value.
    EXPONENTIAL = 2
    EXPANDED = 3
    POISSON = 4
    ROBUST = 5
    LOGISTIC = 6
    QUARTIC = 7
    ENTROPY = 8


class Instance(NamedTuple):
    """`A` and `b` have an entry for each round.

    Attributes:
        bound: That on the size of each entry.
        l1: The weight of an L1 penalty.
        planted: Each round's minimizer, if that is known.
    """

    kind: Loss
    A: np.ndarray
    b: np.ndarray
    bound: np.ndarray = np.full(SIZE, np.inf)
    l1: float = 0.0
    on_simplex: bool = False
    planted: np.ndarray | None = None


def loss(x: jax.Array, data: tuple) -> jax.Array:
    kind, A, b = data
    z = A @ x
    u = z - b
    losses = [
        lambda: u @ u,
        lambda: jnp.sum(jnp.cosh(u) - 1 + u**2),
        lambda: jnp.sum(jnp.exp(u) - u - 1),
        lambda: z @ (z - 2 * b),
        lambda: jnp.sum(jnp.exp(z) - jnp.exp(b) * z),
        lambda: jnp.sum(jnp.hypot(u, 0.1)),
        lambda: jnp.sum(jax.nn.softplus(z) - jax.nn.sigmoid(b) * z),
        lambda: (u @ u) ** 2,
        lambda: jnp.sum(x * jnp.log(x)) + z @ z - x @ b[:SIZE],
    ]
    return jax.lax.switch(kind, losses)


def waves(rng: np.random.Generator, *shape: int) -> np.ndarray:
    rates = 10 ** rng.uniform(-1.8, -0.9) * rng.uniform(0.3, 1, shape)
    return np.sin(np.multiply.outer(np.arange(ROUNDS), rates) + rng.uniform(0, 7, shape))


def matrix(rng: np.random.Generator, least: float = 0.3, most: float = 1.5) -> np.ndarray:
    """Its singular values span between so many decades. The Hessian's span twice as many."""
    left, right = (np.linalg.qr(rng.normal(size=(n, SIZE)))[0] for n in (ROWS, SIZE))
    return 3 * left * np.logspace(0, -rng.uniform(least, most), SIZE) @ right


def fit(A: np.ndarray, path: np.ndarray, kind: Loss = Loss.SQUARES, **limits) -> Instance:
    """The loss is least on the path, which g may keep x from."""
    A = np.broadcast_to(A, (ROUNDS, ROWS, SIZE))
    return Instance(kind, A, np.einsum("kij,kj->ki", A, path), **limits or {"planted": path})


def in_raw_units(rng: np.random.Generator, given: Instance) -> Instance:
    units = 10 ** rng.uniform(-3, 3, SIZE)
    planted = None if given.planted is None else given.planted * units
    return given._replace(A=given.A / units, bound=given.bound * units, planted=planted)


def smooth(rng: np.random.Generator, kind: Loss = Loss.SQUARES, **limits) -> Instance:
    return fit(matrix(rng), waves(rng, SIZE), kind, **limits)


def boxed(rng: np.random.Generator, kind: Loss = Loss.SQUARES) -> Instance:
    return smooth(rng, kind, bound=rng.uniform(0.5, 1, SIZE))


def turning(rng: np.random.Generator, rank: int = ROWS) -> Instance:
    rows = rng.normal(size=(ROWS, SIZE)) + 0.5 * waves(rng, ROWS, SIZE)
    return fit(rows * (np.arange(ROWS) < rank)[:, None] / np.sqrt(rank), waves(rng, SIZE))


def flat(rng: np.random.Generator) -> Instance:
    basis = np.linalg.qr(rng.normal(size=(SIZE, rng.integers(3, SIZE))))[0]
    return fit(matrix(rng, 0, 1) @ basis @ basis.T, waves(rng, SIZE))


def jumping(rng: np.random.Generator, kind: Loss, height: float) -> Instance:
    levels = np.repeat(rng.normal(size=(ROUNDS // 80, SIZE)), 80, axis=0)
    return fit(matrix(rng, 0, 1), height * levels + 0.3 * waves(rng, SIZE), kind)


def switching(rng: np.random.Generator) -> Instance:
    """The curvature changes up to a millionfold."""
    gains = np.repeat(10 ** rng.uniform(-1.5, 1.5, ROUNDS // 25), 25)
    return fit(gains[:, None, None] * matrix(rng), waves(rng, SIZE))


def noisy(rng: np.random.Generator, **limits) -> Instance:
    noise = 10 ** rng.uniform(-5, -1.5) * rng.normal(size=(ROUNDS, SIZE))
    return fit(matrix(rng), waves(rng, SIZE) + noise, **limits)


def windows(rows: np.ndarray, targets: np.ndarray, length: int = ROWS) -> Instance:
    """Least squares on the latest samples."""
    A, b = (sliding_window_view(part, ROWS, axis=0)[:ROUNDS] for part in (rows, targets))
    is_in = np.arange(ROWS) >= ROWS - length
    return Instance(Loss.SQUARES, (A * is_in).mT, b * is_in)


def regression(rng: np.random.Generator, length: int = ROWS) -> Instance:
    rows = rng.normal(size=(ROUNDS + ROWS, ROWS)) @ matrix(rng, 0, 1)
    weights = np.cumsum(0.05 * rng.normal(size=rows.shape), axis=0)
    return windows(rows, np.sum(rows * weights, axis=1) + rng.normal(size=len(rows)), length)


def autoregression(series: np.ndarray, rng: np.random.Generator) -> Instance:
    """On a stretch without gaps of one series, in its own units."""
    while True:
        first = rng.integers(len(series) - ROUNDS - ROWS - SIZE)
        values = series[first : first + ROUNDS + ROWS + SIZE, rng.integers(series.shape[1])]
        if np.isfinite(values).all() and np.ptp(sliding_window_view(values, SIZE), axis=1).all():
            return windows(sliding_window_view(values, SIZE), values[SIZE:])


def families(data: Path | None) -> dict[str, Callable[[np.random.Generator], Instance]]:
    """Those on real data come last, if there is a folder with it."""
    simulated = {
        "smooth": smooth,
        "ill-conditioned": lambda rng: fit(matrix(rng, 1.5, 2.5), waves(rng, SIZE)),
        "turning": turning,
        "cosh": lambda rng: smooth(rng, Loss.COSH),
        "exponential": lambda rng: smooth(rng, Loss.EXPONENTIAL),
        "offset": lambda rng: fit(matrix(rng), 30 + waves(rng, SIZE), Loss.EXPANDED),
        "quartic": lambda rng: smooth(rng, Loss.QUARTIC),
        "box": boxed,
        "box, Poisson": lambda rng: boxed(rng, Loss.POISSON),
        "lasso": lambda rng: smooth(rng, l1=10 ** rng.uniform(-2, -0.5)),
        "simplex": lambda rng: fit(matrix(rng), 0.025 + 0.05 * waves(rng, SIZE), on_simplex=True),
        "entropy": lambda rng: fit(
            matrix(rng), 6 * waves(rng, SIZE), Loss.ENTROPY, on_simplex=True
        ),
        "units": lambda rng: in_raw_units(rng, smooth(rng)),
        "units, box": lambda rng: in_raw_units(rng, boxed(rng, Loss.LOGISTIC)),
        "units, windows": lambda rng: in_raw_units(rng, regression(rng)),
        "flat": flat,
        "flat, turning": lambda rng: turning(rng, rng.integers(2, 12)),
        "flat, box": lambda rng: flat(rng)._replace(bound=np.full(SIZE, 0.5), planted=None),
        "flat, windows": lambda rng: regression(rng, rng.integers(5, SIZE - 3)),
        "jumps": lambda rng: jumping(rng, Loss.SQUARES, 10),
        "jumps, wall": lambda rng: jumping(rng, Loss.EXPONENTIAL, 4),
        "jumps, robust": lambda rng: jumping(rng, Loss.ROBUST, 30),
        "jumps, logistic": lambda rng: jumping(rng, Loss.LOGISTIC, 5),
        "switching": switching,
        "noisy": noisy,
        "noisy, box": lambda rng: noisy(rng, bound=rng.uniform(0.5, 1, SIZE)),
        "windows": regression,
        "windows, lasso": lambda rng: regression(rng)._replace(l1=rng.uniform(1, 10)),
    }
    names = ("traffic", "eia", "electricity") if data else ()
    series = {name: real_data.table(data, name).to_numpy() for name in names}
    return simulated | {name: functools.partial(autoregression, series[name]) for name in names}
