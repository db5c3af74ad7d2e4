"""A user's tracker with constraints or with random draws, alone and inside a wrapper."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import TRACKERS, assert_same, distance, thorough_except, waves

import tvjax as tv
from tvjax.study import compare

pytestmark = pytest.mark.filterwarnings("ignore::tvjax.TrackingWarning")
BOX, X0, DATA = tv.Box(-1, 1), np.zeros(3), waves(30, 3, speed=0.3)


def rows(x, target):
    return {"soft": tv.at_most(x, target / 2, price=0.2), "norm": tv.norm_at_most(x, 0.6)}


def limits(x, target):
    return rows(x, target) | {"sum": tv.between(x[0] - 0.3, x.sum(), 0.5)}


class Saddle(tv.Tracker):
    def start(self, x):
        return tv.ConstrainedState(x)

    def advance(self, state, f):
        slope = f.grad(state.x) + tv.constraint_gradient(f, state.x, state.dual)
        dual = tv.dual_step(f, state.x, state.dual, 0.1)
        return state.replace(x=tv.prox_step(self.g, state.x, slope, 0.1), dual=dual)


def test_the_public_steps_make_the_primal_dual_method():
    data = np.insert(DATA, 5, np.nan, axis=0)
    own, built_in = (
        tv.track(tracker, distance, X0, data, constraints=rows)
        for tracker in (Saddle(BOX), tv.PrimalDual(BOX, 0.1, steps=1))
    )
    assert_same((own.x, own.dual), (built_in.x, built_in.dual), 1e-12)
    outside = np.maximum(np.linalg.norm(own.solution, axis=1) - 0.6, 0)
    np.testing.assert_allclose(own.info.violation[6:], outside[6:], atol=1e-12)
    assert outside.max() > 0.01
    assert np.flatnonzero(own.status).tolist() == [5]


@pytest.mark.thorough
def test_they_reach_the_multipliers_of_every_kind_of_limit_and_need_none():
    data = np.tile(DATA[0], (2000, 1))
    run = tv.track(Saddle(BOX), distance, X0, data, constraints=limits)
    exact = tv.minimize(tv.Objective(distance, DATA[0], constraints=limits), BOX, X0)
    assert_same((run.state.x, run.state.dual["sum"]), (exact.x, exact.dual["sum"]), 1e-6)
    free = tv.track(Saddle(BOX), distance, X0, data)
    assert free.dual is None
    np.testing.assert_allclose(free.state.x, DATA[0].clip(-1, 1))


def test_a_row_that_is_not_defined_skips_the_round_even_if_the_tracker_ignores_it():
    class Careless(Saddle):
        def advance(self, state, f):
            return state.replace(x=state.x - f.grad(state.x))

    run = tv.track(Careless(BOX), lambda x, _: x**2, 0.5, [1.0, np.nan], constraints=tv.at_most)
    assert run.status.tolist() == [tv.Status.OK, tv.Status.NONFINITE]


class Held(tv.State):
    held: tv.State


class Through(tv.Wrapper):
    inner: tv.Tracker

    def start(self, x):
        return Held(x, self.inner.first_state(x))

    def advance(self, state, f):
        inner = self.inner.next_state(state.held, f)
        return state.replace(x=inner.x, solution=inner.solution, held=inner, status=inner.status)


@pytest.mark.parametrize("name", thorough_except(["own"], ["own", "Newton", "Adaptive"]))
def test_a_wrapper_passes_on_constraints_and_multipliers(name):
    inner = Saddle(BOX) if name == "own" else TRACKERS[name](BOX, 1.0)
    options = {"constraints": rows, "shift_dual": lambda y: jax.tree.map(lambda v: v / 2, y)}
    alone, wrapped = (tv.track(t, distance, X0, DATA, **options) for t in (inner, Through(inner)))
    assert np.any(alone.dual["norm"])
    for field in ("solution", "dual", "status"):
        assert_same(getattr(wrapped, field), getattr(alone, field), 1e-6)
    f, tracker = tv.Objective(distance, DATA[0], constraints=rows), Through(Through(inner))
    state = tracker.update(tracker.update(tracker.init(X0), f), f)
    assert state.held.held.dual["soft"].shape == (3,)


def test_a_wrapper_that_sets_only_x_answers_with_it_and_skips_a_bad_round():
    class Brief(Through):
        def advance(self, state, f):
            inner = self.inner.next_state(state.held, f)
            return state.replace(x=(state.x + inner.x) / 2, held=inner)

    run = tv.track(Brief(tv.TVPG(tv.Reals(), 1.0)), distance, 0.0, [1.0, np.nan, 1.0])
    assert run.solution.tolist() == [0.5, 0.5, 0.75]
    assert run.status.tolist() == [tv.Status.OK, tv.Status.NONFINITE, tv.Status.OK]


@pytest.mark.parametrize("flag", ["predicts", "checks_itself"])
def test_a_solution_that_is_not_set_is_x(flag):
    def advance(self, state, f):
        return state.replace(x=state.x - f.grad(state.x))

    tracker = type("Plain", (tv.Tracker,), {flag: True, "advance": advance})(tv.Reals())
    assert tv.track(tracker, distance, 0.0, [1.0, 2.0]).solution.tolist() == [1, 2]


def test_wrappers_that_cannot_take_constraints_say_why():
    class Unclear(Through):
        other: tv.Tracker

    f = tv.Objective(distance, DATA[0], constraints=rows)
    for tracker, cause in [
        (Through(tv.TVPG(BOX, 1.0)), "TVPG takes no constraints"),
        (tv.Safeguarded(Saddle(BOX), Saddle(BOX)), "Safeguarded takes no constraints"),
        (Unclear(Saddle(BOX), Saddle(BOX)), "cannot tell whose state held is"),
    ]:
        with pytest.raises(TypeError, match=cause):
            tracker.init(X0, f)


class Panel(tv.State):
    experts: tuple


class Ensemble(tv.Wrapper):
    experts: tuple

    def start(self, x):
        return Panel(x, tuple(expert.first_state(x) for expert in self.experts))

    def advance(self, state, f):
        pairs = zip(self.experts, state.experts, strict=True)
        experts = tuple(expert.next_state(own, f) for expert, own in pairs)
        return state.replace(x=experts[0].x, solution=experts[0].x, experts=experts)


@pytest.mark.thorough
def test_trackers_and_states_in_tuples_get_constraints_sets_and_shifts():
    inner = Saddle(BOX), tv.PrimalDual(BOX, 0.05, steps=2)
    options = {"g": lambda _, target: tv.Box(-1, target + 1), "shift": tv.recede}
    options |= {"constraints": rows, "shift_dual": lambda y: jax.tree.map(lambda v: v / 2, y)}
    *alone, both = (tv.track(t, distance, X0, DATA, **options) for t in (*inner, Ensemble(inner)))
    for run, state in zip(alone, both.state.experts, strict=True):
        assert_same((state.x, state.dual), (run.state.x, run.state.dual), 1e-12)
    assert_same(both.dual, alone[0].dual, 1e-12)
    assert np.all(both.info.steps == 3)
    with pytest.raises(TypeError, match="TVPG takes no constraints"):
        tv.track(Ensemble((tv.TVPG(BOX, 1.0),)), distance, X0, DATA, constraints=rows)


def test_one_expert_that_fails_does_not_stop_the_others():
    class Lost(tv.Tracker):
        def advance(self, state, f):
            return state.replace(x=state.x * np.nan)

    run = tv.track(Ensemble((tv.TVPG(BOX, 1.0), Lost(BOX))), distance, 0.0, [0.5, np.nan])
    assert run.status.tolist() == [tv.Status.OK, tv.Status.NONFINITE]
    assert run.state.x == 0.5


def test_a_field_that_only_advance_fills_in_is_named():
    class Both(tv.ConstrainedState):
        last_dual: object = None

    class Optimistic(Saddle):
        def start(self, x):
            return Both(x)

        def advance(self, state, f):
            return super().advance(state, f).replace(last_dual=state.dual)

    with pytest.raises(TypeError, match=r"fills in state\.last_dual.*fitted_state"):
        tv.track(Optimistic(BOX), distance, X0, DATA, constraints=rows)


@pytest.mark.parametrize("returned", [None, tv.ConstrainedState(X0)])
def test_an_advance_that_does_not_return_its_state_is_named(returned):
    class Forgetful(Saddle):
        def advance(self, state, f):
            return returned

    with pytest.raises(TypeError, match=r"Forgetful.advance must return state.replace"):
        tv.track(Forgetful(BOX), distance, X0, DATA)


@pytest.mark.parametrize("dual", [None, (np.zeros(4), X0), {"norm": X0, "soft": X0}])
def test_the_steps_refuse_multipliers_of_another_form(dual):
    f = tv.Objective(distance, DATA[0], constraints=rows)
    for step in (
        lambda: tv.dual_step(f, X0, dual, 0.1),
        lambda: tv.constraint_gradient(f, X0, dual),
    ):
        with pytest.raises(ValueError, match=r"the constraints need \{'norm': \(4,\)"):
            step()


class Keyed(tv.State):
    key: jax.Array


class Guessing(tv.Tracker):
    """A quarter of its guesses are not finite."""

    def start(self, x):
        return Keyed(x, jax.random.key(0))

    def advance(self, state, f):
        key, draw = jax.random.split(state.key)
        return state.replace(x=jnp.sqrt(jax.random.uniform(draw, minval=-1 / 3)), key=key)


class GuessingByRound(tv.Tracker):
    key: jax.Array

    def advance(self, state, f):
        return state.replace(x=jax.random.uniform(jax.random.fold_in(self.key, state.round)))


class StartingAnywhere(GuessingByRound):
    def start(self, x):
        return tv.State(jax.random.uniform(self.key))

    def advance(self, state, f):
        return state


def test_a_draw_that_has_a_round_skipped_is_not_made_again(tmp_path):
    for tracker in (Guessing(BOX), Through(Guessing(BOX))):
        run = tv.track(tracker, distance, 0.0, np.zeros(200))
        assert 0.15 < np.mean(run.status != 0) < 0.35
        tv.save(tmp_path / "state", run.state)
        loaded = tv.load(tmp_path / "state", like=run.state)
        assert_same(*(tv.track(tracker, distance, s, np.zeros(9)).x for s in (run.state, loaded)))


def test_each_seed_of_a_study_gives_keys_of_its_own(tmp_path, compilations):
    problem = tv.problems.Problem(distance, 0.0, np.zeros(40), BOX, minimum=lambda _: 0.0)
    trackers = {"state": Guessing(BOX), "field": GuessingByRound(BOX, jax.random.key(0))}
    trackers["start"] = StartingAnywhere(BOX, jax.random.key(0))

    def gaps(seeds, **options):
        return compare(trackers, lambda _: problem, seeds, progress=False, **options).gaps

    first = gaps([0, 1, 2**40], folder=tmp_path)
    compilations.clear()
    again, resumed = gaps([1]), gaps([0, 1, 2**40, 7], folder=tmp_path)
    assert not compilations
    for label in trackers:
        assert len({row.tobytes() for row in resumed[label]}) == 4
        np.testing.assert_array_equal(again[label][0], first[label][1])
