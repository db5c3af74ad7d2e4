"""Sparse programs: a chain of those of `quadratic_draws`, with links and a budget over them all."""

import numpy as np
from scipy.linalg import block_diag

from benchmarks.claims import quadratic_draws
from benchmarks.claims.quadratic_draws import CONES, ROWS, SAMPLES, SIZE, TAIL
from benchmarks.claims.scenario import ROUNDS
from benchmarks.claims.sequence import Kind

STAGES = 16
_LINKS = np.kron(np.eye(STAGES - 1, STAGES) + np.eye(STAGES - 1, STAGES, 1), np.ones((2, SIZE)))
_LINKS = np.vstack([_LINKS, np.ones(STAGES * SIZE)])


def _blocks(height):
    return np.kron(np.eye(STAGES), np.ones((height, SIZE)))


PATTERNS = {
    "root": np.nonzero(_blocks(SAMPLES)),
    "A": np.nonzero(np.vstack([_blocks(ROWS), _LINKS])),
    "C": np.nonzero(_blocks(CONES * (TAIL + 1))),
}


def draw(family, s, kinds):
    """As `quadratic_draws.draw`, with all that is bad in one stage."""
    spoilt, sound = s.rng.integers(STAGES), [Kind.SOUND] * ROUNDS
    families = ["cones"] if family == "staged-cones" else ["linear", "quadratic"]
    stages = [
        quadratic_draws.draw(s.rng.choice(families), s, kinds if i == spoilt else sound)
        for i in range(STAGES)
    ]
    links, slack = s.matrices(*_LINKS.shape) * _LINKS, 0.1 + np.abs(s.drift(2, len(_LINKS)))
    slack *= s.chance(0.6, len(_LINKS))
    rounds = zip(zip(*stages, strict=True), links, slack, kinds, strict=True)
    return [_linked(*each) for each in rounds]


def _linked(stages, links, slack, kind):
    parts = {name: [p[name] for p in stages] for name in stages[0]}
    matrices = {name: block_diag(*parts.pop(name)) for name in ("root", "A")}
    C = block_diag(*(part.reshape(-1, SIZE) for part in parts.pop("C")))
    p = {name: np.concatenate(part) for name, part in parts.items()}
    if kind == Kind.DEGENERATE:  # Its stage may have a single point, which rounding would miss.
        slack = slack + 0.1
    middle = links @ p["inside"]
    slack = np.where(links @ np.abs(p["ray"]) != 0, np.inf, slack)
    return p | {
        "root": matrices["root"],
        "A": np.vstack([matrices["A"], links]),
        "lower": np.r_[p["lower"], middle - slack[0]],
        "upper": np.r_[p["upper"], middle + slack[1]],
        "price": np.r_[p["price"], np.full(len(links), np.inf)],
        "C": C.reshape(-1, TAIL + 1, STAGES * SIZE),
        "center": np.zeros((0, STAGES * SIZE)),
        "radius_squared": np.zeros(0),
    }
