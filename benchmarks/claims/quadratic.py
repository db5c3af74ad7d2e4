"""Linear, quadratic and conic programs as a tracker gets them: in `x = unit * (z + offset)`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import tvjax as tv
from benchmarks.claims import quadratic_draws, quadratic_truth, staged
from benchmarks.claims.quadratic_draws import OFFSET
from benchmarks.claims.scenario import HARDSHIPS, Scenario
from benchmarks.claims.sequence import Kind, Program, Sequence, Truth, round_of, rounding, stacked


def dense(p, name, x):
    return p[name] @ x


def by_stages(p, name, x):
    (rows, columns), matrix = staged.PATTERNS[name], p[name].reshape(-1, len(x))
    sums = jax.ops.segment_sum(matrix[rows, columns] * x[columns], rows, len(matrix))
    return sums.reshape(p[name].shape[:-1])


def loss(x, p, times=dense):
    x = x - p["origin"]
    return p["currency"] * (jnp.sum((times(p, "root", x) - p["y"]) ** 2) / 2 + p["q"] @ x)


def box(_, p):
    return tv.Box(p["low"], p["high"])


def priced_rows(x, p, times=dense):
    return tv.between(p["lower"], times(p, "A", x), p["upper"], price=p["price"])


def rows_and_cones(x, p, times=dense):
    v = times(p, "C", x) + p["c"]
    return priced_rows(x, p, times), tv.norm_at_most(v[:, :-1], v[:, -1], price=p["cone_price"])


def rows_and_balls(x, p):
    squares = jnp.sum((p["axes"] * (x - p["center"])) ** 2, axis=1)
    return tv.between(p["lower"], p["A"] @ x, p["upper"]), tv.at_most(squares, p["radius_squared"])


def _staged(constraints):
    of_loss, of_limits = (functools.partial(f, times=by_stages) for f in (loss, constraints))
    return Program(of_loss, box, of_limits)


PROGRAMS = {
    "linear": Program(loss, box, priced_rows),
    "quadratic": Program(loss, box, priced_rows),
    "squares": Program(loss, box),
    "curved": Program(loss, None, rows_and_balls),
    "cones": Program(loss, box, rows_and_cones),
    "staged": _staged(priced_rows),
    "staged-cones": _staged(rows_and_cones),
}


class Coordinates:
    """The units and offsets of a sequence of rounds such as p."""

    def __init__(self, s, p):
        (rows, size), balls = p["A"].shape, len(p["center"])
        self.unit, self.row, self.ball = s.units(size), s.units(rows), s.units(balls, bits=6)
        self.currency = s.units(bits=20)
        moved = s.has("offset") & s.chance(s.rng.choice([0.5, 1]), size)
        self.offset = moved * s.rng.integers(OFFSET // 2, OFFSET, size) * s.rng.choice([-1, 1])
        # Users write a loss either in x or in its distance from a working point.
        self.origin = self.offset * s.chance(0.5)
        self.cone = s.units((len(p["c"]), 1))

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
            "C": self.cone[:, None] * p["C"] / self.unit,
            "c": self.cone * (p["c"] - p["C"] @ self.offset),
            "cone_price": p["cone_price"] * self.currency / self.cone[:, 0],
            "axes": self.ball[:, None] / self.unit,
            "radius_squared": self.ball**2 * p["radius_squared"],
            **{name: self.row * (p[name] + shift) for name in ("lower", "upper")},
            **{name: self.x(p[name]) for name in ("low", "high", "center")},
        }

    def natural(self, p):
        """The inverse of `posed`, which carries the rounding of the data back with it."""
        root, A = p["root"] * self.unit, p["A"] * self.unit / self.row[:, None]
        C = p["C"] * self.unit / self.cone[:, None]
        return {
            "C": C,
            "c": p["c"] / self.cone + C @ self.offset,
            "cone_price": p["cone_price"] * self.cone[:, 0] / self.currency,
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
    rounds = (staged if family.startswith("staged") else quadratic_draws).draw(family, s, s.kinds)
    frame = Coordinates(s, rounds[0])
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
