"""Seeded random programs, their answers by Clarabel, and Newton's answers in other units."""

import warnings
from typing import NamedTuple

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np

import tvjax as tv

SIZE, ROWS = 8, 14
KINDS = "plain", "degenerate", "priced", "conflicting", "unbounded"


def draw(rng, kind, curved=False):
    """A program of any rank, in units near 1. Its rows are feasible unless it is "conflicting"."""
    root = rng.normal(size=(SIZE, SIZE)) * (np.arange(SIZE) < rng.choice([0, 3, SIZE]))[:, None]
    A = rng.normal(size=(ROWS, SIZE)) * (rng.random((ROWS, SIZE)) < rng.choice([0.3, 1]))
    inside = rng.normal(size=SIZE)
    below, above = rng.exponential(size=(2, ROWS))
    if kind == "degenerate":
        # Small integers make ties, and keep the dependent rows dependent in any precision.
        A, inside = np.round(A), np.round(inside)
        A[1], A[2], A[3] = A[0], A[4] - 2 * A[5], 0
        below, above = np.floor(below), np.floor(above)
    equalities = rng.random(ROWS) < 0.15
    below, above = (np.where(rng.random(ROWS) < 0.3, np.inf, side) for side in (below, above))
    lower, upper = (A @ inside + np.where(equalities, 0, side) for side in (-below, above))
    width, price = rng.choice([0.5, 3.0], (2, SIZE)), np.full(ROWS, np.inf)
    q = np.round(2 * rng.normal(size=SIZE)) if kind == "degenerate" else 3 * rng.normal(size=SIZE)
    if kind in ("priced", "conflicting"):
        moved = 4 * rng.normal(size=ROWS) * A.any(axis=1) * (rng.random(ROWS) < 0.5)
        lower, upper = lower + moved, upper + moved
    if kind == "priced":
        price = np.where(moved == 0, np.inf, rng.choice([0, 0.1, 3, 1e3], ROWS))
    if kind == "unbounded":
        width[:], lower[2:], upper[6:] = np.inf, -np.inf, np.inf
    center = inside + rng.normal(size=(2, SIZE)) * curved
    radius = (
        np.linalg.norm(center - inside, axis=1) + rng.normal(kind != "conflicting", 0.1, 2) ** 2
    )
    return {
        "root": root,
        "q": q,
        "A": A,
        "lower": lower,
        "upper": upper,
        "price": price,
        "low": inside - width[0],
        "high": inside + width[1],
        "center": center,
        "radius": radius if curved else np.full(2, np.inf),
    }


class Reference(NamedTuple):
    """The status, the least F, and the least sum of distances to the linear rows."""

    status: tv.Status
    value: float
    distance: float


def is_unbounded(p):
    """Whether F falls along a ray that no limit stops. Clarabel's own test of this may fail."""
    if np.isfinite([*p["low"], *p["radius"]]).any():
        return False
    ray = cp.Variable(SIZE)
    outward = np.vstack([p["A"][p["upper"] < np.inf], -p["A"][p["lower"] > -np.inf]])
    cone = [p["root"] @ ray == 0, outward @ ray <= 0, cp.abs(ray) <= 1]
    return cp.Problem(cp.Minimize(p["q"] @ ray), cone).solve("CLARABEL") < -1e-6


def clarabel(p):
    if is_unbounded(p):
        return Reference(tv.Status.UNBOUNDED, -np.inf, 0)
    x = cp.Variable(SIZE)
    box = [x >= p["low"], x <= p["high"]] if np.isfinite(p["low"]).all() else []
    lower, upper = np.isfinite(p["lower"]), np.isfinite(p["upper"])
    sides = [(i, p["lower"][i] - p["A"][i] @ x) for i in np.flatnonzero(lower)]
    sides += [(i, p["A"][i] @ x - p["upper"][i]) for i in np.flatnonzero(upper)]
    hard = [side <= 0 for i, side in sides if p["price"][i] == np.inf]
    balls = zip(p["center"], p["radius"], strict=True)
    hard += [cp.norm(x - center) <= radius for center, radius in balls if radius < np.inf]
    charge = sum(p["price"][i] * cp.pos(side) for i, side in sides if p["price"][i] < np.inf)
    cost = cp.quad_form(x, p["root"].T @ p["root"], assume_PSD=True) / 2 + p["q"] @ x + charge
    problem = cp.Problem(cp.Minimize(cost), box + hard)
    with warnings.catch_warnings(action="ignore"):
        problem.solve("CLARABEL")
    if problem.status.startswith("infeasible"):
        norms = np.linalg.norm(p["A"], axis=1)
        distances = [
            (p["lower"][i] == p["upper"][i], cp.pos(side) / norms[i])
            for i, side in sides
            if norms[i]
        ]
        first, last = (sum(d for equal, d in distances if equal == kind) for kind in (False, True))
        least = cp.Problem(cp.Minimize(last), box).solve("CLARABEL")  # Equalities give way last.
        rest = cp.Problem(cp.Minimize(first), [*box, last + cp.Constant(0) <= least + 1e-9])
        return Reference(tv.Status.INFEASIBLE, 0, least + rest.solve("CLARABEL"))
    assert problem.status.startswith("optimal")
    return Reference(tv.Status.OK, problem.value, 0)


def violations(p, x):
    """That of each linear row, and then of each ball."""
    rows = np.maximum(np.maximum(p["lower"] - p["A"] @ x, p["A"] @ x - p["upper"]), 0)
    return rows, np.maximum(np.linalg.norm(x - p["center"], axis=1) - p["radius"], 0)


def value(p, x):
    charge = np.where(p["price"] < np.inf, p["price"], 0) @ violations(p, x)[0]
    return np.sum((p["root"] @ x) ** 2) / 2 + p["q"] @ x + charge


def loss(x, p):
    x = x / p["unit"]
    return p["currency"] * (jnp.sum((p["root"] @ x) ** 2) / 2 + p["q"] @ x)


def limits(x, p):
    x, each = x / p["unit"], p["row_unit"]
    price = p["price"] * p["currency"] / each
    return tv.between(each * p["lower"], each * (p["A"] @ x), each * p["upper"], price=price)


def curved_limits(x, p):
    squares = jnp.sum((x / p["unit"] - p["center"]) ** 2, axis=1)
    return limits(x, p), tv.at_most(squares, p["radius"] ** 2)


def box(_, p):
    return tv.Box(p["low"] * p["unit"], p["high"] * p["unit"])


def newton(programs, rng, dtype, decades, constraints):
    """The run over the programs, in units within `decades` of 1, and its x in units of 1."""
    units = {
        name: 10 ** rng.uniform(-decades, decades, shape)
        for name, shape in {"unit": SIZE, "row_unit": ROWS, "currency": ()}.items()
    }
    data = jax.tree.map(lambda *rows: np.stack(rows).astype(dtype), *[p | units for p in programs])
    with jax.enable_x64(dtype == np.float64):
        start = np.zeros(SIZE, dtype)
        run = tv.track(tv.Newton(), loss, start, data, g=box, constraints=constraints)
    return jax.device_get(run), np.float64(run.solution) / units["unit"]
