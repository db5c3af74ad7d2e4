"""One study's work on a seed: build it, run its trackers, solve its references and store it."""

import threading
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

import jax
import numpy as np

from tvjax._core.files import PathLike
from tvjax._core.points import as_point, map_floats
from tvjax.convex.boxes import Reals
from tvjax.problems.problem import Problem
from tvjax.study.folder import Folder
from tvjax.study.identity import describe
from tvjax.study.means import Sample
from tvjax.study.measure import Bench, Job, Measurement
from tvjax.study.processes import own_share
from tvjax.study.reference import reference
from tvjax.study.trial import Trial, recorded_positions
from tvjax.study.workers import in_parallel
from tvjax.trackers.base import Tracker

Trackers: TypeAlias = Mapping[str, Tracker[Any]]
References: TypeAlias = int | Literal["recorded"]


class Study:
    """Builds, runs and stores seeds, from several threads at once. See `compare` for the fields."""

    def __init__(
        self,
        trackers: Callable[[Problem], Trackers] | Trackers,
        problem: Callable[[int], Problem] | Problem,
        every: int,
        references: References,
        folder: PathLike | None,
        workers: int,
    ) -> None:
        self.trackers, self.problem, self.workers = trackers, problem, workers
        self.every, self.references = every, references
        self.folder = None if folder is None else Folder(folder, self._settings_of)
        self._callers_x64 = jax.enable_x64.value
        self._bench = Bench()
        self._building = threading.Lock()
        self._cores = threading.Semaphore(workers)

    def resume(self, seeds: list[int]) -> list[Trial]:
        """This process's share of those `seeds` that the folder holds, each checked."""
        if (folder := self.folder) is None:
            return []
        stored = set(folder.open())
        found = [seed for seed in own_share(seeds) if seed in stored]
        trials = in_parallel(folder.load, found, self.workers)
        in_parallel(Folder.check, [folder], 1)
        return trials

    def run(self, seed: int) -> Trial:
        """Make one seed's results, and store them if there is a folder."""
        with self._cores:
            problem, jobs, settings = self._build(seed)

        def measure(job: Job) -> Measurement:
            with self._cores:
                return self._bench.measure(job)

        # A seed's own runs go side by side too, so that one seed can fill the cores.
        runs = in_parallel(measure, jobs.values(), self.workers)
        losses, moves, steps, seconds, failures = map(np.array, zip(*runs, strict=True))
        recorded = recorded_positions(problem, self.every)
        with self._cores:
            sample, drawn, minimum, error = self._solve(problem, recorded, losses, moves, seed)
        trial = Trial(
            seed=seed,
            labels=list(jobs),
            settings=settings,
            rounds=np.asarray(problem.rounds)[recorded],
            minimum=minimum[recorded],
            error=error[recorded],
            losses=losses[:, recorded],
            steps=steps,
            seconds=seconds,
            failures=failures,
            recorded_only=self.references == "recorded",
            sample_drawn=sample.drawn,
            sample_strata=sample.strata,
            sample_sizes=sample.sizes,
            sample_gaps=losses[:, drawn] - minimum[drawn],
            sample_error=error[drawn],
        )
        if self.folder is not None:
            self.folder.save(trial)
        return trial

    def _solve(
        self,
        problem: Problem,
        recorded: np.ndarray,
        losses: np.ndarray,
        moves: np.ndarray,
        seed: int,
    ) -> tuple[Sample, np.ndarray, np.ndarray, np.ndarray]:
        """The mean's sample and its rounds, and each round's minimum and error where needed."""
        count = len(problem.rounds)
        if self.references == "recorded":
            sample, drawn, solved = Sample.complete(len(recorded)), recorded, recorded
        elif problem.minimum is not None or count <= len(recorded) + self.references:
            sample = Sample.complete(count)
            drawn = solved = sample.drawn
        else:
            # After a round with a large gap a tracker moves far, and its loss falls.
            with np.errstate(invalid="ignore"):
                falls = np.maximum(-np.diff(losses, append=losses[:, -1:]), 0)
            sample = Sample.draw(np.concatenate([moves, falls]), self.references, seed)
            drawn, solved = sample.drawn, np.union1d(recorded, sample.drawn)
            # Every seed solves as many rounds, so that they all share one compilation.
            spare = len(recorded) + self.references - len(solved)
            solved = np.union1d(solved, np.setdiff1d(np.arange(count), solved)[:spare])
        minimum, error = np.full((2, count), np.nan)
        minimum[solved], error[solved] = reference(problem, np.asarray(problem.rounds)[solved])
        return sample, drawn, minimum, error

    def _settings_of(self, seed: int) -> dict[str, str]:
        return self._build(seed)[2]

    def _build(self, seed: int) -> tuple[Problem, dict[str, Job], dict[str, str]]:
        """A seed's traced problem, its runs by label, and its settings if there is a folder."""
        # A user's function may draw from a global generator, or set a global that the loss reads.
        with self._building:
            problem = _in_float64(self._instance(seed))
            traced = problem.traced()
        trackers = self.trackers(problem) if callable(self.trackers) else self.trackers
        _require_trackers(trackers, problem)
        traced = jax.device_put(traced)
        jobs = {label: self._bench.prepare(traced, tracker) for label, tracker in trackers.items()}
        if self.folder is None:
            return traced, jobs, {}
        options = {"every": int(self.every), "references": str(self.references)}
        return traced, jobs, describe(traced, trackers, jobs, **options)

    def _instance(self, seed: int) -> Problem:
        if isinstance(self.problem, Problem):
            return self.problem
        # jax.random draws other numbers in float64, so this call keeps the caller's precision.
        with jax.enable_x64(self._callers_x64):
            problem = self.problem(seed)
        if not isinstance(problem, Problem):
            raise TypeError(f"problem(seed) must return a Problem, not {type(problem).__name__}")
        return problem


def _in_float64(problem: Problem) -> Problem:
    data, x0 = map_floats(lambda x: x.astype(float), (problem.data, as_point(problem.x0)))
    return problem.replace(data=jax.device_put(data), x0=x0)


def _require_trackers(trackers: object, problem: Problem) -> None:
    if not (
        isinstance(trackers, Mapping)
        and trackers
        and all(isinstance(k, str) and isinstance(v, Tracker) for k, v in trackers.items())
    ):
        raise TypeError('trackers must give a dict such as {"Adaptive": tv.Adaptive(g)}')
    for label, tracker in trackers.items():
        if isinstance(tracker.g, Reals) and not isinstance(problem.g, Reals):
            raise ValueError(f"{label} has no set or penalty, but the problem has; pass problem.g")
