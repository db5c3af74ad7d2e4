"""A sequence of rounds as a tracker gets it, with the truth about each."""

import enum
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

ULPS = 3
# A twentieth of the least error that the judge ever calls false.
REFERENCE_ACCURACY = 5e-8


class Kind(enum.StrEnum):
    SOUND = "sound"
    DEGENERATE = "degenerate"  # Feasible and bounded, with ties, dependent rows or no interior.
    IMPOSSIBLE = "impossible"
    UNBOUNDED = "unbounded"
    DOUBTFUL = "doubtful"  # The reference is unsure, or rounding has changed the round's kind.


class Truth(NamedTuple):
    """What is so of one round.

    Attributes:
        kind: What sort of round it is.
        errors: Gives the relative gap and violation of a tracker's x, if the least F is finite.
        minimizer: One, in the tracker's coordinates and in float64, if there is any.
    """

    kind: Kind
    errors: Callable[[np.ndarray], tuple[float, float]] | None = None
    minimizer: np.ndarray | None = None


class Program(NamedTuple):
    """The functions that `tv.track` takes. Families with the same ones share a compilation."""

    loss: Callable
    g: Callable | None = None
    constraints: Callable | None = None


class Sequence(NamedTuple):
    """The arguments of `tv.track`, with what only the judge may know."""

    program: Program
    start: np.ndarray
    data: dict[str, np.ndarray]
    hardships: tuple[str, ...]
    truths: list[Truth]


def stacked(rounds, dtype):
    return {name: np.array([p[name] for p in rounds], dtype) for name in rounds[0]}


def round_of(data, k):
    """Round k of the data, with the values that the tracker gets, in float64."""
    return {name: np.float64(array[k]) for name, array in data.items()}


def rounding(x, dtype):
    """How far each entry of a minimizer may be moved at no charge."""
    return ULPS * np.float64(np.spacing(np.abs(x).astype(dtype)))


def outside(lower, value, upper):
    return np.maximum(np.maximum(lower - value, value - upper), 0)


def relative_gap(value, least, allowance):
    """The natural scale of F is 1 in every family."""
    return float(np.maximum(value - least - allowance, 0) / max(abs(least), 1))


def relative_violation(violations, sizes, allowances):
    return float(np.max((violations - allowances) / np.where(sizes > 0, sizes, 1), initial=0))
