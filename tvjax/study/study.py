"""One study's work on a seed: build it, run its trackers, solve its references and store it."""

import dataclasses
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import jax
import numpy as np

from tvjax._core.files import PathLike
from tvjax._core.points import as_point, map_floats
from tvjax.convex.boxes import Reals
from tvjax.problems._dependence import is_reactive
from tvjax.problems.problem import Problem
from tvjax.study.claim import Claim
from tvjax.study.folder import Folder
from tvjax.study.identity import describe
from tvjax.study.means import Sample
from tvjax.study.measure import Bench, Job, Measurement
from tvjax.study.metrics import TOTALS, Metrics, Plan
from tvjax.study.reference import is_known
from tvjax.study.scoring import Scorer, columns_for, in_every_round
from tvjax.study.trial import Series, Settings, Trial, recorded_positions
from tvjax.study.workers import in_parallel
from tvjax.trackers.base import Tracker

Trackers: TypeAlias = Mapping[str, Tracker[Any]]
TrackersOption: TypeAlias = Callable[..., Trackers] | Trackers
Tuned: TypeAlias = dict[str, Settings]
"""The settings that tuning chose, by label."""
References: TypeAlias = int | Literal["recorded"]


class _Seed(NamedTuple):
    """A seed's traced problem, its metrics, its runs by label, and its settings for a folder."""

    problem: Problem
    plan: Plan
    jobs: dict[str, Job]
    settings: dict[str, str]


class Caller:
    """What the studies of one call of `compare` or `sweep` share.

    Attributes:
        x64: Whether the caller has float64 enabled.
        building: Held while a problem is made and traced. A user's function may draw from a global
            generator, or set a global that the loss reads.
        claim: The guard of the folder.
    """

    def __init__(self, folder: PathLike | None) -> None:
        self.x64, self.building, self.claim = jax.enable_x64.value, threading.Lock(), Claim(folder)


@dataclasses.dataclass
class Study:
    """Builds, runs and stores seeds, from several threads at once. See `compare` for most fields.

    Attributes:
        trackers: Gives the trackers, from the settings that tuning chose and a problem.
        place: The directory of its seeds, if any.
        tuning: The options of tuning, if any, which are part of what identifies the study.
        at_an_end: Says which of the chosen settings are at an end of their grids.
    """

    trackers: Callable[[Tuned, Problem], Trackers]
    problem: Callable[[int], Problem] | Problem
    seeds: list[int]
    every: int
    metrics: Metrics
    references: References
    workers: int
    caller: Caller
    place: Path | None
    tuning: dict[str, str]
    at_an_end: Callable[[Tuned], dict[str, list[str]]] = lambda _: {}

    def __post_init__(self) -> None:
        def settings_of(stored: Trial) -> dict[str, str]:
            return self._build(stored.seed, stored.tuned).settings

        self.folder: Folder | None = None
        if self.place is not None:
            self.folder = Folder(self.place, self.seeds, settings_of, self.workers)
        self._bench = Bench()
        self._cores = threading.Semaphore(self.workers)

    def labels(self) -> list[str]:
        """The trackers' labels, without running anything."""
        return list(self.trackers({}, _in_float64(self._instance(self.seeds[0]))))

    def resume(self, tuned: Tuned) -> list[Trial]:
        """This process's share of the seeds that the folder holds."""
        trials = [] if self.folder is None else self.folder.resume()
        if any(trial.tuned != tuned for trial in trials):
            raise ValueError(
                f"{self.place} holds a study whose tuning chose other settings; "
                "choose another folder, or delete this one"
            )
        return trials

    def run(self, seed: int, tuned: Tuned) -> Trial:
        """Make one seed's results, and store them if there is a folder."""
        with self._cores:
            built = self._build(seed, tuned)

        def measure(job: Job) -> Measurement:
            with self._cores:
                return self._bench.measure(job)

        # A seed's own runs go side by side too, so that one seed can fill the cores.
        runs = in_parallel(measure, built.jobs.values(), self.workers)
        with self._cores:
            trial = self._trial(seed, tuned, built, runs)
        if self.folder is not None:
            with self.caller.claim.writing():
                self.folder.save(trial)
        return trial

    def _trial(self, seed: int, tuned: Tuned, built: _Seed, runs: list[Measurement]) -> Trial:
        problem, plan, jobs, settings = built
        columns, steps, seconds, failures = zip(*runs, strict=True)
        losses, moves = (np.array([run[name] for run in columns]) for name in ("loss", "move"))
        recorded = recorded_positions(problem, self.every)
        recorded_only = self.references == "recorded"
        sample, solved = self._sample(built, recorded, losses, moves, seed)
        whole = recorded if recorded_only else np.arange(len(problem.rounds))
        drawn = whole[sample.drawn]
        least, scores = zip(*map(Scorer(problem, plan, solved), columns), strict=True)
        minimum, error = np.stack(least, axis=1) if is_reactive(problem) else least[0]

        def series(name: str) -> Series:
            both = np.stack([score[name] for score in scores], axis=1)
            kept = drawn[:0] if name in TOTALS else whole if name in in_every_round(plan) else drawn
            return Series(*both[..., recorded], *both[..., kept])

        return Trial(
            seed=seed,
            labels=list(jobs),
            settings=settings,
            rounds=np.asarray(problem.rounds)[recorded],
            minimum=minimum[..., recorded],
            error=error[..., recorded],
            losses=losses[:, recorded],
            steps=np.array(steps),
            seconds=np.array(seconds),
            failures=np.array(failures),
            recorded_only=recorded_only,
            sample_drawn=sample.drawn,
            sample_strata=sample.strata,
            sample_sizes=sample.sizes,
            sample_gaps=losses[:, drawn] - minimum[..., drawn],
            sample_error=error[..., drawn],
            metrics={name: series(name) for name in scores[0]},
            constrained=problem.constraints is not None,
            tuned=tuned,
            at_an_end=self.at_an_end(tuned),
        )

    def _sample(
        self, built: _Seed, recorded: np.ndarray, losses: np.ndarray, moves: np.ndarray, seed: int
    ) -> tuple[Sample, np.ndarray]:
        """The mean's sample, and the positions of the rounds that get a reference."""
        count = len(built.problem.rounds)
        needs_all = not {"regret", "static_regret"}.isdisjoint(built.plan.built_in)
        if self.references == "recorded":
            return Sample.complete(len(recorded)), np.arange(count) if needs_all else recorded
        is_free = is_known(built.problem, built.plan.needs_minimizers)
        if needs_all or is_free or count <= len(recorded) + self.references:
            return Sample.complete(count), np.arange(count)
        # After a round with a large gap a tracker moves far, and its loss falls.
        with np.errstate(invalid="ignore"):
            falls = np.maximum(-np.diff(losses, append=losses[:, -1:]), 0)
        sample = Sample.draw(np.concatenate([moves, falls]), self.references, seed)
        solved = np.union1d(recorded, sample.drawn)
        # Every seed solves as many rounds, so that they all share one compilation.
        spare = len(recorded) + self.references - len(solved)
        return sample, np.union1d(solved, np.setdiff1d(np.arange(count), solved)[:spare])

    def _build(self, seed: int, tuned: Tuned) -> _Seed:
        with self.caller.building:
            problem = _in_float64(self._instance(seed))
            traced = problem.traced()
            plan = self.metrics.on(traced)
        trackers = self.trackers(tuned, problem)
        traced, columns = jax.device_put(traced), columns_for(traced, plan)
        jobs = {
            label: self._bench.prepare(traced, one, columns, seed)
            for label, one in trackers.items()
        }
        if self.folder is None:
            return _Seed(traced, plan, jobs, {})
        options = {"every": int(self.every), "references": str(self.references), **self.tuning}
        settings = describe(traced, trackers, jobs, plan, self.caller.claim.token, **options)
        return _Seed(traced, plan, jobs, settings)

    def _instance(self, seed: int) -> Problem:
        if isinstance(self.problem, Problem):
            return self.problem
        # jax.random draws other numbers in float64, so this call keeps the caller's precision.
        with jax.enable_x64(self.caller.x64):
            problem = self.problem(seed)
        if not isinstance(problem, Problem):
            raise TypeError(f"problem(seed) must return a Problem, not {type(problem).__name__}")
        return problem


def make_trackers(trackers: TrackersOption, problem: Problem, **settings: Any) -> Trackers:
    """The trackers for one problem, checked."""
    made = trackers(problem, **settings) if callable(trackers) else trackers
    if not (
        isinstance(made, Mapping)
        and made
        and all(isinstance(k, str) and isinstance(v, Tracker) for k, v in made.items())
    ):
        raise TypeError('trackers must give a dict such as {"Adaptive": tv.Adaptive(g)}')
    needs_g = problem.moving_g is None and not isinstance(problem.g, Reals)
    for label, tracker in made.items():
        if needs_g and isinstance(tracker.g, Reals):
            raise ValueError(f"{label} has no set or penalty, but the problem has; pass problem.g")
    return made


def _in_float64(problem: Problem) -> Problem:
    parts = problem.data, problem.plant, as_point(problem.x0)
    data, plant, x0 = map_floats(lambda x: x.astype(float), parts)
    return problem.replace(data=jax.device_put(data), plant=plant, x0=x0)
