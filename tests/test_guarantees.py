import numpy as np
import pytest

from tvjax import guarantees

# L D^2 = 1000 and delta / steps = 1e-3, so that the cube roots are round numbers.
KNOWN = {"smoothness": 10.0, "diameter": 10.0, "delta": 0.008, "steps": 8}
DECAY = (1 + 0.08 / 2) ** -2


@pytest.mark.parametrize(
    ("bound", "options", "expected"),
    [
        (guarantees.tvpg, {"round": [0, 5]}, [np.inf, 12.5 + np.sqrt(2) + 0.016]),
        (guarantees.tvapg, {"round": 5}, 18.75 + 0.4 + 0.04),
        (guarantees.tvapg, {}, 0.44),
        (guarantees.safeguarded, {}, 0.472),
        (guarantees.tvapge_limit, {"estimate": 0.001}, 0.45 + 0.016),
        (guarantees.tvapge_known, {"first_gap": 3, "round": 2}, 0.266 + 3 * DECAY**2),
        (
            guarantees.tvapge,
            {"first_gap": 3, "estimates": [0.001, 0.008, 0.008]},
            [3.0125, 0.05 + 3 / 1.02**2 + 0.016, 0.05 + (3 / 1.02**2 + 0.016) * DECAY + 0.016],
        ),
    ],
)
def test_values(bound, options, expected):
    np.testing.assert_allclose(bound(**KNOWN, **options), expected, rtol=1e-12)


def test_corollary_3_8():
    assert guarantees.apg2(smoothness=2, diameter=3, steps=6) == 15
    assert guarantees.steps_needed(guarantees.apg2, 15, smoothness=2, diameter=3) == 6


@pytest.mark.parametrize("bound", [guarantees.tvpg, guarantees.tvapg, guarantees.tvapge_known])
def test_steps_needed_is_the_least_that_will_do(bound):
    known = {"smoothness": 10.0, "diameter": 10.0, "delta": 0.008, "round": 100}
    steps = guarantees.steps_needed(bound, 0.05, **known)
    assert bound(steps=steps, **known) <= 0.05 < bound(steps=steps - 1, **known)
    with pytest.raises(ValueError, match="delta alone"):
        guarantees.steps_needed(bound, 0.016, **known)


@pytest.mark.parametrize("name", [*KNOWN, "round"])
def test_bad_constants_are_named(name):
    with pytest.raises(ValueError, match=name):
        guarantees.tvapg(**{**KNOWN, name: -1})
