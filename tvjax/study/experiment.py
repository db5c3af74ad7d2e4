"""One comparison, from its options to its result: the tuning if any, and then the study."""

import dataclasses
import itertools
import math
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import jax
from tqdm.auto import tqdm

from tvjax._core.callables import users_stacklevel
from tvjax._core.parameters import NO_LIMIT, require_count
from tvjax.drivers.run import TrackingWarning
from tvjax.problems.problem import Problem
from tvjax.study.comparison import Comparison
from tvjax.study.folder import Folder, stored_seeds
from tvjax.study.means import LEAST_SAMPLE
from tvjax.study.metrics import Metrics, MetricsOption
from tvjax.study.processes import own_share, pooled
from tvjax.study.study import (
    Caller,
    References,
    Study,
    Trackers,
    TrackersOption,
    Tuned,
    make_trackers,
)
from tvjax.study.trial import Trial
from tvjax.study.tuning import Grids, Tuning
from tvjax.study.workers import default_workers, in_parallel

MOST_SEEDS = 100_000
"""A result holds every seed in memory, and a larger count is more likely a slip than a plan."""


class Experiment:
    """A comparison that has yet to run. Making one checks the options, which are `compare`'s.

    Pass its `folders` to the caller's `Claim.check` before `run`.
    """

    def __init__(
        self,
        caller: Caller,
        trackers: TrackersOption,
        problem: Callable[[int], Problem] | Problem,
        seeds: int | Iterable[int],
        every: int,
        metrics: MetricsOption,
        references: References,
        tune: Grids | None,
        tune_by: str,
        tuning_seeds: int | Iterable[int],
        folder: Path | None,
        workers: int | None,
        progress: bool,
    ) -> None:
        require_count(every, "every", most=NO_LIMIT)
        if references != "recorded":
            name = 'references, unless it is "recorded",'
            require_count(references, name, LEAST_SAMPLE, NO_LIMIT)
        workers = default_workers() if workers is None else workers
        require_count(workers, "workers", most=NO_LIMIT)
        wanted = seed_list(seeds)[: 1 if isinstance(problem, Problem) else None]
        chosen = Metrics.parse(metrics)

        def plain(_: Tuned, problem: Problem) -> Trackers:
            return make_trackers(trackers, problem)

        study = Study(
            plain, problem, wanted, every, chosen, references, workers, caller, folder, {}
        )
        self.study, self._progress, self._tune_by = study, progress, tune_by
        self._tuning_place = folder and folder / "tuning"
        self._search: Study | None = None
        if not tune:
            return
        apart = seed_list(tuning_seeds, "tuning_seeds", MOST_SEEDS)
        if isinstance(problem, Problem) or set(apart) & set(wanted):
            raise ValueError(
                "tuning needs instances apart from those reported; give problem as a function of "
                "the seed, and tuning_seeds that are not among seeds"
            )
        self._tuning = Tuning(trackers, tune)
        self._search = dataclasses.replace(
            study,
            trackers=lambda _, problem: self._tuning.candidates(problem),
            seeds=apart,
            metrics=chosen.only(tune_by),
            place=self._tuning_place,
        )
        # With these hashed, a folder can be checked before the tuning has run.
        options = {"tune": self._tuning.grids, "tune_by": tune_by, "tuning_seeds": apart}
        texts = {name: repr(value) for name, value in options.items()}
        self.study = dataclasses.replace(
            study, trackers=self._tuning.tuned, tuning=texts, at_an_end=self._tuning.at_an_end
        )

    def folders(self) -> list[Folder]:
        """Those of the study and of its tuning."""
        if self._search is None and self._tuning_place and stored_seeds(self._tuning_place):
            raise ValueError(
                f"{self.study.place} holds a study made with other settings or data (changed: "
                "tune); choose another folder, or delete this one"
            )
        return [one.folder for one in (self.study, self._search) if one and one.folder]

    def run(self) -> Comparison:
        """Run the seeds that are not stored yet."""
        tuned: Tuned = {}
        if self._search is not None:
            tuned = self._tuning.best(self._run(self._search, {}, "tuning"), self._tune_by)
        result = self._run(self.study, tuned)
        if failed := [label for label, counts in result.failures.items() if counts.any()]:
            message = f"some rounds failed for {', '.join(failed)}; problem.track(tracker) says why"
            warnings.warn(message, TrackingWarning, stacklevel=users_stacklevel())
        return result

    def _run(self, study: Study, tuned: Tuned, purpose: str | None = None) -> Comparison:
        stored = pooled(lambda: study.resume(tuned))
        by_seed = {trial.seed: trial for trial in stored}
        mine = own_share([seed for seed in study.seeds if seed not in by_seed])

        # The delay holds the bar back until there is progress, so that an error stands alone.
        quiet = not self._progress or jax.process_index() > 0
        total = len(stored) + len(mine)
        with tqdm(
            desc=purpose, total=total, initial=len(stored), unit="seed", disable=quiet, delay=1e-3
        ) as bar:

            def run(seed: int) -> Trial:
                trial = study.run(seed, tuned)
                bar.update()
                return trial

            finished = pooled(lambda: in_parallel(run, mine, study.workers))

        by_seed |= {trial.seed: trial for trial in finished}
        if by_seed.keys() != set(study.seeds):
            raise ValueError(
                "the processes of this job asked for different seeds; give all the same"
            )
        return Comparison([by_seed[seed] for seed in study.seeds])


def seed_list(seeds: int | Iterable[int], name: str = "seeds", first: int = 0) -> list[int]:
    """The seeds that an option called `name` asks for. A count starts from `first`."""
    if not isinstance(seeds, Iterable):
        require_count(seeds, name, most=math.inf)
        seeds = range(first, first + seeds)
    chosen = list(itertools.islice(seeds, MOST_SEEDS + 1))
    if len(chosen) > MOST_SEEDS:
        raise ValueError(f"a study may have at most {MOST_SEEDS} seeds")
    for seed in chosen:
        require_count(seed, f"each of {name}", 0, most=math.inf)
    if not chosen or len(set(chosen)) < len(chosen):
        raise ValueError(f"{name} must hold one or more seeds, each once")
    return [int(seed) for seed in chosen]
