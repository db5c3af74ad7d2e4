"""What the base classes do for a user's tracker, and the info of those built in."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import TRACKERS, distance, waves

import tvjax as tv

pytestmark = pytest.mark.filterwarnings("ignore::tvjax.TrackingWarning")
BOX, X0, DATA = tv.Box(-1, 1), np.zeros(3), waves(40, 3, speed=0.3)


class Overshoot(tv.SmoothTracker):
    predicts = True

    def advance(self, state, f):
        y = self.repeat(lambda x: tv.pg_step(f, self.g, x, self.smoothness), state.x)
        return state.replace(x=2 * y - state.solution, solution=1.5 * y)


def test_points_outside_g_are_projected():
    run = tv.track(Overshoot(BOX, 1.0, steps=4), distance, X0, DATA).check()
    assert np.abs([run.x, run.solution]).max() == 1
    np.testing.assert_allclose(run.solution, np.clip(1.5 * DATA, -1, 1))
    assert np.all(run.info.steps == 4)
    assert np.all(run.info.residual == np.inf)
    assert not run.info.converged.any()
    too_small = tv.track(Overshoot(BOX, 0.2, steps=4), distance, X0, DATA)
    assert too_small.status[0] == tv.Status.SMOOTHNESS_TOO_SMALL


class Greedy(tv.Tracker):
    """It takes 3 + 1 + 4 gradients, in every way that there is, whatever its `steps`."""

    def advance(self, state, f):
        x = state.x - 0.1 * jax.vmap(f.grad)(jnp.stack([state.x] * 3)).mean(axis=0)
        x = x - 0.1 * jax.jit(jax.grad(f))(x) + 0 * f(x)
        return state.replace(x=jax.lax.fori_loop(0, 4, lambda _, x: x - 0.1 * f.grad(x), x))


class Reporting(tv.Tracker):
    def advance(self, state, f):
        def step(carry):
            return carry[0] - 0.5 * f.grad(carry[0]), carry[1] + 1

        x, steps = jax.lax.while_loop(lambda carry: f(carry[0]) > 1e-3, step, (state.x, 0))
        return state.replace(x=x, info=state.info.replace(steps=steps, residual=f(x)))


def test_gradients_are_counted_or_reported():
    f = tv.Objective(distance, np.ones(3))
    counted, reported = (t.update(t.init(X0), f).info for t in (Greedy(BOX), Reporting(BOX)))
    assert counted.steps == 8
    assert (reported.steps, reported.residual) == (6, 1.5 / 4**6)


@pytest.mark.parametrize("name", ["TVPG", "TVAPGr"])
def test_a_paper_trackers_residual_is_that_of_its_last_gradient(name):
    def residuals(scale, unit):
        tracker, target = TRACKERS[name](tv.Box(-unit, unit), 2.0 * scale), unit * DATA[8] / 2
        f = tv.Objective(scaled_distance, (scale, target))
        states = [tracker.init(X0)]
        for _ in range(15):
            states.append(tracker.update(states[-1], f))
        return np.array([state.info.residual for state in states])

    found = residuals(1.0, 1.0)
    assert found[0] == np.inf
    assert found[-1] < 1e-14
    np.testing.assert_allclose(residuals(1e9, 1e-9)[1:4], found[1:4], rtol=1e-6)
    if name == "TVPG":  # Each step halves the distance, and the fifth is measured.
        assert found[1] == pytest.approx(1 / 31)


def scaled_distance(x, data):
    return data[0] * distance(x, data[1])


class Pair(tv.State):
    first: tv.State
    second: tv.State


class Mean(tv.Wrapper):
    first: tv.Tracker
    second: tv.Tracker

    def start(self, x):
        return Pair(x, self.first.first_state(x), self.second.first_state(x))

    def advance(self, state, f):
        a, b = self.first.next_state(state.first, f), self.second.next_state(state.second, f)
        x = (a.x + b.x) / 2
        return state.replace(x=x, solution=x, first=a, second=b, status=a.status | b.status)


def test_a_wrapper_passes_on_the_rounds_g_a_shift_and_a_skip():
    inner = tv.TVPG(BOX, 2.0, steps=1), tv.TVAPGe(BOX, 2.0, steps=2)
    tracker, data = Mean(*inner), np.insert(DATA, 5, np.nan, axis=0)

    def moving(solution, target):
        return tv.Box(-0.5, 0.2 + jnp.nan_to_num(target[0]) ** 2)

    run, *alone = (tv.track(t, distance, X0, data, g=moving) for t in (tracker, *inner))
    np.testing.assert_allclose(run.solution[:5], (alone[0].solution + alone[1].solution)[:5] / 2)
    np.testing.assert_allclose(run.state.first.x, alone[0].state.x)
    assert run.status.tolist() == alone[0].status.tolist()
    assert run.status[5] == tv.Status.NONFINITE
    assert tracker.steps == 3
    assert np.all(run.info.steps == 3)
    shifted = tracker.shift(run.state, lambda x: x + 1)
    np.testing.assert_array_equal(shifted.second.z, run.state.second.z + 1)
    assert (run.state.second.drift.due, shifted.second.drift.due) == (len(DATA), -1)


def test_a_wrapper_refuses_unlike_sets_and_no_tracker():
    with pytest.raises(ValueError, match="first and second must have the same g"):
        Mean(tv.TVPG(BOX, 1), tv.TVPG(tv.Box(0, 1), 1))
    with pytest.raises(TypeError, match="a tracker to wrap"):
        Mean(BOX, None)


def test_statuses_print_by_name():
    assert f"{tv.Status(5)} {tv.Status.UNBOUNDED!s}" == "NOT_CONVERGED UNBOUNDED"
    assert [status.value for status in tv.Status] == list(range(8))
    assert all(status.cause for status in tv.Status)
