"""The errors on stored quadratic programs, from a cold start at 0."""

import warnings
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import tvjax as tv
from benchmarks.peers.program import Program
from benchmarks.problems import stored
from benchmarks.tables import Rows

TARGETS = {64: 1e-6, 32: 1e-3}


class Outcome(NamedTuple):
    """A row for each round. `gap` and `violation` are those of `Program.errors`."""

    gap: np.ndarray
    violation: np.ndarray
    within: np.ndarray
    flagged: np.ndarray
    steps: np.ndarray


def measure(program: Program, bits: int, tracker: tv.Tracker | None = None) -> Outcome:
    """Track in this precision, by default with `Newton`.

    A feasible point below the reference is the reference's error, and counts as within the target.
    """
    tracker = (tracker or tv.Newton()).with_g(program.problem.g)
    with jax.enable_x64(bits == 64), warnings.catch_warnings():
        warnings.simplefilter("ignore", tv.TrackingWarning)
        run = jax.device_get(program.problem.track(tracker))
    assert run.solution.dtype == f"float{bits}"
    gap, violation = np.transpose([program.errors(k, x) for k, x in enumerate(run.solution)])
    within = np.maximum(gap, violation) <= TARGETS[bits]
    return Outcome(gap, violation, within, run.status != tv.Status.OK, run.info.steps)


def rows(data: Path, only: tuple[str, ...] = ()) -> Rows:
    """Newton has its defaults, and Adaptive 2,000 steps and a tolerance.

    Args:
        data: The folder with constrained/sequences and constrained/single.
        only: The problems to run, such as afti16.
    """
    yield (
        "Problems | Tracker | Precision | Rounds | Not `OK` | Most above the reference | Most below"
        " | Worst violation | Gradients, mean and most"
    )
    for folder, bits in ("sequences", 64), ("sequences", 32), ("single", 64):
        files = stored.files(data / "constrained" / folder, only)
        programs = [(stored.dense if bits == 64 else stored.rounded)(*file) for file in files]
        trackers = [tv.Newton(), tv.Adaptive(steps=2000, tolerance=1e-8 if bits == 64 else 1e-4)]
        for tracker in trackers[: 1 if folder == "single" else 2] if programs else []:
            outcomes = [measure(program, bits, tracker) for program in programs]
            gap, violation, _, flagged, steps = map(np.hstack, zip(*outcomes, strict=True))
            names = f"{len(programs)} {folder}", f"`{type(tracker).__name__}`", f"float{bits}"
            errors = [f"{abs(error.max(initial=0)):.1e}" for error in (gap, -gap, violation)]
            counts = f"{len(gap):,}", flagged.sum()
            yield *names, *counts, *errors, f"{steps.mean():.1f}, {steps.max()}"
