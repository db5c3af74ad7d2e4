"""Input from the host is copied, its gaps are NaN, and what JAX would misread is refused."""

import datetime

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from support import distance

import tvjax as tv

EXACT, X0 = tv.TVPG(tv.Reals(), 1.0, steps=1), np.zeros(2)
pytestmark = pytest.mark.filterwarnings("ignore::tvjax.TrackingWarning")


@pytest.fixture(autouse=True)
def float32():
    with jax.enable_x64(False):
        yield


def aligned(*shape):
    """Ones at an address from which JAX reads without making a copy."""
    size = np.prod(shape)
    raw = np.ones(size + 16, np.float32)
    return raw[-raw.ctypes.data % 64 // 4 :][:size].reshape(shape)


class Pulled(tv.Tracker):
    target: np.ndarray = None

    def advance(self, state, f):
        return state.replace(x=self.target)


HOLDERS = {
    "Objective": lambda b: tv.Objective(distance, {"nested": [b]}),
    "Problem": lambda b: tv.problems.Problem(distance, b, b, smoothness=b[:1].reshape(())),
    "set": lambda b: tv.Box(-1, b),
    "plain field": lambda b: Pulled(tv.Reals(), b),
    "traced loss": lambda b: tv.Objective(lambda x, _: x @ b).traced(np.ones(64)),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_what_holds_an_array_holds_a_copy(name):
    buffer = aligned(64)
    leaves = jax.tree.leaves(HOLDERS[name](buffer))
    assert any(np.shape(leaf) == (64,) for leaf in leaves)
    assert not any(np.shares_memory(leaf, buffer) for leaf in leaves)


def updated(state, data, g=None):
    return EXACT.update(state, tv.Objective(distance, data), g).x


CALLS = {
    "update": lambda s, b: updated(s, b),
    "replaced bound": lambda s, b: updated(s, 9.0, tv.Box(0, 9).replace(upper=b)),
    "shift": lambda s, b: EXACT.shift(s.replace(x=b), lambda x: x + 0 * s.x).x,
    "track": lambda s, b: tv.track(EXACT, distance, s, b[None]).solution,
    "Window": lambda s, b: tv.Window.empty(1, b).replace(rows=s.x[None]).push(b).rows,
    "losses": lambda s, b: 2 * tv.losses.squared(0 * s.x, b),
    "value": lambda s, b: tv.Objective(lambda x, d: jnp.max(x + 0 * d), s.x)(b),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_buffer_may_be_refilled_as_soon_as_the_call_returns(name):
    buffer, first = aligned(4096), EXACT.init(np.zeros(4096))
    CALLS[name](first, buffer)
    results = []
    for _ in range(3):
        buffer[:] = 1
        results.append(CALLS[name](first.replace(x=slowly(first.x)), buffer))
        buffer[:] = 5
    np.testing.assert_array_equal(results, 1)


@jax.jit
def slowly(x):
    """x, late enough that whatever waits for it starts after its call has returned."""
    return jax.lax.fori_loop(0, 300, lambda _, x: jnp.sin(x), x)


def test_a_stream_copies_its_start_at_once():
    start = np.ones(2)
    runs = tv.stream(EXACT, distance, start, [X0])
    start[:] = 5
    np.testing.assert_array_equal(next(runs).x, 1)


def ones_with(value):
    return np.array([value, value])


ENTRIES = {
    "Objective": lambda v: tv.Objective(distance, v),
    "track": lambda v: tv.track(EXACT, distance, X0, ones_with(v)),
    "stream": lambda v: list(tv.stream(EXACT, distance, X0, [v])),
    "plant": lambda v: tv.closed_loop(EXACT, distance, X0, X0, plant=v, dynamics=None),
    "Problem.track": lambda v: tv.problems.Problem(distance, X0, ones_with(v)).track(EXACT),
    "Problem.objective": lambda v: tv.problems.Problem(distance, X0, ones_with(v)).objective(0),
    "plain field": lambda v: Pulled(tv.Reals(), v),
    "losses": lambda v: tv.losses.squared(1.0, v),
}


@pytest.mark.parametrize("name", ENTRIES)
@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (2**31, ValueError, "2147483648, which is beyond the range of int32"),
        (np.int64(-(2**31) - 1), ValueError, "range of int32"),
        (np.uint64(2**32), ValueError, "range of uint32"),
        (10**30, ValueError, "beyond 64 bits"),
        (-1e39, ValueError, r"-1e\+39, which is beyond the range of float32"),
        (np.datetime64("2024-01-01T00:00:00", "ns"), TypeError, "dates or durations"),
        (datetime.timedelta(1), TypeError, "dates or durations"),
        (np.array("seven"), TypeError, "must hold numbers, not 'seven'"),
    ],
)
def test_what_jax_would_misread_is_refused(name, value, error, message):
    with pytest.raises(error, match=message):
        ENTRIES[name](value)


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
def test_large_numbers_are_right_where_they_fit():
    edge = np.array([2**31 - 1, -(2**31)])
    np.testing.assert_allclose(updated(EXACT.init(X0), edge), edge)
    np.testing.assert_allclose(EXACT.init([3_000_000_000, 0]).x, [3e9, 0])
    np.testing.assert_allclose(tv.Box(-1e300, 3_000_000_000).project(4e9), 3e9)
    assert tv.Window.empty(1, 0.0).push(3_000_000_000).rows == 3e9
    with jax.enable_x64(True):
        assert tv.track(EXACT, distance, 0.0, [2**40 + 1]).solution == 2**40 + 1


@pytest.mark.parametrize(
    "job",
    [
        lambda: EXACT.init(1e39),
        lambda: tv.TVPG(tv.Reals(), 1e39).init(0.0),
        lambda: tv.TVPG(tv.Reals(), 1e-50).init(0.0),
        lambda: tv.Window.empty(1, 0.0).push(1e39),
        lambda: tv.Window.empty(1, 0).push(2**31),
        lambda: tv.Window.empty(1, np.uint8(0)).push(-1),
    ],
)
def test_points_parameters_and_samples_must_fit_their_dtype(job):
    with pytest.raises(ValueError, match="beyond the range"):
        job()


def test_text_in_the_data_of_a_tick_is_named():
    with pytest.raises(TypeError, match="arrays and numbers, not 'north'"):
        updated(EXACT.init(X0), {"site": "north"})


GAPS = {
    "masked floats": np.ma.masked_equal([1.0, -9.0], -9),
    "masked integers": np.ma.masked_equal([1, -9], -9),
    "a list": [1.0, np.ma.masked],
    "nullable integers": pd.Series([1, pd.NA], dtype="Int64"),
    "nullable booleans": pd.Series([True, pd.NA], dtype="boolean"),
    "a nullable table": pd.DataFrame({"a": [1, 1], "b": [1, pd.NA]}, dtype="Int64"),
}


@pytest.mark.parametrize("name", GAPS)
def test_a_masked_entry_is_a_gap(name):
    data = GAPS[name]
    rows = data.to_numpy() if isinstance(data, pd.DataFrame) else data
    (streamed,) = tv.stream(EXACT, distance, X0, rows)
    problem = tv.problems.Problem(distance, X0, data)
    for run in (tv.track(EXACT, distance, X0, data), streamed, problem.track(EXACT)):
        assert run.status_names.tolist() == ["OK", "NONFINITE"]
        np.testing.assert_array_equal(run.solution, 1)
    assert np.isnan(jax.tree.leaves(tv.Objective(distance, data))[-1]).any()
    for dtype in (int, float):
        assert tv.Window.empty(2, np.zeros(getattr(data, "shape", 2), dtype)).push(data).count == 0


def test_a_mask_is_no_parameter_and_no_start():
    with pytest.raises(ValueError, match="not nan"):
        tv.Box(-1, GAPS["masked floats"])
    with pytest.raises(ValueError, match="x0 must be finite"):
        EXACT.init(GAPS["masked integers"])
