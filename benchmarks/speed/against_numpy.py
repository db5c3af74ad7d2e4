"""TV-APG on the paper's two problems, against the same steps in NumPy."""

import functools
import multiprocessing
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.fft
from threadpoolctl import ThreadpoolController

import tvjax as tv
from benchmarks.speed import in_numpy
from benchmarks.tables import Rows
from benchmarks.timing import VERSUS, Timing, race, versus
from tvjax.problems import Problem
from tvjax.study.workers import default_workers, in_parallel

_THREADS = ThreadpoolController()
_CHECKED = 19
"""The round in which both sides must agree. TV-APG's momentum amplifies round-off after that."""


def rows() -> Rows:
    yield VERSUS
    yield from _rows("Autoregression, 128 series", in_numpy.autoregression, "by FFT", seeds=8)
    yield from _rows("Quartic", in_numpy.quartic, "factored", seeds=30)


def _rows(work: str, build: Callable[[int], Any], method: str, seeds: int) -> Rows:
    problems, cores = jax.device_put([build(seed)[0] for seed in range(seeds)]), default_workers()
    peers = {"same": f"NumPy, {method}", "direct": "NumPy, written directly"}
    ways = [(form, threads) for form in peers for threads in {1, cores}]
    calls = {way: functools.partial(_numpy, build, 0, *way) for way in ways}
    calls["one"] = functools.partial(_track, problems[0])
    times, rounds = _race(calls), len(problems[0].rounds)
    one = times.pop("one")
    for timing in times.values():
        np.testing.assert_allclose(timing.result[_CHECKED], one.result[_CHECKED], atol=1e-9)
    for form, peer in peers.items():
        theirs = min(times[way].seconds for way in ways if way[0] == form)
        yield versus(
            f"{work}, one seed", one.seconds / rounds, peer, theirs / rounds, one.compiling
        )

    best = min(peers, key=lambda form: times[form, 1].seconds)
    with multiprocessing.get_context("spawn").Pool(cores, _prepare, (build, seeds)) as pool:
        jobs = [(build, seed, best, 1) for seed in range(seeds)]
        sides = {
            "ours": functools.partial(in_parallel, _track, problems, cores),
            "theirs": functools.partial(pool.starmap, _numpy, jobs, chunksize=1),
        }
        ours, theirs = (side.seconds / rounds / seeds for side in _race(sides).values())
    yield versus(f"{work}, {seeds} seeds on all cores", ours, peers[best], theirs, one.compiling)


def _race(calls: dict[Any, Callable[[], Any]]) -> dict[Any, Timing]:
    """BLAS threads spin for a while, and would slow the next rival."""
    return race(calls, repeats=5, between=functools.partial(time.sleep, 0.2))


def _prepare(build: Callable[[int], Any], seeds: int) -> None:
    for seed in range(seeds):
        build(seed)


def _numpy(build: Callable[[int], Any], seed: int, form: str, threads: int) -> np.ndarray:
    problem, gradients = build(seed)
    with _THREADS.limit(limits=threads), scipy.fft.set_workers(threads):
        return in_numpy.tvapg(problem, gradients[form])


def _track(problem: Problem) -> jax.Array:
    return jax.block_until_ready(_solutions(problem))


@jax.jit
def _solutions(problem: Problem) -> jax.Array:
    return problem.track(tv.TVAPG(problem.g, problem.smoothness)).solution
