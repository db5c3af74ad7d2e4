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
_UNKNOWN = "cannot hash "
_MOST_NAMED = 3
"""How many changes a message lists. The first few show the cause."""


def describe(
    problem: Problem,
    trackers: Mapping[str, Tracker[Any]],
    jobs: Mapping[str, Job],
    plan: Plan,
    token: str,
    **options: Any,
) -> dict[str, str]:
    """A hash of each part of one seed, under the name by which a message calls it.

    Args:
        problem: The traced problem.
        trackers: The trackers by label.
        jobs: Their runs. These programs cover all that a tracker does, and its parameters are
            listed as well so that a message can name the one that changed.
        plan: The metrics.
        token: What tells this call of `compare` or `sweep` from all others. It stands in for the
            hash of a part that cannot be hashed, so that only this call's own seeds match.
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
    return {name: _hash(part, token) for name, part in parts.items()}


def objection(stored: Mapping[str, str] | None, current: Mapping[str, str]) -> str | None:
    """Why a stored seed cannot serve the current study, as the end of "The folder holds ..."."""
    if stored is None:
        return (
            "a study of format 1, whose settings cannot be checked; Comparison.load opens it, and "
            "a new study needs another folder"
        )
    changed = [name for name in {**current, **stored} if stored.get(name) != current.get(name)]
    # Most changes alter the runs' programs too, so those are named only where nothing else is.
    changed = [name for name in changed if not name.startswith(_RUN)] or changed
    if certain := [name for name in changed if not current.get(name, "").startswith(_UNKNOWN)]:
        return (
            f"a study made with other settings or data (changed: {', '.join(certain[:_MOST_NAMED])}"
            "); choose another folder, or delete this one"
        )
    if changed:
        return (
            f"results that may be another study's, since tvjax {current[changed[0]].split(';')[0]} "
            f"in {changed[0]}; Comparison.load opens them, and a new run needs another folder"
        )
    return None


def _leaves(name: str, tree: PyTree) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {name + jax.tree_util.keystr(path): leaf for path, leaf in leaves}


def _hash(part: Any, token: str) -> str:
    digest, code = Digest(), part.code if isinstance(part, Program) else None
    digest.add(code and code.digest)
    digest.add(jax.tree.leaves(part))
    unknown = [*(code.unknown if code else ()), *digest.unknown]
    return f"{_UNKNOWN}{unknown[0]}; {token}" if unknown else digest.hex()
