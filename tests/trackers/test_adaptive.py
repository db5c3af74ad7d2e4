"""Adaptive in bad conditions, in both precisions."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import thorough_except, waves

import tvjax as tv

pytestmark = pytest.mark.filterwarnings("ignore::tvjax.TrackingWarning")
INF = np.inf
A = np.array([[2.0, 1.0], [1.0, 3.0], [1.0, -1.0], [0.5, 0.25]])
B = np.array([1.0, 2.0, 30.0, -20.0])
FIT = np.array([7.3093525179856105, -5.256594724220623])


@pytest.fixture(params=thorough_except(["float32"], ["float32", "float64"]), scope="module")
def dtype(request):
    return request.param


def play(loss, x0, rows, dtype, bound=INF, steps=10):
    """One round at a time, so that runs of any length share a compilation."""
    tracker = tv.Adaptive(tv.Box(-bound, bound), steps=steps)
    states = [tracker.init(np.array(x0, dtype))]
    for row in rows:
        row = jax.tree.map(lambda leaf: np.asarray(leaf, dtype), row, is_leaf=np.isscalar)
        states.append(tracker.update(states[-1], tv.Objective(loss, row)))
    return [np.array([getattr(s, field) for s in states]) for field in ("x", "solution", "status")]


def line(x, row):
    """A parabola, a slope, a logarithmic barrier and an offset."""
    curvature, center, slope, barrier, offset = row
    logarithm = jnp.log(jnp.where(barrier > 0, x, 1))
    return jnp.sum(curvature * (x - center) ** 2 / 2 + slope * x - barrier * logarithm) + offset


def row(curvature=1.0, center=0.0, slope=0.0, barrier=0.0, offset=0.0):
    return np.array([curvature, center, slope, barrier, offset])


def least_squares(x, data):
    return jnp.sum((data[0] @ x - data[1]) ** 2) / 2


SHAPE = np.linalg.qr(np.random.default_rng(0).normal(size=(8, 8)))[0] * np.logspace(0, -1.5, 8)


def bowl(x, data):
    scale, center = data
    return scale * jnp.sum(((x - center) @ SHAPE.astype(x.dtype)) ** 2) / 2


def gaps(x, centers):
    return np.sum(((x[:-1] - centers) @ SHAPE) ** 2, axis=1) / 2


@pytest.mark.rounding
def test_it_still_follows_after_converging(dtype):
    x, _, status = play(least_squares, [0, 0], [(A, B)] * 500 + [(A, B + A @ [1, 1])] * 30, dtype)
    np.testing.assert_allclose(x[500], FIT, atol=1e-4)
    np.testing.assert_allclose(x[502:], np.tile(FIT + 1, (29, 1)), atol=1e-2)
    assert not status.any()


@pytest.mark.thorough
def test_it_still_follows_after_a_near_exact_fit(dtype):
    matrix = np.random.default_rng(1).normal(size=(8, 3))
    target = matrix @ [70, -50, -30] + 1e-3 * np.sin(np.arange(8))
    rows = [(matrix, target)] * 1000 + [(matrix, target + matrix.sum(axis=1))] * 5
    x, *_ = play(least_squares, [0, 0, 0], rows, dtype)
    np.testing.assert_allclose(x[-1], np.linalg.lstsq(*rows[-1])[0], atol=1e-3)


@pytest.mark.parametrize("bad", [np.nan, INF])
@pytest.mark.parametrize("where", ["center", "offset"])
def test_one_bad_round(dtype, bad, where):
    rows = [row(center=1), row(**{"center": 1, where: bad})] + [row(center=2)] * 20
    x, _, status = play(line, [0], rows, dtype)
    assert status[2] == tv.Status.NONFINITE
    assert np.count_nonzero(status) == 1
    assert x[-1] == pytest.approx(2, abs=1e-3)


@pytest.mark.parametrize("steps", [2, 10])
def test_trials_and_predictions_outside_the_domain_of_f(dtype, steps):
    rows = [row(0, slope=5, barrier=1)] * 60
    rows += [
        row(0, slope=1 / best, barrier=1) for best in [*np.arange(0.2, 0.02, -0.019), *[1e-3] * 40]
    ]
    x, solution, status = play(line, [1], rows, dtype, steps=steps)
    assert x[60] == pytest.approx(0.2, abs=1e-3)
    assert solution[-1] == pytest.approx(1e-3, rel=1e-2)
    assert solution.min() > 0
    assert not status.any()


@pytest.mark.parametrize("steps", [2, 10])
def test_a_stiff_start_never_overshoots(dtype, steps):
    x, *_ = play(line, [1], [row(1e7)] * 5, dtype, steps=steps)
    assert np.abs(x).max() <= 1
    assert abs(x[-1]) < 1e-3


@pytest.mark.slow
def test_a_long_rest_on_a_bound_and_then_a_move(dtype):
    rows = np.repeat([row(center=3), row(center=0.5)], [100_000, 100], axis=0).astype(dtype)
    run = tv.track(tv.Adaptive(tv.Box(-1, 1)), line, np.zeros(1, dtype), rows).check()
    np.testing.assert_array_equal(run.x[2:100_001], 1)
    np.testing.assert_allclose(run.x[100_001:], 0.5, atol=1e-3)


def test_linear_and_constant_objectives(dtype):
    rows = [row(0, slope=1e-3)] * 5 + [row(0, offset=7)] * 50 + [row(center=0.5)] * 5
    x, _, status = play(line, [0], rows, dtype, bound=1e3)
    np.testing.assert_array_equal(x[2:56], -1e3)
    np.testing.assert_allclose(x[57:], 0.5, atol=1e-3)
    assert not status.any()


def test_an_objective_with_no_minimum_leaves_a_finite_state(dtype):
    x, solution, status = play(line, [0], [row(0, slope=1)] * 200, dtype)
    np.testing.assert_array_equal([x, solution], 0)
    assert set(status[1:]) == {tv.Status.UNBOUNDED}


def test_a_constant_objective_ends_the_extrapolation(dtype):
    x, *_ = play(line, [0], [row(center=k) for k in range(30)] + [row(0)] * 100, dtype)
    assert x[29] == pytest.approx(29, abs=0.01)
    assert 29 <= x[-1] <= 30


@pytest.mark.thorough
def test_a_jump_costs_one_round(dtype):
    centers = waves(200, 8, speed=0.01) + 100 * (np.arange(200) >= 100)[:, None]
    x, *_ = play(bowl, np.zeros(8), [(1, center) for center in centers], dtype)
    gap = gaps(x, centers)
    assert gap[101] < 1e-3 * gap[100]
    assert gap[105:].max() < 1e-3


@pytest.mark.parametrize("bound", [2, INF])
@pytest.mark.rounding
def test_curvature_that_changes_a_millionfold(dtype, bound):
    centers = waves(240, 8, speed=0.01)
    scales = np.concatenate([np.repeat([1, 1e6, 1, 1e-6], 40), np.tile([1, 1e6], 40)])
    x, _, status = play(bowl, np.zeros(8), zip(scales, centers, strict=True), dtype, bound)
    standing_still = np.mean(gaps(centers, centers[1:]))
    assert gaps(x, centers)[20:].max() < 3 * standing_still
    assert gaps(x, centers)[20:].mean() < standing_still / 2
    assert not status.any()


@pytest.mark.parametrize(("scale", "unit"), [(1e-18, 1), (1e18, 1), (1e-20, 1e10), (1e20, 1e-10)])
def test_units_hardly_matter(dtype, scale, unit):
    centers = waves(200, 8, speed=0.3)  # So fast that the gap is above float32's round-off.

    def mean_gap(scale, unit):
        x, *_ = play(bowl, np.zeros(8), [(scale, unit * center) for center in centers], dtype)
        return gaps(x / unit, centers)[100:].mean()

    assert mean_gap(scale, unit) == pytest.approx(mean_gap(1, 1), rel=0.5)


def test_two_steps_are_enough_to_converge(dtype):
    x, *_ = play(bowl, np.zeros(8), [(1, np.ones(8))] * 300, dtype, steps=2)
    np.testing.assert_allclose(x[-20:], 1, atol=1e-2 if dtype == "float32" else 1e-8)


@pytest.mark.thorough
def test_two_steps_do_not_lose_a_minimizer_whose_curvature_vanishes():
    """Pairs from near the answer overshoot in every round, once the prediction is further off."""
    problems = [tv.problems.quartic(seed, dim=40, rank=36, duration=5) for seed in range(8)]
    losses = np.array([p.track(tv.Adaptive(p.g, steps=2)).loss[100:] for p in problems])
    assert losses.max() < 1e-3


@pytest.mark.thorough
def test_two_steps_leave_a_barrier_at_zero_by_feasible_points():
    def loss(x, weight):
        return jnp.sum((x - np.arange(4)) ** 2 - weight * jnp.log(jnp.where(weight > 0, x, 1)))

    weights = np.repeat(np.float32([0, 0.1]), 20)
    run = tv.track(tv.Adaptive(tv.Simplex(), steps=2), loss, np.full(4, 0.25, "f"), weights).check()
    assert run.solution[19, 0] == 0 < run.solution[20:].min()
    np.testing.assert_allclose(run.solution.sum(axis=1), 1, atol=1e-6)


@pytest.mark.slow
def test_flat_directions_do_not_run_away():
    for seed in (7, 9):
        problem = tv.problems.quartic(seed)
        assert problem.track(tv.Adaptive(problem.g)).loss[30:].max() < 1e-5


@pytest.mark.slow
def test_the_quartics_typical_gap():
    problems = map(tv.problems.quartic, range(32))
    losses = np.array([problem.track(tv.Adaptive(problem.g)).loss[250:] for problem in problems])
    assert np.median(losses) < 1e-11
    assert np.quantile(losses, 0.99) < 1e-8


@pytest.mark.parametrize(
    "g",
    [
        tv.Ball(1),
        tv.L1Ball(1),
        tv.L1(0.02, 0.1, tv.BoxSum(0, 0.4, 1)),
        tv.Affine(np.ones((1, 8)), [1]),
        tv.GroupLasso(0.05, np.arange(8) // 2),
    ],
    ids=lambda g: type(g).__name__,
)
@pytest.mark.thorough
def test_it_evaluates_feasible_points_and_returns_the_best(g):
    seen = []

    def watched(x, data):
        jax.debug.callback(seen.append, x, ordered=True)
        return bowl(x, data)

    tracker, centers = tv.Adaptive(g, steps=6), waves(40, 8)
    F = jax.jit(jax.vmap(lambda x, center: bowl(x, (1, center)) + g(x), (0, None)))
    state = tracker.init(np.zeros(8))
    for center in [*centers, *[centers[-1]] * 20]:
        seen.clear()
        own = 6 - state.learned.look_ahead.plan(state.predictor, 3)
        state = tracker.update(state, tv.Objective(watched, (1.0, center)))
        jax.block_until_ready(state)
        jax.effects_barrier()
        assert len(seen) == 6
        *values, best = F(np.array([*seen, state.solution]), center).tolist()
        assert np.isfinite(values).all()
        assert best == pytest.approx(min(values[:own]), abs=1e-14)
    step = tv.pg_step(tv.Objective(bowl, (1, centers[-1])), g, state.solution, 1.0)
    np.testing.assert_allclose(step, state.solution, atol=1e-10)


def far_from_a_parabola(x, data):
    kind, inputs, best = data
    z, t = inputs @ x, inputs @ best
    losses = [
        lambda: jnp.exp(z - t) - (z - t),
        lambda: jnp.exp(z) - jnp.exp(t) * z,
        lambda: tv.losses.logistic(z, jax.nn.sigmoid(t)),
        lambda: tv.losses.huber(z, t, kappa=0.1),
        lambda: jnp.full_like(z, jax.nn.logsumexp(jnp.append(z - t, t - z))),
    ]
    return jnp.mean(jax.lax.switch(kind, losses))


@functools.partial(jax.jit, static_argnums=0)
def gaps_through_regimes(steps, kind, inputs, bests, bound):
    def loss(x, best):
        return far_from_a_parabola(x, (kind, inputs, best))

    run = tv.track(tv.Adaptive(tv.Box(-bound, bound), steps=steps), loss, 0 * bests[0], bests)
    minimum, previous = (jax.vmap(loss)(jnp.roll(bests, k, axis=0), bests) for k in (0, 1))
    return (run.loss - minimum).reshape(-1, 50), (previous - minimum).reshape(-1, 50)


@pytest.mark.parametrize(
    ("steps", "factor"), [pytest.param(2, 10, marks=pytest.mark.thorough), (10, 1)]
)
@pytest.mark.parametrize(
    ("kind", "jump"),
    list(enumerate([1, 1, 10, 100, 10])),
    ids=["exponential", "Poisson", "logistic", "Huber", "soft maximum"],
)
@pytest.mark.rounding
def test_it_recovers_from_jumps_where_f_is_no_parabola(dtype, kind, jump, steps, factor):
    """After 50 rounds it is level with the exact answer to the round before.

    Two steps miss a rare jump, often several in a run, and round-off picks which.
    """
    misses = []
    for seed, bound in enumerate([INF, 50.0 * jump] * (100 if steps == 2 else 3)):
        rng = np.random.default_rng(seed)
        inputs = rng.normal(size=(100, 5)).astype(dtype)
        bests = jump * np.repeat(rng.normal(size=(8, 5)), 50, axis=0) + 0.1 * waves(400, 5, 0.03)
        gap, previous = gaps_through_regimes(steps, kind, inputs, bests.astype(dtype), bound)
        assert np.isfinite(gap).all()
        misses.append(gap[:, -1] >= factor * previous[:, -1] + 20 * np.finfo(dtype).eps)
    assert np.mean(misses) <= (0.02 if steps == 2 else 0)


@pytest.mark.parametrize("start", [-300, 25, 30, 40])
@pytest.mark.thorough
def test_a_far_start_beside_an_exponential_wall(dtype, start):
    data = 0, np.eye(5, dtype=dtype), np.arange(5, dtype=dtype)
    x0 = np.full(5, start, dtype)
    best = tv.minimize(tv.Objective(far_from_a_parabola, data), tv.Reals(), x0)
    np.testing.assert_allclose(best.x, range(5), atol=1e-2)


def chain(x, target):
    return jnp.sum((x - target) ** 2) + jnp.sum(jnp.diff(x) ** 2)


def long_run(name, c):
    """A number that depends on c through 600 rounds, with a rest in the middle."""
    x0, targets = jnp.zeros(5, c.dtype), waves(600, 5, 0.01).astype(c.dtype)
    targets[200:500] = targets[200]
    if name == "bound":
        pair = tv.Adaptive(tv.Box(-c, c)), tv.TVAPG(tv.Box(-c, c), 10, steps=1)
        return tv.track(tv.Safeguarded(*pair), chain, x0, targets).loss.sum()
    if name == "closure":
        return tv.track(tv.Adaptive(), lambda x, y: chain(x, c * y), x0, targets).x[:200, 0].sum()

    def turnover(held, _):
        return tv.L1(0.1 * c, held, tv.BoxSum(-1, 1, c))

    return tv.track(tv.Adaptive(), chain, x0, targets, g=turnover).solution[:, 0].sum()


@pytest.mark.parametrize(
    ("name", "dtype"), [("bound", "float64"), ("closure", "float32"), ("turnover", "float64")]
)
@pytest.mark.thorough
def test_grad_through_a_long_run(name, dtype):
    both, h = jax.jit(jax.value_and_grad(functools.partial(long_run, name))), 1e-2
    (_, slope), (above, _), (below, _) = map(both, np.array([1, 1 + h, 1 - h], dtype))
    np.testing.assert_allclose(slope, (above - below) / (2 * h), rtol=2e-3)


def test_a_prediction_stops_at_a_kink():
    targets = np.linspace(3, -0.9, 40)[:, None]
    run = tv.track(tv.Adaptive(tv.L1(2.0)), chain, np.zeros(1), targets)
    np.testing.assert_allclose(run.x[10:19], targets[10:19] - 1, atol=2e-3)
    np.testing.assert_array_equal(run.x[21:], 0)
