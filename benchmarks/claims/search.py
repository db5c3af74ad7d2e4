"""Build sequences, play them, and judge each round."""

import functools
import zlib
from typing import NamedTuple

import jax
import numpy as np

import tvjax as tv
from benchmarks.claims import entropy, glm, quadratic
from benchmarks.claims.judge import Verdict, judge
from benchmarks.claims.scenario import ROUNDS
from benchmarks.claims.sequence import Kind

FAMILIES = {
    **dict.fromkeys(quadratic.PROGRAMS, quadratic.sequence),
    **dict.fromkeys(entropy.PROGRAMS, entropy.sequence),
    **dict.fromkeys(["logistic", "poisson"], glm.sequence),
}
PRECISIONS = "float32", "float64"
TOLERANCES = {
    "newton": {"float32": 1e-5, "float64": 1e-8},
    "sparse": {"float32": 1e-5, "float64": 1e-8},
    "adaptive": {"float32": 1e-4, "float64": 1e-6},
    "ten-steps": {"float32": 1e-5, "float64": 1e-8},
}
TRACKERS = tuple(TOLERANCES)


class Record(NamedTuple):
    """One round of one tracker. `after_bad` says that it follows one that is not sound."""

    tracker: str
    precision: str
    family: str
    seed: int
    round: int
    hardships: tuple[str, ...]
    kind: Kind
    after_bad: bool
    status: tv.Status
    residual: float
    steps: int
    verdict: Verdict


def build(family, seed, dtype):
    """The `Sequence` that a listing names by its family, seed and precision."""
    rng = np.random.default_rng([zlib.crc32(family.encode()), seed])
    return FAMILIES[family](family, rng, np.dtype(dtype))


def make_tracker(name, dtype):
    """The tracker without its g, which comes with each round."""
    if name == "adaptive":
        return tv.Adaptive(steps=1000, tolerance=TOLERANCES[name][np.dtype(dtype).name])
    if name == "ten-steps":
        return tv.Adaptive()
    return tv.Newton(algebra="sparse" if name == "sparse" else "auto")


@functools.partial(jax.jit, static_argnums=(0, 1))
def _track(name, program, start, data):
    tracker = make_tracker(name, start.dtype)
    return tv.track(
        tracker, program.loss, start, data, g=program.g, constraints=program.constraints
    )


def play(sequence, tracker):
    """The named tracker's run, in NumPy arrays, and the verdict on each round."""
    precision = sequence.start.dtype.name
    with jax.enable_x64(precision == "float64"):
        run = jax.device_get(_track(tracker, sequence.program, sequence.start, sequence.data))
    claims = run.info.converged
    if tracker != "ten-steps":  # Without a tolerance, OK need not mean that a round is solved.
        claims = claims | (run.status == tv.Status.OK)
    rounds = zip(sequence.truths, run.solution, run.status.tolist(), claims, strict=True)
    return run, [judge(*each, TOLERANCES[tracker][precision]) for each in rounds]


def replay(family, seed, dtype, tracker="newton"):
    """One sequence, its run and its verdicts."""
    sequence = build(family, seed, dtype)
    return sequence, *play(sequence, tracker)


def search(rounds, seed, precision, families=tuple(FAMILIES), trackers=TRACKERS):
    """The records of at least `rounds` rounds for each tracker, spread evenly over the families.

    The sequences' own seeds count up from a million times `seed`, so no two searches share any.
    """
    count = -(-rounds // (ROUNDS * len(families)))
    for family in families:
        for own_seed in range(seed * 10**6, seed * 10**6 + count):
            sequence = build(family, own_seed, precision)
            for tracker in trackers:
                yield from _records(sequence, tracker, precision, family, own_seed)


def _records(sequence, tracker, *names):
    run, verdicts = play(sequence, tracker)
    kinds = [truth.kind for truth in sequence.truths]
    for k, verdict in enumerate(verdicts):
        yield Record(
            tracker,
            *names,
            round=k,
            hardships=sequence.hardships,
            kind=kinds[k],
            after_bad=k > 0 and kinds[k - 1] not in (Kind.SOUND, Kind.DOUBTFUL),
            status=tv.Status(int(run.status[k])),
            residual=float(run.info.residual[k]),
            steps=int(run.info.steps[k]),
            verdict=verdict,
        )
