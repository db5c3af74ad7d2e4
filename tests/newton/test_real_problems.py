"""Newton at its defaults on real quadratic programs, from control, robotics and power systems."""

import dataclasses

import numpy as np
import pytest

from benchmarks.constrained.accuracy import measure
from benchmarks.constrained.programs import Program, load

pytestmark = pytest.mark.slow

SEQUENCES = ["afti16", "lipmwalk", "whlipbal", "dispatch73", "arm_kinova_gen2", "arm_ur3"]
SEQUENCES += ["arm_ur5", "humanoid_draco3", "mobile_stretch", "wheeled_biped_upkie"]


def assert_solved(program):
    outcome = measure(program, 64)
    assert outcome.within.all(), program.name
    assert not outcome.flagged.any(), program.name
    # The reference of wheeled_biped_upkie is itself up to 1.6e-6 above the minimum.
    assert outcome.gap.min() > -2e-6, program.name


def padded(program, rows, variables):
    """The same problem with free rows and fixed variables added, which shares a compilation."""
    terms = program[0]
    more_rows, more = np.subtract((rows, variables), terms["A"].shape)
    fixed = {name: np.pad(terms[name], (0, more)) for name in ["P", "x_lower", "x_upper"]}
    fixed["A"] = np.pad(terms["A"], ((0, more_rows), (0, more)))
    fixed["lower"] = np.append(terms["lower"], np.full(more_rows, -np.inf))
    fixed["upper"] = np.append(terms["upper"], np.full(more_rows, np.inf))
    q, x = (np.pad(array, ((0, 0), (0, more))) for array in (program.moving["q"], program.x))
    return dataclasses.replace(program, fixed=fixed, moving={"q": q}, x=x)


@pytest.mark.parametrize("name", SEQUENCES)
def test_every_round_is_solved_in_float64(data_dir, name):
    assert_solved(Program.load(data_dir / f"constrained/sequences/{name}.npz"))


@pytest.mark.parametrize("name", SEQUENCES)
def test_most_rounds_are_solved_in_float32_and_the_rest_are_flagged(data_dir, name):
    outcome = measure(Program.load(data_dir / f"constrained/sequences/{name}.npz"), 32)
    assert np.mean(outcome.within & ~outcome.flagged) >= 0.9
    assert np.all(outcome.within | outcome.flagged)
    assert outcome.gap.min() > -1e-3


def test_every_single_problem_is_solved_from_a_cold_start(data_dir):
    programs = load(data_dir / "constrained/single")
    assert len(programs) == 26
    for program in programs:
        shape = program[0]["A"].shape
        assert_solved(padded(program, *np.maximum(shape, (280, 290))))
