"""Second derivatives of a run, and derivatives of a run that skips a round."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from support import TRACKERS, assert_same, distance, thorough_except, waves

import tvjax as tv
from tvjax._core.tracing.sealing import keeping_rules

pytestmark = pytest.mark.filterwarnings("ignore::tvjax.TrackingWarning")

SECOND = {
    "hessian": jax.hessian,
    "reverse": lambda f: jax.grad(jax.grad(f)),
    "forward": lambda f: jax.jacfwd(jax.jacfwd(f)),
}
FIRST = {"reverse": jax.grad, "forward": jax.jacfwd}
ZERO, ONES = np.zeros(1), np.ones((2, 1))
EXACT = tv.TVPG(tv.Reals(), 1.0, steps=1)


def crossed(quick, names, usual, modes):
    """Every name in the usual mode, and the quick ones in every mode, as each compiles long."""
    cases = [(name, mode) for name in names for mode in modes if mode == usual or name in quick]
    return [
        pytest.param(
            name, mode, marks=() if mode == usual and name in quick else pytest.mark.thorough
        )
        for name, mode in cases
    ]


def curved(x, t):
    """Its minimizer is log t."""
    return jnp.sum(jnp.exp(x) - t * x)


def tracked(tracker, **options):
    return lambda t: tv.track(tracker, curved, ZERO, t * ONES, **options).solution[-1, 0]


def in_a_loop(t):
    loop = {"plant": t, "dynamics": lambda plant, x, _: jnp.exp(x[0])}
    run = tv.closed_loop(tv.Newton(), lambda x, d: curved(x, d[0]), ZERO, ONES, **loop)
    return run.solution[-1, 0]


def updated(t):
    def step(state, row):
        return tv.Newton().update(state, tv.Objective(curved, row)), None

    return jax.lax.scan(step, tv.Newton().init(ZERO), t * ONES)[0].solution[0]


def minimized(t):
    return tv.minimize(tv.Objective(curved, t), tv.Reals(), ZERO).x[0]


ADAPTIVE = tv.Adaptive(steps=100, tolerance=1e-9)
LOGARITHMS = {
    "Newton": tracked(tv.Newton()),
    "Adaptive": tracked(ADAPTIVE),
    "limited": tracked(ADAPTIVE, constraints=lambda x, _: tv.at_most(x, 5.0)),
    "Safeguarded": tracked(tv.Safeguarded(ADAPTIVE, tv.TVPG(tv.Reals(), 50.0, steps=1))),
    "thinned": tracked(tv.Newton(), every=2),
    "closed_loop": in_a_loop,
    "update": updated,
    "minimize": minimized,
    "mapped": lambda t: jax.lax.map(minimized, t * ONES)[0],
    "batched": lambda t: jax.vmap(tracked(tv.Newton()))(t * jnp.array([1.0, 3.0])).mean(),
}


@pytest.mark.parametrize(("name", "mode"), crossed(["Newton"], LOGARITHMS, "hessian", SECOND))
@pytest.mark.thorough
def test_the_second_derivative_of_a_solution(name, mode):
    assert SECOND[mode](LOGARITHMS[name])(2.0) == pytest.approx(-1 / 4, rel=1e-5)


SETS = {
    "Simplex": tv.Simplex(),
    "Ball": tv.Ball(0.5),
    "L1Ball": tv.L1Ball(1.0),
    "NuclearNorm": tv.NuclearNorm(0.3),
}


@pytest.mark.parametrize(("name", "mode"), crossed(["Simplex"], SETS, "hessian", SECOND))
def test_the_second_derivative_through_a_projection(name, mode):
    """Five steps make a loop within the run's loop."""
    targets = np.array([[0.7, 0.1], [-0.4, 0.5]]) + 0.1 * waves(2, 4, 1.0).reshape(2, 2, 2)

    @jax.jit
    def total(w):
        run = tv.track(tv.TVPG(SETS[name], 3.0, steps=5), distance, np.eye(2), targets * w**2)
        return jnp.sum(run.solution**3) + run.loss[-1]

    h = 1e-4
    expected = float(total(1.1 + h) - 2 * total(1.1) + total(1.1 - h)) / h**2
    assert SECOND[mode](total)(1.1) == pytest.approx(expected, rel=1e-5)


@jax.custom_jvp
def square(x):
    return jax.lax.stop_gradient(x * x)


square.defjvp(lambda x, dx: (square(*x), doubled(x[0] * dx[0])))
doubled = jax.custom_jvp(lambda x: 2 * x)
doubled.defjvp(lambda x, dx: (doubled(*x), 2 * dx[0]))


@pytest.mark.parametrize("mode", SECOND)
def test_a_users_rule_holds_at_the_second_order(mode):
    def last(w):
        loop = {"plant": w, "dynamics": lambda plant, *_: square(plant), "shift": square}
        run = tv.closed_loop(EXACT, lambda x, d: distance(x, square(d[0])), ZERO, ONES, **loop)
        return run.state.x[0]

    assert SECOND[mode](last)(1.0) == pytest.approx(8 * 7)


def test_a_rule_that_the_first_derivative_does_not_use():
    def last(gain, w):
        options = {"record": lambda state, f: gain * state.x[0]}
        return tv.track(EXACT, lambda x, t: distance(x, square(t)), ZERO, w * ONES, **options).extra

    assert jax.grad(jax.grad(lambda *both: last(*both)[-1]), 1)(1.0, 3.0) == pytest.approx(6)


def test_kept_rules_under_vmap():
    def both(x, shared):
        return keeping_rules(lambda: (square(x), square(shared)))

    def total(w):
        lanes = jax.vmap(jax.jit(both), (0, None), (0, None))
        own, shared = jax.lax.map(lambda row: lanes(row, row[0]), w * jnp.ones((2, 3)))
        return jnp.sum(own**2) + jnp.sum(shared**2)

    assert jax.hessian(total)(1.0) == pytest.approx(8 * 12)


DATA = waves(4, 2, 0.5)
GAPPED = np.insert(DATA, 2, np.nan, axis=0)
INPUTS = {"gain": 0.8, "smoothness": 3.0, "radius": 1.2, "x0": np.array([0.1, 0.2])}


def fit(gain):
    return lambda x, target: distance(x, gain * target) + jnp.sum((x * target) ** 2) / 8


def assert_is_the_slope(slopes, function, inputs, tolerance=1e-5):
    """Along one direction in which every input moves."""
    flat, unflatten = ravel_pytree(inputs)
    move = 1e-6 * np.cos(np.arange(flat.size))
    change = float(function(unflatten(flat + move)) - function(unflatten(flat - move)))
    assert ravel_pytree(slopes)[0] @ move == pytest.approx(change / 2, tolerance)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "mode"), crossed(["TVAPG", "Adaptive"], TRACKERS, "reverse", FIRST)
)
def test_every_tracker_has_a_gradient_past_a_skipped_round(name, mode):
    @jax.jit
    def total(p):
        tracker = TRACKERS[name](tv.Ball(p["radius"]), p["smoothness"])
        if name in ("Adaptive", "Newton"):  # Their derivative is that of the exact solution.
            tracker = tracker.replace(steps=100, tolerance=1e-12)
        if name == "Safeguarded":
            tracker = tv.Safeguarded(tv.TVPG(tracker.g, p["smoothness"], steps=2), tracker.safe)
        run = tv.track(tracker, fit(p["gain"]), p["x0"], GAPPED + p["offsets"])
        return jnp.sum(run.solution**3) + jnp.nansum(run.loss[:3])

    inputs = INPUTS | {"offsets": np.zeros_like(GAPPED)}
    slopes = FIRST[mode](total)(inputs)
    assert not slopes["offsets"][2].any()
    assert_is_the_slope(slopes, total, inputs, 1e-4)


def by_track(tracker, gain, x0, data):
    return tv.track(tracker, fit(gain), x0, data).state.x


def by_a_thinned_run(tracker, gain, x0, data):
    run = tv.track(tracker, fit(gain), x0, data, every=2, record=lambda state, f: f(state.x))
    return run.state.x + run.extra[0]


def by_update(tracker, gain, x0, data):
    state, loss = tracker.init(x0), fit(gain)
    for row in data:
        state = tracker.update(state, tv.Objective(loss, row))
    return state.x


def by_moving_limits(tracker, gain, x0, data):
    def ball(_, target):
        return tv.Ball(gain * target[0] ** 2, center=gain * target)

    return tv.track(tracker, lambda x, _: distance(x, 3.0), x0, data, g=ball).state.x


def by_a_closed_loop(tracker, gain, x0, data):
    def dynamics(plant, x, row):
        return jnp.where(jnp.isfinite(row), gain * x, plant[0]), gain * row

    def loss(x, data):
        (level, _), target = data
        return fit(gain)(x + level, target)

    return tv.closed_loop(tracker, loss, x0, data, plant=(x0, x0), dynamics=dynamics).plant[0]


DRIVERS = [by_track, by_a_thinned_run, by_update, by_moving_limits, by_a_closed_loop]


def through(driver, data):
    def total(p):
        tracker = tv.TVPG(tv.Ball(p["radius"]), p["smoothness"], steps=2)
        return jnp.sum(driver(tracker, p["gain"], p["x0"], data) ** 3)

    return total


@pytest.mark.parametrize("mode", thorough_except(["reverse"], FIRST))
@pytest.mark.parametrize("driver", thorough_except([by_track, by_update], DRIVERS))
def test_a_skipped_round_leaves_the_gradient_as_it_is_without_that_round(driver, mode):
    slopes = jax.jit(FIRST[mode](lambda p, data: through(driver, data)(p)))
    expected = slopes(INPUTS, DATA)
    assert expected["gain"] != 0
    for gap in (np.nan, np.inf):
        assert_same(slopes(INPUTS, np.nan_to_num(GAPPED, nan=gap)), expected, 1e-10)


@pytest.mark.parametrize("driver", [by_track, by_moving_limits])
@pytest.mark.thorough
def test_only_the_lane_that_skips_a_round_loses_it(driver):
    lanes = np.stack([GAPPED, np.nan_to_num(GAPPED, nan=0.5)])
    together = jax.jit(lambda p: jax.vmap(lambda data: through(driver, data)(p))(lanes).sum())
    assert_is_the_slope(jax.grad(together)(INPUTS), together, INPUTS)


@pytest.mark.thorough
def test_the_hessian_past_a_skipped_round():
    def last(w):
        return tv.track(tv.Newton(), lambda x, t: curved(x, w * t), ZERO, [1.0, np.nan]).state

    assert jax.hessian(lambda w: last(w).solution[0])(2.0) == pytest.approx(-1 / 4)


@pytest.mark.thorough
@pytest.mark.parametrize("tracker", [tv.Newton(), ADAPTIVE], ids=["Newton", "Adaptive"])
def test_a_limit_that_is_nan_for_one_round(tracker):
    def total(w):
        limits = {"constraints": lambda x, t: tv.at_most(t * x, w * t**2)}
        run = tv.track(tracker, lambda x, _: distance(x, 9.0), ZERO, [1.0, np.nan, 2.0], **limits)
        return run.solution.sum()

    assert jax.grad(total)(1.5) == pytest.approx(1 + 1 + 2, rel=1e-5)


@pytest.mark.thorough
def test_a_round_that_only_an_inner_tracker_skips():
    class Broken(tv.Tracker):
        def advance(self, state, f):
            return state.replace(x=jnp.sqrt(-1 - f.grad(state.x) ** 2))

    def last(w):
        tracker = tv.Safeguarded(Broken(tv.Reals()), EXACT)
        return tv.track(tracker, distance, ZERO, w * ONES).solution[-1, 0]

    assert jax.grad(last)(2.0) == pytest.approx(1)


def test_a_complex_plant_has_a_derivative():
    def last(w):
        loop = {"plant": 1j, "dynamics": lambda plant, *_: w * plant}
        return tv.closed_loop(EXACT, lambda x, d: distance(x, d[1]), ZERO, ONES, **loop).plant.imag

    assert jax.grad(last)(3.0) == pytest.approx(6)


@pytest.mark.thorough
def test_lanes_within_lanes_and_a_reverse_rule():
    halved = jax.custom_vjp(lambda x: x / 2)
    halved.defvjp(lambda x: (x / 2, None), lambda _, cotangent: (cotangent / 2,))

    def last(w, gain, data):
        def dynamics(plant, x, _):
            return plant[0] + halved(x[0]), w * plant[1]

        def loss(x, pair):
            return distance(x, w * gain * pair[1])

        run = tv.closed_loop(EXACT, loss, ZERO, data, plant=(0.0, 1.0), dynamics=dynamics)
        return sum(run.plant)

    lanes = jax.vmap(jax.vmap(last, (None, None, 1)), (None, 0, None))
    gains, data = np.array([1.0, 2.0, 3.0]), np.array([[1.0, 2.0], [np.nan, 4.0]])
    slopes = jax.jacrev(lanes)(5.0, gains, data)
    np.testing.assert_allclose(slopes, np.outer(gains, [1, 3]) + 2 * 5)


def test_a_callback_runs_once_a_round_under_grad():
    def record(state, f):
        jax.debug.callback(lambda k: seen.append(int(k)), state.round, ordered=True)

    def last(w):
        return tv.track(EXACT, fit(w), np.zeros(2), GAPPED, record=record).state.x[0]

    seen = []
    assert np.isfinite(jax.grad(last)(1.0))
    jax.effects_barrier()
    assert seen == [0, 1, 2, 3, 4]
