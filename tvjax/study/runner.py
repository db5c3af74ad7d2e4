"""`compare`: run trackers over seeds, against shared reference optima."""

import itertools
import warnings
from collections.abc import Callable, Iterable

import jax
from tqdm.auto import tqdm

from tvjax._core.files import PathLike
from tvjax._core.parameters import require_count
from tvjax.drivers.run import TrackingWarning
from tvjax.problems.problem import Problem
from tvjax.study.comparison import Comparison
from tvjax.study.means import LEAST_SAMPLE
from tvjax.study.processes import own_share, pooled
from tvjax.study.study import References, Study, Trackers
from tvjax.study.trial import Trial
from tvjax.study.workers import default_workers, in_parallel

MOST_SEEDS = 100_000
"""A result holds every seed in memory, and a larger count is more likely a slip than a plan."""
REFERENCES = 2000
"""The default count of rounds to solve for a seed's mean. It covers most problems whole, and
bounds the cost of a long one, where solving a round takes many times the gradients of tracking."""


def compare(
    trackers: Callable[[Problem], Trackers] | Trackers,
    problem: Callable[[int], Problem] | Problem,
    seeds: int | Iterable[int] = 30,
    every: int = 10,
    *,
    references: References = REFERENCES,
    folder: PathLike | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> Comparison:
    """Run each tracker on each seed's problem, and measure how far it stays from the optimum.

    The gap of round k is `F_k(x_k) - min F_k`, where `x_k` is the decision that the tracker made
    before it saw that round. The minimum, or reference, comes from the problem's `minimum` if it
    has one, and otherwise from solving the round once for all trackers. Runs are in float64, and
    otherwise use the caller's JAX settings.

    Args:
        trackers: `trackers(problem)` returns trackers by label. A dict serves for every seed.
        problem: `problem(seed)` returns a `Problem`. It is called in the caller's precision, so it
            gives the same instance as it does outside. A single `Problem` is run once.
        seeds: How many seeds, counted from 0, or which ones. The limit is 100,000 of them.
        every: The result records the gaps of rounds 0, `every`, 2 `every`, ... and the last. The
            mean gap does not depend on it.
        references: The most rounds that a seed solves for its mean gap, besides the recorded ones.
            If that is not all of them, the mean is estimated from a random sample of this size.
            With `"recorded"` the mean is over the recorded rounds alone.
        folder: Where to keep finished seeds, so that the same call goes on after an interruption.
        workers: The runs at once in this process, by default one a core. Memory grows with this.
        progress: Whether to show a progress bar.

    Returns:
        The gaps, counts of gradients and times of every tracker and seed.

    Raises:
        ValueError: An option is out of range, or `folder` holds another study.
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
    require_count(every, "every")
    if references != "recorded":
        require_count(references, 'references, unless it is "recorded",', LEAST_SAMPLE)
    workers = default_workers() if workers is None else workers
    require_count(workers, "workers")
    wanted = _seed_list(seeds)[: 1 if isinstance(problem, Problem) else None]
    study = Study(trackers, problem, every, references, folder, workers)

    # Processes meet here as well as at the end, so that a refused folder stops them all at once.
    stored = pooled(lambda: study.resume(wanted))
    by_seed = {trial.seed: trial for trial in stored}
    mine = own_share([seed for seed in wanted if seed not in by_seed])

    # The delay holds the bar back until there is progress, so that an error stands alone.
    quiet = not progress or jax.process_index() > 0
    total = len(stored) + len(mine)
    with tqdm(total=total, initial=len(stored), unit="seed", disable=quiet, delay=1e-3) as bar:

        def run(seed: int) -> Trial:
            trial = study.run(seed)
            bar.update()
            return trial

        by_seed |= {trial.seed: trial for trial in pooled(lambda: in_parallel(run, mine, workers))}

    if by_seed.keys() != set(wanted):
        raise ValueError("the processes of this job asked for different seeds; give all the same")
    result = Comparison([by_seed[seed] for seed in wanted])
    if failed := [label for label, counts in result.failures.items() if counts.any()]:
        message = f"some rounds failed for {', '.join(failed)}; problem.track(tracker) says why"
        warnings.warn(message, TrackingWarning, stacklevel=2)
    return result


def _seed_list(seeds: int | Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        require_count(seeds, "seeds")
        seeds = range(seeds)
    chosen = list(itertools.islice(seeds, MOST_SEEDS + 1))
    if len(chosen) > MOST_SEEDS:
        raise ValueError(f"a study may have at most {MOST_SEEDS} seeds")
    for seed in chosen:
        require_count(seed, "each of seeds", 0)
    if not chosen or len(set(chosen)) < len(chosen):
        raise ValueError("seeds must hold one or more seeds, each once")
    return [int(seed) for seed in chosen]
