"""What is particular to single trackers, and their arguments."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import SWORD, distance, waves

import tvjax as tv

BOX, X0, DATA = tv.Box(-1, 1), np.zeros(3), waves(6, 3)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: tv.TVPG(BOX, 0), ValueError, "smoothness must be positive"),
        (lambda: tv.TVPG(BOX, np.nan), ValueError, "smoothness"),
        (lambda: tv.TVPG(BOX, [1, 2]).init(X0), ValueError, "smoothness must be a scalar"),
        (lambda: tv.TVPG(1.0, BOX), TypeError, "g must be a set or penalty"),
        (lambda: tv.TVPG(BOX, 1, steps=0), ValueError, "steps must be at least 1"),
        (lambda: tv.TVPG(BOX, 1, steps=2.5), TypeError, "steps must be a Python integer"),
        (lambda: tv.TVAPG(tv.Reals(), 1).init(X0), ValueError, "pass diameter="),
        (lambda: tv.TVAPG(BOX, 1, diameter=0).init(X0), ValueError, "diameter must be positive"),
        (lambda: tv.TVAPGe(BOX, 1, delta0=-1), ValueError, "delta0"),
        (lambda: tv.ORPG(BOX, 1, mu=1, center=[0, 0]).init(X0), ValueError, "center has shape"),
        (lambda: tv.Sword(BOX, 1, steps=2, **SWORD), ValueError, "at least 3"),
        (lambda: tv.SwordPP(tv.L1(1, domain=BOX), 1, **SWORD), ValueError, "must be a set"),
        (lambda: tv.Adaptive(steps=1), ValueError, "at least 2"),
        (lambda: tv.Adaptive(tv.BoxSum(0, 1, 4)).init(X0), ValueError, "empty"),
        (lambda: tv.Adaptive().init([0, np.nan]), ValueError, "x0 must be finite"),
        (lambda: tv.Adaptive().init(np.zeros(2, complex)), TypeError, "real numbers"),
        (lambda: tv.Safeguarded(tv.Adaptive(), tv.TVAPG(BOX, 1)), ValueError, "same g"),
        (lambda: tv.Safeguarded(tv.Adaptive(tv.Box(0, 1)), tv.TVAPG(BOX, 1)), ValueError, "same g"),
        (lambda: tv.TVPG(BOX, 1).update(None, distance), TypeError, r"tv.Objective\(loss, data\)"),
        (lambda: tv.TVPG(BOX, 1).update(X0, tv.Objective(distance, X0)), TypeError, "tracker.init"),
        (
            lambda: tv.track(tv.TVAPG(BOX, 1), distance, tv.TVPG(BOX, 1).init(X0), DATA),
            TypeError,
            "state was made by another",
        ),
    ],
)
def test_bad_arguments_are_named(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_swordpp_counts_its_experts_from_concrete_values():
    problem = tv.problems.quartic(0)
    assert tv.problems.paper_trackers(problem, ["SWORD++"])["SWORD++"].experts == 5
    with pytest.raises(TypeError, match="pass experts="):
        jax.vmap(lambda L: tv.SwordPP(BOX, L, **SWORD).init(X0))(jnp.ones(2))
    tracker = tv.SwordPP(BOX, 3, steps=5, **SWORD)
    assert jax.vmap(tracker.init)(DATA).losses.shape == (6, 4)


@pytest.mark.filterwarnings("ignore::tvjax.TrackingWarning")
def test_tvapge_takes_no_skip_shift_or_projection_for_drift():
    tracker, f = tv.TVAPGe(BOX, 1, steps=2), tv.Objective(distance, np.full(3, 0.7))
    far = tv.Objective(distance, np.full(3, -0.7))
    state = tracker.update(tracker.init(X0), f, BOX)
    state = tracker.update(state, f, tv.Box(2, 3))
    assert state.x.min() >= 2
    state = tracker.update(state, f, BOX)
    assert state.delta == pytest.approx(0, abs=1e-14)
    skipped = tracker.update(state, tv.Objective(distance, X0 * np.nan), BOX)
    assert tracker.update(skipped, far, BOX).delta == pytest.approx(0, abs=1e-14)
    assert tracker.update(tracker.shift(state, jnp.negative), far, BOX).delta < 1e-14
    np.testing.assert_allclose(tracker.update(state, far, BOX).delta, 0.7 * state.x.sum())


def test_a_rounds_g_lasts_one_round_and_may_be_empty():
    tracker, f = tv.TVAPG(tv.BoxSum(0, 1, 1), 1, steps=2), tv.Objective(distance, DATA[0])
    state = tracker.update(tracker.init(X0), f, tv.BoxSum(0, 9, 20))
    assert state.solution.sum() == pytest.approx(20, abs=1e-12)
    refused = tracker.update(state, f, tv.BoxSum(0, 9, 100))
    assert refused.status == tv.Status.EMPTY_SET
    np.testing.assert_array_equal(refused.solution, state.solution)
    assert tracker.g(tracker.update(refused, f).solution) == 0


def clipped_root(x, y):
    return jnp.sum(-jnp.sqrt(x) + y * x)


def test_an_infinite_gradient_at_a_later_step_is_not_clipped_away():
    # The first step lands on 0, where the slope is infinite and the value is not.
    with pytest.warns(tv.TrackingWarning, match="NONFINITE"):
        run = tv.track(tv.TVPG(tv.Box(0, 1), 1, steps=4), clipped_root, [1.0], [[9.0]])
    assert run.state.x == 1


def residuals(x, data):
    return jnp.sum((data[0] @ x - data[1]) ** 2) / 2


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("method", [tv.TVPG, tv.TVAPG])
@pytest.mark.rounding
def test_the_exact_smoothness_raises_no_false_alarm(method, dtype):
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(30, 30)))[0]
    matrix = 3 * basis[:, :4]  # Every direction has curvature L exactly.
    for answer, misfit in [(0, 1e4), (1e4, 0), (1, 1), (1e-20, 0)]:
        target = matrix @ np.full(4, answer) + misfit * basis[:, 9]
        data = np.tile(matrix, (300, 1, 1)).astype(dtype), np.tile(target, (300, 1)).astype(dtype)
        run = tv.track(method(tv.Box(-1e5, 1e5), 9.0), residuals, np.ones(4, dtype), data)
        assert not run.status.any()


def test_a_tracker_as_an_optax_transformation():
    tracker = tv.TVAPG(tv.Box(-0.3, 0.7), 1, steps=2)
    optimizer = optax.chain(tv.as_optax(tracker))
    assert isinstance(tv.as_optax(tracker), optax.GradientTransformationExtraArgs)
    x, state, visited = X0, optimizer.init(X0), []
    for k, y in enumerate(DATA):
        given = (
            {"value_fn": distance, "target": y}
            if k % 2
            else {"objective": tv.Objective(distance, y)}
        )
        updates, state = optimizer.update(x - y, state, x, **given)
        visited.append(x := optax.apply_updates(x, updates))
    np.testing.assert_allclose(visited, tv.track(tracker, distance, X0, DATA).solution, atol=1e-14)
    assert np.max(visited) <= 0.7
    with pytest.raises(TypeError, match="objective="):
        optimizer.update(x, state, x)


def test_the_optax_transformation_follows_parameters_that_were_replaced():
    optimizer, restored = tv.as_optax(tv.TVAPG(tv.Box(-9, 9), 1000)), np.full(3, 5.0)
    f = tv.Objective(distance, restored)
    updates, _ = optimizer.update(None, optimizer.init(X0), restored, objective=f)
    np.testing.assert_array_equal(updates, 0)


def test_an_optax_optimizer_as_a_tracker():
    ours = tv.track(tv.OptaxTracker(BOX, optax.sgd(0.5), steps=3), distance, X0, DATA)
    np.testing.assert_allclose(ours.x, tv.track(tv.TVPG(BOX, 2, steps=3), distance, X0, DATA).x)
