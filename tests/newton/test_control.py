"""Newton in closed loops, under JAX's transformations, and across a restart."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import RELEASES, ROOT, assert_same

import tvjax as tv
from tvjax.study import compare

STAGES = 8
PLAN = {"states": np.zeros((STAGES, 2)), "torques": np.zeros(STAGES)}


def pendulum(state, torque):
    return state + 0.1 * jnp.array([state[1], 9.8 * jnp.sin(state[0]) + torque])


def balance(settings, ticks, start=0.5):
    """Hold a pendulum upright, with a limit on the torque and a priced one on the speed."""
    weight, most, price = settings

    def cost(plan, _):
        return jnp.sum(plan["states"] ** 2 * jnp.array([10, 1])) + weight * jnp.sum(
            plan["torques"] ** 2
        )

    def limits(plan, data):
        before = jnp.vstack([data[0], plan["states"][:-1]])
        return {
            "motion": tv.equal(plan["states"], jax.vmap(pendulum)(before, plan["torques"])),
            "speed": tv.at_least(plan["states"][:, 1], -0.2, price=price),
        }

    return tv.closed_loop(
        tv.Newton(tv.Product({"states": tv.Reals(), "torques": tv.Box(-most, most)})),
        cost,
        PLAN,
        jnp.zeros(ticks),
        plant=jnp.array([start, 0]),
        dynamics=lambda state, plan, _: pendulum(state, plan["torques"][0]),
        constraints=limits,
        shift=tv.recede,
        shift_dual=tv.recede,
    )


@pytest.mark.thorough
def test_nonlinear_dynamics_take_a_few_steps_a_tick_in_float32():
    with jax.enable_x64(False):
        run = balance((0.01, 6.0, 0.1), 40).check()
        assert np.abs(run.plant).max() < 0.01
        assert run.solution["torques"].min() == -6
        assert run.info.steps[1:].max() <= 4
        np.testing.assert_allclose(run.solution["states"][:-1, 0], run.plants[1:], atol=1e-5)
        # From here the torque cannot lift it, and the Hessian is indefinite.
        assert np.isfinite(balance((0.01, 6.0, 0.1), 40, start=2.5).check().plant).all()


@pytest.mark.parametrize("x64", [True, False])
@pytest.mark.thorough
def test_vmap_and_grad_through_a_closed_loop(x64):
    def total(settings):
        run = balance(settings, 6)
        return jnp.sum(run.plants**2) + (run.dual["speed"].sum() + run.info.value.sum()) / 100

    with jax.enable_x64(x64):
        settings, steps = (
            np.array([0.1, 5.9, 2.0]),
            np.diag([1e-3, 1e-2, 1e-2]) * (1e-3 if x64 else 1),
        )
        lanes = jnp.vstack([settings, settings + steps, settings - steps])
        values, gradients = jax.vmap(jax.value_and_grad(total))(lanes)
    assert np.all(gradients[0] != 0)
    differences = (values[1:4] - values[4:]) / 2 / np.diag(steps)
    np.testing.assert_allclose(gradients[0], differences, rtol=1e-5 if x64 else 0.02)


def supply(x, load):
    return x @ jnp.array([1.0, 2.0]) + x @ x / 2


def demand(x, load):
    return {"balance": tv.equal(x.sum(), load), "twice": tv.equal(2 * x.sum(), 2 * load)}


@pytest.mark.thorough
def test_forward_derivatives_where_rows_repeat():
    def answer(load):
        found = tv.minimize(
            tv.Objective(supply, load), tv.Reals(), jnp.zeros(2), constraints=demand
        )
        return found.x, found.dual["balance"] + 2 * found.dual["twice"], found.value

    (x, price, _), (dx, dprice, dvalue) = jax.jvp(answer, (3.0,), (1.0,))
    np.testing.assert_allclose([*x, price], [2, 1, -3])
    np.testing.assert_allclose([*dx, dprice, dvalue], [0.5, 0.5, -0.5, 3])


@pytest.mark.thorough
def test_nested_vmap_of_a_gradient_in_the_loss_alone():
    def first(tilt):
        def loss(x, load):
            return supply(x, load) + tilt * x[0]

        run = tv.track(tv.Newton(tv.Box(0, 9)), loss, jnp.zeros(2), [3.0], constraints=demand)
        return run.solution[0, 0]

    with jax.enable_x64(False):
        values, slopes = jax.vmap(jax.vmap(jax.value_and_grad(first)))(
            jnp.array([[0.0, 1], [2, 9]])
        )
    np.testing.assert_allclose(values, [[2, 1.5], [1, 0]], atol=1e-6)
    np.testing.assert_allclose(slopes, [[-0.5, -0.5], [-0.5, 0]], atol=1e-6)


@pytest.mark.thorough
def test_a_study_counts_its_gradients_and_products():
    problem = tv.problems.Problem(supply, np.ones(2), np.zeros(4))
    found = compare({"Newton": tv.Newton()}, problem, seeds=1)
    assert 4 <= found.steps["Newton"] <= 5  # Two gradients, and two batches of products.


@pytest.mark.parametrize(
    ("algebra", "files"),
    [
        ("auto", [f"{release}/Newton-constrained.npz" for release in RELEASES]),
        pytest.param("sparse", ["0.3.0/Newton-sparse.npz"], marks=pytest.mark.thorough),
    ],
)
def test_a_checkpoint_in_float32_resumes_bit_for_bit(algebra, files, tmp_path):
    def play(state, loads):
        for load in loads:
            state = tracker.update(state, tv.Objective(supply, load, constraints=demand))
        return state

    with jax.enable_x64(False):
        tracker = tv.Newton(tv.Box(0, 2), algebra=algebra)
        fresh = tracker.init(jnp.zeros(2), tv.Objective(supply, 0.0, constraints=demand))
        halfway = play(fresh, [0.5, 3.5])
        tv.save(tmp_path / "state", halfway)
        assert_same(play(tv.load(tmp_path / "state", like=fresh), [2.0]), play(halfway, [2.0]))
        for file in files:
            stored = tv.load(ROOT / "tests/stored" / file, like=fresh)
            assert stored.solution.tolist() == [2, 1.5]
            assert play(stored, [2.0]).solution.tolist() == [1.5, 0.5]
