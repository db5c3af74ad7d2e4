"""The bound on the work of a round."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tvjax as tv

pytestmark = pytest.mark.filterwarnings("ignore::tvjax.TrackingWarning")
SIZE, BOX = 12, tv.Box(-1, 1)
RNG = np.random.default_rng(0)
MIXING, ROWS = RNG.normal(size=(2, SIZE, SIZE))
TARGETS = np.repeat(20 * RNG.normal(size=(2, SIZE)), 40, axis=0)


def squares(x, target):
    return jnp.sum((MIXING @ x - target) ** 2)


def rounded(x, target):
    return jnp.sum(jnp.sqrt(100 + (MIXING @ x - target) ** 2))


def limits(x, _):
    return tv.at_most(ROWS @ x, 1.0)


def play(tracker, loss):
    return tv.track(tracker, loss, jnp.zeros(SIZE), TARGETS, constraints=limits)


@pytest.mark.thorough
@pytest.mark.parametrize(("loss", "most", "x64"), [(squares, 3, False), (rounded, 5, True)])
def test_an_unfinished_round_is_flagged_and_the_next_goes_on(loss, most, x64):
    with jax.enable_x64(x64):
        free, bound = (play(tv.Newton(BOX, iterations=n), loss) for n in (None, most))
    solved = np.asarray(bound.status == tv.Status.OK)
    assert free.check().info.iterations.max() > most >= bound.info.iterations.max()
    assert set(bound.status_counts) == {"OK", "NOT_CONVERGED"}
    assert solved[[0, 39, 40, 79]].tolist() == [False, True, False, True]
    np.testing.assert_allclose(
        np.asarray(bound.solution)[solved], np.asarray(free.solution)[solved], atol=1e-5
    )
    assert np.abs(bound.solution).max() <= 1


@pytest.mark.thorough
def test_a_conflict_is_named_only_at_the_point_of_least_violation():
    def impossible(x, _):
        return tv.equal(ROWS[:4] @ x, 1.0), tv.at_least(ROWS[4:] @ x, 50.0)

    free, bound = (
        tv.track(
            tv.Newton(BOX, iterations=n),
            squares,
            jnp.zeros(SIZE),
            TARGETS[:40],
            constraints=impossible,
        )
        for n in (None, 6)
    )
    named = np.asarray(bound.status == tv.Status.INFEASIBLE)
    assert 0 < named.sum() < 40
    np.testing.assert_allclose(bound.solution[named], free.solution[named], atol=1e-6)


@pytest.mark.parametrize("bad", [0, -1, 2.5, 10**10])
def test_a_bad_bound_is_refused(bad):
    with pytest.raises((TypeError, ValueError), match="iterations"):
        tv.Newton(iterations=bad)
