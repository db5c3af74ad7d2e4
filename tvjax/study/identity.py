"""What makes a study the same study: hashes of its data and of its traced programs."""

from collections.abc import Mapping
from typing import Any

import jax

from tvjax._core.tracing.digest import Digest
from tvjax._core.tracing.programs import Program
from tvjax._core.types import PyTree
from tvjax.problems.problem import Problem
from tvjax.study.measure import Job
from tvjax.study.metrics import Plan
from tvjax.trackers.base import Tracker

_PARTS = (
    *("prepare", "moving_g", "constraints", "minimum", "minimizer"),
    *("plant", "dynamics", "stage_cost", "shift", "shift_dual"),
)
_RUN = "the code or optimizer of "
_MOST_NAMED = 3
"""How many changes a message lists. The first few show the cause."""


def describe(
    problem: Problem,
    trackers: Mapping[str, Tracker[Any]],
    jobs: Mapping[str, Job],
    plan: Plan,
    **options: Any,
) -> dict[str, str]:
    """A hash of each part of one seed, under the name by which a message calls it.

    Args:
        problem: The traced problem.
        trackers: The trackers by label.
        jobs: Their runs. These programs cover all that a tracker does, and its parameters are
            listed as well so that a message can name the one that changed.
        plan: The metrics.
        options: The study's options that shape its results.
    """
    parts = {
        **options,
        "trackers": list(trackers),
        "data": problem.data,
        "rounds": problem.rounds,
        "x0": problem.x0,
        "the loss or the data that it closes over": problem.loss,
        **{name: getattr(problem, name) for name in _PARTS},
        "metrics": [*plan.built_in, *plan.own],
        **{f"the metric {name}": metric for name, metric in plan.own.items()},
        **_leaves("g", problem.g),
    }
    for label, tracker in trackers.items():
        parts |= {f"{label}.steps": tracker.steps, **_leaves(label, tracker)}
    parts |= {_RUN + label: job.program for label, job in jobs.items()}
    return {name: _hash(part) for name, part in parts.items()}


def changes(stored: Mapping[str, str], current: Mapping[str, str]) -> list[str]:
    """The names of the first parts that differ, or nothing for the same study."""
    changed = [name for name in {**current, **stored} if stored.get(name) != current.get(name)]
    # Most changes alter the runs' programs too, so those are named only where nothing else is.
    return ([name for name in changed if not name.startswith(_RUN)] or changed)[:_MOST_NAMED]


def _leaves(name: str, tree: PyTree) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {name + jax.tree_util.keystr(path): leaf for path, leaf in leaves}


def _hash(part: Any) -> str:
    digest = Digest()
    digest.add(part.code.digest if isinstance(part, Program) else None)
    digest.add(jax.tree.leaves(part))
    return digest.hex()
