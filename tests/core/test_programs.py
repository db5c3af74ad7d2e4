"""Entry points use a function as it is now, and compile each distinct program once."""

import dataclasses
import gc
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import distance

import tvjax as tv
from tvjax._core.tracing.compiled import MOST_PROGRAMS, compiled
from tvjax._core.tracing.copies import _sources
from tvjax._core.tracing.programs import trace
from tvjax.trackers.base import _update

# One step of length 1 takes this tracker to the minimizer of `distance`.
EXACT, X0, ONES = tv.TVPG(tv.Reals(), 1.0, steps=1), np.zeros(2), np.ones((3, 2))
GAIN = 1.0


def answer(loss, **options):
    return tv.track(EXACT, loss, X0, ONES, **options).solution[-1]


def scaled_by(gain):
    return lambda x, target: distance(x, gain * target)


@dataclasses.dataclass
class Model:  # Equality without `frozen` makes it unhashable.
    gain: np.ndarray

    def __call__(self, x, target):
        return distance(x, self.gain * target)

    loss = __call__


def test_a_changed_global(monkeypatch):
    def loss(x, target):
        return distance(x, GAIN * target)

    for gain in (2.0, 3.0):
        monkeypatch.setitem(globals(), "GAIN", gain)
        np.testing.assert_allclose(answer(loss), gain)


@pytest.mark.parametrize("x64", [False, True])
def test_changed_arrays_and_attributes_are_data(x64, compilations):
    model = Model(np.array([1.0, 2.0]))
    with jax.enable_x64(x64):
        np.testing.assert_allclose(answer(model), [1, 2])
        compilations.clear()
        model.gain *= 2
        np.testing.assert_allclose(answer(model), [2, 4])
        model.gain = jax.device_put(np.array([5.0, 6.0]))
        np.testing.assert_allclose(answer(model.loss), [5, 6])
        np.testing.assert_allclose(answer(scaled_by(np.array([7.0, 8.0]))), [7, 8])
    assert not compilations


@pytest.mark.parametrize("shape", [(), (2,)])
def test_an_array_that_another_function_has_compiled_in(shape):
    gain = np.ones(shape)
    with jax.enable_x64(False):
        other = jax.jit(lambda x: x * gain)
        other(1.0)
        for _ in range(2):
            gain *= 2
            np.testing.assert_allclose(answer(scaled_by(gain)), gain)


@pytest.mark.thorough
def test_an_array_that_is_compiled_in_and_hard_to_reach():
    class Settings:
        gains = ({"model": Model(np.ones(2))},)

    def gain():
        return Settings.gains[0]["model"].gain

    with jax.enable_x64(False):
        other = jax.jit(lambda x: x * gain())
        other(1.0)
        gain()[:] = 3
        np.testing.assert_allclose(answer(lambda x, t: distance(x, t * gain())), 3)


@pytest.mark.thorough  # It empties JAX's caches, which other tests share.
@pytest.mark.parametrize("x64", [False, True])
def test_an_array_that_is_compiled_in_at_another_precision(x64):
    gain = np.full(2, 1 / 3)
    other = jax.jit(lambda x: x * gain)
    with jax.enable_x64(not x64):
        other(1.0)
    with jax.enable_x64(x64), warnings.catch_warnings(action="error"):
        (constant,) = trace(scaled_by(gain), X0, X0).constants
    np.testing.assert_array_equal(constant, gain.astype("d" if x64 else "f"), strict=True)


@pytest.mark.thorough
def test_an_array_that_stays_at_another_precision_gives_a_warning():
    gain = np.full(2, 1 / 3)
    with jax.enable_x64(False):
        kept = jax.make_jaxpr(lambda x: x * gain)(1.0)
    with pytest.warns(RuntimeWarning, match="keeps in float32.*close over a copy"):
        trace(scaled_by(gain), X0, X0)
    del kept


def test_an_array_that_nothing_else_holds_takes_one_trace_and_no_search(monkeypatch):
    def loss(x, target):
        calls.append(1)
        return distance(x, gain * target + np.arange(2.0))

    monkeypatch.setattr("tvjax._core.tracing.copies._arrays_within", None)
    gain, calls = np.ones(2), []
    with jax.enable_x64(False):
        programs = [trace(loss, X0, X0) for _ in range(3)]
    assert len(calls) == len(programs)


@pytest.mark.thorough
def test_an_array_that_was_looked_up_is_not_kept():
    def use():
        gain = np.ones(2)
        other = jax.jit(lambda x: x * gain)
        other(1.0)
        trace(scaled_by(gain), X0, X0)
        assert _sources.keys() - before
        return weakref.ref(gain)

    gc.collect()
    before = set(_sources)
    with jax.enable_x64(False):
        array = use()
    gc.collect()
    assert array() is None
    assert _sources.keys() <= before


def test_every_function_of_a_closed_loop_is_current(compilations):
    gains = {name: np.ones(2) for name in ("loss", "g", "record", "dynamics", "shift")}

    def run():
        return tv.closed_loop(
            EXACT,
            lambda x, data: distance(x, gains["loss"] * data[1]),
            X0,
            ONES,
            plant=np.zeros(2, int),
            dynamics=lambda plant, x, _: plant + gains["dynamics"] * x,
            shift=lambda x: gains["shift"] * x,
            g=lambda x, _: tv.Box(-9, 9 * gains["g"]),
            record=lambda state, f: gains["record"] * f(jnp.zeros(2)),
        )

    np.testing.assert_allclose(run().plant, 3)
    compilations.clear()
    for name, gain in {"loss": 4, "g": 1 / 3, "record": 5, "dynamics": 2, "shift": -1}.items():
        gains[name][:] = gain
    changed = run()
    assert not compilations
    np.testing.assert_allclose(changed.solution, 3)
    np.testing.assert_allclose(changed.extra, 5 * 16)
    np.testing.assert_allclose(changed.plant, 18)
    np.testing.assert_allclose(changed.state.x, -3)


def test_streams_problems_and_estimates_are_current():
    def loss(x, target):
        return gain[0] * distance(x, target)

    problem = tv.problems.Problem(
        distance, X0, ONES, prepare=lambda data, k: gain[0] * data[k], rounds=range(3)
    )
    before, after = tv.Objective(loss, np.zeros(2)), tv.Objective(loss, np.ones(2))
    gain = np.ones(1)
    chunks = tv.stream(EXACT, lambda x, t: distance(x, gain[0] * t), X0, ONES, chunk=1)
    for value in (0.5, 0.25):
        gain[0] = value
        np.testing.assert_allclose(next(chunks).solution, value)
        np.testing.assert_allclose(problem.track(EXACT).solution, value)
        np.testing.assert_allclose(problem.objective(1).data, value)
        np.testing.assert_allclose(tv.estimate_smoothness(after, tv.Reals(), X0, samples=0), value)
        delta = tv.estimate_delta(before, after, tv.Reals(), np.ones(2), samples=0)
        np.testing.assert_allclose(delta, value)


@pytest.mark.parametrize("mode", ["jvp", "symbolic", "vjp"])
def test_a_change_that_only_a_custom_derivative_sees(mode):
    if mode == "vjp":
        loss = jax.custom_vjp(distance)
        loss.defvjp(
            lambda x, t: (distance(x, t), (x, t)),
            lambda seen, w: (w * (seen[0] - gain * seen[1]), None),
        )
    else:

        def rule(primals, tangents):
            if mode == "symbolic" and isinstance(tangents[1], jax.Array):
                raise NotImplementedError("no derivative in the data")
            return loss(*primals), (primals[0] - gain * primals[1]) @ tangents[0]

        loss = jax.custom_jvp(distance)
        loss.defjvp(rule, symbolic_zeros=mode == "symbolic")
    gain = np.ones(2)
    first = trace(loss, X0, X0).code
    assert trace(loss, X0, X0).code == first
    with jax.enable_x64(False):
        np.testing.assert_allclose(answer(loss), 1)
        gain *= 2
        np.testing.assert_allclose(answer(loss), 2)


def test_a_program_that_is_never_differentiated_traces_no_rules():
    def rule(primals, tangents):
        traced.append(primals)
        return jax.jvp(distance, primals, tangents)

    loss, traced = jax.custom_jvp(distance), []
    loss.defjvp(rule)
    trace(loss, X0, X0, differentiable=False)
    assert not traced
    trace(loss, X0, X0)
    assert traced


def test_closed_over_tracers():
    def total(gain):
        return answer(scaled_by(gain), record=lambda state, f: gain * f(state.x)).sum()

    assert jax.jit(total)(3.0) == 6
    assert jax.grad(total)(3.0) == 2
    np.testing.assert_allclose(jax.vmap(total)(jnp.array([1.0, 2.0])), [2, 4])


def test_callbacks_reach_their_own_objects(compilations):
    def logging_to(seen):
        def record(state, f):
            jax.debug.callback(lambda k: seen.append(int(k)), state.round)

        answer(distance, record=record)
        jax.effects_barrier()

    first, second = [], []
    logging_to(first)
    compilations.clear()
    logging_to(first)
    assert not compilations
    first.clear()
    logging_to(second)
    assert (first, sorted(second)) == ([], [0, 1, 2])


def test_a_callback_that_closes_over_a_number():
    def code(gain):
        return trace(lambda x: jax.pure_callback(lambda v: gain * v, x, x), X0).code

    assert code(2.0) == code(2.0)
    assert code(2.0) != code(3.0)


def test_library_functions_trace_to_equal_code():
    def busy(x):
        y = jnp.linalg.solve(jnp.eye(2), jax.checkpoint(jax.nn.softplus)(x)).at[0].add(1)
        y = jax.lax.scan(lambda c, _: (jnp.sort(c), None), y, length=2)[0]
        y = jax.lax.while_loop(lambda c: c[0] < 0, lambda c: c + 1, jax.nn.relu(y))
        jax.debug.print("{}", y)
        return jax.lax.cond(y[0] > 0, jnp.cumsum, jnp.sin, y) + jax.random.normal(key, (2,))

    key = jax.random.key(0)
    first = trace(busy, X0).code
    assert trace(busy, X0).code == first


def test_a_tracker_that_calls_the_loss_with_other_shapes():
    class FirstEntry(tv.Tracker):
        def advance(self, state, f):
            return state.replace(x=state.x - tv.Objective(f.loss, f.data[0]).grad(state.x))

    for gain in ([1.0, 2.0], [3.0, 4.0]):
        run = tv.track(FirstEntry(tv.Reals()), scaled_by(np.array(gain)), X0, ONES)
        np.testing.assert_allclose(run.solution[-1], gain)


def test_threads_keep_their_own_constants():
    gains = np.arange(16.0).reshape(8, 2)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose(list(pool.map(lambda g: answer(scaled_by(g)), gains)), gains)


@pytest.mark.thorough
def test_old_programs_are_freed_with_one_warning(compilations):
    apply = compiled(lambda program, x: program(x))
    kept, functions = trace(jnp.negative, 1.0), []
    with warnings.catch_warnings(record=True, action="always") as caught:
        for k in range(MOST_PROGRAMS + 8):
            program = trace(lambda x, k=k: x + k, 1.0)
            functions.append(weakref.ref(program.code.function))
            assert apply(program, 1.0) == 1 + k
            assert apply(kept, 1.0) == -1
    gc.collect()
    assert sum(function() is not None for function in functions) == MOST_PROGRAMS - 1
    assert compilations.count("jit(<lambda>)") == len(functions) + 1
    assert [warning.filename for warning in caught] == [__file__]
    assert "Pass such a number in the data" in str(caught[0].message)


@pytest.mark.thorough
def test_update_frees_the_functions_of_old_ticks(monkeypatch):
    monkeypatch.setattr("tvjax._core.tracing.compiled.MOST_PROGRAMS", 2)
    update = compiled(_update.__wrapped__)
    monkeypatch.setattr("tvjax.trackers.base._update", update)
    state, losses = EXACT.init(X0), []
    with warnings.catch_warnings(record=True, action="always") as caught:
        for k in range(5):
            f = tv.Objective(lambda x, _, k=k: distance(x, k))
            losses.append(weakref.ref(f.loss))
            state = EXACT.update(state, f)
            np.testing.assert_allclose(state.x, k)
    gc.collect()
    assert [loss() is not None for loss in losses] == [False, False, False, True, True]
    assert ["Define it once" in str(warning.message) for warning in caught] == [True]


def test_a_changed_tracker_does_not_keep_the_old_parameters():
    state, f = EXACT.init(X0), tv.Objective(distance, 1.0)
    np.testing.assert_allclose(EXACT.update(state, f).x, 1)
    np.testing.assert_allclose(EXACT.replace(smoothness=2.0).update(state, f).x, 0.5)
