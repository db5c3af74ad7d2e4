"""Newton with sparse algebra, against dense algebra and known answers."""

import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO
from scipy.sparse import diags_array
from support import assert_same

import tvjax as tv

pytestmark = pytest.mark.filterwarnings("ignore::tvjax.TrackingWarning")
A, B = np.array([[1, 0.1], [0, 1]]), np.array([0.005, 0.1])
G = tv.Product({"states": tv.Reals(), "forces": tv.Box(-1, 1)})
# The third is impossible, and the fourth is a gap in the data.
STARTS = np.array([[1.0, 0], [0.9, -0.3], [0, 9], [np.nan, 0], [-2, 0.37], [0, 0]])


def idle(stages):
    return {"states": np.zeros((stages, 2)), "forces": np.zeros(stages)}


def cost(plan, _):
    return jnp.sum(plan["states"] ** 2) + 0.1 * jnp.sum(plan["forces"] ** 2)


def limits(plan, start):
    states, forces = plan["states"], plan["forces"]
    return {
        "motion": tv.equal(states, jnp.vstack([start, states[:-1]]) @ A.T + jnp.outer(forces, B)),
        "speed": tv.between(-0.5, states[:, 1], 0.5, price=3.0),
        "wall": tv.at_most(states[:, 0], 2.0, within=1e-4),
        "budget": tv.at_least(forces.sum(), -20.0),
    }


def steer(stages, starts=STARTS, **options):
    return tv.track(tv.Newton(G, **options), cost, idle(stages), starts, constraints=limits)


@pytest.mark.parametrize("x64", [False, pytest.param(True, marks=pytest.mark.thorough)])
def test_it_gives_what_dense_algebra_gives(x64, caplog):
    with jax.enable_x64(x64), caplog.at_level(logging.INFO, "tvjax"):
        dense, sparse = steer(50, algebra="dense"), steer(50)
    assert "Newton takes sparse algebra" in caplog.text
    assert list(sparse.status_names) == ["OK", "OK", "INFEASIBLE", "NONFINITE", "OK", "OK"]
    assert_same(sparse.status, dense.status)
    parts = (jax.tree.leaves((run.solution, run.dual)) for run in (sparse, dense))
    for found, expected in zip(*parts, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.thorough
def test_a_long_horizon_keeps_its_factor_and_goes_on_from_a_checkpoint(tmp_path):
    tracker, starts = tv.Newton(G), np.array([[0.1, 0], [0.11, 0], [0.12, 0.01]])
    run = steer(3000, starts).check()
    assert run.info.iterations[1:].tolist() == [0, 0]
    tv.save(tmp_path / "state", run.state)
    fresh = tracker.init(idle(3000), tv.Objective(cost, starts[0], constraints=limits))
    assert_same(tv.load(tmp_path / "state", like=fresh), run.state)


@pytest.mark.thorough
def test_vmap_and_grad():
    def first_force(start, algebra):
        return steer(10, start[None], algebra=algebra).solution["forces"][0, 0]

    starts, both = np.array([[0.1, 0], [0.2, -0.1]]), jax.value_and_grad(first_force)
    found, expected = (jax.vmap(both, (0, None))(starts, name) for name in ("sparse", "dense"))
    assert np.abs(expected[1]).min() > 0.1
    for part, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(part, wanted, rtol=1e-7)


@pytest.mark.thorough
def test_a_bound_on_the_factorizations_holds_and_the_next_round_goes_on():
    run = steer(50, np.tile([-2, 0.4], (15, 1)), iterations=4)
    assert run.info.iterations.max() == 4
    assert [run.status_names[k] for k in (0, -1)] == ["NOT_CONVERGED", "OK"]


@pytest.mark.thorough
def test_other_indices_give_another_pattern_in_a_linear_program():
    size = 200
    prices = np.random.default_rng(0).uniform(1, 2, size)

    def cheapest(groups):
        def supply(x, demand):
            return tv.equal(jax.ops.segment_sum(x, groups, size // 4), demand)

        found = tv.minimize(
            tv.Objective(lambda x, _: prices @ x, 0.5, constraints=supply),
            tv.Box(0, 1),
            np.zeros(size),
        )
        least = [prices[groups == group].min() for group in range(size // 4)]
        np.testing.assert_allclose(found.value, 0.5 * sum(least), rtol=1e-12)

    cheapest(np.arange(size) // 4)
    cheapest(np.arange(size) % (size // 4))


@pytest.mark.thorough
def test_a_matrix_of_jaxs_own_keeps_its_model():
    size = 20_000
    ramps = BCOO.from_scipy_sparse(diags_array([-1.0, 1.0], offsets=[0, 1], shape=(size - 1, size)))
    run = tv.track(
        tv.Newton(),
        lambda x, level: jnp.sum((x - level) ** 2),
        np.zeros(size),
        [0.0, 1.0],
        constraints=lambda x, _: tv.equal((ramps @ x)[::2], 2.0),
    ).check()
    np.testing.assert_allclose(run.solution[1], np.tile([0, 2], size // 2), atol=1e-12)
    assert run.info.iterations[1] == 0


@pytest.mark.thorough
def test_nonlinear_dynamics():
    def swinging(plan, start):
        before = jnp.vstack([start, plan["states"][:-1]])
        pull = jnp.outer(0.8 * jnp.sin(before[:, 0]) + plan["forces"], B)
        return tv.equal(plan["states"], before @ A.T + pull)

    starts = np.array([[1.0, 0], [1.5, 0.1]])
    dense, sparse = (
        tv.track(tv.Newton(G, algebra=name), cost, idle(30), starts, constraints=swinging).check()
        for name in ("dense", "sparse")
    )
    np.testing.assert_allclose(sparse.solution["forces"], dense.solution["forces"], atol=1e-7)
    assert sparse.info.steps.max() <= dense.info.steps.max() + 2


@pytest.mark.thorough
def test_an_affine_limit_that_depends_on_x_keeps_the_model():
    def within_its_level(x, most):
        return tv.at_most(x[:2], jnp.where(np.array([True, False]), most + x[2], np.inf))

    def loss(x, _):
        return jnp.sum((x - np.array([3, 3, 0])) ** 2)

    run = tv.track(tv.Newton(), loss, np.zeros(3), [1.0, 2.0], constraints=within_its_level)
    np.testing.assert_allclose(run.solution, [[2, 3, 1], [2.5, 3, 0.5]])
    assert run.info.iterations[1] == 0


@pytest.mark.parametrize(
    ("loss", "options", "cause"),
    [
        (lambda x, _: x.sum() ** 2, {}, r"entries in its derivatives, from .*test_sparse\.py"),
        (lambda x, _: x @ x, {"algebra": "dense"}, "at most 1,000 unknowns, not 20,000"),
    ],
)
def test_what_would_not_fit_is_refused(loss, options, cause):
    with pytest.raises(ValueError, match=cause):
        tv.Newton(**options).init(np.zeros(20_000), tv.Objective(loss))


def test_a_batch_that_would_not_fit_is_refused_with_its_size():
    def run(level):
        return tv.track(tv.Newton(), lambda x, c: (x.sum() - c) ** 2, np.zeros(1000), level[None])

    with pytest.raises(ValueError, match=r"of 1,000,000 instances take 32,\d{3}\.\d GB"):
        jax.vmap(run)(np.ones(10**6))


@pytest.mark.thorough
def test_a_degenerate_linear_program_with_free_unknowns_is_solved_exactly():
    """Flows on a ring over a day, with ramps. Its factor is unstable unless pivots are shifted."""
    rng, buses = np.random.default_rng(0), 60
    bids, loads = rng.uniform(10, 90, buses // 3), rng.uniform(10, 50, (2, 24, buses))

    def rules(plan, load):
        flows = 20 * (plan["angles"] - jnp.roll(plan["angles"], 1, axis=1))
        supply = (jnp.roll(flows, -1, axis=1) - flows).at[:, ::3].add(plan["made"])
        ramps = jnp.diff(plan["made"], axis=0)
        return tv.equal(supply, load), tv.between(-120, flows, 120), tv.between(-60, ramps, 60)

    start = {"angles": np.zeros((24, buses)), "made": np.zeros((24, len(bids)))}
    tracker = tv.Newton(tv.Product({"angles": tv.Reals(), "made": tv.Box(0, 300)}))
    run = tv.track(tracker, lambda x, _: (x["made"] @ bids).sum(), start, loads, constraints=rules)
    assert run.check().info.iterations.max() < 60
    np.testing.assert_allclose(run.solution["made"].sum(axis=2), loads.sum(axis=2), rtol=1e-10)


@pytest.mark.parametrize(("band", "algebra"), [(2, "sparse"), (100, "dense")])
def test_between_the_limits_the_pattern_chooses_the_algebra(band, algebra, caplog):
    def loss(x, _):
        return jnp.sum(x[np.arange(200 - band)[:, None] + np.arange(band)].sum(axis=1) ** 2)

    f = tv.Objective(loss, constraints=lambda x, _: tv.at_most(jnp.diff(x), 1))
    with caplog.at_level("INFO", "tvjax"):
        tv.Newton().init(np.zeros(200), f)
    assert f"Newton takes {algebra} algebra" in caplog.text


def test_an_unknown_algebra_is_refused():
    with pytest.raises(ValueError, match="one of auto, dense, sparse, not 'banded'"):
        tv.Newton(algebra="banded")
