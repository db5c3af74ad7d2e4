"""Random linear and quadratic programs, in natural coordinates z, whose entries are about 1.

    minimize    |root z - y|^2 / 2 + q z + price @ (violation of each priced row)
    subject to  low <= z <= high,  lower <= A z <= upper,  |z - center|^2 <= radius_squared
                norm(v[:-1]) <= v[-1] for each v in C z + c, which may have a price too

Each round is built around a point `inside`, with margins that outlast rounding to the dtype.
"""

import numpy as np

from benchmarks.claims.scenario import ROUNDS
from benchmarks.claims.sequence import Kind

SIZE, SAMPLES, ROWS, BALLS, CONES, TAIL = 8, 10, 10, 2, 3, 3
OFFSET = 10_000
# Four rows have two limits each, which bounds the three entries that the box may leave open.
TWO_SIDED, OPEN, PRICED = 4, 3, 3


def draw(family, s, kinds):
    """The rounds of a family for the `Scenario` s, as a list of dicts."""
    inside = s.drift(SIZE)
    ranks = {"linear": [0], "squares": [3, SAMPLES, SAMPLES]}.get(family, [0, 3, SAMPLES, SAMPLES])
    rank = s.rng.choice(ranks[1:] if family == "quadratic" else ranks)
    fit = family == "squares" or (rank > 0 and s.chance(0.3))
    paths = _loss(s, inside, rank, fit) | _rows(s, inside, family) | _balls(s, inside, family)
    paths |= _box(s, inside, family, bounded_below=fit or rank == SAMPLES)
    paths |= _cones(s, inside, family) | {"inside": inside}
    rounds = [{name: np.array(path[k]) for name, path in paths.items()} for k in range(ROUNDS)]
    for p, point, kind in zip(rounds, inside, kinds, strict=True):
        p["ray"] = np.zeros(SIZE)
        if kind != Kind.SOUND:
            _SPOIL[kind](s, p, point, family)
            if family == "cones":
                _SPOIL_CONES[kind](s, p)
    return rounds


def _times(matrices, vectors):
    return np.einsum("kij,kj->ki", matrices, vectors)


def _slack(s, size):
    return 0.1 + np.abs(s.drift(size))


def _loss(s, inside, rank, fit):
    root = s.matrices(SAMPLES, SIZE) * (np.arange(SAMPLES) < rank)[:, None] / 2
    q = s.drift(SIZE) * (not fit)
    if s.has("conditioning"):
        # Stretched and never shrunk, so that an error along the flattest axis still shows in F.
        decades = s.rng.uniform(1, s.by_precision(3, 4))
        root = root @ s.stretch(SIZE, decades)
        q = q * s.decades(0, decades * (rank == 0), SIZE)
    target = inside + s.rng.choice([0, 0.1, 2]) * s.drift(SIZE)
    noise = s.drift(SAMPLES) * (np.arange(SAMPLES) < rank) * s.chance(0.5)
    return {"root": root, "y": _times(root, target) + noise, "q": q}


def _box(s, inside, family, bounded_below):
    if family == "curved":
        return {"low": np.full_like(inside, -np.inf), "high": np.full_like(inside, np.inf)}
    if bounded_below and s.chance(0.5):
        absent = np.ones((2, SIZE), bool)
    else:
        absent = (np.arange(SIZE) < OPEN) & s.chance(0.7, (2, SIZE))
    below, above = (np.where(side, s.no_limit(SIZE), 2 * _slack(s, SIZE)) for side in absent)
    return {"low": inside - below, "high": inside + above}


def _rows(s, inside, family):
    index = np.arange(ROWS)
    A = s.matrices(ROWS, SIZE) * ((index < 6)[:, None] | s.chance(0.5, (ROWS, SIZE)))
    absent = (index >= TWO_SIDED) & s.chance(0.4, (2, ROWS))
    below, above = (np.where(side, s.no_limit(ROWS), _slack(s, ROWS)) for side in absent)
    equalities = (index < 2) & s.chance(0.4, ROWS)
    below[:, equalities] = above[:, equalities] = 0
    if s.has("parallel"):
        angle = s.decades(-5, -2)
        A[:, 5] = A[:, 4] + angle * s.rng.normal(size=SIZE)
        if s.chance(0.5):  # A thin wedge, whose multipliers are large.
            resolution = np.finfo(s.dtype).eps * (OFFSET if s.has("offset") else 1)
            above[:, 4] = below[:, 5] = max(angle, 30 * resolution)
        else:
            above[:, 4] = above[:, 5] = 0.1
    elif family == "curved" and s.chance(0.5):
        below[:], above[:] = s.no_limit(ROWS), s.no_limit(ROWS)
    if family == "squares":
        below[:] = above[:] = np.inf
    priced = (index >= ROWS - PRICED) & (family != "squares" and family != "curved")
    priced &= s.chance(0.4)
    middle = _times(A, inside) + 3 * s.drift(ROWS) * priced
    price = np.where(priced, s.decades(-1, 3, ROWS), np.inf)
    return {
        "A": A,
        "lower": middle - below,
        "upper": middle + above,
        "price": np.tile(price, (ROUNDS, 1)),
    }


def _balls(s, inside, family):
    center = inside[:, None] + s.drift(BALLS, SIZE) / 2
    squared = (np.linalg.norm(center - inside[:, None], axis=2) + _slack(s, BALLS)) ** 2
    if family != "curved":
        squared[:] = np.inf
    elif s.chance(0.5):
        squared[:, 1] = s.no_limit(())
    return {"center": center, "radius_squared": squared}


def _cones(s, inside, family):
    """Some are balls, some are on single entries, and short ones are often met at their tips."""
    count = CONES * (family == "cones")
    C, price = np.zeros((ROUNDS, count, TAIL + 1, SIZE)), np.full((ROUNDS, count), np.inf)
    c = C[..., 0].copy()
    for i in range(count):
        entries = np.eye(SIZE)[s.rng.permutation(SIZE)[: TAIL + 1]]
        C[:, i] = entries if s.chance(0.4) else s.matrices(TAIL + 1, SIZE) / 2
        C[:, i, s.rng.integers(1, TAIL + 1) : TAIL] = 0
        C[:, i, TAIL] *= s.rng.choice([0, 0.25, 1, 4])
        tail = s.rng.choice([0, 0.1, 1]) * s.drift(TAIL)
        tail *= C[0, i, :TAIL].any(axis=1) | s.chance(0.2)
        head = np.linalg.norm(tail, axis=1) + s.rng.choice([0.3, 1]) * _slack(s, 1)[:, 0]
        if s.chance(0.25):
            price[:, i], head = s.decades(-1, 3), head + s.drift()
        elif s.chance(0.1):
            head[:] = s.no_limit(())
        c[:, i] = np.c_[tail, head] - _times(C[:, i], inside)
    return {"C": C, "c": c, "cone_price": price}


def _degenerate(s, p, inside, family):
    """Small integers make ties, and keep dependent rows dependent in any precision."""
    point = p["inside"] = np.round(inside)
    if family != "curved":
        p["low"], p["high"] = point - s.rng.integers(0, 3, SIZE), point + s.rng.integers(0, 3, SIZE)
    if family == "squares":
        p["root"][:, 1], p["root"][:, 2] = p["root"][:, 0], 0
        p["low"][:3], p["high"][:3] = -s.no_limit(3), s.no_limit(3)
        return
    A = p["A"] = np.round(p["A"])
    A[5], A[6], A[7] = A[4], A[2] - 2 * A[3], 0
    below, above = s.rng.choice([0, 1, 2, np.inf], (2, ROWS))
    p["lower"], p["upper"] = A @ point - below, A @ point + above
    p["q"] = [np.round(p["q"]), -A[4], np.zeros(SIZE)][s.rng.integers(3)]
    if family == "curved":  # One ball twice, which may be a single point.
        p["center"][:], p["radius_squared"][:] = point, s.rng.choice([0, 1, 4])


def _unbounded(s, p, inside, family):
    """Open a ray along one entry or two. Copied columns cancel along it in any precision."""
    i, j = s.rng.choice(SIZE, 2, replace=False)
    ray = p["ray"]
    ray[i], ray[j] = s.rng.choice([-1, 1]), s.rng.choice([-1, 0, 1])
    p["root"][:, i] = -ray[i] * ray[j] * p["root"][:, j]
    p["y"] = p["root"] @ inside + s.rng.normal(size=SAMPLES) * p["root"].any(axis=1)
    before, along = p["A"] @ inside, s.chance(0.5, ROWS)
    p["A"][along, i] = -ray[i] * ray[j] * p["A"][along, j]
    moved, rate = p["A"] @ inside - before, p["A"] @ ray
    p["lower"] = np.where(rate < 0, -np.inf, p["lower"] + moved)
    p["upper"] = np.where(rate > 0, np.inf, p["upper"] + moved)
    p["low"][ray < 0], p["high"][ray > 0], p["radius_squared"][:] = -np.inf, np.inf, np.inf
    fall = s.decades(-1, 0) * max(1, np.abs(p["q"]) @ np.abs(ray))
    p["q"] -= (p["q"] @ ray + fall) * ray / (ray @ ray)


def _impossible(s, p, inside, family):
    """Make a conflict of at least a tenth of a row's size."""
    if family == "cones":
        return
    ways = ["balls", "ball", "radius"] if family == "curved" else ["box", "sum"]
    way = s.rng.choice([*ways, "copy", "constant", "falling"])
    if way == "falling":
        _unbounded(s, p, inside, family)
        p["A"][2] = s.rng.normal(size=SIZE) * (p["ray"] == 0)
    A, lower, upper, margin = p["A"], p["lower"], p["upper"], s.decades(-1, 0)
    radius = np.sqrt(p["radius_squared"][0])
    if way == "radius":
        p["radius_squared"][0] = -margin
        return
    if way == "balls":
        p["center"][1] = p["center"][0] + (2 + 2 * margin) * radius / np.sqrt(SIZE)
        p["radius_squared"][1] = radius**2
        return
    if way in ("box", "sum"):
        p["low"], p["high"] = np.maximum(p["low"], inside - 3), np.minimum(p["high"], inside + 3)
    lower[2:4], upper[2:4] = A[2:4] @ inside - 1, A[2:4] @ inside + 1
    A[6] = {"sum": A[2] + A[3], "constant": 0}.get(way, A[2])
    if way == "box":
        most = np.maximum(A[6] * p["low"], A[6] * p["high"]).sum()
    elif way == "ball":
        most = A[6] @ p["center"][0] + radius * np.linalg.norm(A[6])
    else:
        most = {"sum": upper[2] + upper[3], "constant": 0}.get(way, upper[2])
    if way in ("box", "ball"):
        lower[2], upper[2] = -np.inf, np.inf
    lower[6], upper[6] = most + margin * max(1, np.abs(A[6]).sum()), np.inf


def _degenerate_cones(s, p):
    """One cone twice. The point `inside` may be at a tip, or on a boundary."""
    p["C"] = np.round(p["C"])
    at = np.array([[0, 0, 0, 0], [0, 0, 0, 1], [1, 2, 2, 3]])[s.rng.integers(3, size=CONES)]
    p["c"] = at - p["C"] @ p["inside"]
    p["C"][1], p["c"][1] = p["C"][0], p["c"][0]


def _unbounded_cones(s, p):
    """The ray leads into each cone, unless that is taken away."""
    C, ray, at = p["C"], p["ray"], p["C"] @ p["inside"] + p["c"]
    rate = C @ ray
    lacking = np.linalg.norm(rate[:, :-1], axis=1) + s.decades(-1, 0, CONES) - rate[:, -1]
    is_kept = s.chance(0.6, CONES)
    C[:, -1] += np.outer(is_kept * lacking, ray / (ray @ ray))
    p["c"] = at - C @ p["inside"]
    p["c"][~is_kept, -1] = np.inf


def _impossible_cones(s, p):
    """A negative radius, a row that passes by a cone, or two cones that point apart."""
    C, c, margin = p["C"], p["c"], s.decades(-1, 0)
    p["cone_price"][:2], c[0, -1] = np.inf, min(c[0, -1], 10)
    margin *= max(1, np.abs(C[0]).sum())
    way = s.rng.choice(["radius", "row", "apart"])
    if way == "radius":
        C[0, -1], c[0, -1] = 0, -margin
    elif way == "row":
        tilt = s.rng.normal(size=TAIL)
        cut = np.r_[s.rng.choice([0, 0.9]) * tilt / np.linalg.norm(tilt), 1]
        p["A"][6], p["lower"][6], p["upper"][6] = cut @ C[0], -np.inf, -margin - cut @ c[0]
    else:
        C[1, -1], c[1, -1] = -C[0, -1], -c[0, -1] - margin


_SPOIL = {Kind.DEGENERATE: _degenerate, Kind.UNBOUNDED: _unbounded, Kind.IMPOSSIBLE: _impossible}
_SPOIL_CONES = {
    Kind.DEGENERATE: _degenerate_cones,
    Kind.UNBOUNDED: _unbounded_cones,
    Kind.IMPOSSIBLE: _impossible_cones,
}
