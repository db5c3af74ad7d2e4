"""The choice between C and XLA, which must change no answer, and the cache of compiled programs."""

import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from codegen.sanitized import needs_compiler

import tvjax as tv
from tvjax._core.tracing.kernels import kernel
from tvjax._core.tracing.walking import Body
from tvjax.codegen import library
from tvjax.codegen.source import Graph, Source

pytestmark = needs_compiler
TRACKER, TARGETS = tv.TVPG(tv.Box(-1, 2), 2.0, steps=2), np.linspace(-2, 3, 12).reshape(4, 3)
ANSWERS = np.clip(TARGETS, -1, 2)


@pytest.fixture(autouse=True)
def choices(caplog):
    """What is said of each choice."""
    caplog.set_level(logging.INFO, "tvjax")
    with tv.use_backend("auto"):
        yield caplog


@pytest.fixture
def builds(monkeypatch, tmp_path):
    """The libraries that are built, with an empty cache."""
    built, build = [], library._build
    monkeypatch.setenv("TVJAX_CACHE", str(tmp_path))
    monkeypatch.setattr(library, "_build", lambda *a: built.append(build(*a)) or built[-1])
    return built


def squares(x, target):
    return jnp.sum((x - target) ** 2)


def spectral(x, target):
    return squares(x, jnp.fft.ifft(jnp.fft.fft(target)).real)


def live(loss=squares, tracker=TRACKER):
    return tv.Live(tracker, loss, np.zeros(3), like=TARGETS[0])


DRIVERS = {
    "track": lambda loss: tv.track(TRACKER, loss, np.zeros(3), TARGETS).solution[-1],
    "stream": lambda loss: list(tv.stream(TRACKER, loss, np.zeros(3), TARGETS))[-1].solution[-1],
    "closed_loop": lambda loss: tv.closed_loop(
        TRACKER,
        lambda x, d: loss(x, d[1]),
        np.zeros(3),
        TARGETS,
        plant=0.0,
        dynamics=lambda p, *_: p,
    ).solution[-1],
    "update": lambda loss: (
        TRACKER.update(TRACKER.init(np.zeros(3)), tv.Objective(loss, TARGETS[-1])).solution
    ),
    "minimize": lambda loss: tv.minimize(tv.Objective(loss, TARGETS[-1]), TRACKER.g, np.zeros(3)).x,
    "Live": lambda loss: live(loss).update(TARGETS[-1]).solution,
}


@pytest.mark.parametrize("name", DRIVERS)
def test_every_driver_runs_as_c(name, choices):
    def own(x, target):  # No other test has compiled this one.
        return squares(x, target) + len(name) + 0.125

    np.testing.assert_allclose(DRIVERS[name](own), ANSWERS[-1], atol=1e-7)
    assert choices.messages == ["C runs a program"]


@pytest.mark.parametrize("name", ["track", "Live"])
def test_xla_takes_what_c_lacks_unless_the_user_insists(name, choices):
    np.testing.assert_allclose(DRIVERS[name](spectral), ANSWERS[-1])
    cause = r"C has no form for .*, at .*test_backend.py:\d+.*spectral"
    assert choices.messages[0].startswith("XLA runs a program: C has no form for")
    with tv.use_backend("c"), pytest.raises(ValueError, match=cause):
        DRIVERS[name](spectral)


@pytest.mark.thorough
def test_xla_takes_over_newton_with_its_factorizations():
    """It has no rows of the user's, so some of its operations have empty results."""

    def loss(x, target):
        return squares(x, target) + 0 * jax.scipy.special.digamma(x[0] ** 2 + 3)

    g = tv.Affine([[1.0, 1, 1], [2, 2, 2], [1, 0, -1]], [1.0, 2, 0])
    run = tv.track(tv.Newton(g), loss, np.zeros(3), TARGETS).check()
    np.testing.assert_allclose(run.solution[-1], g.project(TARGETS[-1]), atol=1e-7)


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [("CC", "absent-cc", "no C compiler called absent-cc"), ("TVJAX_CFLAGS", "--bad", "failed")],
)
def test_xla_takes_over_from_a_missing_or_failing_compiler(monkeypatch, variable, value, cause):
    monkeypatch.setenv(variable, value)
    loop = live()
    assert loop.backend == "xla"
    np.testing.assert_allclose(loop.update(TARGETS[0]).solution, ANSWERS[0])
    with tv.use_backend("c"), pytest.raises(ValueError, match=cause):
        live()


def test_an_unknown_back_end_is_refused():
    with pytest.raises(ValueError, match="one of auto, c, xla, not 'C'"):
        tv.use_backend("C")


@pytest.mark.parametrize(
    ("side", "axes", "said"),
    [
        (1500, None, "one of its steps takes 2,250,000"),
        (100, (None, 0), "its lanes share a matrix of 10,000"),
        (100, (0, 0), "C runs"),
        (50, (None, 0), "C runs"),
    ],
)
def test_xla_takes_large_products(side, axes, said, choices):
    def product(matrix, x):
        return kernel(lambda: matrix @ x)

    lanes = [() if axes is None or axes[i] is None else (4,) for i in (0, 1)]
    arrays = np.ones((*lanes[0], side, side)), np.ones((*lanes[1], side))
    np.testing.assert_array_equal(
        jax.jit(jax.vmap(product, axes) if axes else product)(*arrays), side
    )
    assert said in choices.messages[0]


@pytest.mark.parametrize(("size", "said"), [(10_000, "C runs"), (20_000, "XLA runs")])
def test_xla_takes_fixed_steps_on_long_vectors(size, said, choices):
    def doubled(x):
        return kernel(lambda: jax.lax.fori_loop(0, 3, lambda _, x: x + x, x))

    np.testing.assert_array_equal(jax.jit(doubled)(np.ones(size)), 8)
    assert said in choices.messages[0]


def test_a_search_keeps_to_c_with_a_larger_product_of_matrices(choices):
    def square(matrix):
        return jax.lax.while_loop(lambda m: m[0, 0] < 2, lambda m: m @ m, matrix)

    def with_a_factor(matrix):
        def step(m):
            return m @ m + 0 * jnp.linalg.cholesky(m + jnp.eye(len(m)))

        return jax.lax.while_loop(lambda m: m[0, 0] < 2, step, matrix)

    for search, side in [(square, 150), (square, 250), (with_a_factor, 250)]:
        found = jax.jit(lambda m, search=search: kernel(lambda: search(m)))(np.ones((side, side)))
        np.testing.assert_array_equal(found, side)
    assert [message.split()[0] for message in choices.messages] == ["C", "XLA", "C"]


@pytest.mark.parametrize("count", [0, 1, 3000])
def test_nested_lanes_each_find_their_own_arrays(count):
    def lane(a, b, c, d):
        return jax.lax.fori_loop(0, 20, lambda _, x: jnp.sin(x) + b * c, a) + d, b > 0

    def batched(function):
        return jax.jit(jax.vmap(jax.vmap(function, (1, None, 0, None)), (0, 0, None, None)))

    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape) for shape in [(count, 5, 3), count, (3, 5), 5]]
    with tv.use_backend("c"):
        found = batched(lambda *xs: kernel(lambda: lane(*xs)))(*arrays)
    for ours, theirs in zip(found, batched(lane)(*arrays), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_what_all_lanes_share_stays_unbatched():
    def run(targets):
        found = tv.track(TRACKER, squares, np.zeros(3), targets)
        return found.solution, found.state.round

    solutions, rounds = jax.vmap(run, out_axes=(0, None))(np.stack([TARGETS, -TARGETS]))
    np.testing.assert_allclose(solutions, np.clip([TARGETS, -TARGETS], -1, 2))
    assert rounds == len(TARGETS)


def test_an_export_holds_no_call_into_tvjax():
    run = jax.jit(lambda data: tv.track(TRACKER, squares, np.zeros(3), data).solution)
    assert "tvjax_" in run.lower(TARGETS).as_text()
    assert "@tvjax_" not in jax.export.export(run)(TARGETS).mlir_module()


def test_both_take_subnormal_numbers_as_zero_and_python_does_not():
    tiny = np.float64(1e-310)
    for backend in ("c", "xla"):
        with tv.use_backend(backend):
            assert live().update(np.full(3, tiny)).solution.tolist() == [0, 0, 0]
        assert tiny * 2 > 0


def test_a_loop_updates_in_place_and_memory_is_used_again():
    def compute(table, rows):
        for _ in range(10):
            rows = jnp.cumsum(rows)[::-1]
        return jax.lax.fori_loop(0, 1000, lambda k, table: table.at[k].add(rows[k]), table)

    body, _, _ = Body.with_constants(compute, np.zeros((1000, 50)), np.zeros(1000))
    source = Source.of(Graph.of(body), "")
    assert source.stages.count("memcpy") == 1  # From the input to the output.
    assert int(source.members[0].removeprefix("double f64[")[:-2]) < 5000


def test_new_bounds_and_closed_over_arrays_build_nothing(builds):
    for shift, top in [(np.zeros(3), 2.0), (np.ones(3), 0.5)]:
        tracker = TRACKER.with_g(tv.Box(-1, top))
        loop = live(lambda x, target, shift=shift: squares(x, target + shift), tracker)
        expected = np.clip(TARGETS[1] + shift, -1, top)
        np.testing.assert_allclose(loop.update(TARGETS[1]).solution, expected)
    assert len(builds) == 1


def test_the_cache_is_private_and_knows_its_processor(builds, tmp_path, monkeypatch):
    live()
    assert (tmp_path / "kernels").stat().st_mode & 0o777 == 0o700
    other = library.compiler()._replace(macros=library.compiler().macros + "#define __NEW__ 1")
    monkeypatch.setattr(library, "compiler", lambda: other)
    live(), live()
    assert len(builds) == 2


@pytest.mark.parametrize("fault", ["shared", "a file"])
def test_a_cache_that_is_unsafe_or_cannot_be_made_only_costs_time(builds, tmp_path, fault):
    if fault == "shared":
        (tmp_path / "kernels").mkdir()
        (tmp_path / "kernels").chmod(0o777)
    else:
        (tmp_path / "kernels").touch()
    assert [live().backend, live().backend] == ["c", "c"]
    assert len(builds) == 2
    assert not list(tmp_path.rglob("*.so"))


def test_the_cache_keeps_to_its_size(builds, tmp_path, monkeypatch):
    live()
    (first,) = tmp_path.rglob("*.so")
    os.utime(first, (0, 0))
    monkeypatch.setattr(library, "_MOST_BYTES", 1.7 * first.stat().st_size)
    live(tracker=TRACKER.replace(steps=3))
    assert len(list(tmp_path.rglob("*.so"))) == 1
    assert not first.exists()


@pytest.mark.thorough
def test_two_writers_agree_and_a_damaged_library_is_built_again(tmp_path):
    program = """
import tvjax as tv
live = tv.Live(tv.TVPG(tv.Reals(), 2.0), lambda x, y: (x - y) ** 2, 0.0, like=0.0)
print(live.backend, live.update(3.0).solution)
"""
    settings = os.environ | {"TVJAX_CACHE": str(tmp_path), "TVJAX_BACKEND": "auto"}

    def run(_):
        return subprocess.check_output([sys.executable, "-c", program], env=settings, text=True)

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(run, "ab")) == ["c 3.0\n"] * 2
    (stored,) = (tmp_path / "kernels").iterdir()
    whole = stored.read_bytes()
    stored.write_bytes(whole[: len(whole) // 3])
    assert run(None) == "c 3.0\n"
    assert stored.stat().st_size == len(whole)
