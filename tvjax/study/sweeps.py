"""`sweep`: one comparison for each value of a setting."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from tvjax._core.files import PathLike
from tvjax.problems.problem import Problem
from tvjax.study.comparison import Comparison
from tvjax.study.experiment import Experiment, seed_list
from tvjax.study.processes import together
from tvjax.study.runner import planned
from tvjax.study.settings import keywords, with_fields
from tvjax.study.study import Caller, Trackers, TrackersOption, make_trackers
from tvjax.study.sweep_result import Sweep, folder_of, require_same_labels, stored_values
from tvjax.study.workers import in_parallel


def sweep(
    trackers: TrackersOption,
    problem: Callable[..., Problem] | Problem,
    setting: str,
    values: Iterable[float],
    seeds: int | Iterable[int] = 30,
    *,
    folder: PathLike | None = None,
    **options: Any,
) -> Sweep:
    """Compare trackers at each value of one setting of the problem or of the trackers.

    The setting is passed by name to whichever of `problem` and `trackers` takes it, or to both. If
    neither does, it is set in each tracker that has a parameter of that name.

    Args:
        trackers: As in `compare`, such as `trackers(problem, steps)`.
        problem: As in `compare`, such as `problem(seed, period)`.
        setting: The setting's name.
        values: Its values, which are numbers.
        seeds: As in `compare`. Every value has the same seeds.
        folder: Where to keep finished seeds, so that the same call goes on after an interruption.
        **options: The other options of `compare`. With `tune`, each value is tuned by itself.

    Returns:
        The comparisons, with their slopes, table and figure.

    Raises:
        ValueError: Nothing takes the setting, its values are not distinct finite numbers, or
            `folder` holds another sweep over it. Nothing has been written then.

    Example:
        >>> from tvjax.study import sweep
        >>> def problem(seed, speed):
        ...     loss, targets = lambda x, y: (x - y) ** 2, speed * np.arange(20)
        ...     return tv.problems.Problem(loss, 0.0, targets, minimum=lambda y: 0.0)
        >>> trackers = {"PG": tv.TVPG(tv.Reals(), 4.0, steps=2)}
        >>> result = sweep(trackers, problem, "speed", [0.1, 1.0], seeds=1, progress=False)
        >>> print(f"{result.slope('PG').mean:.2f}")
        2.00
    """
    if not isinstance(setting, str) or not setting.isidentifier():
        raise ValueError(
            f'setting must be the name of an argument, such as "steps", not {setting!r}'
        )
    caller, values, seeds = Caller(folder), _numbers(values), seed_list(seeds)
    root = caller.claim.root

    @functools.cache
    def experiment(place: Path | None, value: float) -> Experiment:
        pair = _with_setting(trackers, problem, setting, value)
        return planned(caller, *pair, seeds, folder=place, **options)

    asked = {value: experiment(root and folder_of(root, setting, value), value) for value in values}

    def whole() -> list[Experiment]:
        """`Sweep.load` joins all the values that are stored, so those not asked for count too."""
        stored = stored_values(root, setting) if root else {}
        return [*dict.fromkeys([*asked.values(), *itertools.starmap(experiment, stored.items())])]

    def check_labels() -> None:
        require_same_labels(setting, in_parallel(lambda one: one.study.labels(), whole(), 1))

    caller.claim.check(lambda: [folder for one in whole() for folder in one.folders()])
    if root is not None:  # A folder with other labels at one value would never load again.
        together(check_labels)
    results: dict[float, Comparison] = {}
    for value, one in asked.items():
        results[value] = one.run()
        result = Sweep(setting, results)  # At once, since it checks the labels.
    return result


def _numbers(values: Iterable[float]) -> list[float]:
    plain = [np.asarray(value).tolist() for value in values]
    finite = all(type(value) in (int, float) and math.isfinite(value) for value in plain)
    if not plain or not finite or len(set(plain)) < len(plain):
        raise ValueError(f"values must be one or more finite numbers, each once, not {plain}")
    return plain


def _with_setting(trackers: Any, problem: Any, name: str, value: float) -> tuple[Any, Any]:
    makers = trackers, problem
    for keyword in (name, "**"):
        if any(takes := [keyword in keywords(maker) for maker in makers]):
            first, second = (
                functools.partial(maker, **{name: value}) if taken else maker
                for maker, taken in zip(makers, takes, strict=True)
            )
            return first, second

    def rebuilt(problem: Problem, **tuned: Any) -> Trackers:
        made = dict(make_trackers(trackers, problem, **tuned))
        if not (labels := [label for label in made if hasattr(made[label], name)]):
            raise ValueError(f"neither problem, trackers nor any tracker has a setting {name!r}")
        return made | {label: with_fields(label, made[label], {name: value}) for label in labels}

    # Tuning reads which settings the user's function takes from its signature.
    return functools.wraps(trackers if callable(trackers) else lambda _: None)(rebuilt), problem
