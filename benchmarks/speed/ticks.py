"""The latency of a live tick, from NumPy data to a NumPy answer."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jaxopt
import numpy as np
from tvopt import costs, sets, solvers

import tvjax as tv
from benchmarks.peers.program import Program
from benchmarks.peers.solvers import Vectors, vectors_of
from benchmarks.peers.tuning import is_solved, tuned
from benchmarks.tables import Rows
from benchmarks.timing import played

_TURNS, _TICKS = 40, 100
_LAID_OUT = ", with its vectors laid out beforehand"
Step = Callable[[int], np.ndarray]


def box_rows() -> Rows:
    yield "Tick | Mean, µs | Median | 99th percentile"
    yield from _shown(_box())


def mpc_rows() -> Rows:
    yield "Tick | Mean, µs | Slowest round"
    yield from _shown(_mpc())


def controller(problem: tv.problems.Problem) -> tv.Live:
    """Newton on the built-in MPC problem. A tick's data is the plant."""
    return tv.Live(
        tv.Newton(problem.g),
        lambda plan, plant: problem.loss(plan, (plant, None)),
        problem.x0,
        like=problem.plant,
        constraints=lambda plan, plant: problem.constraints(plan, (plant, None)),
        shift=tv.recede,
        shift_dual=tv.recede,
    )


def _shown(table: dict[str, list[float]]) -> Rows:
    for name, times in table.items():
        yield name, *(f"{1e6 * seconds:,.1f}" for seconds in times)


def _box() -> dict[str, list[float]]:
    """Ten steps on a box QP in 50 variables, whose linear term moves."""
    hessian, x0, box = tv.problems.box_qp(0, dim=50).data[0], np.zeros(50), tv.Box(-1, 1)
    waves = np.sin(0.01 * np.outer(np.arange(_TURNS * _TICKS), np.linspace(0, 1, 50)))
    terms = -1.5 * waves @ hessian

    def loss(x: jax.Array, term: jax.Array) -> jax.Array:
        return x @ (hessian @ x / 2 + term)

    def live(tracker: tv.Tracker[Any]) -> Step:
        loop = tv.Live(tracker, loss, x0, like=x0)
        return lambda k: loop.update(terms[k]).solution

    def pure(tracker: tv.Tracker[Any]) -> Step:
        state = tracker.init(x0)

        def step(k: int) -> np.ndarray:
            nonlocal state
            state = tracker.update(state, tv.Objective(loss, terms[k]))
            return np.asarray(state.solution)

        return step

    def with_jaxopt() -> Step:
        options = {"stepsize": 1.0, "maxiter": 10, "tol": 0, "acceleration": False}
        solver = jaxopt.ProximalGradient(loss, lambda v, *_: jnp.clip(v, -1, 1), **options)
        run, x = jax.jit(lambda x, term: solver.run(x, None, term).params), jnp.asarray(x0)

        def step(k: int) -> np.ndarray:
            nonlocal x
            return np.asarray(x := run(x, terms[k]))

        return step

    def with_tvopt() -> Step:
        f, g, x = costs.Quadratic(hessian, terms[0]), costs.Indicator(sets.Box(-1, 1, 50)), x0

        def step(k: int) -> np.ndarray:
            nonlocal x
            f.b = terms[k, :, None]
            x = solvers.fbs({"f": f, "g": g}, 1.0, x_0=x.reshape(-1, 1), num_iter=10)
            return x.ravel()

        return step

    steps = {"jaxopt, jitted": with_jaxopt(), "tvopt": with_tvopt()}
    trackers = tv.TVPG(box, 1.0), tv.TVAPG(box, 1.0), tv.Adaptive(box)
    for tracker, way in itertools.product(trackers, [live, pure]):
        steps[f"{type(tracker).__name__}, `{'Live' if way is live else 'update'}`"] = way(tracker)
    times, answers = {name: [] for name in steps}, {}
    for turn, name in itertools.product(range(_TURNS), steps):
        seconds, answers[name] = played(steps[name], range(turn * _TICKS, (turn + 1) * _TICKS))
        times[name] += [*seconds] * (turn > 0)
    for name in ("tvopt", "TVPG, `Live`", "TVPG, `update`"):
        np.testing.assert_allclose(answers[name], answers["jaxopt, jitted"], atol=1e-9)
    return {name: [np.mean(s), *np.percentile(s, [50, 99])] for name, s in times.items()}


def _mpc() -> dict[str, list[float]]:
    """The best turn's mean, and the slowest round once each has its least time over the turns."""
    problem = tv.problems.mpc(0)
    program, live = Program.of("mpc", problem), controller(problem)
    plants = [plant for plant, _ in program.data]

    def set_up(name: str) -> Step:
        if name == "Newton, `Live`":
            return lambda k: live.update(plants[k]).solution
        peer = name.removesuffix(_LAID_OUT)
        vectors = {} if name != peer else {"vectors": _from_measurement(program, plants)}
        return tuned(peer, program, **vectors)

    peers = [name + way for name in ("OSQP", "DAQP") for way in ("", _LAID_OUT)]
    times = {name: [] for name in ("Newton, `Live`", *peers)}
    for _, name in itertools.product(range(9), times):
        seconds, answers = played(set_up(name), range(len(plants)))
        assert all(is_solved(program, k, x.ravel()) for k, x in enumerate(answers))
        times[name].append(seconds[1:])
    return {name: [np.mean(s, axis=1).min(), np.min(s, axis=0).max()] for name, s in times.items()}


def _from_measurement(program: Program, plants: list[Any]) -> Vectors:
    """A round's vectors from its plant, in as few calls of NumPy as there can be."""
    wanted = np.array([np.concatenate(vectors_of(terms)) for terms in program.rounds])
    measured = np.array([np.concatenate([*plant, [1]]) for plant in plants])
    matrix, one, out = np.linalg.lstsq(measured, wanted)[0], np.ones(1), np.empty(wanted.shape[1])
    np.testing.assert_allclose(measured @ matrix, wanted, atol=1e-9)
    size = program.x.shape[1]
    views = out[:size], *np.split(out[size:], 2)

    def vectors(k: int) -> tuple[np.ndarray, ...]:
        np.dot(np.concatenate((*plants[k], one)), matrix, out)
        return views

    return vectors
