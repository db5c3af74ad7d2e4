"""The results of one seed of a study, and their stored form."""

import dataclasses
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np

from tvjax._core.files import read_archive, write_archive
from tvjax.problems.problem import Problem
from tvjax.study.means import Mean, Sample

FORMAT_VERSION = 3
Settings: TypeAlias = dict[str, Any]


class Series(NamedTuple):
    """One metric of one seed. Each array has a row for each label.

    Attributes:
        values: The metric in the recorded rounds.
        error: How far the references may have moved it. It is NaN in a round that is left out.
        sample_values: The metric in the rounds drawn for the mean, or else in all of the mean's
            rounds. A running sum has no mean, and none.
        sample_error: Its error in those.
    """

    values: np.ndarray
    error: np.ndarray
    sample_values: np.ndarray
    sample_error: np.ndarray


@dataclasses.dataclass(frozen=True)
class Trial:
    """The results of one seed. An array with two axes has a row for each label.

    The three arrays of references have one axis where all trackers share them.

    Attributes:
        seed: The seed.
        labels: The trackers' labels.
        settings: What identifies the study; see `identity.describe`. It is empty if the study has
            no folder, and `None` in format 1, which cannot be checked.
        rounds: The problem's k in the recorded rounds.
        minimum: The reference minimum in each of them.
        error: How far `minimum` may be from the true minimum.
        losses: `F_k(x_k)` in each of them.
        steps: Each tracker's mean count of gradients a round.
        seconds: Each tracker's time a round.
        failures: Each tracker's count of rounds whose status was not `OK`.
        recorded_only: Whether the mean is over the recorded rounds, and not over all.
        sample_drawn: Those of the mean's rounds that have a reference; see `Sample`.
        sample_strata: The stratum of each.
        sample_sizes: How many rounds each stratum holds.
        sample_gaps: The gaps in the rounds drawn.
        sample_error: The error of their references.
        metrics: The metrics besides the gap, by name.
        constrained: Whether the problem has constraints, so that a gap may be negative.
        tuned: The settings that were chosen for each tuned tracker.
        at_an_end: The names of those that are at an end of their grids. Format 2 has none.
    """

    seed: int
    labels: list[str]
    settings: dict[str, str] | None
    rounds: np.ndarray
    minimum: np.ndarray
    error: np.ndarray
    losses: np.ndarray
    steps: np.ndarray
    seconds: np.ndarray
    failures: np.ndarray
    recorded_only: bool
    sample_drawn: np.ndarray
    sample_strata: np.ndarray
    sample_sizes: np.ndarray
    sample_gaps: np.ndarray
    sample_error: np.ndarray
    metrics: dict[str, Series] = dataclasses.field(default_factory=dict)
    constrained: bool = False
    tuned: dict[str, Settings] = dataclasses.field(default_factory=dict)
    at_an_end: dict[str, list[str]] = dataclasses.field(default_factory=dict)

    @property
    def sample(self) -> Sample:
        """The rounds from which the mean is taken."""
        return Sample(self.sample_drawn, self.sample_strata, self.sample_sizes)

    def series(self, metric: str) -> Series:
        """Any metric of this seed."""
        if metric != "gap":
            return self.metrics[metric]
        recorded = np.broadcast_arrays(self.losses - self.minimum, self.error)
        return Series(*recorded, *np.broadcast_arrays(self.sample_gaps, self.sample_error))

    def mean(self, values: np.ndarray, errors: np.ndarray, warmup: float) -> Mean:
        """The mean of one row of a series' sample, without the first `warmup` share of rounds."""
        is_sampled = len(values) < self.sample.rounds
        sample = self.sample if is_sampled else Sample.complete(len(values))
        return sample.mean(values, errors, warmup)

    def write(self, file: IO[bytes]) -> None:
        """Write the newest format."""
        arrays = {
            name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        header = {name: value for name, value in vars(self).items() if name not in arrays}
        header["metrics"] = list(self.metrics)
        for i, series in enumerate(self.metrics.values()):
            arrays |= {f"metric_{i}_{part}": array for part, array in series._asdict().items()}
        write_archive(file, "study seed", FORMAT_VERSION, header, arrays)

    @classmethod
    def read(cls, file: IO[bytes]) -> "Trial":
        """Read any format."""
        header, arrays, version = read_archive(file, "study seed", FORMAT_VERSION)
        metrics = {
            name: Series(*(arrays.pop(f"metric_{i}_{part}") for part in Series._fields))
            for i, name in enumerate(header.get("metrics", []))
        }
        fields = header | arrays | {"metrics": metrics}
        return cls(**(_from_format_1(fields) if version == 1 else fields))


def in_words(settings: Settings) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in settings.items())


def _from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has gaps in the recorded rounds alone, and a probe of f in place of hashes."""
    sample = Sample.complete(len(fields["rounds"]))
    return {name: value for name, value in fields.items() if name != "probe"} | {
        "settings": None,
        "recorded_only": True,
        "sample_strata": sample.strata,
        "sample_sizes": sample.sizes,
        "sample_drawn": sample.drawn,
        "sample_gaps": fields["losses"] - fields["minimum"],
        "sample_error": fields["error"],
    }


def recorded_positions(problem: Problem, every: int) -> np.ndarray:
    """The rounds 0, `every`, 2 `every`, ... and the last, numbered from 0."""
    count = len(problem.rounds)
    return np.union1d(np.arange(0, count, every), [count - 1])
