"""Newton on each kind of g, loss and limit, in float32 unless a test says otherwise."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tvjax as tv
from tvjax._core.tracing.precision import in_float64
from tvjax.program.evaluation import Evaluator
from tvjax.program.formulation import Formulation

pytestmark = pytest.mark.filterwarnings("ignore::tvjax.TrackingWarning")
OK, NONFINITE, NOT_CONVERGED, INFEASIBLE, UNBOUNDED = (tv.Status(code) for code in (0, 1, 5, 6, 7))
JUMPS = np.array([[1.0, 2.0], [1e3, -50], [-3e4, 1e-3], [0, 0], [5, 5]])
INF, NAN = np.inf, np.nan


@pytest.fixture(autouse=True)
def in_float32():
    with jax.enable_x64(False):
        yield


def squares(x, target):
    return jnp.sum((x - target) ** 2) / 2


PARTS = {
    "free": tv.Reals(),
    "box": tv.Box(-0.5, [0.0, 1.0, INF]),
    "ball": tv.Ball(1.0, center=0.5),
    "point": tv.Ball(0.0, center=2.0),
    "budget": tv.L1Ball(1.0),
    "simplex": tv.Simplex(2.0),
    "shares": tv.BoxSum(-1, 1, total=0.5),
    "half": tv.HalfSpace([1.0, -2.0, 0.5], 0.2),
    "plane": tv.Affine([[1.0, 1, 1], [2, 2, 2], [1, 0, -1]], [1.0, 2, 0]),
    "lasso": tv.L1([0.5, 1, 2], center=0.3),
    "trades": tv.L1(0.7, center=[0.2, 0.3, 0.5], domain=tv.Simplex()),
    "round": tv.L1(0.3, domain=tv.Ball(1.0)),
    "net": tv.ElasticNet(0.5, 2.0, domain=tv.Box(-0.1, 5)),
}


@pytest.mark.thorough
def test_every_g_gives_its_prox():
    targets = dict(zip(PARTS, 2 * np.random.default_rng(0).normal(size=(13, 6, 3)), strict=True))
    g, start = tv.Product(PARTS), dict.fromkeys(PARTS, jnp.zeros(3))

    def loss(x, target):
        return sum(jax.tree.leaves(jax.tree.map(squares, x, target)))

    run = tv.track(tv.Newton(g), loss, start, targets).check()
    wanted, inside = jax.jit(jax.vmap(lambda v, x: (g.prox(v, 1.0), g.contains(x))))(
        targets, run.solution
    )
    assert inside.all()
    for name in PARTS:
        np.testing.assert_allclose(run.solution[name], wanted[name], atol=1e-4, err_msg=name)
    for name, kink in [("box", -0.5), ("simplex", 0), ("lasso", 0.3), ("net", 0)]:
        assert np.any(wanted[name] == np.float32(kink))
        np.testing.assert_array_equal(run.solution[name] == kink, wanted[name] == kink, name)


LOSSES = {
    "huber": lambda x, t: jnp.sum(tv.losses.huber(x, t)),
    "offset": lambda x, t: jnp.sum(jnp.sqrt(1 + (x - t) ** 2)) + 1e6,
    "quartic": lambda x, t: jnp.sum((x - t) ** 4),
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.thorough
@pytest.mark.rounding
def test_far_jumps_where_the_loss_is_no_parabola(name):
    run = tv.track(tv.Newton(), LOSSES[name], jnp.zeros(2), JUMPS).check()
    np.testing.assert_allclose(run.solution, JUMPS, rtol=1e-4, atol=1e-4)


@pytest.mark.thorough
def test_a_barrier_on_the_edge_of_the_simplex():
    weights = np.array([[1, 1e-2, 1e-4, 1e-6], [1e-6, 1, 1, 1e-3], [1, 1e-6, 1e-6, 1e-6]])
    run = tv.track(tv.Newton(tv.Simplex()), lambda x, w: -w @ jnp.log(x), jnp.ones(4), weights)
    np.testing.assert_allclose(run.check().solution.T, weights.T / weights.sum(axis=1), rtol=1e-4)


@pytest.mark.thorough
def test_a_loss_that_falls_ever_more_slowly_is_unbounded_and_forgotten():
    def loss(x, ridge):
        return ridge * x**2 - jnp.log(x)

    run = tv.track(tv.Newton(tv.Box(1, INF)), loss, 1.0, [0.02, 0, 0, 0.005])
    assert run.status.tolist() == [OK, UNBOUNDED, UNBOUNDED, OK]
    np.testing.assert_allclose(run.solution, [5, 5, 5, 10], rtol=1e-5)


DISCS = {
    "square": lambda x, _: tv.at_most(x @ x, 4.0),
    "norm": lambda x, _: tv.at_least(2.0, jnp.linalg.norm(x)),
    "circle": lambda x, _: tv.equal(x @ x, 4.0),
}


@pytest.mark.parametrize("name", DISCS)
@pytest.mark.thorough
def test_a_linear_loss_within_a_curved_limit(name):
    start = jnp.full(2, float(name == "circle"))  # At 0 a norm has no gradient.
    run = tv.track(tv.Newton(), jnp.dot, start, JUMPS, constraints=DISCS[name]).check()
    np.testing.assert_allclose(run.info.value, -2 * np.linalg.norm(JUMPS, axis=1), rtol=1e-4)


@pytest.mark.thorough
def test_a_row_without_a_gradient_is_not_taken_for_impossible():
    def limits(x, least):
        return tv.at_least(jnp.sqrt(x), least)

    run = tv.track(tv.Newton(tv.Box(0, 9)), lambda x, _: x, 0.0, [1.0], constraints=limits)
    assert run.status.tolist() == [NOT_CONVERGED]


@pytest.mark.thorough
def test_a_limit_that_is_not_smooth_is_solved_or_flagged():
    def limits(x, _):
        return tv.at_most(jnp.abs(x).sum(), 2.0)

    run = tv.track(tv.Newton(), squares, jnp.ones(2), JUMPS, constraints=limits)
    wanted, solved = jax.vmap(tv.L1Ball(2.0).project)(JUMPS), run.status == OK
    assert set(run.status.tolist()) == {OK, NOT_CONVERGED}
    np.testing.assert_allclose(run.solution[solved], wanted[solved], atol=1e-4)


@pytest.mark.thorough
def test_an_indefinite_hessian_leads_to_a_local_minimum():
    def saddle(x, tilt):
        return x[0] * x[1] - x[0] ** 2 + tilt @ x / 1000

    run = tv.track(tv.Newton(tv.Box(-1, 1)), saddle, jnp.zeros(2), JUMPS[:1]).check()
    assert run.solution[0].tolist() in ([1, -1], [-1, 1])


@pytest.mark.rounding
@pytest.mark.thorough
def test_limits_of_every_size():
    """A row with a zero gradient, limits that cross, gaps in the data, and 1e20 for infinity."""

    def limits(x, data):
        lower, upper, of_zero_row, price = data
        rows = jnp.array([[1.0], [0.0]]) @ x
        lowers = jnp.array([lower, of_zero_row])
        return [tv.between(lowers, rows, upper), tv.at_most(x, 1.5, price=price)]

    rounds = [
        ((1, 2, 0, 0), OK, 1),
        ((-1e20, 1e20, -INF, 0), OK, 0),
        ((1, 2, 3e-17, 0), OK, 1),
        ((1, 2, 0.5, 0), INFEASIBLE, 1),
        ((3, 2, 0, 0), INFEASIBLE, 2),
        ((NAN, 2, 0, 0), NONFINITE, 2),
        ((1, 2, 0, -1), NONFINITE, 2),
        ((1, 2, 0, NAN), NONFINITE, 2),
        ((INF, INF, 0, 0), INFEASIBLE, 0),
        ((2, 3, 0, 10), OK, 2),
        ((2, 3, 0, INF), INFEASIBLE, 1.5),
        ((1, 2, 0, INF), OK, 1),
    ]
    data, statuses, answers = zip(*rounds, strict=True)
    run = tv.track(
        tv.Newton(), lambda x, _: x @ x, jnp.zeros(1), np.array(data), constraints=limits
    )
    assert run.status.tolist() == list(statuses)
    np.testing.assert_allclose(run.solution[:, 0], answers, atol=1e-6)
    np.testing.assert_allclose(run.info.violation[np.array([0, 3, 4, 9, 10])], [0, 0.5, 1, 0, 0.5])
    assert run.info.value[9] == 2**2 + 10 * 0.5
    assert run.loss[10] == 2**2
    np.testing.assert_allclose([run.dual[0][9, 0], run.dual[1][9, 0]], [-14, 10], rtol=1e-5)
    assert not run.dual[0][10].any()


@pytest.mark.thorough
def test_a_slack_with_a_tiny_ridge_does_not_loosen_its_row():
    def loss(x, target):
        return (x["u"] - target) ** 2 + 1e-14 * x["slack"] ** 2 + 10 * x["slack"]

    def limits(x, _):
        return {"u": tv.between(-1 - x["slack"], x["u"], 1 + x["slack"])}

    g, targets = tv.Product({"u": tv.Reals(), "slack": tv.Box(0, INF)}), [1.001, -1.001, 9, 0.5]
    run = tv.track(tv.Newton(g), loss, {"u": 0.0, "slack": 0.0}, targets, constraints=limits)
    np.testing.assert_allclose(run.check().solution["u"], [1, -1, 4, 0.5], rtol=1e-5)
    np.testing.assert_allclose(run.dual["u"], [0.002, -0.002, 10, 0], rtol=1e-3)


@pytest.mark.thorough
@pytest.mark.rounding
def test_a_set_point_that_cancels_inside_the_loss():
    gain = np.array([[0.03, 0.01], [0.01, 0.02]])

    def loss(x, measured):
        return squares(measured + gain @ x, 1.0)

    measured = np.float32(1 + np.outer(0.5 ** np.arange(30), [0.02, -0.03]))
    run = tv.track(tv.Newton(), loss, jnp.zeros(2), measured).check()
    np.testing.assert_allclose(run.solution, (1 - measured) @ np.linalg.inv(gain), atol=2e-5)


@pytest.mark.parametrize(
    ("loss", "quadratic"),
    [
        (lambda x, t: squares(jnp.where(t > 0, x, 0), jnp.abs(t)), True),
        (lambda x, t: jax.lax.scan(lambda s, u: (s / 2 + u, s**2), t[0], x)[1].sum(), True),
        (lambda x, t: squares(x, t) + jnp.abs(x).sum(), False),
        (lambda x, t: squares(x, t) + jax.nn.relu(x).sum(), False),
        (lambda x, t: squares(x, t) + x @ jnp.sign(x), False),
        (lambda x, t: jax.lax.scan(lambda s, u: (s + u, jnp.abs(s)), t[0], x)[1].sum(), False),
        (lambda x, t: jnp.sum(x**4), False),
    ],
)
def test_only_a_true_quadratic_is_taken_for_one(loss, quadratic):
    x = jnp.ones(2)
    program = Formulation(tv.Objective(loss, x), tv.Box(0, 1), x)
    assert in_float64(lambda: Evaluator(program).is_quadratic) == quadratic


@pytest.mark.thorough
def test_the_model_is_kept_while_it_serves_and_no_longer():
    def loss(x, data):
        return data[0] * jnp.sum(jnp.diff(x) ** 2) + data[1] * squares(x, data[2] * np.r_[1:4])

    def play(state, *data):
        state = tracker.update(state, tv.Objective(loss, np.float32(data)))
        assert (state.status, state.info.steps) == (OK, 2)
        return state, state.info.iterations

    tracker = tv.Newton()
    state, first = play(tracker.init(jnp.ones(3)), 1, 1, 1)
    state, second = play(state, 1, 1, 5)
    state, third = play(state, 0, 1e-12, 3)
    assert (first, second, third) == (1, 0, 1)
    np.testing.assert_allclose(state.solution, [3, 6, 9], atol=1e-5)


@pytest.mark.parametrize(
    ("g", "size", "rows", "cause"),
    [
        (tv.GroupLasso(1.0), (2, 2), 0, "has no rows for GroupLasso"),
        (type("Mine", (tv.Box,), {"project": lambda _, v: v})(0, 1), 2, 0, "has no rows for Mine"),
        (tv.Reals(), 10**6, 0, "takes at most 200,000 unknowns, not 1,000,000"),
        (tv.Reals(), 2, 10**6, "takes at most 600,000 rows, not 1,000,000"),
    ],
)
def test_what_it_cannot_take_is_refused_at_once(g, size, rows, cause):
    f = tv.Objective(squares, 0.0, constraints=lambda x, _: tv.at_most(x.sum(), jnp.ones(rows)))
    with pytest.raises(ValueError, match=f"Newton {cause}; use Adaptive"):
        tv.Newton(g).init(jnp.zeros(size), f)
