"""Adaptive's mean gaps, beside those of tuned peers and of the paper's trackers."""

from pathlib import Path

import numpy as np

import tvjax as tv
from benchmarks.accuracy.cases import cases, held_out_cases
from benchmarks.accuracy.rivals import STEPS, families
from benchmarks.gaps import Judge
from benchmarks.peers.first_order import EXTRAPOLATION
from benchmarks.tables import Rows
from tvjax.study import standard_trackers

COLUMNS = (
    "Problem | Adaptive | Its range over the seeds | Best peer | Ratio | Its prediction"
    " | Median, Adaptive / peer | Worst round | Exact answers, best order | Safeguarded"
    " | Best paper tracker"
)


def our_gaps(judge: Judge) -> dict[str, np.ndarray]:
    problem = judge.problem
    trackers = standard_trackers(problem, ["Adaptive", "Safeguarded"], steps=STEPS)
    labels = ["TV-PG", "TV-APG", "TV-APGe", "TV-APGr", "TV-APGn"]
    labels += ["ORPG"] * (len(problem.history) > 0)
    labels += ["SWORD", "SWORD++"] * (problem.gradient_bound is not None)
    trackers |= tv.problems.paper_trackers(problem, labels, steps=STEPS)
    return {label: judge.gaps(problem.track(t).check().x) for label, t in trackers.items()}


def of_exact_answers(judges: list[Judge]) -> str:
    """The mean gap of the best fixed rule on the exact minimizers, with its order."""
    if judges[0].exact is None:
        return ""
    gap, order = min(
        (np.mean([j.gaps_a_round_later(j.exact, weights[:order]) for j in judges]), order)
        for order, weights in EXTRAPOLATION.items()
    )
    return f"{gap:.1e} ({order})"


def row(
    name: str,
    judges: list[Judge],
    ours: dict[str, np.ndarray],
    theirs: dict[str, tuple[str, np.ndarray]],
) -> list[str]:
    """`ours` and `theirs` have each method's gaps by seed and round, a peer's with its setting."""
    papers = dict(ours)
    adaptive, guarded = papers.pop("Adaptive"), papers.pop("Safeguarded")
    paper = min(papers, key=lambda label: papers[label].mean())
    peer = min(theirs, key=lambda label: theirs[label][1].mean())
    how, gaps = theirs[peer]
    # The optima's own error would hide a smaller gap.
    least = 10 * np.mean([judge.error for judge in judges])
    mean, is_hidden = max(adaptive.mean(), least), bool(adaptive.mean() < least)

    def shown(gap: float) -> str:
        return f"under {least:.1e}" if gap < least else f"{gap:.1e}"

    cells = [
        name,
        shown(adaptive.mean()),
        " to ".join(shown(end(adaptive.mean(axis=1))) for end in (min, max)) * (len(judges) > 1),
        f"{gaps.mean():.1e} {peer}",
        "over " * is_hidden + f"{gaps.mean() / mean:.3g}",
        how.partition(" at ")[0],
        f"{shown(np.median(adaptive))} / {np.median(gaps):.1e}",
        f"{shown(adaptive.max())} / {gaps.max():.1e}",
        of_exact_answers(judges),
        shown(guarded.mean()),
        f"{papers[paper].mean():.1e} {paper}",
    ]
    return cells


def rows(data: Path, only: tuple[str, ...] = ()) -> Rows:
    """Every method has ten gradients a round.

    Args:
        data: The folder of real data.
        only: The problems whose names start so.
    """
    yield COLUMNS
    for name, case in (cases(data) | held_out_cases(data)).items():
        if name.startswith(only or ""):
            judges = case.judges()
            seeds, peers = list(map(our_gaps, judges)), families(judges[0].problem, case)
            ours = {label: np.array([gaps[label] for gaps in seeds]) for label in seeds[0]}
            theirs = {label: peer.tuned(judges, case.is_smooth) for label, peer in peers.items()}
            yield row(name, judges, ours, theirs)
