"""Newton at its defaults on real quadratic programs, from control, robotics and power systems."""

import numpy as np
import pytest

from benchmarks.newton.accuracy import measure
from benchmarks.problems import stored

pytestmark = pytest.mark.slow

SEQUENCES = ["afti16", "lipmwalk", "whlipbal", "dispatch73", "arm_kinova_gen2", "arm_ur3"]
SEQUENCES += ["arm_ur5", "humanoid_draco3", "mobile_stretch", "wheeled_biped_upkie"]


def assert_solved(program):
    outcome = measure(program, 64)
    assert outcome.within.all(), program.name
    assert not outcome.flagged.any(), program.name
    # The reference of wheeled_biped_upkie is itself up to 1.6e-6 above the minimum.
    assert outcome.gap.min() > -2e-6, program.name


def padded(arrays, rows, variables):
    """The same problem with free rows and fixed variables added, which shares a compilation."""
    more_rows, more = np.subtract((rows, variables), arrays["A"].shape)
    wider = {name: np.pad(arrays[name], (0, more)) for name in ["P", "q", "x_lower", "x_upper"]}
    return wider | {
        "A": np.pad(arrays["A"], ((0, more_rows), (0, more))),
        "lower": np.append(arrays["lower"], np.full(more_rows, -np.inf)),
        "upper": np.append(arrays["upper"], np.full(more_rows, np.inf)),
        "x": np.pad(arrays["x"], ((0, 0), (0, more))),
    }


def sequence(data_dir, name):
    return next(stored.files(data_dir / "constrained/sequences", [name]))


@pytest.mark.parametrize("name", SEQUENCES)
def test_every_round_is_solved_in_float64(data_dir, name):
    assert_solved(stored.dense(*sequence(data_dir, name)))


@pytest.mark.parametrize("name", SEQUENCES)
def test_most_rounds_are_solved_in_float32_and_the_rest_are_flagged(data_dir, name):
    outcome = measure(stored.rounded(*sequence(data_dir, name)), 32)
    assert np.mean(outcome.within & ~outcome.flagged) >= 0.9
    assert np.all(outcome.within | outcome.flagged)
    assert outcome.gap.min() > -1e-3


def test_every_single_problem_is_solved_from_a_cold_start(data_dir):
    files = dict(stored.files(data_dir / "constrained/single"))
    assert len(files) == 26
    for name, arrays in files.items():
        assert_solved(
            stored.dense(name, padded(arrays, *np.maximum(arrays["A"].shape, (280, 290))))
        )
