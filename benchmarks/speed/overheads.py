"""What the library costs beyond the arithmetic, in a scan."""

import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import tvjax as tv
from benchmarks import real_data
from benchmarks.tables import Rows
from benchmarks.timing import VERSUS, race, versus
from tvjax.problems import Problem

BOX = tv.Box(-1, 1)
_BY_HAND = "a hand-written scan"


def rows(data: Path) -> Rows:
    yield VERSUS
    yield _scan(size=100, rounds=5000)
    yield _scan(size=100_000, rounds=50)
    yield from map(_adaptive_scan, (60, 10))
    yield _adaptive_round(data)
    yield _adaptive_batch()


def _smoothing(x: jax.Array, target: jax.Array) -> jax.Array:
    return jnp.sum(tv.losses.pseudo_huber(x, target)) + jnp.sum(jnp.diff(x) ** 2) / 2


def _ten_steps(loss: Any, L: Any, x: jax.Array, data: Any) -> Any:
    """A round of a hand-written scan, with the point and loss that it records."""

    def step(_: int, x: jax.Array) -> jax.Array:
        return jnp.clip(x - jax.grad(loss)(x, data) / L, -1, 1)

    return jax.lax.fori_loop(0, 10, step, x), (x, loss(x, data))


def _scan(size: int, rounds: int) -> list[str]:
    """Both sides return each round's x and loss."""
    x0, data = jnp.zeros(size), jnp.sin(0.01 * jnp.add.outer(jnp.arange(rounds), jnp.arange(size)))

    @jax.jit
    def by_hand(x0: jax.Array, data: jax.Array, L: float) -> Any:
        return jax.lax.scan(functools.partial(_ten_steps, _smoothing, L), x0, data)[1]

    @jax.jit
    def tracked(x0: jax.Array, data: jax.Array, tracker: tv.TVPG) -> Any:
        run = tv.track(tracker, _smoothing, x0, data)
        return run.x, run.loss, run.failures

    calls = [functools.partial(tracked, x0, data, tv.TVPG(BOX, 5.0))]
    ours, theirs = race(
        dict(enumerate([*calls, functools.partial(by_hand, x0, data, 5.0)]))
    ).values()
    np.testing.assert_allclose(ours.result[0], theirs.result[0], atol=1e-12)
    work = f"`track` with TVPG, d = {size:,}"
    return versus(work, ours.seconds / rounds, _BY_HAND, theirs.seconds / rounds, ours.compiling)


def _adaptive_scan(memory: int) -> list[str]:
    """Both sides take ten gradients a round, and return each round's x and loss."""
    problem = jax.device_put(tv.problems.box_qp(0, dim=50))

    @jax.jit
    def by_hand(problem: Problem) -> Any:
        def play(x: jax.Array, k: jax.Array) -> Any:
            return _ten_steps(problem.loss, 1, x, problem.prepare(problem.data, k))

        return jax.lax.scan(play, problem.x0, problem.rounds)[1]

    @jax.jit
    def tracked(problem: Problem) -> Any:
        run = problem.track(tv.Adaptive(problem.g, memory=memory))
        return run.x, run.loss, run.failures

    calls = [functools.partial(side, problem) for side in (tracked, by_hand)]
    ours, theirs = race(dict(enumerate(calls)), repeats=25).values()
    work, rounds = f"`track` with Adaptive, memory {memory}, d = 50", len(problem.rounds)
    return versus(work, ours.seconds / rounds, _BY_HAND, theirs.seconds / rounds, ours.compiling)


def _adaptive_round(folder: Path) -> list[str]:
    problem = jax.device_put(real_data.short_autoregression(folder, "traffic"))
    trackers = tv.Adaptive(problem.g), tv.TVAPG(problem.g, problem.smoothness)
    calls = [functools.partial(problem.track, tracker, every=168) for tracker in trackers]
    ours, theirs = race(dict(enumerate(calls))).values()
    rounds, work = len(problem.rounds), "Adaptive on the traffic autoregression"
    return versus(work, ours.seconds / rounds, "TVAPG", theirs.seconds / rounds, ours.compiling)


def _adaptive_batch(count: int = 30) -> list[str]:
    problems = jax.device_put([tv.problems.box_qp(seed, dim=50) for seed in range(count)])
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *problems)

    def losses(problem: Problem) -> jax.Array:
        return problem.track(tv.Adaptive(problem.g)).loss

    one, all_at_once = jax.jit(losses), jax.jit(jax.vmap(losses))
    ours, theirs = race(
        {0: lambda: all_at_once(stacked), 1: lambda: [*map(one, problems)]}
    ).values()
    rounds, peer = count * len(problems[0].rounds), "a loop over them"
    work = f"{count} instances of Adaptive under `vmap`, d = 50"
    return versus(work, ours.seconds / rounds, peer, theirs.seconds / rounds, ours.compiling)
