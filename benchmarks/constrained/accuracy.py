"""Newton's errors in every round, at its defaults and from a cold start at 0."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

import tvjax as tv
from benchmarks.constrained.programs import Program

TARGETS = {64: 1e-6, 32: 1e-3}
COLUMNS = (
    "Problem | Rounds | Most above the reference | Most below | Worst violation | Within {:g}"
    " | Flagged | Outside, yet OK | Gradients, mean and most"
)


class Outcome(NamedTuple):
    """A row for each round. `gap` and `violation` are those of `Program.errors`."""

    gap: np.ndarray
    violation: np.ndarray
    within: np.ndarray
    flagged: np.ndarray
    steps: np.ndarray


def measure(program: Program, bits: int) -> Outcome:
    """Track in float64, or in float32 against the rounded data.

    A feasible point below the reference is the reference's error, and counts as within the target.
    """
    program = program if bits == 64 else program.rounded()
    with jax.enable_x64(bits == 64), warnings.catch_warnings():
        warnings.simplefilter("ignore", tv.TrackingWarning)
        run = jax.device_get(program.track(np.zeros(program.x.shape[1]), program.moving))
    assert run.solution.dtype == f"float{bits}"
    gap, violation = np.transpose([program.errors(k, x) for k, x in enumerate(run.solution)])
    within = np.maximum(gap, violation) <= TARGETS[bits]
    return Outcome(gap, violation, within, run.status != tv.Status.OK, run.info.steps)


def rows(programs: list[Program], bits: int) -> Iterator[list[object]]:
    for program in programs:
        gap, violation, within, flagged, steps = measure(program, bits)
        errors = [f"{abs(error.max(initial=0)):.1e}" for error in (gap, -gap, violation)]
        counts = f"{within.mean():.1%}", flagged.sum(), np.sum(~within & ~flagged)
        yield [program.label, len(program), *errors, *counts, f"{steps.mean():.1f}, {steps.max()}"]
