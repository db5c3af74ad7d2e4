"""Linear and quadratic programs as a tracker gets them: in `x = unit * (z + offset)`."""

import jax.numpy as jnp
import numpy as np

import tvjax as tv
from benchmarks.claims import quadratic_truth
from benchmarks.claims.quadratic_draws import BALLS, OFFSET, ROWS, SIZE, draw
from benchmarks.claims.scenario import HARDSHIPS, Scenario
from benchmarks.claims.sequence import Kind, Program, Sequence, Truth, round_of, rounding, stacked


def loss(x, p):
    x = x - p["origin"]
    return p["currency"] * (jnp.sum((p["root"] @ x - p["y"]) ** 2) / 2 + p["q"] @ x)


def box(_, p):
    return tv.Box(p["low"], p["high"])


def priced_rows(x, p):
    return tv.between(p["lower"], p["A"] @ x, p["upper"], price=p["price"])


def rows_and_balls(x, p):
    squares = jnp.sum((p["axes"] * (x - p["center"])) ** 2, axis=1)
    return tv.between(p["lower"], p["A"] @ x, p["upper"]), tv.at_most(squares, p["radius_squared"])


PROGRAMS = {
    "linear": Program(loss, box, priced_rows),
    "quadratic": Program(loss, box, priced_rows),
    "squares": Program(loss, box),
    "curved": Program(loss, None, rows_and_balls),
}


class Coordinates:
    """The units and offsets of a sequence."""

    def __init__(self, s):
        self.unit, self.row, self.ball = s.units(SIZE), s.units(ROWS), s.units(BALLS, bits=6)
        self.currency = s.units(bits=20)
        moved = s.has("offset") & s.chance(s.rng.choice([0.5, 1]), SIZE)
        self.offset = moved * s.rng.integers(OFFSET // 2, OFFSET, SIZE) * s.rng.choice([-1, 1])
        # Users write a loss either in x or in its distance from a working point.
        self.origin = self.offset * s.chance(0.5)

    def x(self, z):
        return self.unit * (z + self.offset)

    def z(self, x):
        return x / self.unit - self.offset

    def posed(self, p):
        shift = p["A"] @ self.offset
        return {
            "currency": self.currency,
            "origin": self.unit * self.origin,
            "root": p["root"] / self.unit,
            "y": p["y"] + p["root"] @ (self.offset - self.origin),
            "q": p["q"] / self.unit,
            "A": self.row[:, None] * p["A"] / self.unit,
            "price": p["price"] * self.currency / self.row,
            "axes": self.ball[:, None] / self.unit,
            "radius_squared": self.ball**2 * p["radius_squared"],
            **{name: self.row * (p[name] + shift) for name in ("lower", "upper")},
            **{name: self.x(p[name]) for name in ("low", "high", "center")},
        }

    def natural(self, p):
        """The inverse of `posed`, which carries the rounding of the data back with it."""
        root, A = p["root"] * self.unit, p["A"] * self.unit / self.row[:, None]
        return {
            "root": root,
            "y": p["y"] - root @ (self.offset - self.origin),
            "q": p["q"] * self.unit,
            "A": A,
            "price": p["price"] * self.row / self.currency,
            "radius_squared": p["radius_squared"] / self.ball**2,
            **{name: p[name] / self.row - A @ self.offset for name in ("lower", "upper")},
            **{name: self.z(p[name]) for name in ("low", "high", "center")},
        }


def sequence(family, rng, dtype):
    hardships, bad = HARDSHIPS, [Kind.DEGENERATE, Kind.UNBOUNDED, Kind.IMPOSSIBLE]
    if family == "squares":
        hardships, bad = [name for name in hardships if name != "parallel"], bad[:2]
    s = Scenario(rng, dtype, hardships, bad)
    rounds, frame = draw(family, s), Coordinates(s)
    data = stacked([frame.posed(p) for p in rounds], dtype)
    truths = [
        _truth(frame.natural(round_of(data, k)), kind, rounds[k]["ray"], frame, dtype)
        for k, kind in enumerate(s.kinds)
    ]
    return Sequence(PROGRAMS[family], frame.x(0).astype(dtype), data, s.hardships, truths)


def _truth(p, kind, ray, frame, dtype):
    if kind == Kind.IMPOSSIBLE:
        return Truth(kind if quadratic_truth.is_impossible(p) else Kind.DOUBTFUL)
    if kind == Kind.UNBOUNDED:
        return Truth(kind if quadratic_truth.is_unbounded(p, ray) else Kind.DOUBTFUL)
    best = quadratic_truth.minimizer(p)
    if best is None:
        return Truth(Kind.DOUBTFUL)
    play = rounding(frame.x(best), dtype) / frame.unit

    def errors(x):
        return quadratic_truth.errors(p, best, play, frame.z(np.float64(x)))

    return Truth(kind, errors, frame.x(best))
