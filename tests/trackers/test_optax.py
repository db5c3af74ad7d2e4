"""The conventions of optax: extra arguments, keywords and groups of parameters."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import distance

import tvjax as tv

EXACT, X0 = tv.as_optax(tv.TVPG(tv.Reals(), 1.0, steps=1)), jnp.zeros(2)


@pytest.mark.parametrize("x64", [False, True])
def test_lbfgs_follows_a_target_and_rests_on_it(x64):
    targets = np.float32([[0.5, -0.2], [0.5, -0.2], [0.1, 0.3], [-0.4, 0.0], [-0.4, 0.0]])
    with jax.enable_x64(x64):
        tracker = tv.OptaxTracker(tv.Box(-1, 1), optax.lbfgs(), steps=6)
        run = tv.track(tracker, distance, np.zeros(2, np.float32), targets).check()
    np.testing.assert_allclose(run.solution, targets, atol=1e-3)


def test_an_optimizer_is_given_the_value_and_gradient_with_the_penalty():
    def update(updates, state, params, *, value, grad, value_fn):
        return 0 * updates, jnp.array([value, grad, value_fn(params + 1)])

    spy = optax.GradientTransformationExtraArgs(lambda _: jnp.zeros(3), update)
    tracker = tv.OptaxTracker(tv.L1(2.0), spy, steps=1)
    state = tracker.update(tracker.init(1.0), tv.Objective(distance, 0.0))
    np.testing.assert_allclose(state.inner, [2.5, 3, 6])


def step(**keywords):
    return EXACT.update(None, EXACT.init(X0), X0, **keywords)[0]


def test_keywords_that_are_not_arrays():
    def loss(x, table, mode, double, link, axis):
        target = link(table.sum(axis) if mode == "sum" else table.mean(axis))
        return distance(x, 2 * target if double else target)

    given = {"value_fn": loss, "table": np.array([[1.0, 2], [3, 4]]), "link": jnp.negative}
    np.testing.assert_allclose(step(**given, mode="sum", double=True, axis=0), [-8, -12])
    np.testing.assert_allclose(step(**given, mode="mean", double=False, axis=1), [-1.5, -3.5])


def test_numbers_are_data_and_keywords_for_others_are_left_out():
    chex.clear_trace_counter()

    @chex.assert_max_traces(n=1)
    def loss(x, tick, rate, mode):
        return distance(x, tick * rate)

    for tick in range(3):
        moved = step(value_fn=loss, tick=tick, rate=tick / 2, mode="a", patience=object())
        np.testing.assert_allclose(moved, tick**2 / 2)


def test_a_group_of_multi_transform():
    def own(params):
        return distance(params["tracked"], 2.0)

    def coupled(params, gain):
        return distance(params["tracked"], gain * params["other"].sum())

    params = {"tracked": X0, "other": jnp.ones(3)}
    optimizer = optax.multi_transform(
        {"tracked": EXACT, "other": optax.sgd(0.5)}, {name: name for name in params}
    )

    def update(**keywords):
        return optimizer.update(params, optimizer.init(params), params, **keywords)[0]

    np.testing.assert_allclose(update(value_fn=own)["tracked"], 2)
    for given in ({"value_fn": coupled, "gain": 2.0}, {"objective": tv.Objective(coupled, 2.0)}):
        updates = update(**given, all_params=params)
        np.testing.assert_allclose(updates["tracked"], 6)
        np.testing.assert_allclose(updates["other"], -0.5)
        with pytest.raises(AttributeError, match="all_params=params"):
            update(**given)


def test_constraints_hold_when_all_parameters_are_passed():
    optimizer, x = tv.as_optax(tv.PrimalDual(tv.Reals(), 0.2, steps=200)), jnp.zeros(())
    f = tv.Objective(lambda x, _: (x - 3) ** 2, 1.0, constraints=tv.at_most)
    updates, _ = optimizer.update(None, optimizer.init(x), x, objective=f, all_params=x)
    np.testing.assert_allclose(updates, 1, atol=1e-6)


SGD = optax.sgd(0.1)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.lookahead(SGD, 2, 0.5),
        optax.contrib.sam(SGD, SGD),
        optax.contrib.sophia(0.1),
        optax.contrib.dpsgd(0.1, 1.0, 1.0, 0),
        optax.contrib.differentially_private_aggregate(1.0, 1.0, 0),
    ],
)
def test_an_optimizer_that_needs_more_than_gradients_is_refused(optimizer):
    with pytest.raises(TypeError, match="OptaxTracker cannot run this optimizer"):
        tv.OptaxTracker(tv.Reals(), optimizer).init(X0)


def test_an_optimizer_that_was_never_made_is_refused():
    with pytest.raises(TypeError, match=r"such as optax\.adam\(0\.1\)"):
        tv.OptaxTracker(tv.Reals(), optax.adam)
