"""Maximum entropy: the least `x @ (log(x) - gain)` on a simplex, with or without moment rows.

A simplex fixes the units and origin of x. So units are those of F and the rows, and the offset is
one that all gains share, which adds a constant to F. Bad conditioning is a wide spread of gains.
"""

import clarabel
import jax.numpy as jnp
import numpy as np
from scipy.special import logsumexp, softmax, xlogy

import tvjax as tv
from benchmarks.claims import conic
from benchmarks.claims.scenario import HARDSHIPS, ROUNDS, Scenario
from benchmarks.claims.sequence import (
    REFERENCE_ACCURACY,
    Kind,
    Program,
    Sequence,
    Truth,
    outside,
    relative_gap,
    relative_violation,
    round_of,
    rounding,
    stacked,
)

SIZE, ROWS = 8, 3


def loss(x, p):
    return p["currency"] * (x @ (jnp.log(x) - p["gain"]))


def simplex(*_):
    return tv.Simplex()


def moments(x, p):
    return tv.between(p["lower"], p["A"] @ x, p["upper"])


PROGRAMS = {"entropy": Program(loss, simplex), "moments": Program(loss, simplex, moments)}


def sequence(family, rng, dtype):
    if family == "moments":
        s = Scenario(rng, dtype, HARDSHIPS, [Kind.DEGENERATE, Kind.IMPOSSIBLE])
    else:
        s = Scenario(rng, dtype, ["units", "offset", "conditioning"], [Kind.DEGENERATE])
    row, currency, offset = s.units(ROWS), s.units(bits=20), 1e4 * s.has("offset")

    def scaled(p, by, added):
        rows = {"A": by[:, None] * p["A"], "lower": by * p["lower"], "upper": by * p["upper"]}
        return rows | {"gain": p["gain"] + added, "currency": currency}

    data = stacked([scaled(p, row, offset) for p in _draw(family, s)], dtype)
    truths = [
        _truth(scaled(round_of(data, k), 1 / row, -offset), kind, dtype)
        for k, kind in enumerate(s.kinds)
    ]
    return Sequence(PROGRAMS[family], np.full(SIZE, 1 / SIZE, dtype), data, s.hardships, truths)


def _draw(family, s):
    gains = s.drift(SIZE) * (s.decades(0.5, 1) if s.has("conditioning") else 1)
    matrices, inside = s.matrices(ROWS, SIZE), softmax(s.drift(SIZE), axis=1)
    below, above = (
        np.where(s.chance(0.4, ROWS), s.no_limit(ROWS), 0.02 + np.abs(s.drift(ROWS)) / 5)
        for _ in range(2)
    )
    if s.chance(0.7):
        below[:, 0] = above[:, 0] = 0
    if s.has("parallel"):
        angle = s.decades(-5, -2)
        matrices[:, 2] = matrices[:, 1] + angle * s.rng.normal(size=SIZE)
        above[:, 1] = (below if s.chance(0.5) else above)[:, 2] = angle
    if family == "entropy":
        below[:] = above[:] = np.inf
    for k in range(ROUNDS):
        A, mean = matrices[k], matrices[k] @ inside[k]
        p = {"gain": gains[k], "A": A, "lower": mean - below[k], "upper": mean + above[k]}
        if s.kinds[k] != Kind.SOUND:
            _spoil(s, p, s.kinds[k], family)
        yield p


def _spoil(s, p, kind, family):
    A, lower, upper = p["A"], p["lower"], p["upper"]
    if family == "entropy":  # Weights that underflow.
        p["gain"] = 300 * s.rng.normal(size=SIZE)
    elif kind == Kind.IMPOSSIBLE and s.chance(0.5):
        lower[0] = upper[0] = A[0].max() + s.decades(-1, 0) * np.abs(A[0]).max()
    elif kind == Kind.IMPOSSIBLE:
        A[1], lower[0], upper[0] = A[0], -np.inf, A[0].mean()
        lower[1], upper[1] = upper[0] + s.decades(-1, 0) * np.abs(A[0]).max(), np.inf
    elif s.chance(0.5):  # Only a vertex is feasible, and the gradient is infinite there.
        lower[:], upper[:] = -np.inf, np.inf
        lower[0] = upper[0] = A[0].max()
    else:  # A row twice, and a row that the simplex implies.
        A[1], lower[1], upper[1] = A[0], lower[0], upper[0]
        A[2] = lower[2] = upper[2] = 1


def _value(p, x):
    """Negative weights count as violation, and so need not make F undefined."""
    return np.sum(xlogy(x, np.abs(x))) - p["gain"] @ x


def _rows(p):
    """The moments, the sum and the bounds."""
    A = np.vstack([p["A"], np.ones(SIZE), np.eye(SIZE)])
    return np.r_[p["lower"], 1, np.zeros(SIZE)], A, np.r_[p["upper"], 1, np.full(SIZE, np.inf)]


def _violation(p, play, x):
    """A moment's natural size is its largest value on the simplex."""
    lower, A, upper = _rows(p)
    return relative_violation(outside(lower, A @ x, upper), np.abs(A).max(axis=1), np.abs(A) @ play)


def _minimizer(p):
    free = softmax(p["gain"])
    if not outside(p["lower"], p["A"] @ free, p["upper"]).any():
        return free
    if p["lower"][0] == p["A"][0].max():
        return np.eye(SIZE)[p["A"][0].argmax()]
    x, t = np.split(np.eye(2 * SIZE), 2)
    rows = conic.linear_blocks(p["lower"], p["A"], p["upper"])
    blocks = [(G @ x, h, cone) for G, h, cone in rows]
    blocks.append((x.sum(axis=0, keepdims=True), [1], clarabel.ZeroConeT(1)))
    for i in range(SIZE):  # t >= x log(x)
        blocks.append((np.array([t[i], -x[i], 0 * x[i]]), [0, 0, 1], clarabel.ExponentialConeT()))
    G, h = (np.concatenate([block[part] for block in rows]) for part in (0, 1))
    for solution in conic.solutions(np.zeros(2 * SIZE), t.sum(axis=0) - p["gain"] @ x, blocks):
        best, dual = np.maximum(solution.x[:SIZE], 0), np.array(solution.z[: len(h)])
        bound = -logsumexp(p["gain"] - dual @ G) - dual @ h
        doubt = abs(_value(p, best) - bound) / max(abs(bound), 1)
        if doubt + _violation(p, np.zeros(SIZE), best) < REFERENCE_ACCURACY:
            return best
    return None


def _truth(p, kind, dtype):
    if kind == Kind.IMPOSSIBLE:
        eased = p | {"lower": p["lower"] - 0.01, "upper": p["upper"] + 0.01}
        feasible = conic.is_feasible(conic.linear_blocks(*_rows(eased)))
        return Truth(kind if feasible is False else Kind.DOUBTFUL)
    best = _minimizer(p)
    if best is None:
        return Truth(Kind.DOUBTFUL)
    play = rounding(best, dtype)
    allowance = np.abs(np.log(best + play) + 1 - p["gain"]) @ play

    def errors(x):
        x = np.float64(x)
        return relative_gap(_value(p, x), _value(p, best), allowance), _violation(p, play, x)

    return Truth(kind, errors, best)
