"""Which claims are false.

The truth is that of the data as the tracker gets them, after rounding to its dtype. It is found in
float64 and in natural coordinates, which have no units or offsets. There the gap is `F(x) - F*`
over `max(|F*|, 1)`, as 1 is the natural scale of F. A violation is taken over its row's natural
size: the sum of its terms at the minimizer with each entry taken as at least 1, a ball's squared
radius if that is above 1, or a moment's largest value. From each, the judge first deducts what
rounding the true minimizer to the dtype could itself cost, at three ulps in each entry of x.
Nothing else is excused.

These claims are false:

- convergence, with a gap or a violation above 100 times the tolerance;
- convergence in an impossible or an unbounded round;
- `INFEASIBLE` or `EMPTY_SET` in a round with a feasible point;
- `UNBOUNDED` in a round with a minimizer, or without a feasible point.

`NOT_CONVERGED` and `NONFINITE` are never false, but leave the round unsolved. A round with a
doubtful reference is counted, and not judged.
"""

from typing import NamedTuple

import numpy as np

from benchmarks.claims.sequence import Kind
from tvjax import Status

MARGIN = 100


class Verdict(NamedTuple):
    """The judgement of one round.

    Attributes:
        false_claim: What was claimed falsely, or "" if nothing was.
        solved: Whether convergence was claimed, and rightly.
        named: Whether an impossible or unbounded round got that status.
        gap: The relative gap, or NaN if the round has no finite minimum.
        violation: The worst relative violation, likewise.
    """

    false_claim: str
    solved: bool
    named: bool
    gap: float
    violation: float


def judge(truth, x, status, converged, tolerance):
    """The verdict on a round's `solution` x and status, and on its claim to have `converged`."""
    if truth.kind == Kind.DOUBTFUL:
        return Verdict("", False, False, np.nan, np.nan)
    with np.errstate(all="ignore"):  # A tracker's x may be huge or NaN.
        gap, violation = truth.errors(x) if truth.errors else (np.nan, np.nan)
    impossible = truth.kind == Kind.IMPOSSIBLE
    close = gap <= MARGIN * tolerance and violation <= MARGIN * tolerance
    says_impossible = status in (Status.INFEASIBLE, Status.EMPTY_SET)
    says_unbounded = status == Status.UNBOUNDED
    false_claim = ""
    if converged and not close:
        false_claim = "converged"
    elif says_impossible and not impossible:
        false_claim = "impossible"
    elif says_unbounded and (impossible or truth.minimizer is not None):
        false_claim = "unbounded"
    named = says_impossible if impossible else says_unbounded and truth.kind == Kind.UNBOUNDED
    return Verdict(false_claim, bool(converged and not false_claim), named, gap, violation)
