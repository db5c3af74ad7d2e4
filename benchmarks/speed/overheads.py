"""What the library costs beyond the arithmetic: in a scan, in a live call, and at start-up."""

import functools
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import jaxopt
import numpy as np
from tvopt import costs, sets, solvers

import tvjax as tv
from benchmarks import real_data
from benchmarks.speed.timing import Row, once, race

BOX = tv.Box(-1, 1)


def rows(folder: Path) -> Iterator[Row]:
    yield _scan(size=100, rounds=5000)
    yield _scan(size=100_000, rounds=50)
    yield from _live()
    yield _adaptive_round(folder)
    yield _start_up()


def _smoothing(x: jax.Array, target: jax.Array) -> jax.Array:
    return jnp.sum(tv.losses.pseudo_huber(x, target)) + jnp.sum(jnp.diff(x) ** 2) / 2


def _scan(size: int, rounds: int) -> Row:
    """Both sides return each round's x and loss."""
    x0, data = jnp.zeros(size), jnp.sin(0.01 * jnp.add.outer(jnp.arange(rounds), jnp.arange(size)))

    @jax.jit
    def by_hand(x0: jax.Array, data: jax.Array, L: float) -> Any:
        def play(x: jax.Array, target: jax.Array) -> Any:
            def step(_: int, x: jax.Array) -> jax.Array:
                return jnp.clip(x - jax.grad(_smoothing)(x, target) / L, -1, 1)

            return jax.lax.fori_loop(0, 10, step, x), (x, _smoothing(x, target))

        return jax.lax.scan(play, x0, data)[1]

    @jax.jit
    def tracked(x0: jax.Array, data: jax.Array, tracker: tv.TVPG) -> Any:
        run = tv.track(tracker, _smoothing, x0, data)
        return run.x, run.loss, run.failures

    calls = [functools.partial(tracked, x0, data, tv.TVPG(BOX, 5.0))]
    ours, theirs = race(
        dict(enumerate([*calls, functools.partial(by_hand, x0, data, 5.0)]))
    ).values()
    np.testing.assert_allclose(ours.result[0], theirs.result[0], atol=1e-12)
    work, peer = f"`track` with TVPG, d = {size:,}", "hand-written `lax.scan`"
    return Row(work, ours.seconds / rounds, peer, theirs.seconds / rounds, ours.compiling)


def _quadratic(x: jax.Array, data: Any) -> jax.Array:
    return x @ data[0] @ x / 2 + data[1] @ x


def _live(ticks: int = 4000) -> Iterator[Row]:
    """Ten steps on a box QP whose linear term arrives as NumPy, until the answer is in NumPy."""
    hessian = tv.problems.box_qp(0, dim=50).data[0]
    terms = -1.5 * np.sin(0.01 * np.outer(np.arange(ticks), np.linspace(0, 1, 50))) @ hessian
    on_device, x0 = jnp.asarray(hessian), np.zeros(50)

    def ours(tracker: tv.Tracker[Any]) -> Iterator[np.ndarray]:
        state = tracker.init(x0)
        for term in terms:
            state = tracker.update(state, tv.Objective(_quadratic, (on_device, term)))
            yield np.asarray(state.solution)

    def with_jaxopt() -> Iterator[np.ndarray]:
        options = {"stepsize": 1.0, "maxiter": 10, "tol": 0, "acceleration": False}
        solver = jaxopt.ProximalGradient(_quadratic, lambda v, *_: jnp.clip(v, -1, 1), **options)
        run, x = jax.jit(lambda x, data: solver.run(x, None, data).params), jnp.asarray(x0)
        for term in terms:
            x = run(x, (on_device, term))
            yield np.asarray(x)

    def with_tvopt() -> Iterator[np.ndarray]:
        f, g, x = costs.Quadratic(hessian, terms[0]), costs.Indicator(sets.Box(-1, 1, 50)), x0
        for term in terms:
            f.b = term[:, None]
            x = solvers.fbs({"f": f, "g": g}, 1.0, x_0=x.reshape(-1, 1), num_iter=10)
            yield x.ravel()

    loops = {"TVPG": ours(tv.TVPG(BOX, 1.0)), "Adaptive": ours(tv.Adaptive(BOX))}
    loops |= {"jitted jaxopt": with_jaxopt(), "tvopt": with_tvopt()}
    times: dict[str, list[float]] = {name: [] for name in loops}
    answers = {}
    for _ in range(ticks // 100):
        for name, loop in loops.items():
            for _ in range(100):
                began = time.perf_counter()
                answers[name] = next(loop)
                times[name].append(time.perf_counter() - began)
    for peer in ("jitted jaxopt", "tvopt"):
        np.testing.assert_allclose(answers["TVPG"], answers[peer], atol=1e-9)
    for name, peer in [("TVPG", "jitted jaxopt"), ("TVPG", "tvopt"), ("Adaptive", "jitted jaxopt")]:
        for level, word in [(50, "median"), (99, "99th percentile")]:
            mine, theirs = (np.percentile(times[side][1:], level) for side in (name, peer))
            yield Row(f"Live {name} `update`, d = 50, {word}", mine, peer, theirs, times[name][0])


def _adaptive_round(folder: Path) -> Row:
    problem = jax.device_put(real_data.short_autoregression(folder, "traffic"))
    trackers = tv.Adaptive(problem.g), tv.TVAPG(problem.g, problem.smoothness)
    calls = [functools.partial(problem.track, tracker, every=168) for tracker in trackers]
    ours, theirs = race(dict(enumerate(calls))).values()
    rounds, work = len(problem.rounds), "Adaptive on the traffic autoregression"
    return Row(work, ours.seconds / rounds, "TVAPG", theirs.seconds / rounds, ours.compiling)


def _start_up() -> Row:
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    program = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)[0]

    def seconds(code: str) -> float:
        command = [sys.executable, "-c", code]
        call = functools.partial(subprocess.run, command, check=True, capture_output=True)
        return float(np.median([once(call)[0] for _ in range(5)]))

    whole, bare = seconds(program), seconds("import jax; jax.numpy.zeros(1)")
    return Row("The README's program, start to exit", whole, "starting JAX", bare, whole - bare)
