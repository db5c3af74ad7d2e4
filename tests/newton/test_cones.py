"""`norm_at_most`, against projections whose answers are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_same

import tvjax as tv

pytestmark = pytest.mark.filterwarnings("ignore::tvjax.TrackingWarning")
FRICTION = 0.5
# Inside the cone, beside it, behind its tip, and back inside.
WISHES = np.array([[0.1, 0.2, 1], [3, 4, 2], [0.3, -0.4, -2], [0, 0, 1.0]])
TRACKERS = [
    tv.Newton(),
    pytest.param(tv.Adaptive(steps=300, tolerance=1e-6), marks=pytest.mark.thorough),
]


def distance(force, wish):
    return jnp.sum((force - wish) ** 2) / 2


def friction(force, _):
    return tv.norm_at_most(force[..., :2], FRICTION * force[..., 2])


def nearest(wish):
    side = np.linalg.norm(wish[..., :2], axis=-1, keepdims=True)
    normal = np.maximum((wish[..., 2:] + FRICTION * side) / (1 + FRICTION**2), 0)
    on_it = normal * np.append(FRICTION * wish[..., :2] / (side + 1e-30), 1 + 0 * side, -1)
    return np.where(side <= FRICTION * wish[..., 2:], wish, on_it)


def project(wishes, tracker=None, constraints=friction):
    start = np.zeros(wishes.shape[1:])
    return tv.track(tracker or tv.Newton(), distance, start, wishes, constraints=constraints)


@pytest.mark.parametrize("tracker", TRACKERS, ids=["Newton", "Adaptive"])
@pytest.mark.thorough
def test_each_face_of_a_friction_cone_in_float32_and_any_unit(tracker):
    for unit in (1e-4, 1, 1e6):
        with jax.enable_x64(False):
            run = project(unit * WISHES, tracker).check()
        np.testing.assert_allclose(run.solution / unit, nearest(WISHES), atol=2e-5)
        pull = run.dual * np.array([1, 1, -FRICTION])
        np.testing.assert_allclose(pull / unit, WISHES - nearest(WISHES), atol=1e-4)


@pytest.mark.thorough
def test_many_cones_are_exact_at_their_tips_and_go_on_from_a_checkpoint(tmp_path):
    wishes = np.random.default_rng(0).normal(size=(3, 2000, 3))
    run = project(wishes).check()
    assert (nearest(wishes) == 0).all(axis=-1).mean() > 0.1
    np.testing.assert_allclose(run.solution, nearest(wishes), atol=1e-13)
    tv.save(tmp_path / "state", run.state)
    fresh = tv.Newton().init(wishes[0], tv.Objective(distance, wishes[0], constraints=friction))
    assert_same(tv.load(tmp_path / "state", like=fresh), run.state)


@pytest.mark.thorough
def test_one_long_cone_stays_sparse():
    wishes = np.random.default_rng(0).normal(size=(2, 20_000))
    run = project(wishes, constraints=lambda x, _: tv.norm_at_most(x, 1.0)).check()
    lengths = np.linalg.norm(wishes, axis=1)
    np.testing.assert_allclose(run.solution, wishes / lengths[:, None], atol=1e-12)
    np.testing.assert_allclose(run.dual[:, -1], lengths - 1)


@pytest.mark.parametrize("tracker", TRACKERS, ids=["Newton", "Adaptive"])
def test_prices_infinite_bounds_and_impossible_rounds(tracker):
    def ball(x, data):
        return tv.norm_at_most(x, data[0], price=data[1])

    def loss(x, _):
        return distance(x, np.array([3.0, 4.0]))

    radii, prices = [1, 0, 0, np.inf, -1, np.nan, 2], [np.inf, 2, 9] + [np.inf] * 4
    run = tv.track(tracker, loss, np.zeros(2), np.c_[radii, prices], constraints=ball)
    assert list(run.status_names) == ["OK"] * 4 + ["INFEASIBLE", "NONFINITE", "OK"]
    solved = np.array([0, 1, 2, 3, 6])
    expected = np.outer([1, 3, 0, 5, 2], [0.6, 0.8])
    np.testing.assert_allclose(run.solution[solved], expected, atol=1e-5)
    np.testing.assert_allclose(run.info.value[1], 2**2 / 2 + 2 * 3, rtol=1e-6)


@pytest.mark.thorough
def test_a_ray_inside_a_cone_is_unbounded():
    slopes = np.array([[1, 0, 0.4], [1, 0, 0.6]])
    run = tv.track(tv.Newton(), jnp.dot, np.zeros(3), slopes, constraints=friction)
    assert list(run.status_names) == ["UNBOUNDED", "OK"]
    np.testing.assert_allclose(run.solution[1], 0, atol=1e-12)


@pytest.mark.thorough
def test_vmap_and_grad_give_the_derivative_of_the_projection():
    found = jax.vmap(jax.jacrev(lambda wish: project(wish[None]).solution[0]))(WISHES[:3])
    ahead, behind = (nearest(WISHES[:3, None] + step * np.eye(3)) for step in (1e-6, -1e-6))
    np.testing.assert_allclose(found, (ahead - behind).mT / 2e-6, atol=1e-6)


@pytest.mark.thorough
def test_a_bound_on_the_factorizations_holds():
    wishes = np.tile(np.random.default_rng(0).normal(size=(50, 3)), (15, 1, 1))
    run = project(wishes, tv.Newton(iterations=3))
    assert run.info.iterations.max() <= 3
    np.testing.assert_allclose(run.solution[-1], nearest(wishes[-1]), atol=1e-8)


@pytest.mark.thorough
def test_a_failure_on_a_plain_norm_advises_the_cone():
    def plain(force, _):
        return tv.at_most(jnp.linalg.norm(force[:2]), FRICTION * force[2])

    run = tv.track(tv.Newton(), distance, np.ones(3), WISHES[2:3], constraints=plain)
    with pytest.raises(tv.TrackingError, match="norm_at_most"):
        run.check()


def test_dense_algebra_and_a_value_without_an_axis_are_refused():
    with pytest.raises(ValueError, match="with dense algebra takes no cones"):
        project(WISHES, tv.Newton(algebra="dense"))
    with pytest.raises(ValueError, match="value needs a last axis"):
        tv.norm_at_most(1.0, 2.0)


@pytest.mark.parametrize("part", ["upper", "price", "within"])
@pytest.mark.parametrize("shape", [(5, 1), (3,)])
def test_bounds_that_do_not_fit_the_norms_are_refused(part, shape):
    with pytest.raises(ValueError, match=r"shape \(5, 3\) has norms of the shape \(5,\)"):
        tv.norm_at_most(np.ones((5, 3)), **{"upper": 1.0, part: np.ones(shape)})


def test_the_norm_of_integers_does_not_overflow():
    assert tv.norm_at_most(np.int16([3000, 4000]), 0).violation == 5000


@pytest.mark.parametrize(
    "conflict",
    [
        lambda x, gap: tv.at_most(gap, 0, within=0.01),
        lambda x, gap: [tv.at_most(x[0], -gap, within=0.01), tv.at_least(x[0], 0, within=0.01)],
        pytest.param(
            lambda x, gap: tv.at_most(x[:2] @ x[:2], -gap, within=0.01), marks=pytest.mark.thorough
        ),
        pytest.param(
            lambda x, gap: tv.norm_at_most(x[:2], -gap, within=0.01), marks=pytest.mark.thorough
        ),
    ],
    ids=["constant", "linear", "curved", "cone"],
)
def test_a_conflict_that_is_allowed_leaves_other_rows_their_prices(conflict):
    def limits(x, gap):
        return conflict(x, gap), tv.at_most(x[2], 1)

    gaps = np.array([-1, 1e-3, 1e-3, 2e-3, -1])
    run = tv.track(tv.Newton(), lambda x, _: distance(x, 3), np.zeros(3), gaps, constraints=limits)
    np.testing.assert_allclose(run.check().dual[1], 2, rtol=1e-5)
    assert not any(dual[1:4].any() for dual in jax.tree.leaves(run.dual[0]))
