"""The trackers that the command knows by label."""

from collections.abc import Iterable
from typing import Any

from tvjax.problems.paper import LABELS as PAPER_LABELS
from tvjax.problems.paper import paper_trackers
from tvjax.problems.problem import Problem
from tvjax.trackers.adaptive import Adaptive
from tvjax.trackers.base import Tracker
from tvjax.trackers.newton import Newton
from tvjax.trackers.paper.prediction_correction import PredictionCorrection
from tvjax.trackers.paper.tvapg import TVAPG
from tvjax.trackers.safeguarded import Safeguarded

LABELS = ("Adaptive", *PAPER_LABELS, "Safeguarded", "Prediction-correction", "Newton")
_CONSTRAINED = ("Adaptive", "Newton")
_ON_A_MOVING_SET = (*_CONSTRAINED, "TV-PG", "TV-APG", "TV-APGr")


def standard_trackers(
    problem: Problem, labels: Iterable[str] | None = None, *, steps: int = 10
) -> dict[str, Tracker[Any]]:
    """Built-in trackers by label, set up for a problem, as the command `tvjax compare` uses them.

    Args:
        problem: It gives the trackers their g, and the constants that they need.
        labels: Any of "Adaptive", "TV-PG", "TV-APG", "TV-APGe", "TV-APGr", "TV-APGn", "ORPG",
            "SWORD", "SWORD++", "Safeguarded", "Prediction-correction" and "Newton". By default, all
            that accept the problem's g but the last three. With constraints, the default is
            Adaptive and Newton, and with a moving g those two, TV-PG, TV-APG and TV-APGr.
        steps: The gradients a round. "Safeguarded" gives a fifth of them to its values of f, a
            fifth to TV-APG, and the rest to Adaptive. For Newton it is the most.

    Returns:
        The trackers by label, as `compare` takes them.

    Raises:
        ValueError: A label is unknown, or the problem does not suit its tracker.

    Example:
        >>> import tvjax as tv
        >>> from tvjax.study import standard_trackers
        >>> trackers = standard_trackers(tv.problems.box_qp(0), ["Adaptive", "TV-PG"], steps=5)
        >>> [(label, tracker.steps) for label, tracker in trackers.items()]
        [('Adaptive', 5), ('TV-PG', 5)]
    """
    g = problem.g
    L: Any = problem.smoothness  # The trackers that need it refuse None.
    if labels is None:
        if problem.constraints is None and problem.moving_g is None:
            return {"Adaptive": Adaptive(g, steps=steps), **paper_trackers(problem, steps=steps)}
        labels = _ON_A_MOVING_SET if problem.constraints is None else _CONSTRAINED

    def make(label: str) -> Tracker[Any]:
        if label not in LABELS:
            raise ValueError(f"no tracker is called {label!r}; choose from {', '.join(LABELS)}")
        if label in _CONSTRAINED:
            return Adaptive(g, steps=steps) if label == "Adaptive" else Newton(g, steps=steps)
        if problem.constraints is not None:
            raise ValueError(f"{label} takes no constraints; choose Adaptive or Newton")
        if label == "Prediction-correction":
            return PredictionCorrection(g, L, steps=steps)
        if label == "Safeguarded":
            fifth = max(steps // 5, 1)
            return Safeguarded(
                Adaptive(g, steps=max(steps - 2 * fifth, 2)), TVAPG(g, L, steps=fifth)
            )
        return paper_trackers(problem, [label], steps=steps)[label]

    return {label: make(label) for label in labels}
