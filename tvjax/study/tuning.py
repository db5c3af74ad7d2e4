"""Choose baselines' settings from grids, on seeds apart from those that are reported."""

import itertools
import numbers
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from tvjax._core.callables import users_stacklevel
from tvjax.problems.problem import Problem
from tvjax.study.comparison import Comparison
from tvjax.study.settings import keywords, with_fields
from tvjax.study.study import Trackers, TrackersOption, make_trackers
from tvjax.study.trial import Settings, in_words
from tvjax.trackers.base import Tracker

Grids: TypeAlias = Mapping[str, Mapping[str, Iterable[float | str]]]


class Tuning:
    """The candidates for some of a study's trackers. See `compare` for the arguments."""

    def __init__(self, trackers: TrackersOption, grids: Grids) -> None:
        self.trackers, self.grids = trackers, _checked(grids)
        self._keywords = keywords(trackers)
        # The function needs these for every tracker that it makes, not only for the tuned one.
        self._required = {
            name: values[0]
            for grid in self.grids.values()
            for name, values in grid.items()
            if name in self._keywords and self._keywords[name].default is self._keywords[name].empty
        }

    def candidates(self, problem: Problem) -> Trackers:
        """Each tuned tracker at each point of its grid."""
        return {
            name: self._tracker(problem, label, settings)
            for label in self.grids
            for name, settings in self._points(label).items()
        }

    def best(self, result: Comparison, metric: str) -> dict[str, Settings]:
        """Each tracker's settings with the least `metric` in a comparison of the candidates.

        A tie goes to settings inside their grids.

        Raises:
            ValueError: If the metric is defined for none of a tracker's candidates.
        """

        def rank(name: str) -> tuple[int, float]:
            # In a closed loop, one that makes its own rounds impossible is not scored on them.
            estimate = result.estimate(name, metric)
            value = estimate.mean if estimate.resolved else estimate.ceiling
            return result.left_out[name].sum(), np.inf if np.isnan(value) else float(value)

        chosen = {}
        for label in self.grids:
            points = self._points(label)
            if all(np.isnan(result.estimate(name, metric).error) for name in points):
                raise ValueError(
                    f"{label} cannot be tuned by {metric}, which is undefined on the tuning seeds"
                )
            ends = {name: self.at_an_end({label: each})[label] for name, each in points.items()}
            winner = min(points, key=lambda name: (*rank(name), len(ends[name])))
            chosen[label] = points[winner]
            if rank(winner)[1] == np.inf:
                warnings.warn(
                    f"{label} diverges on all of its grid, so its settings are arbitrary",
                    stacklevel=users_stacklevel(),
                )
            for name in ends[winner]:
                warnings.warn(
                    f"the best {name} for {label}, {chosen[label][name]}, is at an end of its "
                    "grid; a wider grid may do better",
                    stacklevel=users_stacklevel(),
                )
        return chosen

    def at_an_end(self, chosen: Mapping[str, Settings]) -> dict[str, list[str]]:
        """By label, the chosen numbers but 0 that are the least or largest of three or more."""

        def is_end(value: Any, values: list[Any]) -> bool:
            is_range = len(values) > 2 and all(isinstance(v, numbers.Real) for v in values)
            return is_range and value != 0 and value in (min(values), max(values))

        return {
            label: [name for name, v in settings.items() if is_end(v, self.grids[label][name])]
            for label, settings in chosen.items()
        }

    def tuned(self, chosen: Mapping[str, Settings], problem: Problem) -> Trackers:
        """All of the study's trackers, with those chosen settings that are on their grids."""
        # A stored seed's choice may be from another grid, and its hashes will say so.
        known = [label for label in self.grids if chosen.get(label) in self._points(label).values()]
        tuned = {label: self._tracker(problem, label, chosen[label]) for label in known}
        return {**make_trackers(self.trackers, problem, **self._required), **tuned}

    def _points(self, label: str) -> dict[str, Settings]:
        grid = self.grids[label]
        points = (dict(zip(grid, row, strict=True)) for row in itertools.product(*grid.values()))
        return {f"{label} ({in_words(settings)})": settings for settings in points}

    def _tracker(self, problem: Problem, label: str, settings: Settings) -> Tracker[Any]:
        passed = {k: v for k, v in settings.items() if self._keywords.keys() & {k, "**"}}
        made = make_trackers(self.trackers, problem, **self._required | passed)
        if label not in made:
            raise ValueError(f"tune names {label!r}, but the trackers are {', '.join(made)}")
        fields = {name: value for name, value in settings.items() if name not in passed}
        return with_fields(label, made[label], fields)


def _checked(grids: Grids) -> dict[str, dict[str, list[Any]]]:
    def values_of(values: Any) -> list[Any]:
        is_list = isinstance(values, Iterable) and not isinstance(values, str)
        plain = [np.asarray(value).tolist() for value in values] if is_list else []
        if not plain or not all(isinstance(value, (int, float, str)) for value in plain):
            raise ValueError(
                f"each setting in tune takes a list of numbers or text, not {values!r}"
            )
        return plain

    if not isinstance(grids, Mapping) or not all(isinstance(g, Mapping) for g in grids.values()):
        raise TypeError('tune takes grids by label, such as {"PG": {"smoothness": [1, 2, 4]}}')
    return {label: {k: values_of(v) for k, v in grid.items()} for label, grid in grids.items()}
