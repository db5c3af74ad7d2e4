"""`compare`: run trackers over seeds, against shared reference optima."""

import threading
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import jax
import numpy as np
from tqdm.auto import tqdm

from tvjax._core.files import PathLike
from tvjax._core.parameters import require_count
from tvjax._core.points import as_point, map_floats
from tvjax.convex.boxes import Reals
from tvjax.drivers.run import TrackingWarning
from tvjax.problems.problem import Problem
from tvjax.study import folder as store
from tvjax.study.comparison import Comparison
from tvjax.study.reference import reference
from tvjax.study.trial import Trial, recorded_rounds, timed_run
from tvjax.study.workers import default_workers, from_all_processes, in_parallel, own_share
from tvjax.trackers.base import Tracker

Trackers: TypeAlias = Mapping[str, Tracker[Any]]


def compare(
    trackers: Callable[[Problem], Trackers] | Trackers,
    problem: Callable[[int], Problem] | Problem,
    seeds: int | Iterable[int] = 30,
    every: int = 10,
    *,
    folder: PathLike | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> Comparison:
    """Run each tracker on each seed's problem, in float64, and measure its gaps.

    Args:
        trackers: `trackers(problem)` returns trackers by label. A dict serves for every seed.
        problem: `problem(seed)` returns a `Problem`. One `Problem` is run once. Define its loss
            outside this function, or each seed is compiled anew.
        seeds: How many, counted from 0, or which.
        every: Gaps are taken in rounds 0, `every`, 2 `every`, ... and the last.
        folder: Where to keep finished seeds, so that the same call goes on after an interruption.
        workers: The runs at once in this process, by default one a core. Memory grows with this.
        progress: Whether to show a progress bar.
    """
    require_count(every, "every")
    workers = default_workers() if workers is None else workers
    require_count(workers, "workers")
    wanted = _seed_list(seeds)[: 1 if isinstance(problem, Problem) else None]
    mine = own_share(wanted)
    study = _Study(
        trackers, problem, every, None if folder is None else store.Folder(folder), workers
    )

    # The delay holds the bar back until there is progress, so that a refusal stands alone.
    quiet = not progress or jax.process_index() > 0
    with tqdm(total=len(mine), unit="seed", disable=quiet, delay=1e-3) as bar:
        trials = study.resume(mine)
        if trials:
            bar.update(len(trials))

        def run(seed: int) -> Trial:
            trial = study.run(seed)
            bar.update()
            return trial

        done = {trial.seed for trial in trials}
        trials += in_parallel(run, [seed for seed in mine if seed not in done], workers)

    by_seed = {trial.seed: trial for trial in from_all_processes(trials)}
    result = Comparison([by_seed[seed] for seed in wanted])
    if failed := [label for label, counts in result.failures.items() if counts.any()]:
        message = f"some rounds failed for {', '.join(failed)}; problem.track(tracker) says why"
        warnings.warn(message, TrackingWarning, stacklevel=2)
    return result


class _Study:
    """Builds, runs and stores seeds, from several threads at once."""

    def __init__(
        self, trackers: Any, problem: Any, every: int, folder: store.Folder | None, workers: int
    ) -> None:
        self.trackers, self.problem, self.every = trackers, problem, every
        self.folder, self.workers = folder, workers
        self.building = threading.Lock()
        self.cores = threading.Semaphore(workers)

    def resume(self, seeds: list[int]) -> list[Trial]:
        """The stored ones of `seeds`. Any other stored seed serves to test the folder."""
        if (folder := self.folder) is None:
            return []
        folder.path.mkdir(parents=True, exist_ok=True)
        stored = folder.seeds()
        found = [seed for seed in stored if seed in seeds]

        def load(seed: int) -> Trial:
            return folder.load_matching(seed, *self.identify(*self.build(seed)))

        return in_parallel(load, found or stored[:1], self.workers)[: len(found)]

    def run(self, seed: int) -> Trial:
        with self.cores:
            problem, trackers = self.build(seed)
            identity = self.identify(problem, trackers)
        rounds = recorded_rounds(problem, self.every)

        def job(tracker: Tracker[Any] | None) -> Any:
            with self.cores:
                if tracker is None:
                    return reference(problem, rounds)
                return timed_run(problem, tracker, self.every)

        # A seed's own jobs run side by side too, so that one seed can fill the cores.
        (minimum, error), *runs = in_parallel(job, [None, *trackers.values()], self.workers)
        losses, seconds, failures = map(np.array, zip(*runs, strict=True))
        steps = np.array([tracker.steps for tracker in trackers.values()])
        trial = Trial(
            seed,
            list(trackers),
            *identity,
            rounds,
            minimum,
            error,
            losses,
            steps,
            seconds,
            failures,
        )
        if self.folder is not None:
            self.folder.save(trial)
        return trial

    def build(self, seed: int) -> tuple[Problem, dict[str, Tracker[Any]]]:
        with self.building:  # A user's function may draw from a global generator.
            problem = self.problem if isinstance(self.problem, Problem) else self.problem(seed)
        if not isinstance(problem, Problem):
            raise TypeError(f"problem(seed) must return a Problem, not {type(problem).__name__}")
        data, x0 = map_floats(lambda x: x.astype(float), (problem.data, as_point(problem.x0)))
        problem = problem.replace(data=jax.device_put(data), x0=x0)
        trackers = self.trackers(problem) if callable(self.trackers) else self.trackers
        if not (
            isinstance(trackers, Mapping)
            and trackers
            and all(isinstance(k, str) and isinstance(v, Tracker) for k, v in trackers.items())
        ):
            raise TypeError('trackers must give a dict such as {"Adaptive": tv.Adaptive(g)}')
        for label, tracker in trackers.items():
            if isinstance(tracker.g, Reals) and not isinstance(problem.g, Reals):
                raise ValueError(
                    f"{label} has no set or penalty, but the problem has; pass problem.g"
                )
        return problem, dict(trackers)

    def identify(self, problem: Problem, trackers: dict[str, Any]) -> tuple[Any, np.ndarray]:
        if self.folder is None:
            return {}, np.empty(0)
        return store.describe(problem, trackers, self.every), np.asarray(store.probe(problem))


def _seed_list(seeds: int | Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        require_count(seeds, "seeds")
        return list(range(seeds))
    chosen = list(seeds)
    for seed in chosen:
        require_count(seed, "each of seeds", 0)
    if not chosen or len(set(chosen)) < len(chosen):
        raise ValueError("seeds must hold one or more seeds, each once")
    return [int(seed) for seed in chosen]
