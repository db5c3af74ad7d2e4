"""Trackers on mini-batches, beside tuned SGD.

Each round brings a batch of a linear regression whose true weights drift. The error of a decision
is its expected loss on that round's data, less that of the true weights. It is averaged over the
last three quarters of the rounds, and over the seeds.
"""

import dataclasses
import itertools
import warnings
from collections.abc import Callable, Sequence

import jax
import numpy as np
import optax

import tvjax as tv
from benchmarks.tables import Rows

SIZE, BATCH, ROUNDS, NOISE, SEEDS = 20, 32, 2000, 1.0, 3
RATES = 2.0 ** np.arange(-10, 2, 0.5)
MOMENTA = 0.5, 0.9, 0.97, 0.99
WINDOWS = 2 ** np.arange(2, 9)
CASES = {"Slow drift": (2e-4, 1), "Fast drift": (5e-3, 1), "Slow, ill-conditioned": (2e-4, 1e4)}
"""The radians that the weights turn by in a round, and the features' condition number."""


@dataclasses.dataclass
class Regression:
    """`moments` has each batch's mean of `z z'`, where z is a sample's features and response."""

    covariance: np.ndarray
    truth: np.ndarray
    moments: np.ndarray

    @classmethod
    def draw(cls, seed: int, speed: float, condition: float) -> "Regression":
        rng = np.random.default_rng(seed)
        deviations = np.geomspace(1, condition**-0.5, SIZE)
        turn = np.linalg.qr(rng.normal(size=(SIZE, SIZE)))[0]
        # Every direction matters alike to the response, however little the features vary in it.
        signal = np.sin(speed * np.arange(ROUNDS)[:, None] + rng.uniform(0, 2 * np.pi, SIZE))
        white = rng.normal(size=(ROUNDS, BATCH, SIZE))
        y = white @ signal[..., None] + NOISE * rng.normal(size=(ROUNDS, BATCH, 1))
        z = np.concatenate([white * deviations @ turn, y], axis=-1)
        return cls(turn.T * deviations**2 @ turn, signal / deviations @ turn, z.mT @ z / BATCH)

    def windows(self, batches: int) -> np.ndarray:
        """The moments of each round's last batches, which give the mean of their losses."""
        sums = np.cumsum(self.moments, axis=0)
        sums[batches:] -= sums[:-batches].copy()
        return sums / np.minimum(np.arange(1, ROUNDS + 1), batches)[:, None, None]

    def error(self, decisions: np.ndarray) -> float:
        miss = (np.asarray(decisions) - self.truth)[ROUNDS // 4 :]
        return float(np.mean(np.sum(miss @ self.covariance * miss, axis=1)) / 2)


def loss(x, moments):
    return (x @ moments[:-1, :-1] @ x + moments[-1, -1]) / 2 - x @ moments[:-1, -1]


@jax.jit
def sgd(moments: np.ndarray, rate: float, momentum: float | None = None) -> jax.Array:
    optimizer, x0 = optax.sgd(rate, momentum), np.zeros(SIZE)

    def step(carry, batch):
        x, state = carry
        updates, state = optimizer.update(jax.grad(loss)(x, batch), state)
        return (optax.apply_updates(x, updates), state), x

    return jax.lax.scan(step, (x0, optimizer.init(x0)), moments)[1]


def tracked(tracker: tv.Tracker, moments: np.ndarray) -> jax.Array:
    return tv.track(tracker, loss, np.zeros(SIZE), moments).x


METHODS = {
    "SGD": (lambda p, rate: sgd(p.moments, rate), RATES),
    "SGD with momentum": (lambda p, *both: sgd(p.moments, *both), RATES, MOMENTA),
    "`Adaptive` on each batch": (lambda p: tracked(tv.Adaptive(), p.moments),),
    "`Adaptive` on a window": (lambda p, n: tracked(tv.Adaptive(), p.windows(n)), WINDOWS),
    "`TVPG`, one step a round": (
        lambda p, rate: tracked(tv.TVPG(tv.Reals(), 1 / rate, steps=1), p.moments),
        RATES,
    ),
}
"""Each method, with the values to try for each of its settings."""


def best(problems: list[Regression], method: Callable, *grids: Sequence) -> str:
    """The least error, and the settings that give it."""
    settings = list(itertools.product(*grids))
    errors = [np.mean([p.error(method(p, *setting)) for p in problems]) for setting in settings]
    chosen = ", ".join(f"{value:.3g}" for value in settings[np.nanargmin(errors)])
    return f"{np.nanmin(errors):.3g}" + (chosen and f" ({chosen})")


def rows() -> Rows:
    yield "Method", *CASES
    cases = [[Regression.draw(seed, *case) for seed in range(SEEDS)] for case in CASES.values()]
    # The longest steps diverge.
    with np.errstate(over="ignore", invalid="ignore"), warnings.catch_warnings(action="ignore"):
        for label, method in METHODS.items():
            yield label, *(best(case, *method) for case in cases)
