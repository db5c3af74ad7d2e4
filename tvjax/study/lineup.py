"""The trackers that the command knows by label."""

from collections.abc import Iterable
from typing import Any

from tvjax.problems.paper import LABELS as PAPER_LABELS
from tvjax.problems.paper import paper_trackers
from tvjax.problems.problem import Problem
from tvjax.trackers.adaptive import Adaptive
from tvjax.trackers.base import Tracker
from tvjax.trackers.paper.prediction_correction import PredictionCorrection
from tvjax.trackers.paper.tvapg import TVAPG
from tvjax.trackers.safeguarded import Safeguarded

LABELS = ("Adaptive", *PAPER_LABELS, "Safeguarded", "Prediction-correction")


def standard_trackers(
    problem: Problem, labels: Iterable[str] | None = None, *, steps: int = 10
) -> dict[str, Tracker[Any]]:
    """The trackers named in `labels`: by default Adaptive, and the paper's that accept g.

    "Safeguarded" gives a fifth of `steps` to its values of f, a fifth to TV-APG, and the rest to
    Adaptive.
    """
    g, L = problem.g, problem.smoothness
    if labels is None:
        return {"Adaptive": Adaptive(g, steps=steps), **paper_trackers(problem, steps=steps)}

    def make(label: str) -> Tracker[Any]:
        if label == "Adaptive":
            return Adaptive(g, steps=steps)
        if label == "Prediction-correction":
            return PredictionCorrection(g, L, steps=steps)
        if label == "Safeguarded":
            fifth = max(steps // 5, 1)
            return Safeguarded(
                Adaptive(g, steps=max(steps - 2 * fifth, 2)), TVAPG(g, L, steps=fifth)
            )
        if label not in LABELS:
            raise ValueError(f"no tracker is called {label!r}; choose from {', '.join(LABELS)}")
        return paper_trackers(problem, [label], steps=steps)[label]

    return {label: make(label) for label in labels}
