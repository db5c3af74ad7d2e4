"""A seeded part of `benchmarks.claims`, and checks of its judge."""

import itertools

import numpy as np
import pytest

from benchmarks.claims import report
from benchmarks.claims.judge import judge
from benchmarks.claims.search import FAMILIES, PRECISIONS, TRACKERS, build, play, search
from benchmarks.claims.sequence import Kind, Truth
from tvjax import Status

# The families of a group share a compilation.
GROUPS = {
    "rows": ["linear", "quadratic"],
    "squares": ["squares"],
    "curved": ["curved"],
    "cones": ["cones"],
    "staged": ["staged"],
    "staged-cones": ["staged-cones"],
    "entropy": ["entropy"],
    "moments": ["moments"],
    "glm": ["logistic", "poisson"],
}
QUICK = [("newton", "rows", "float32"), ("adaptive", "glm", "float32")]
THOROUGH = [
    ("newton", "curved", "float64"),
    ("newton", "moments", "float32"),
    ("newton", "glm", "float64"),
    ("newton", "squares", "float32"),
    ("newton", "cones", "float64"),
    ("newton", "staged-cones", "float32"),
    ("sparse", "staged", "float64"),
    ("sparse", "rows", "float32"),
    ("adaptive", "cones", "float32"),
    ("sparse", "squares", "float64"),
    ("adaptive", "rows", "float64"),
    ("adaptive", "entropy", "float32"),
    ("ten-steps", "squares", "float32"),
    ("ten-steps", "rows", "float32"),
]
# Below the full search's 99.5% and 90%, as the rounds of one hard sequence tend to fail together.
LEAST_SOLVED = {"newton": 0.97, "sparse": 0.97, "adaptive": 0.8, "ten-steps": 0}
# With these, staged programs are often left unsolved. No claim may be false.
BEYOND = {"staged": {"offset", "conditioning"}, "staged-cones": {"conditioning"}}


@pytest.mark.parametrize(
    ("tracker", "group", "precision"),
    QUICK + [pytest.param(*case, marks=pytest.mark.thorough) for case in THOROUGH],
)
def test_no_claim_is_false_and_most_sound_rounds_are_solved(tracker, group, precision):
    rounds = 200 if group.startswith("staged") else 600
    records = list(search(rounds, 0, precision, GROUPS[group], [tracker]))
    false = [r for r in records if r.verdict.false_claim]
    assert not false, report.listing(false)
    sound = [r for r in records if r.kind == Kind.SOUND]
    if group in BEYOND:
        sound = [r for r in sound if not BEYOND[group].issubset(r.hardships)]
    unsolved = [r for r in sound if not r.verdict.solved]
    assert 1 - len(unsolved) / len(sound) >= LEAST_SOLVED[tracker], report.listing(unsolved)


@pytest.mark.thorough
@pytest.mark.rounding
@pytest.mark.parametrize(
    ("tracker", "family", "precision", "seeds"),
    [
        ("ten-steps", "poisson", "float32", [5000058, 5000257, 5000290]),
        ("ten-steps", "logistic", "float32", [6000515]),
        ("adaptive", "linear", "float64", [5000452]),
        ("newton", "curved", "float32", [6000475]),
        ("adaptive", "cones", "float64", [32000125]),
        ("newton", "staged-cones", "float32", [32000020]),
        ("sparse", "staged", "float64", [50000013]),
        ("adaptive", "squares", "float32", [61000055, 61000089]),
        ("ten-steps", "squares", "float32", [61000239]),
        ("ten-steps", "poisson", "float32", [61000150]),
        ("ten-steps", "poisson", "float32", [70000856]),
        ("adaptive", "curved", "float64", [61000237, 62000079]),
        ("adaptive", "cones", "float64", [73000134]),
        ("adaptive", "quadratic", "float32", [90000009]),
    ],
    ids=[
        "a gradient below its round-off",
        "stale curvature",
        "borrowed round-off",
        "a far point",
        "a norm that overflows",
        "a ray beyond huge limits",
        "a start where a failed search ended",
        "a runaway beside larger entries",
        "a negative F within round-off",
        "a probe that ends on a wall",
        "sizes that overflow",
        "a conflict far out at huge limits",
        "a step that is left on a dear cone",
        "a dear row that is missed by a few roundings",
    ],
)
def test_rare_traps_get_no_false_claim(tracker, family, precision, seeds):
    for seed in seeds:
        _, verdicts = play(build(family, seed, precision), tracker)
        assert not [verdict for verdict in verdicts if verdict.false_claim]


@pytest.mark.thorough
@pytest.mark.parametrize(
    "seed", [50000006, 50000016], ids=["huge limits", "stiff and linear parts"]
)
def test_sparse_algebra_solves_programs_of_mixed_sizes(seed):
    sequence = build("staged", seed, "float64")
    rounds = zip(sequence.truths, play(sequence, "sparse")[1], strict=True)
    assert all(verdict.solved for truth, verdict in rounds if truth.kind == Kind.SOUND)


def test_the_cases_take_in_every_family_and_tracker():
    trackers, groups, _ = zip(*QUICK, *THOROUGH, strict=True)
    assert set(trackers) == set(TRACKERS)
    assert {family for group in groups for family in GROUPS[group]} == set(FAMILIES)


@pytest.mark.parametrize(("family", "precision"), [*itertools.product(FAMILIES, PRECISIONS)])
def test_the_judge_passes_rounded_minimizers_and_catches_planted_answers(family, precision):
    caught, doubtful = [], []
    for seed in range(4):
        sequence = build(family, seed, precision)
        for truth in sequence.truths:
            doubtful.append(truth.kind == Kind.DOUBTFUL)
            if truth.minimizer is None:
                continue
            right = truth.minimizer.astype(precision)
            assert judge(truth, right, Status.OK, True, 1e-8).solved
            assert judge(truth, right * np.nan, Status.OK, True, 1e-8).false_claim
            if truth.kind == Kind.SOUND:
                halfway = (right + sequence.start) / 2
                caught.append(bool(judge(truth, halfway, Status.OK, True, 1e-5).false_claim))
    # Where float32 meets an offset and bad conditioning, rounding alone may cost as much.
    assert np.mean(caught) > 0.9
    assert np.mean(doubtful) < 0.1


@pytest.mark.parametrize(
    ("gap", "violation", "false"), [(9e-4, 9e-4, False), (1.1e-3, 0, True), (0, 1.1e-3, True)]
)
def test_a_claim_is_false_beyond_100_tolerances(gap, violation, false):
    truth = Truth(Kind.SOUND, lambda x: (gap, violation), np.zeros(1))
    verdict = judge(truth, np.zeros(1), Status.OK, True, 1e-5)
    assert (bool(verdict.false_claim), verdict.solved) == (false, not false)


@pytest.mark.parametrize(
    ("kind", "false_statuses", "name"),
    [
        (Kind.SOUND, {Status.INFEASIBLE, Status.EMPTY_SET, Status.UNBOUNDED}, None),
        (Kind.DEGENERATE, {Status.INFEASIBLE, Status.EMPTY_SET, Status.UNBOUNDED}, None),
        (Kind.IMPOSSIBLE, {Status.OK, Status.UNBOUNDED}, Status.INFEASIBLE),
        (Kind.UNBOUNDED, {Status.OK, Status.INFEASIBLE, Status.EMPTY_SET}, Status.UNBOUNDED),
    ],
)
def test_the_judge_catches_each_wrong_status(kind, false_statuses, name):
    sequences = (build("linear", seed, "float64") for seed in itertools.count())
    truth = next(truth for each in sequences for truth in each.truths if truth.kind == kind)
    x = np.zeros(8) if truth.minimizer is None else truth.minimizer
    verdicts = {status: judge(truth, x, status, status == Status.OK, 1e-8) for status in Status}
    assert {status for status, verdict in verdicts.items() if verdict.false_claim} == false_statuses
    assert name is None or verdicts[name].named
    assert not verdicts[Status.NOT_CONVERGED].named
    assert not verdicts[Status.NOT_CONVERGED].solved
