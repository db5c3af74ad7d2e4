"""`compare`: run trackers over seeds, against shared reference optima."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from tvjax._core.files import PathLike
from tvjax.problems.problem import Problem
from tvjax.study.comparison import Comparison
from tvjax.study.experiment import Experiment
from tvjax.study.metrics import MetricsOption
from tvjax.study.study import Caller, References, TrackersOption
from tvjax.study.tuning import Grids

REFERENCES = 2000
"""The default count of rounds to solve for a seed's mean. It covers most problems whole, and
bounds the cost of a long one, where solving a round takes many times the gradients of tracking."""


def compare(
    trackers: TrackersOption,
    problem: Callable[[int], Problem] | Problem,
    seeds: int | Iterable[int] = 30,
    every: int = 10,
    *,
    metrics: MetricsOption = None,
    references: References = REFERENCES,
    tune: Grids | None = None,
    tune_by: str = "gap",
    tuning_seeds: int | Iterable[int] = 5,
    folder: PathLike | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> Comparison:
    """Run each tracker on each seed's problem, and measure how far it stays from the optimum.

    The gap of round k is `F_k(x_k) - min F_k`, where `x_k` is the decision that the tracker made
    before it saw that round. The minimum, or reference, comes from the problem's `minimum` if it
    has one, and otherwise from solving the round. Trackers share their references, unless their
    decisions shape their problems. Runs are in float64, with the caller's other JAX settings.
    Each seed is folded into any typed random key that a tracker or its state holds.

    Args:
        trackers: `trackers(problem)` returns trackers by label. A dict serves for every seed.
        problem: `problem(seed)` returns a `Problem`. It is called in the caller's precision, so it
            gives the same instance as it does outside. A single `Problem` is run once.
        seeds: How many seeds, counted from 0, or which ones. The limit is 100,000 of them.
        every: The result records the gaps of rounds 0, `every`, 2 `every`, ... and the last. The
            mean gap does not depend on it.
        metrics: What to measure besides the gap. A list takes "solution_gap", "distance",
            "violation", "solution_violation", "regret", "static_regret" and "cost", and dicts of
            your own functions of an `Outcome`. Without any of those names, they are the ones that
            suit the problem. A closed loop always has its cost, and constraints their violations.
        references: The most rounds that a seed solves for its mean gap, besides the recorded ones.
            If that is not all of them, the mean is estimated from a random sample of this size.
            With `"recorded"` the mean is over the recorded rounds alone.
        tune: Grids by label, such as `{"PG": {"smoothness": [1, 2, 4]}}`. Every combination is
            run on `tuning_seeds`, and the best one is reported. A setting is passed to `trackers`
            if that takes it, and is otherwise a parameter of the tracker.
        tune_by: The metric that tuning makes least.
        tuning_seeds: How many seeds to tune on, counted from 100,000, or which ones.
        folder: Where to keep finished seeds, so that the same call goes on after an interruption.
        workers: The runs at once in this process, by default one a core. Memory grows with this.
        progress: Whether to show a progress bar.

    Returns:
        The metrics, counts of gradients and times of every tracker and seed.

    Raises:
        ValueError: An option is out of range, or `folder` holds another study, or one that cannot
            be checked. Nothing has been written then.
        TypeError: `problem` or `trackers` does not give what is described above.
        RuntimeError: Another process of a `jax.distributed` job failed.

    Example:
        >>> import numpy as np
        >>> import tvjax as tv
        >>> from tvjax.study import compare
        >>> def problem(seed):
        ...     targets = np.random.default_rng(seed).normal(0, 0.1, 40).cumsum()
        ...     return tv.problems.Problem(lambda x, y: (x - y) ** 2, 0.0, targets, tv.Box(-1, 1))
        >>> trackers = {"PG": tv.TVPG(tv.Box(-1, 1), 4.0, steps=2)}
        >>> result = compare(trackers, problem, seeds=3, progress=False)
        >>> result.rounds.tolist(), result.gaps["PG"].shape, result.steps
        ([0, 10, 20, 30, 39], (3, 5), {'PG': 2})
    """
    return checked(
        trackers,
        problem,
        seeds,
        every,
        metrics=metrics,
        references=references,
        tune=tune,
        tune_by=tune_by,
        tuning_seeds=tuning_seeds,
        folder=folder,
        workers=workers,
        progress=progress,
    ).run()


def checked(*arguments: Any, folder: PathLike | None, **options: Any) -> Experiment:
    """What `compare` would run, once its whole folder has passed. Nothing is written yet."""
    caller = Caller(folder)
    experiment = planned(caller, *arguments, folder=caller.claim.root, **options)
    caller.claim.check(experiment.folders)
    return experiment


def planned(caller: Caller, *arguments: Any, **options: Any) -> Experiment:
    """The experiment for these arguments of `compare`, with its defaults for the rest."""
    bound = inspect.signature(compare).bind(*arguments, **options)
    bound.apply_defaults()
    return Experiment(caller, **bound.arguments)
