"""Logistic and Poisson regression with an intercept, on features in raw units.

The offset is a mean of the features far above their spread, and bad conditioning is correlation
among them. Together they multiply the condition number, so both are milder in float32. The judge
measures F from that of a perfect fit, since the rest is a constant.
"""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit, xlogy

from benchmarks.claims.scenario import ROUNDS, Scenario
from benchmarks.claims.sequence import (
    Kind,
    Program,
    Sequence,
    Truth,
    relative_gap,
    round_of,
    rounding,
    stacked,
)

SIZE, SAMPLES = 6, 60


def loss(x, p):
    score, poisson = p["features"] @ x, p["poisson"] > 0
    # The inner `where` keeps an overflow of the unused branch out of the gradient.
    cumulant = jnp.where(poisson, jnp.exp(jnp.where(poisson, score, 0)), jax.nn.softplus(score))
    return p["currency"] * jnp.mean(cumulant - p["y"] * score)


PROGRAM = Program(loss)


def sequence(family, rng, dtype):
    s = Scenario(rng, dtype, ["units", "offset", "conditioning"], [Kind.DEGENERATE, Kind.UNBOUNDED])
    data = stacked(list(_draw(family == "poisson", s)), dtype)
    truths = [_truth(round_of(data, k), kind, dtype) for k, kind in enumerate(s.kinds)]
    return Sequence(PROGRAM, np.zeros(SIZE, dtype), data, s.hardships, truths)


def _draw(poisson, s):
    normal, noise = s.matrices(SAMPLES, SIZE - 1), s.drift(SAMPLES)
    scores = np.einsum("kij,kj->ki", normal, s.drift(SIZE - 1)) / 3
    level, unit, currency = s.decades(0, 3), np.r_[1, s.units(SIZE - 1)], s.units(bits=20)
    mix = s.stretch(SIZE - 1, s.rng.uniform(1, s.by_precision(2, 3)) * s.has("conditioning"))
    mean = s.has("offset") * s.decades(1, s.by_precision(2, 4), SIZE - 1)
    for k in range(ROUNDS):
        features = np.c_[np.ones(SAMPLES), normal[k] @ mix / np.linalg.norm(mix, axis=0) + mean]
        rate = level * np.exp(scores[k])
        counts = np.maximum(np.round(rate + np.sqrt(rate) * noise[k]), 0)
        y = counts if poisson else 1.0 * (scores[k] + 1.7 * noise[k] > 0)
        if s.kinds[k] == Kind.UNBOUNDED:  # Miscoded responses, which the intercept chases.
            y = -1 - y if poisson else 1 + np.maximum(y, np.arange(SAMPLES) < 10)
        elif s.kinds[k] == Kind.DEGENERATE and s.chance(0.5):
            features[:, 2], features[:, 3] = features[:, 1], 0
        elif s.kinds[k] == Kind.DEGENERATE:  # F falls to an asymptote.
            y = 0 * y if poisson else 1.0 * (features[:, 1] > np.median(features[:, 1]))
        yield {"features": features * unit, "y": y, "poisson": poisson, "currency": currency}


def _value(p, score):
    y = p["y"]
    if p["poisson"]:
        return np.mean(np.exp(score) - y * score - y + xlogy(y, y))
    return np.mean(np.logaddexp(0, (1 - 2 * y) * score))


def _mean_and_variance(p, score):
    return (np.exp(score),) * 2 if p["poisson"] else (expit(score), expit(score) * expit(-score))


def _minimizer(p):
    """By Newton's method in an orthonormal basis of the features, or None if it does not settle."""
    norms = np.linalg.norm(p["features"], axis=0)
    norms[norms == 0] = 1
    U, singular, Vt = np.linalg.svd(p["features"] / norms, full_matrices=False)
    keep = singular > 1e-12
    U, singular, Vt = U[:, keep], singular[keep], Vt[keep]
    score = np.full(SAMPLES, np.log(p["y"].mean()) if p["poisson"] else 0)
    for _ in range(50):
        mean, variance = _mean_and_variance(p, score)
        step = U @ np.linalg.lstsq(U.T * variance @ U, U.T @ (p["y"] - mean))[0]
        length = np.abs(step).max()
        score = score + step / max(length, 1)
        if length < 1e-9 and np.abs(score).max() < 30:
            return U.T @ score / singular @ Vt / norms
    return None


def _has_an_asymptote(p):
    y, feature = p["y"], p["features"][:, 1]
    if p["poisson"]:
        return not y.any()
    return feature[y == 0].max(initial=-np.inf) < feature[y == 1].min(initial=np.inf)


def _truth(p, kind, dtype):
    if kind == Kind.UNBOUNDED:
        return Truth(kind)
    best, least, allowance = None, 0, 0
    if _has_an_asymptote(p):
        kind = Kind.DEGENERATE
    elif (best := _minimizer(p)) is None:
        return Truth(Kind.DOUBTFUL)
    else:
        score, reach = p["features"] @ best, np.abs(p["features"]) @ rounding(best, dtype)
        least = _value(p, score)
        allowance = np.mean(_mean_and_variance(p, score)[1] * reach**2) / 2

    def errors(x):
        return relative_gap(_value(p, p["features"] @ np.float64(x)), least, allowance), 0.0

    return Truth(kind, errors, best)
