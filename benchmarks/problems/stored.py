"""Quadratic programs from files.

Each round minimizes `x'Px/2 + q'x` subject to `lower <= A x <= upper` and
`x_lower <= x <= x_upper`. A file holds those arrays, with a leading axis for the round on the ones
that change. A dense one also has each round's reference `x`. A sparse one has the triplets `P_row`,
`P_col`, `P_data` and `P_shape` in place of P, and likewise for A.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import clarabel
import numpy as np
from jax.experimental.sparse import BCOO
from scipy import sparse

import tvjax as tv
from benchmarks.peers.program import Program, Terms
from tvjax.problems import Problem

AXES = {"P": 2, "q": 1, "A": 2, "lower": 1, "upper": 1, "x_lower": 1, "x_upper": 1}
_TRIPLETS = "data", "row", "col", "shape"
Arrays = dict[str, Any]


def problem(arrays: Arrays) -> Problem:
    moving = {name: arrays[name] for name in AXES if arrays[name].ndim > AXES[name]}
    box = arrays["x_lower"], arrays["x_upper"]

    def loss(x, now):
        now = arrays | now
        return x @ (now["P"] @ x / 2 + now["q"])

    def limits(x, now):
        now = arrays | now
        return tv.between(now["lower"], now["A"] @ x, now["upper"])

    g, data = tv.Box(*box) if np.isfinite(box).any() else tv.Reals(), {"q": arrays["q"][None]}
    return Problem(loss, np.zeros(len(box[0])), moving or data, g, constraints=limits)


def files(folder: Path, only: Sequence[str] = ()) -> Iterator[tuple[str, Arrays]]:
    """The names and arrays of the files in a folder, or of `only` some."""
    if not (paths := sorted(folder.glob("*.npz"))):
        raise FileNotFoundError(f"{folder} holds no programs")
    for path in paths:
        if not only or path.stem in only:
            yield path.stem, dict(np.load(path))


def dense(name: str, arrays: Arrays) -> Program:
    return Program.of(name, problem(arrays), arrays["x"])


def rounded(name: str, arrays: Arrays) -> Program:
    """The dense program that a float32 user poses, with references of its own."""
    posed = dense(name, arrays | {key: np.float32(arrays[key]).astype(float) for key in AXES})
    x = [_reference(*each, posed.value_size) for each in zip(posed.rounds, posed.x, strict=True)]
    return dataclasses.replace(posed, x=np.array(x))


def from_triplets(path: Path, rounds: int = 1) -> Problem:
    """With more rounds, the limits of a grid's equalities drift as loads do in five minutes."""
    arrays = dict(np.load(path))
    for name in "PA":
        entries, *places, shape = (arrays[f"{name}_{part}"] for part in _TRIPLETS)
        arrays[name] = BCOO.from_scipy_sparse(sparse.csc_matrix((entries, places), shape))
    noise = 0.002 * np.random.default_rng(0).normal(size=(rounds, len(arrays["lower"]))).cumsum(0)
    drift = noise - noise[0] - 0.05 * (1 - np.cos(np.arange(rounds) * np.pi / 144))[:, None]
    factors = np.where(arrays["lower"] == arrays["upper"], 1 + drift, 1)
    return problem(arrays | {end: factors * arrays[end] for end in ("lower", "upper")})


def _reference(terms: Terms, guess: np.ndarray, value_size: float) -> np.ndarray:
    """Clarabel's solution. Dense rows are slow, so those far from the guess enter once violated."""
    rows, limits = terms.one_sided()
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.direct_solve_method = False, "qdldl"
    P, q = sparse.triu(terms.P, format="csc") / value_size, terms.q / value_size
    kept = (rows.getnnz(axis=1) <= 1) | (rows @ guess >= limits - np.abs(limits) / 10)
    while True:
        A, cones = rows[kept].tocsc(), [clarabel.NonnegativeConeT(kept.sum())]
        found = clarabel.DefaultSolver(P, q, A, limits[kept], cones, settings).solve()
        if str(found.status) not in ("Solved", "AlmostSolved"):
            raise RuntimeError(f"Clarabel found no reference: {found.status}")
        violated = ~kept & (rows @ found.x > limits)
        if not violated.any():
            return np.array(found.x)
        kept |= violated
