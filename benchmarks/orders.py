"""Predictors' orders in the sampling period, beside tvopt's.

The problem is the scalar example of "A Class of Prediction-Correction Methods for Time-Varying
Convex Optimization", as tvopt defines it. The error is the largest distance from the decision,
chosen before its round is seen, to the round's minimizer. Every method starts at the first one.
"""

import functools
import itertools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from scipy.optimize import brentq
from tvopt import costs, prediction, solvers

import tvjax as tv
from benchmarks.tables import Rows

OMEGA, KAPPA, MU = 0.02 * np.pi, 7.5, 1.75
SMOOTHNESS = 1 + KAPPA * MU**2 / 4
PERIODS, BUDGET = (1.0, 0.1), 10
SETTLED, END = 50, 150
"""The error is taken between these times, which are one period of the cosine apart."""
STEP_SIZES = 1 / SMOOTHNESS, 2 / (SMOOTHNESS + 1), *np.arange(0.34, 0.47, 0.02)
PREDICTION_STEPS = 5, 10


def loss(x, t):
    return (x - jnp.cos(OMEGA * t)) ** 2 / 2 + KAPPA * jnp.logaddexp(0, MU * x)


def times(h: float) -> np.ndarray:
    return h * np.arange(round(END / h))


@functools.cache
def minimizers(h: float) -> np.ndarray:
    gradient = costs.DynamicExample_1D(h, END).gradient
    return np.array([brentq(gradient, -5, 5, args=(t,), xtol=1e-15) for t in times(h)])


def error(decisions: np.ndarray, h: float) -> float:
    return float(np.abs(decisions - minimizers(h))[times(h) >= SETTLED].max())


def of_tvjax(tracker: tv.Tracker, h: float) -> float:
    return error(np.asarray(tv.track(tracker, loss, minimizers(h)[0], times(h)).check().x), h)


def of_tvopt(order: int | None, h: float) -> float:
    """The least error over all step sizes and splits of the budget. No order means Taylor."""

    def run(step: float, ahead: int) -> float:
        f, x, decisions = costs.DynamicExample_1D(h, END), minimizers(h)[0], []
        model = (
            prediction.ExtrapolationPrediction(f, order)
            if order
            else prediction.TaylorPrediction(f)
        )
        for t in times(h):
            decisions.append(np.asarray(x).item())
            x = solvers.gradient({"f": f.sample(t)}, step, x, BUDGET - ahead)
            model.update(*((t,) if order else (t, np.asarray(x).item())))
            x = solvers.gradient({"f": model}, step, x, ahead)
        return error(np.array(decisions), h)

    return min(itertools.starmap(run, itertools.product(STEP_SIZES, PREDICTION_STEPS)))


def _row(label: str, measure: Callable[[float], float]) -> str:
    coarse, fine = map(measure, PERIODS)
    order = np.log(coarse / fine) / np.log(PERIODS[0] / PERIODS[1])
    return f"{label} | {coarse:.1e} | {fine:.1e} | {order:.1f}"


def rows() -> Rows:
    yield "Method | Error at h = {} | At h = {} | Order".format(*PERIODS)
    for order in range(1, 5):
        tracker = tv.PredictionCorrection(tv.Reals(), SMOOTHNESS, steps=BUDGET, order=order)
        yield _row(f"`PredictionCorrection(order={order})`", functools.partial(of_tvjax, tracker))
        if order > 1:
            yield _row(f"tvopt, extrapolation of order {order}", functools.partial(of_tvopt, order))
    tracker = tv.TaylorPrediction(tv.Reals(), SMOOTHNESS, steps=BUDGET)
    yield _row("`TaylorPrediction`", functools.partial(of_tvjax, tracker))
    yield _row("tvopt, Taylor", functools.partial(of_tvopt, None))
