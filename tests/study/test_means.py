"""The mean gap is that of all rounds, whatever `every` is and whatever period the data have."""

import numpy as np
import pytest
from support import distance

import tvjax as tv
from tvjax.study import compare
from tvjax.study.means import Sample
from tvjax.study.statistics import Estimate

ROUNDS = 1200
SAMPLE = 60
FOLLOW = {"follow": tv.TVPG(tv.Box(-1, 1), 1.0, steps=1)}
"""It jumps to the last target, so it has a gap only in a round whose target is new."""


def stairs(period, phase):
    """Targets that jump once a period, and the true mean gap after the first quarter."""
    levels = np.random.default_rng(0).uniform(-1, 1, ROUNDS + 1)
    targets = levels[(np.arange(ROUNDS) + phase) // period]
    gaps = np.diff(targets, prepend=0) ** 2 / 2
    return tv.problems.Problem(distance, 0.0, targets, tv.Box(-1, 1)), gaps[ROUNDS // 4 :].mean()


@pytest.mark.parametrize(("period", "phase"), [(20, 0), (20, 7), (10, 1), (3, 0)])
def test_the_mean_uses_every_round(period, phase):
    problem, expected = stairs(period, phase)
    result = compare(FOLLOW, problem, progress=False)
    assert result.gaps["follow"].shape == (1, 121)
    assert result.mean_gap("follow").mean == pytest.approx(expected)
    assert "sample" not in str(result)


def test_known_minima_need_no_sample():
    problem, expected = stairs(20, 7)
    result = compare(FOLLOW, problem.replace(minimum=lambda _: 0.0), references=20, progress=False)
    assert result.mean_gap("follow").mean == pytest.approx(expected)
    assert "sample" not in str(result)


def test_a_sample_finds_rare_jumps_and_is_announced():
    problem, expected = stairs(300, 7)
    result = compare(FOLLOW, problem, references=SAMPLE, progress=False)
    assert result.mean_gap("follow").mean == pytest.approx(expected, rel=0.01)
    assert "random sample" in str(result)


@pytest.mark.parametrize("seeds", [1, 5])
def test_the_interval_holds_the_sampling_error(seeds):
    problem, expected = stairs(1, 0)
    result = compare(FOLLOW, lambda _: problem, seeds, references=SAMPLE, progress=False)
    row = result.summary().loc["follow"]
    assert expected / 2 < row["mean_low"] < expected < row["mean_high"] < 2 * expected
    assert "includes the sampling error" in str(result)


K = np.arange(3000)
NOISE = np.random.default_rng(0).exponential(size=len(K))
GAPS = {
    "periodic": 1.0 + 9 * (K % 10 == 0),
    "decaying": NOISE * np.exp(-K / 500),
    "with holes": np.where(K % 7 == 0, np.nan, NOISE),
}


@pytest.mark.parametrize("name", GAPS)
@pytest.mark.parametrize("warmup", [0.25, 0.4])
def test_samples_have_no_bias_and_honest_intervals_even_with_misleading_signs(name, warmup):
    gaps, signs, estimates = GAPS[name], NOISE[None, ::-1] ** 2, []
    for seed in range(200):
        sample = Sample.draw(signs, 200, seed)
        assert len(sample.drawn) <= 200
        drawn = gaps[sample.drawn]
        estimates.append(Estimate.of_means([sample.mean(drawn, 0 * drawn, warmup)]))
    means, margins, _ = np.array(estimates).T
    misses = means - np.nanmean(gaps[int(warmup * len(K)) :])
    assert abs(misses.mean()) < 4 * misses.std() / np.sqrt(len(misses))
    assert np.mean(abs(misses) < margins) > 0.88


def test_an_infinite_gap_in_one_round_makes_the_mean_infinite():
    gaps = np.where(K == 2345, np.inf, NOISE)
    sample = Sample.draw(gaps[None], 40, seed=0)
    assert sample.mean(gaps[sample.drawn], np.zeros(len(sample.drawn)), 0.25).value == np.inf
