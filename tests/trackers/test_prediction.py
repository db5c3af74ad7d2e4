"""How well `Adaptive` and `Newton` foresee the next round."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tvjax as tv

ROUNDS, SIZE = 600, 6
RATES, PHASES = np.linspace(0.5, 1, SIZE), np.arange(SIZE)
BASIS = np.linalg.qr(np.random.default_rng(0).normal(size=(SIZE, SIZE)))[0]
COUPLED = BASIS * np.logspace(0, -1, SIZE)
TRACKERS = ["Adaptive", pytest.param("Newton", marks=pytest.mark.thorough)]


def waves(period):
    return np.sin(np.outer(period * np.arange(ROUNDS), RATES) + PHASES)


@functools.partial(jax.jit, static_argnums=0)
def play(name, shape, centers, upper):
    """A quadratic below limits that come with each round."""

    def loss(x, data):
        return jnp.sum(((x - data[0]) @ shape) ** 2) / 2

    x0 = jnp.zeros(SIZE, centers.dtype)
    data = centers, jnp.broadcast_to(upper, centers.shape).astype(centers.dtype)
    return tv.track(getattr(tv, name)(), loss, x0, data, g=lambda _, row: tv.Box(-np.inf, row[1]))


def errors(run):
    return np.linalg.norm(run.x - run.solution, axis=1)[100:]


@pytest.mark.parametrize("name", TRACKERS)
def test_the_order_on_a_smooth_path(name):
    def error(period):
        return np.abs(play(name, COUPLED, waves(period), 9.0).x - waves(period))[100:].max()

    # Above a period of about 0.1 the leak stops growing, so the error's constant is another.
    assert error(0.025) < error(0.1) / 4**4


@pytest.mark.parametrize("name", TRACKERS)
def test_the_order_on_a_moving_limit(name):
    def error(period):
        limits = np.where(np.arange(SIZE) < 2, waves(period) - 4, 9)
        run = play(name, np.eye(SIZE) + COUPLED / 4, waves(period), limits)
        np.testing.assert_allclose(run.solution[:, :2][50:], limits[50:, :2], rtol=1e-12)
        assert np.all(run.x <= limits)
        assert np.all(run.state.x <= limits[-1])
        return errors(run).max()

    assert error(0.05) < error(0.2) / 4**3


@pytest.mark.thorough
def test_the_order_along_a_curved_limit():
    """The subgradient turns with the path, so it must be extrapolated at the same order."""

    def error(period):
        centers = 3 + waves(period)
        tracker = tv.Adaptive(tv.Ball(1.0), steps=20, tolerance=1e-12)
        run = tv.track(tracker, lambda x, center: jnp.sum((x - center) ** 2), 0 * RATES, centers)
        return errors(run).max()

    assert error(0.025) < error(0.1) / 4**3


@pytest.mark.parametrize("name", TRACKERS)
def test_an_entry_is_seen_to_meet_its_limit_and_to_leave_it(name):
    centers = np.tile(np.arange(ROUNDS)[:, None] - 200.3, SIZE) * (-1) ** np.arange(SIZE)
    centers[:, 2:] = -1
    run = play(name, np.eye(SIZE), centers, 0.0)
    missed = np.abs(run.x - np.minimum(centers, 0))[190:210]
    assert missed[:, 0].max() < 1e-2
    # Extrapolating x alone, the entry would stay on its limit, 0.7 from where it goes.
    assert missed[11, 1] < 0.4
    assert run.x[201, 1] < 0


@pytest.mark.parametrize("name", TRACKERS)
def test_a_random_walk_is_played_as_it_stands(name):
    centers = np.cumsum(np.random.default_rng(0).normal(size=(ROUNDS, SIZE)), axis=0)
    run = play(name, COUPLED, centers, np.inf)
    assert np.mean(errors(run) ** 2) < 1.02 * np.sum(np.diff(centers, axis=0)[99:] ** 2, 1).mean()


def wandering(name, shape, flat, dtype):
    """How far x goes along the flat directions, over how far the minimizer goes along the rest."""
    centers = waves(0.05).astype(dtype)
    run = play(name, shape.astype(dtype), centers, np.inf)
    assert np.median(np.abs((run.x - centers) @ shape)) < 1e-4
    travelled = np.linalg.norm(np.diff(centers, axis=0) @ shape, axis=1).sum()
    return np.ptp(run.x @ flat, axis=0).max() / travelled


@pytest.mark.parametrize("dtype", ["float64", pytest.param("float32", marks=pytest.mark.thorough)])
def test_adaptive_gathers_no_speed_along_flat_directions(dtype):
    """Its steps have a random part along them, so one problem says little."""
    bases = np.linalg.qr(np.random.default_rng(0).normal(size=(15, SIZE, SIZE)))[0]
    shares = [wandering("Adaptive", b * (np.arange(SIZE) < 4), b[:, 4:], dtype) for b in bases]
    assert np.median(shares) < 0.4


@pytest.mark.thorough
def test_newton_stays_still_along_flat_directions():
    """Its own steps have no part along them if the Hessian's diagonal is even."""
    assert wandering("Newton", np.eye(SIZE) - 1 / SIZE, np.ones((SIZE, 1)), "float64") < 1e-6


@pytest.mark.thorough
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_adaptive_does_not_fly_out_along_flat_directions_that_turn(dtype):
    """Three equations in seven unknowns. With no leak, x passes 10,000 and the loss 100."""

    def loss(x, data):
        return jnp.sum((data[0] @ x - data[1]) ** 2)

    farthest = []
    for seed in range(15):
        rng, time = np.random.default_rng(seed), 0.03 * np.arange(5000)[:, None]
        rows = np.sin(time[..., None] * rng.uniform(0.5, 1, (3, 7)) + rng.uniform(0, 6, (3, 7)))
        data = rows.astype(dtype), np.sin(time * rng.uniform(0.5, 1, 3)).astype(dtype)
        run = tv.track(tv.Adaptive(), loss, np.ones(7, dtype), data)
        unpredicted = jax.vmap(loss)(run.solution[:-1], (data[0][1:], data[1][1:]))
        farthest.append(np.abs(run.x).max())
        assert np.quantile(run.loss, 0.9) < min(np.quantile(unpredicted, 0.9) / 5, 0.01)
    assert np.quantile(farthest, 0.75) < 1000  # About one run in fifteen goes farther.


@pytest.mark.thorough
def test_a_minimizer_that_gathers_speed_is_not_held_back():
    centers = np.exp(0.02 * np.arange(ROUNDS))[:, None] * RATES
    run = tv.track(
        tv.Adaptive(),
        lambda x, center: jnp.sum(((x - center) @ COUPLED) ** 2),
        np.zeros(SIZE),
        centers,
    )
    assert np.abs(run.x / centers - 1)[100:].max() < 1e-5


@pytest.mark.thorough
def test_a_return_to_the_start_is_no_trend():
    """To go on past the start would call for another return, and leave no round a step."""
    centers = np.where(np.arange(42) < 40, np.arange(42) / 20 + 1, 0.1)[:, None] * np.ones(2)
    run = tv.track(tv.Adaptive(steps=2), lambda x, c: jnp.sum((x - c) ** 2), np.zeros(2), centers)
    np.testing.assert_array_equal(run.solution[40], 0)
    assert np.abs(run.x[41] - 0.05).max() < 0.051


@pytest.mark.parametrize("first", [0, 200])
def test_a_rest_does_not_delay_the_order(first):
    times = np.cumsum((np.arange(ROUNDS) < first) | (np.arange(ROUNDS) > 400))
    run = play("Adaptive", COUPLED, 2 + waves(0.05)[times], np.inf)
    assert errors(run)[310:].max() < 1e-3


@pytest.mark.thorough
def test_a_loss_that_is_not_convex_never_rises():
    def cauchy(x, center):
        return jnp.sum(jnp.log1p(25 * (x - center) ** 2))

    levels = np.repeat(np.random.default_rng(0).normal(size=(ROUNDS // 20, SIZE)), 20, axis=0)
    centers = np.float32(waves(0.05) + levels)
    run = tv.track(tv.Adaptive(), cauchy, np.zeros(SIZE, "f"), centers)
    assert np.all(jax.vmap(cauchy)(run.solution, centers) <= run.loss + 1e-5)


@pytest.mark.thorough
def test_a_shift_that_expands_leaves_the_prediction_finite():
    targets = np.float32(np.tile(waves(0.05), (3, 1)))
    run = tv.track(
        tv.Adaptive(),
        lambda x, t: jnp.sum((x - t) ** 2),
        targets[0],
        targets,
        shift=lambda x: 1.1 * x,
    )
    assert np.isfinite(run.x).all()


@pytest.mark.thorough
def test_an_entry_that_the_loss_drops_comes_to_rest():
    def loss(x, data):
        return jnp.sum(data[0] * (x - data[1]) ** 2)

    weights = np.where(np.arange(ROUNDS)[:, None] < [ROUNDS, 100], 1.0, 0)
    centers = np.stack([waves(0.05)[:, 0], np.arange(ROUNDS)], axis=1)
    run = tv.track(tv.Adaptive(), loss, np.zeros(2), (weights, centers))
    assert np.ptp(run.x[130:, 1]) < 1e-3


def box_qp(tracker, dtype="float64"):
    """The mean gaps of `x` and of the best fixed rule on the exact answers, and the run."""
    problem = tv.problems.box_qp(0, dim=12, rounds=ROUNDS)
    hessian, rates, phases = problem.data
    problem = problem.replace(data=(np.eye(12) / 20 + hessian, 5 * rates, phases))
    best = tv.problems.optima(problem, problem.rounds, tolerance=1e-13)
    with jax.enable_x64(dtype == "float64"):
        run = jax.device_get(problem.track(tracker).check())

    def gap(points):
        values = jax.vmap(lambda k, x: problem.objective(k)(x))(problem.rounds, points)
        return np.mean((values - best.value)[100:])

    last = [np.roll(best.x, lag, axis=0) for lag in (1, 2, 3)]
    rules = np.tensordot([[2, -1, 0], [3, -3, 1]], last, 1).clip(-1, 1)
    return gap(np.float64(run.x)), min(map(gap, rules)), run


@pytest.mark.thorough
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_looking_ahead_foresees_the_turn_of_coupled_entries(dtype):
    ours, extrapolated, run = box_qp(tv.Adaptive(tv.Box(-1, 1)), dtype)
    assert ours < extrapolated / 30
    assert set(run.info.steps) == {10}
    assert np.abs(run.x).max() <= 1


@pytest.mark.thorough
def test_looking_ahead_foresees_that_x_leaves_a_corner():
    turning = 0.03 * np.arange(ROUNDS)[:, None] + np.array([0, np.pi / 2])
    hessian = np.array([[1.0, 0.7], [0.7, 1]])
    terms = 4 * np.sin(turning)
    run = tv.track(
        tv.Adaptive(tv.Box(-1, 1)), lambda x, term: x @ (hessian @ x / 2 - term), [0.0, 0], terms
    )
    in_corner = np.all(np.abs(run.solution) == 1, axis=1)
    leaves = 100 + np.flatnonzero(in_corner[99:-1] & ~in_corner[100:])
    assert len(leaves) > 5
    assert np.abs(run.x - run.solution)[np.r_[leaves, leaves + 1]].max() < 1e-4


@pytest.mark.thorough
def test_the_gradients_that_go_to_the_next_round():
    def loss(x, center):
        return jnp.sum(((x - center) @ COUPLED) ** 2) / 2

    def planned(state, f):
        return state.learned.look_ahead.plan(state.predictor, 5)

    def reserves(centers):
        run = tv.track(tv.Adaptive(tv.Box(-1, 1)), loss, np.zeros(SIZE), centers, record=planned)
        return run.extra[100:]

    noise = np.random.default_rng(0).normal(size=(ROUNDS, SIZE))
    assert np.mean(reserves(2 * waves(0.05)) == 5) > 0.8
    assert not reserves(waves(0.05) / 2).any()
    assert not reserves(np.cumsum(noise, axis=0) / 10).any()
    # With one entry held for good, the path has no kinks, and the drift is no easier to predict.
    held = waves(0.05) / 9 + 1e-4 * noise + 1.2 * np.eye(SIZE)[0]
    assert np.mean(reserves(held) == 1) > 0.9


@pytest.mark.thorough
def test_looking_ahead_has_an_option_of_its_own():
    box = tv.Box(-1, 1)
    ours, extrapolated, run = box_qp(tv.Adaptive(box, steps=50, tolerance=1e-8, look_ahead=5))
    assert ours < extrapolated / 30
    assert run.info.converged.all()
    assert box_qp(tv.Adaptive(box, look_ahead=0))[0] > 10 * ours


def test_a_look_ahead_that_cannot_be_had_is_refused():
    with pytest.raises(ValueError, match="look_ahead"):
        tv.Adaptive(steps=10, look_ahead=9)
    f = tv.Objective(jnp.dot, RATES, constraints=lambda x, _: tv.at_most(x.sum(), 1))
    with pytest.raises(ValueError, match="cannot look ahead with constraints"):
        tv.Adaptive(look_ahead=2).update(tv.Adaptive().init(RATES), f)


@pytest.mark.thorough
@pytest.mark.rounding
@pytest.mark.parametrize(
    ("dtype", "penalty"),
    [
        ("float64", lambda u: jnp.cosh(u) - 1 + u**2),
        ("float32", lambda u: jnp.exp(u) - u - 1),
    ],
)
def test_round_off_inside_the_loss_causes_no_burst(dtype, penalty):
    """Its values show x only to the root of the precision. The gradients must lead on."""
    rng = np.random.default_rng(1)
    mixes = np.linalg.qr(rng.normal(size=(40, SIZE, SIZE)))[0] * np.logspace(0, -0.5, SIZE)
    paths = np.stack([waves(period) for period in np.geomspace(0.01, 0.1, 40)])

    def error(instance):
        mix, path = instance
        run = tv.track(tv.Adaptive(), lambda x, t: penalty((x - t) @ mix).sum(), 0 * path[0], path)
        return jnp.linalg.norm(run.solution - path, axis=1)[100:]

    assert jax.lax.map(error, (mixes.astype(dtype), paths.astype(dtype))).max() < 1e-4


@pytest.mark.thorough
def test_a_solver_with_few_steps_is_not_led_astray():
    """Each round leaves most of its error, which a fixed third-order rule would magnify."""

    def loss(x, center):
        return jnp.sum(((x - center) @ BASIS * np.logspace(0, -2, SIZE)) ** 2)

    def ratio(centers):
        run = tv.track(tv.Adaptive(steps=2, memory=1), loss, centers[0], centers)
        return run.loss[100:].mean() / jax.vmap(loss)(centers[:-1], centers[1:]).mean()

    # The flattest direction is near resonance, so round-off decides any single run.
    assert np.median([ratio(waves(period)) for period in np.linspace(0.02, 0.04, 11)]) < 1


@pytest.mark.thorough
def test_round_off_in_f_does_not_make_the_prediction_pass_for_the_solution():
    def loss(x, center):
        return jnp.sum((x @ COUPLED + 100) ** 2 / 2 - (x @ COUPLED) * (center @ COUPLED + 100))

    def solutions(dtype, **options):
        centers = (2 * waves(0.01)).astype(dtype)
        with jax.enable_x64(dtype == "float64"):
            tracker = tv.Adaptive(tv.Box(-1, 1), **options)
            return np.asarray(tv.track(tracker, loss, 0 * centers[0], centers).solution)[50:]

    exact = solutions("float64", steps=100, tolerance=1e-10)
    pace = np.linalg.norm(np.diff(exact, axis=0), axis=1).mean()
    assert np.linalg.norm(solutions("float32") - exact, axis=1).mean() < pace / 20
