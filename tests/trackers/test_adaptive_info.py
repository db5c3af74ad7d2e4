"""What Adaptive says of a round: its residual, its tolerance and its statuses, in float32."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import waves

import tvjax as tv

pytestmark = pytest.mark.filterwarnings("ignore::tvjax.TrackingWarning")
SIZE, ROUNDS, INF = 4, 60, np.inf
EYE, ONES, PATH = np.eye(SIZE), np.ones(SIZE), waves(ROUNDS, SIZE)
MIXING = EYE + 0.4 * np.random.default_rng(0).normal(size=(SIZE, SIZE))
NEARLY_SINGULAR = MIXING * np.logspace(0, -5, SIZE)[:, None]
UNITS = np.array([1e3, 1, 1e-3, 1])


def loss(x, data):
    matrix, center, slope, barrier, offset = data
    logarithm = jnp.log(jnp.where(barrier > 0, x, 1))
    return jnp.sum((matrix @ (x - center)) ** 2 + slope * x - barrier * logarithm) + offset


def rows(matrix=MIXING, center=PATH, slope=0.0, barrier=0.0, offset=0.0):
    shapes = (SIZE, SIZE), (SIZE,), (SIZE,), (SIZE,), ()
    pairs = zip((matrix, center, slope, barrier, offset), shapes, strict=True)
    return [np.broadcast_to(part, (ROUNDS, *shape)).astype("f") for part, shape in pairs]


@jax.jit
def _play(tracker, x0, data):
    return tv.track(tracker, loss, x0, data)


def play(tolerance=None, bound=INF, x0=0.0, **data):
    g = tv.Box(-bound * ONES, bound * ONES)
    tracker = tv.Adaptive(g) if tolerance is None else tv.Adaptive(g, tolerance=tolerance, steps=20)
    return jax.device_get(_play(tracker, np.float32(x0 * ONES), rows(**data)))


def during(first, last):
    return ((np.arange(ROUNDS) >= first) & (np.arange(ROUNDS) < last))[:, None]


def test_info_describes_the_solution():
    run = play(bound=1.0)
    np.testing.assert_allclose(run.info.value, jax.vmap(loss)(run.solution, rows()), 1e-5, 1e-6)
    assert np.all(run.info.steps == 10)
    assert not run.info.violation.any()
    assert run.info.residual[run.info.converged].max() <= 1e-5
    assert run.state.info.value == run.info.value[-1]


def test_most_rounds_of_easy_problems_are_shown_to_be_solved():
    """Over a hundred other problems the rate is 88%."""
    matrices = EYE + 0.4 * np.random.default_rng(1).normal(size=(50, SIZE, SIZE))
    assert np.mean([play(bound=1.0, matrix=m).info.converged for m in matrices]) > 0.8


@pytest.mark.parametrize(
    "data",
    [
        {"matrix": MIXING * 2.0**15},
        {"matrix": MIXING / 2.0**15},
        {"matrix": MIXING * 2.0**30, "center": PATH / 2.0**30},
    ],
    ids=["large f", "small f", "small x"],
)
def test_the_residual_is_free_of_units(data):
    np.testing.assert_allclose(play(1e-3, **data).info.residual, play(1e-3).info.residual, 1e-3)


@pytest.mark.parametrize("tolerance", [1e-2, 1e-4])
def test_a_round_stops_at_its_tolerance(tolerance):
    run = play(tolerance)
    assert run.info.converged[1:].all()
    assert not run.status[1:].any()
    assert run.info.residual[1:].max() <= tolerance
    assert np.abs(run.solution - PATH)[1:].max() < 5 * tolerance
    assert run.info.steps[10:].mean() < 6


def test_a_quiet_round_costs_two_gradients():
    for data in ({"center": PATH[3]}, {"center": 0}, {"center": 5, "matrix": EYE, "bound": 1.0}):
        run = play(1e-4, x0=1.0, **data)
        assert run.info.converged[10:].all()
        assert np.median(run.info.steps[10:]) == 2
        assert run.info.steps[10:].mean() < 2.3


def test_a_round_that_falls_short_is_flagged_and_played():
    matrix = np.float32(
        np.random.default_rng(0).normal(size=(60, 60)) * np.logspace(0, -3, 60)[:, None]
    )
    mixes, centers = np.float32([0, 1, 0, 0]), np.float32([1, 30, 1, 1])

    def squares(x, data):
        return jnp.sum(jnp.where(data[0], matrix @ (x - data[1]), x - data[1]) ** 2)

    run = tv.track(
        tv.Adaptive(tolerance=1e-5, steps=20), squares, np.zeros(60, "f"), (mixes, centers)
    )
    assert run.status.tolist() == [0, tv.Status.NOT_CONVERGED, 0, 0]
    assert (run.info.steps[1], run.info.converged[1]) == (20, False)
    assert run.info.value[1] < 1e-2 * run.loss[1]
    np.testing.assert_allclose(run.solution[2:], 1, atol=1e-4)


LATE = during(20, ROUNDS)
HARD = {
    "unlike units": ({"matrix": MIXING / UNITS, "center": PATH * UNITS}, UNITS),
    "a weak entry appears": (
        {
            "matrix": MIXING / (1 + LATE * [0, 0, 1e4, 0])[:, None],
            "center": PATH[3] + LATE * EYE[2] * 1e4,
        },
        np.array([1, 1, 1e4, 1]),
    ),
    "small beside large": ({"matrix": EYE, "center": PATH * [1e6, 1, 1, 1e-3]}, [1e6, 1, 1, 1e-3]),
    "f shrinks": ({"matrix": MIXING / (1 + 1e4 * LATE[..., None])}, 1),
    "an offset in f": ({"offset": 1e6}, 1),
    "a far start": ({"x0": 1e6}, 1),
    "a tiny start": ({"x0": 1e-20}, 1),
    "an entry that is zero": ({"center": PATH * [1, 0, 1, 1]}, 1),
    "an outlier": ({"center": PATH + 1e12 * during(20, 21)}, 1 + 1e12 * during(20, 21)),
}


@pytest.mark.parametrize("tolerance", [None, 1e-4])
@pytest.mark.parametrize("name", HARD)
def test_converged_is_true_at_no_poor_answer(name, tolerance):
    data, units = HARD[name]
    run = play(tolerance, **data)
    error = np.abs((run.solution - data.get("center", PATH)) / units).max(axis=1)
    assert error[run.info.converged].max() < 2e-3
    assert run.info.converged[40:].mean() > 0.6
    assert error[40:].max() < 2e-3


@pytest.mark.parametrize("tolerance", [None, 1e-4])
def test_a_linear_cost_in_unlike_units(tolerance):
    run = play(tolerance, bound=UNITS, matrix=0, slope=PATH / UNITS)
    right = np.all(np.isclose(run.solution, -np.sign(PATH) * UNITS), axis=1)
    assert right[run.info.converged].all()
    assert run.info.converged.mean() > 0.9


@pytest.mark.parametrize("tolerance", [None, 1e-4])
@pytest.mark.parametrize(("first", "last"), [(20, 22), (20, 50), (0, 3)])
def test_rounds_without_a_minimizer_are_skipped(first, last, tolerance):
    bad = during(first, last)
    run = play(tolerance, matrix=MIXING * ~bad[..., None], slope=bad * ONES)
    assert set(run.status[first:last]) == {tv.Status.UNBOUNDED}
    np.testing.assert_array_equal(run.solution[first:last] - run.solution[first], 0)
    assert np.abs(run.solution).max() < 2
    assert not run.info.converged[first:last].any()
    np.testing.assert_allclose(run.solution[last + 1 :], PATH[last + 1 :], atol=1e-3)


@pytest.mark.parametrize("runaway", [{"slope": EYE[0]}, {"barrier": EYE[0]}], ids=["line", "log"])
def test_one_entry_that_runs_away_slowly(runaway):
    bad, center = during(10, 45), PATH + 2
    data = {name: bad * value for name, value in runaway.items()}
    run = play(matrix=EYE * (1 - bad * EYE[0])[:, None], center=center, **data)
    assert run.status[44] == tv.Status.UNBOUNDED
    assert np.abs(run.solution).max() < 1e19
    np.testing.assert_allclose(run.solution[47:], center[47:], atol=1e-3)


@pytest.mark.thorough
def test_a_long_round_that_runs_into_overflow():
    tracker, bad = (
        tv.Adaptive(tv.Box(-INF * ONES, INF * ONES), tolerance=1e-4, steps=40),
        during(1, 4),
    )
    run = _play(
        tracker, np.zeros(SIZE, "f"), rows(matrix=MIXING * ~bad[..., None], slope=bad * ONES)
    )
    np.testing.assert_array_equal(run.status, tv.Status.UNBOUNDED * bad[:, 0])
    np.testing.assert_allclose(run.solution[4:], PATH[4:], atol=1e-3)


def test_a_far_answer_is_not_taken_for_none():
    far = np.array([INF, INF, INF, 1e11])
    bounded = play(bound=far, matrix=EYE * [1, 1, 1, 0], slope=-EYE[3])
    curved = play(matrix=MIXING * 1e-6, center=0, slope=-2 * MIXING.T @ MIXING @ ONES)
    assert not np.any([bounded.status, curved.status])
    np.testing.assert_allclose(bounded.solution[5:, 3], 1e11, rtol=1e-6)
    np.testing.assert_allclose(curved.solution[5:], 1e12, rtol=1e-4)


@pytest.mark.thorough
def test_tolerances_and_statuses_under_vmap():
    def run(tolerance, data):
        tracker = tv.Adaptive(tolerance=tolerance, steps=20)
        return tv.track(tracker, loss, np.float32(ONES), data)

    hard = rows(matrix=NEARLY_SINGULAR, center=PATH - 2, barrier=1e-9)
    lanes = map(np.stack, zip(rows(), hard, rows(), strict=True))
    runs = jax.jit(jax.vmap(run))(np.float32([1e-2, 1e-6, -1]), list(lanes))
    np.testing.assert_allclose(
        runs.info.steps[0].mean(), play(1e-2, x0=1.0).info.steps.mean(), rtol=0.1
    )
    short = runs.status[1] == tv.Status.NOT_CONVERGED
    assert short.any()
    assert np.all(runs.info.steps[1][short] == 20)
    assert not runs.status[0, 1:].any()
    assert set(runs.status[2].tolist()) == {tv.Status.INVALID_PARAMETER}
    assert not runs.info.converged[2].any()


@pytest.mark.thorough
def test_the_value_has_the_derivative_of_the_minimum():
    def least(bound):
        tracker = tv.Adaptive(tv.Box(-bound, bound), tolerance=1e-6)
        return tv.track(tracker, lambda x, y: (x - y) ** 2, 0.0, np.full(3, 5.0)).info.value[-1]

    assert jax.jit(jax.grad(least))(2.0) == pytest.approx(-6)
