"""Rounds on which a solver's own model would vouch for a wrong answer, in float32."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tvjax as tv

pytestmark = pytest.mark.filterwarnings("ignore::tvjax.TrackingWarning")
OK, INFEASIBLE, INF = tv.Status.OK, tv.Status.INFEASIBLE, np.inf
CAREFUL = tv.Adaptive(steps=1000, tolerance=1e-4)


@pytest.fixture(autouse=True)
def in_float32():
    with jax.enable_x64(False):
        yield


def squares(x, target):
    return jnp.sum((x - target) ** 2)


@pytest.mark.thorough
def test_the_slightest_change_of_the_matrices_gets_a_new_model():
    def loss(x, data):
        return squares(x, np.r_[1, -1, np.zeros(20)]) + data[0] * (x[0] - x[1]) ** 2

    def rows(x, data):
        return tv.at_least(x[2] + data[1] * x[3], 1e6)

    data = np.float32([[0, 1e-6], [0.15, 1e-6], [0.15, 2e-6]])
    run = tv.track(tv.Newton(), loss, jnp.zeros(22), data, constraints=rows).check()
    np.testing.assert_allclose(run.solution[:, 0], [1, 1 / 1.3, 1 / 1.3], rtol=1e-6)
    np.testing.assert_allclose(run.solution[:, 3], [1, 1, 2], rtol=1e-6)
    assert run.info.steps.tolist() == [2, 2, 2]


@pytest.mark.thorough
def test_a_model_is_not_kept_for_another_loss_with_the_same_data():
    tracker = tv.Newton()
    state = tracker.update(tracker.init(0.0), tv.Objective(lambda x, t: x * x - t * x, 4.0))
    state = tracker.update(state, tv.Objective(lambda x, t: 4 * x * x - t * x, 4.0))
    assert (state.solution, state.info.steps) == (0.5, 2)


@pytest.mark.thorough
@pytest.mark.parametrize(("stages", "is_resolved"), [(50, True), (130, False)])
def test_the_plan_for_an_unstable_plant_is_right_or_flagged(stages, is_resolved):
    def cost(inputs, state):
        _, states = jax.lax.scan(lambda x, u: (1.2 * x + u, 1.2 * x + u), state, inputs)
        return states @ states + inputs @ inputs

    run = tv.track(tv.Newton(tv.Box(-1, 1)), cost, jnp.zeros(stages), [1.0])
    assert run.info.converged[0] == is_resolved
    assert not is_resolved or run.solution[0, 0] == pytest.approx(-0.793528, abs=1e-4)


@pytest.mark.thorough
@pytest.mark.parametrize("tracker", [tv.Newton(), CAREFUL, tv.Adaptive()], ids=["N", "A", "ten"])
def test_flat_directions_and_offsets_hide_nothing(tracker):
    rng = np.random.default_rng(1)
    axes = np.linalg.qr(rng.normal(size=(90, 2, 4, 4)))[0]
    spectra = np.repeat([np.logspace(0, -k, 4) for k in (0, 1, 3)], 30, axis=0)
    matrices = np.float32(axes[:, 0] * spectra[:, None] @ axes[:, 1])
    best = np.float32(np.cumsum(rng.normal(size=(90, 4)), axis=0) / 10 + [1e4, 1e4, 0, 0])
    run = tv.track(
        tracker, lambda x, d: squares(d[0] @ (x - d[1]), 0), best[0] + 1, (matrices, best)
    )
    errors = np.abs(run.solution - best).max(axis=1)
    # Without a tolerance, F may be as large as rounding the large entries could make it.
    allowed = 2e-3 / spectra[:, -1] if tracker.steps == 10 else 2e-3
    assert np.all((errors < allowed) | ~run.info.converged)
    assert tracker.steps == 10 or run.info.converged.all()


@pytest.mark.thorough
def test_entries_in_units_that_differ_by_1e8():
    curvatures = np.float32([1e8, 1, 1e-8])
    for best in np.random.default_rng(0).normal(size=(30, 6, 3)):
        run = tv.track(
            CAREFUL, lambda x, b: curvatures @ x**2 / 2 - b @ x, jnp.zeros(3), curvatures * best
        )
        np.testing.assert_allclose(run.check().solution, best, rtol=1e-4)


@pytest.mark.thorough
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("tracker", [tv.Newton(), CAREFUL], ids=["N", "A"])
def test_a_weight_matrix_that_is_singular_but_for_its_rounding(tracker, dtype):
    root = np.random.default_rng(0).normal(size=(3, 8))
    weights, targets = dtype(root.T @ root), dtype(np.sin(np.arange(30)[:, None] / 10 + range(8)))
    with jax.enable_x64(dtype == np.float64):
        run = tv.track(tracker, lambda x, t: (x - t) @ weights @ (x - t), 0 * targets[0], targets)
    errors = np.asarray(run.check().solution) - targets
    np.testing.assert_allclose(errors @ root.T, 0, atol=1e-3)
    assert np.abs(run.solution).max() < 2


@pytest.mark.thorough
@pytest.mark.parametrize("tracker", [tv.Newton(), CAREFUL], ids=["N", "A"])
def test_a_slope_that_only_rounding_gives_to_a_flat_direction(tracker):
    """Normal equations with an intercept and a dummy for every group."""
    rng = np.random.default_rng(0)
    features = np.c_[np.ones(90), np.eye(3)[np.arange(90) % 3]]
    seen = rng.normal(size=(12, 90)) + features @ [3, 1, 2, 0]
    gram, right = np.float32(features.T @ features), np.float32(seen) @ np.float32(features)
    run = tv.track(tracker, lambda x, b: x @ gram @ x / 2 - b @ x, jnp.zeros(4), right).check()
    means = seen.reshape(12, 30, 3).mean(axis=1)
    np.testing.assert_allclose(run.solution @ features[:3].T, means, rtol=1e-4)
    assert np.abs(run.solution).max() < 10


@pytest.mark.thorough
@pytest.mark.parametrize("tracker", [tv.Newton(), CAREFUL], ids=["N", "A"])
@pytest.mark.parametrize("bend", [jax.nn.logsumexp, lambda x: squares(jnp.diff(x), 0)])
def test_weights_whose_sum_is_off_by_rounding_open_no_ray(tracker, bend):
    """Both losses are flat along the vector of ones, if the weights have the right sum."""
    weights = np.float32(np.random.default_rng(0).uniform(0.1, 1, (1000, 6)))
    weights /= weights.sum(axis=1, keepdims=True)
    weights -= 0 if bend is jax.nn.logsumexp else weights.mean(axis=1, keepdims=True)
    run = tv.track(tracker, lambda x, w: bend(x) - w @ x, jnp.zeros(6), weights)
    assert "UNBOUNDED" not in run.status_counts
    assert np.mean(run.status == OK) > 0.995


@pytest.mark.thorough
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_plant_at_rest_on_a_set_point_that_only_the_data_hold(dtype):
    def move(state, push):
        return state + jnp.array([state[1], push]) / 2

    def cost(pushes, data):
        _, states = jax.lax.scan(lambda x, u: (move(x, u),) * 2, data[0], pushes)
        return squares(states, jnp.array([21.5, 0], dtype)) + pushes @ pushes

    with jax.enable_x64(dtype == np.float64):
        loop = {"plant": np.zeros(2, dtype), "dynamics": lambda x, plan, _: move(x, plan[0])}
        run = tv.closed_loop(
            tv.Newton(tv.Box(-2, 2)), cost, np.zeros(8, dtype), np.zeros(200), **loop
        )
    np.testing.assert_allclose(run.check().plant, [21.5, 0], atol=1e-5)


@pytest.mark.thorough
def test_a_target_at_the_edge_of_what_g_allows():
    def reaches(moves, start):
        return tv.equal(start + moves.sum(), start + 0.3)

    starts = np.linspace(50, 52, 21, dtype="f")
    tracker = tv.Newton(tv.Box(-0.1, 0.1))
    run = tv.track(tracker, lambda x, _: x @ x, jnp.zeros(3), starts, constraints=reaches)
    np.testing.assert_allclose(run.check().solution, 0.1, atol=1e-5)


@pytest.mark.thorough
def test_a_fill_value_in_one_reading_does_not_spoil_the_next():
    readings = np.full((3, 4), 5, "f")
    readings[1, 0] = 1e20
    run = tv.track(
        tv.Newton(), lambda x, t: squares(x, t) + squares(x[1:], x[:-1]), jnp.zeros(4), readings
    )
    assert run.status[2] == OK
    np.testing.assert_allclose(run.solution[2], 5)


def entropy(p, gains):
    return p @ (jnp.log(p) - gains)


@pytest.mark.thorough
@pytest.mark.parametrize("kind", [tv.Newton, tv.Adaptive])
def test_entropy_from_one_vertex_to_the_next(kind):
    gains = np.float32([[1, -7, 1, 10], [-26, 25, -7, -9], [-16, 14, 10, 19]])
    tracker = kind(tv.Simplex(), steps=300, tolerance=1e-5)
    run = tv.track(tracker, entropy, jnp.full(4, 0.25), gains).check()
    np.testing.assert_allclose(run.solution, jax.nn.softmax(gains), atol=1e-5)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "tracker",
    [tv.Newton(), CAREFUL, tv.Adaptive(), tv.Adaptive(steps=2)],
    ids=["Newton", "careful", "ten steps", "two steps"],
)
def test_a_warm_start_outside_the_domain_of_the_loss(tracker):
    def surprise(p, counts):
        return -counts @ jnp.log(jnp.where(counts > 0, p, 1))

    counts = np.repeat([[5.0, 5, 0], [6, 3, 1]], [30, 150], axis=0)
    run = tv.track(tracker.with_g(tv.Simplex()), surprise, jnp.ones(3) / 3, counts)
    assert run.solution[29, 2] == 0
    assert tv.Status.NONFINITE not in run.status.tolist()
    np.testing.assert_allclose(run.solution[-1], [0.6, 0.3, 0.1], atol=1e-3)


@pytest.mark.thorough
def test_a_rating_of_zero_leaves_no_wild_multiplier_behind():
    def rating(power, data):
        return tv.at_most(power @ power, data[2] ** 2)

    data = np.float32([[90, -100, 0], [-30, -100, 50]])
    run = tv.track(tv.Newton(), lambda x, d: -d[:2] @ x, jnp.zeros(2), data, constraints=rating)
    np.testing.assert_allclose(run.solution, [[0, 0], [-14.367, -47.891]], atol=2e-3)
    assert run.status[1] == OK


@pytest.mark.thorough
def test_a_norm_has_a_subgradient_at_the_origin():
    def disc(x, _):
        return tv.at_most(jnp.linalg.norm(x), 1)

    targets = np.float32([[3, 4], [0, 0], [3, 4]])
    run = tv.track(tv.Newton(), squares, jnp.ones(2), targets, constraints=disc).check()
    np.testing.assert_allclose(run.solution, targets / 5, atol=1e-6)


@pytest.mark.thorough
def test_a_car_is_put_back_far_from_its_plan():
    def move(state, inputs):
        (_, _, heading, speed), (steering, push) = state.T, inputs.T
        turn = speed * jnp.tan(steering) / 2.7
        return (
            state
            + jnp.stack([speed * jnp.cos(heading), speed * jnp.sin(heading), turn, push], -1) / 10
        )

    def cost(plan, _):
        x, y, _, speed = plan["states"].T
        return squares(y, 2 * jnp.sin(x / 10)) + squares(speed, 8) + jnp.sum(plan["inputs"] ** 2)

    def limits(plan, state):
        before = jnp.vstack([state, plan["states"][:-1]])
        clear = jax.vmap(squares, (0, None))(plan["states"][:, :2], np.array([20, 0.5]))
        return tv.equal(plan["states"], move(before, plan["inputs"])), tv.at_least(clear, 4)

    most, start = np.array([0.5, 3]), jnp.array([0, 0, 0, 8.0])
    g = tv.Product({"states": tv.Reals(), "inputs": tv.Box(-most, most)})
    plan = {"states": jnp.zeros((15, 4)), "inputs": jnp.zeros((15, 2))}
    shifts = {"shift": tv.recede, "shift_dual": tv.recede}
    live = tv.Live(tv.Newton(g), cost, plan, like=start, constraints=limits, **shifts)
    ticks = []
    for k in range(80):
        state = start if k % 40 == 0 else move(state, ticks[-1].solution["inputs"][0])  # noqa: F821
        ticks.append(live.update(state))
    assert ticks[40].status == OK
    assert np.mean([tick.status == OK for tick in ticks]) > 0.95
    assert np.median([tick.info.steps for tick in ticks]) <= 5


def two_rows(x, data):
    return tv.between(data["lower"], data["A"] @ x, data["upper"])


@pytest.mark.parametrize(
    "tracker", [tv.Newton(), pytest.param(CAREFUL, marks=pytest.mark.thorough)], ids=["N", "A"]
)
def test_huge_limits_offsets_and_endless_rounds(tracker):
    difference, eye = [[1, -1], [0, 1]], np.eye(2)
    rounds = [
        (0, [1, 2], eye, [-1, -1], [1e18, 1e18], OK, [-1, -1]),
        (1, [1e4 + 1, 1e4], difference, [-1, -INF], [0, INF], OK, [1e4 + 0.5, 1e4 + 0.5]),
        (1, [1, 1], [[0, 0], [1, 0]], [-INF, -INF], [-0.27, 1e6], INFEASIBLE, [1, 1]),
        (0, [1, 2], [[1, 1], [0, 0]], [-1, 0], [1, 0], tv.Status.UNBOUNDED, None),
        (0, [1, 0], [[0, 1], [0, 1]], [-INF, 2], [1, INF], INFEASIBLE, None),
        (1, [3, 4], eye, [0, 0], [2, 5], OK, [2, 4]),
    ]
    *columns, statuses, answers = zip(*rounds, strict=True)
    data = dict(zip(["curved", "c", "A", "lower", "upper"], map(np.float32, columns), strict=True))

    def loss(x, data):
        return jnp.where(data["curved"], squares(x, data["c"]), data["c"] @ x)

    run = tv.track(tracker, loss, jnp.zeros(2), data, constraints=two_rows)
    for found, status, x, answer in zip(run.status, statuses, run.solution, answers, strict=True):
        may_not_know = tracker is CAREFUL and status != OK
        assert found == status or (may_not_know and found == tv.Status.NOT_CONVERGED)
        if status == OK:
            np.testing.assert_allclose(x, answer, atol=2e-3)


@pytest.mark.thorough
def test_equalities_give_way_last():
    """The state cannot reach its limit in one step, and the plan must not pretend that it can."""

    def limits(plan, state):
        motion = tv.equal(plan[0], state + plan[1])
        return (
            motion,
            tv.at_most(plan[0] * jnp.ones(3), 1),
            tv.equal(plan[2], jnp.array([0, state - 5])),
        )

    g = tv.Box(np.array([-INF, -1, -INF]), np.array([INF, 1, INF]))
    run = tv.track(tv.Newton(g), lambda x, _: x @ x, jnp.zeros(3), [5.0, 7.0], constraints=limits)
    assert run.status.tolist() == [INFEASIBLE] * 2
    np.testing.assert_allclose(run.solution, [[4, -1, 0], [6, -1, 0]], atol=1e-4)


@pytest.mark.parametrize(
    "tracker",
    [
        tv.Newton(),
        pytest.param(CAREFUL, marks=pytest.mark.thorough),
        tv.PrimalDual(tv.Reals(), 0.3, steps=200),
    ],
    ids=["Newton", "Adaptive", "PrimalDual"],
)
def test_a_limit_holds_within_what_is_asked_or_the_round_is_flagged(tracker):
    """No sum of two float32 near 1e6 is nearer to 0.03 than 0.03."""

    def limits(x, within):
        return tv.equal(x[0] - x[1], 0.03, within=within)

    start, withins = jnp.full(2, 1e6), [0.2, 0.01, -1, 0.2]
    run = tv.track(tracker, lambda x, _: squares(x, 1e6), start, withins, constraints=limits)
    assert run.status_names.tolist() == ["OK", "NOT_CONVERGED", "NONFINITE", "OK"]
    assert 0.01 < run.info.violation[0] <= 0.2


@pytest.mark.thorough
def test_within_excuses_a_conflict_that_is_smaller_and_spares_a_limit_that_is_paid_for():
    def limits(x, measured):
        return tv.at_most(measured, 1, within=0.01), tv.at_most(x, 0, price=2, within=0.01)

    run = tv.track(tv.Newton(), lambda x, _: (x - 3) ** 2, 0.0, [1.005, 1.02], constraints=limits)
    assert run.status.tolist() == [OK, INFEASIBLE]
    np.testing.assert_allclose(run.solution, 2)


def test_a_bad_within_is_named():
    with pytest.raises(ValueError, match="at_most: within must be non-negative, not -1"):
        tv.at_most(1.0, 2.0, within=-1)
    f = tv.Objective(squares, 0.0, constraints=lambda x, _: tv.at_most(x, 1, within=x))
    with pytest.raises(ValueError, match="the `within` of a limit must not depend on x"):
        tv.Newton().init(0.0, f)


@pytest.mark.parametrize(("step", "status"), [(0.9, "OK"), (1.5, "NOT_CONVERGED")])
def test_primal_dual_says_when_it_diverges(step, status):
    run = tv.track(tv.PrimalDual(tv.Reals(), step), squares, 0.0, jnp.ones(3))
    assert run.status_counts == {status: 3}


@pytest.mark.thorough
def test_a_loss_that_runs_in_numpy_is_checked_by_differences():
    matrix = np.float32([[2, 1], [1, 3]])

    def in_numpy(function, like, x):
        return jax.pure_callback(function, jax.ShapeDtypeStruct(like, np.float32), x)

    @jax.custom_vjp
    def energy(x):
        return in_numpy(lambda x: x @ matrix @ x / 2, (), x)

    energy.defvjp(lambda x: (energy(x), x), lambda x, bar: (bar * in_numpy(matrix.dot, (2,), x),))
    run = tv.track(CAREFUL, lambda x, b: energy(x) - b @ x, jnp.zeros(2), np.float32([[3, 4]]))
    np.testing.assert_allclose(run.check().solution, [[1, 1]], rtol=1e-4)
