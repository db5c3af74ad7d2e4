"""A thousand closed loops of the built-in MPC problem, by Newton under `vmap` and by DAQP.

Both get the same condensed matrices. Newton takes one call, and starts each loop cold. DAQP has a
process on each core with a share of the loops. It is set up beforehand, and NumPy prepares its
vectors for many loops at once.
"""

import contextlib
import functools
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import daqp
import jax
import jax.numpy as jnp
import numpy as np

import tvjax as tv
from benchmarks.tables import Rows
from tvjax.problems.mpc import MAX_FORCE
from tvjax.study.workers import default_workers

COLUMNS = "Solver | Seconds | µs a tick | Unsolved ticks | Mean closed-loop cost"
LOOPS, TICKS, STAGES, TURNS = 1000, 50, 15, 5
GROUP = 20
"""DAQP plays this many loops side by side, whose workspaces still fit in the cache."""


def condensed() -> tuple[np.ndarray, ...]:
    """The MPC problem in the plan u, for a plant s that holds the state and the last forces.

    Returns:
        P, F, A, S, the limits, and T. A tick minimizes `u'Pu/2 + u'Fs` subject to
        `|Au + Ss| <= limits`, and the next plant is `T (s, u[:2])` plus the gust.
    """
    problem = tv.problems.mpc(0, stages=STAGES)

    def quantities(both: jax.Array) -> tuple[jax.Array, ...]:
        plant, plan = (both[:6], both[6:8]), both[8:].reshape(problem.x0.shape)
        f = problem.objective(0, plant)
        limits = f.limits(plan).values()
        rows = jnp.concatenate([limit.value.ravel() for limit in limits])
        upper = jnp.concatenate([jnp.full(limit.value.size, limit.upper) for limit in limits])
        return f(plan) / 2, rows, upper, jnp.concatenate(problem.dynamics(plant, plan, 0))

    with jax.enable_x64(True):
        origin = jnp.zeros(8 + 2 * STAGES)
        squares, limits = jax.hessian(lambda z: quantities(z)[0])(origin), quantities(origin)[2]
        _, rows, _, T = jax.jacobian(quantities)(origin)
        parts = squares[8:, 8:], squares[8:, :8], rows[:, 8:], rows[:, :8], limits, T[:, :10]
    return tuple(map(np.array, parts))


def by_newton() -> Callable:
    P, F, A, S, limits, T = condensed()

    def loop(first, gusts):
        run = tv.closed_loop(
            tv.Newton(tv.Box(-MAX_FORCE, MAX_FORCE)),
            lambda u, data: u @ P @ u / 2 + u @ (F @ data[0]),
            np.zeros(2 * STAGES),
            gusts,
            plant=first,
            dynamics=lambda s, u, gust: T[:, :8] @ s + T[:, 8:] @ u[:2] + gust,
            constraints=lambda u, data: tv.between(-limits, A @ u + S @ data[0], limits),
        )
        return (run.plants**2).sum(), run.failures.count

    return jax.jit(jax.vmap(loop))


def by_daqp() -> Callable:
    P, F, A, S, limits, T = condensed()
    limits, S = np.append([MAX_FORCE] * len(P), limits), np.vstack([np.zeros_like(F), S])
    models = [daqp.Model() for _ in range(GROUP)]
    for model in models:
        model.setup(P, np.zeros(len(P)), A, limits, -limits)

    def group(plants, gusts):
        costs, unsolved, plans = 0, 0, np.empty((len(plants), len(P)))
        for gust in gusts.swapaxes(0, 1):
            costs, offsets = costs + np.sum(plants**2, axis=1), plants @ S.T
            terms = zip(models, plants @ F.T, limits - offsets, -limits - offsets, strict=False)
            for lane, (model, q, upper, lower) in enumerate(terms):
                model.update(f=q, bupper=upper, blower=lower)
                plans[lane], _, flag, _ = model.solve()
                unsolved += flag < 0
            plants = np.hstack([plants, plans[:, :2]]) @ T.T + gust
        return costs, unsolved

    def loops(first, gusts):
        starts = range(0, len(first), GROUP)
        played = [group(first[at : at + GROUP], gusts[at : at + GROUP]) for at in starts]
        return map(np.hstack, zip(*played, strict=True))

    return loops


SOLVERS = {"Newton": by_newton, "DAQP": by_daqp}


@functools.cache
def _prepared(name: str, share: int, shares: int) -> Callable:
    rng, speeds = np.random.default_rng(0), np.array([0, 0, 0, 1, 1, 1, 0, 0])
    first = rng.uniform(-0.8, 0.8, (LOOPS, 8)) * speeds
    gusts = rng.normal(0, 0.01, (LOOPS, TICKS, 8)) * speeds
    return functools.partial(SOLVERS[name](), first[share::shares], gusts[share::shares])


def _play(name: str, share: int, shares: int) -> tuple[float, int]:
    costs, unsolved = _prepared(name, share, shares)()
    return float(np.sum(costs)), int(np.sum(unsolved))


def rows() -> Rows:
    yield COLUMNS
    cores, spawn = default_workers(), multiprocessing.get_context("spawn")
    seconds, totals = {name: [] for name in SOLVERS}, {}
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in range(cores)]
        for name in [*SOLVERS] * (1 + TURNS):  # The first turn compiles.
            began = time.perf_counter()
            shares = 1 if name == "Newton" else cores
            jobs = [workers[at].submit(_play, name, at, shares) for at in range(shares)]
            totals[name] = np.sum([job.result() for job in jobs], axis=0)
            seconds[name].append(time.perf_counter() - began)
    for name, (cost, unsolved) in totals.items():
        taken = np.median(seconds[name][1:])
        each = f"{1e6 * taken / (LOOPS * TICKS):.1f}"
        yield [name, f"{taken:.3f}", each, f"{unsolved:.0f}", f"{cost / LOOPS:.7f}"]
