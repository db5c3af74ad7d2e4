"""Losses, trackers and checks that several test files use."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import tvjax as tv

ROOT = Path(__file__).parent.parent
RELEASES = ["0.2.0", "0.3.0"]
"""Those with a folder of their own in `stored`."""
SWORD = {"gradient_bound": 12, "horizon": 60}
MOMENTUM = optax.sgd(0.2, momentum=0.3)

# One line here puts a tracker through every shared promise. Each has 5 gradients a round.
TRACKERS = {
    "TVPG": lambda g, L: tv.TVPG(g, L, steps=5),
    "TVAPG": lambda g, L: tv.TVAPG(g, L, steps=5),
    "TVAPGe": lambda g, L: tv.TVAPGe(g, L, steps=5, delta0=0.05),
    "TVAPGr": lambda g, L: tv.TVAPGr(g, L, steps=5),
    "TVAPGn": lambda g, L: tv.TVAPGn(g, L, steps=5),
    "ORPG": lambda g, L: tv.ORPG(g, L, steps=5, mu=0.3),
    "Sword": lambda g, L: tv.Sword(g, L, steps=5, **SWORD),
    "SwordPP": lambda g, L: tv.SwordPP(g, L, steps=5, experts=2, **SWORD),
    "PredictionCorrection": lambda g, L: tv.PredictionCorrection(g, L, steps=5),
    "TaylorPrediction": lambda g, L: tv.TaylorPrediction(g, L, steps=5),
    "Adaptive": lambda g, L: tv.Adaptive(g, steps=5),
    "Safeguarded": lambda g, L: tv.Safeguarded(tv.Adaptive(g, steps=3), tv.TVAPG(g, L, steps=2)),
    "OptaxTracker": lambda g, L: tv.OptaxTracker(g, MOMENTUM, steps=5),
    "Newton": lambda g, L: tv.Newton(g, steps=5),
    "PrimalDual": lambda g, L: tv.PrimalDual(g, 1 / L, steps=5),
}


def stored_states(name):
    """A tracker's checkpoints, one for each layout that its state has had."""
    files = sorted((ROOT / "tests/stored").glob(f"*/{name}.npz"))
    assert any(file.parent.name != "v1" for file in files), f"{name} has no state in format 2"
    return files


def thorough_except(quick, cases):
    """The parameters of a test, of which the default run takes only the `quick` ones."""
    assert set(quick) <= set(cases)
    return [
        pytest.param(case, marks=() if case in quick else pytest.mark.thorough) for case in cases
    ]


def distance(x, target):
    return jnp.sum((x - target) ** 2) / 2


def waves(rounds, size, speed=0.05):
    return 1.5 * np.sin(speed * np.outer(np.arange(rounds), 1 + np.arange(size) / size) + 1)


def assert_same(first, second, tolerance=0.0):
    """The trees agree, by default bit for bit."""
    assert jax.tree.structure(first) == jax.tree.structure(second)
    for a, b in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def python(*arguments, cwd, **variables):
    """Start Python on this checkout, and return the process."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "MPLBACKEND": "Agg", **variables}
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=environment,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def output_of(process):
    try:
        out, errors = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return out
