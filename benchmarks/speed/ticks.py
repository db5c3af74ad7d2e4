"""The latency of a live tick, from NumPy data to a NumPy answer."""

import functools
import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import jaxopt
import numpy as np
from tvopt import costs, sets, solvers

import tvjax as tv
from benchmarks.constrained import examples, programs, tuning
from benchmarks.constrained.peers import PEERS, Vectors, silenced, vectors_of

COLUMNS = "Tick | Mean, µs | Median | 99th percentile"
MPC_COLUMNS = "Tick | Mean, µs | Slowest round"
SEQUENCE_COLUMNS = "Sequence | Newton, `Live`, µs | DAQP | Newton / DAQP"
_TURNS, _TICKS = 40, 100
_LAID_OUT = ", with its vectors laid out beforehand"
Step = Callable[[int], np.ndarray]


def box_rows() -> Iterator[str]:
    yield from _shown(_box())


def mpc_rows() -> Iterator[str]:
    yield from _shown(_mpc())


def sequence_rows(folder: Path) -> Iterator[str]:
    """The mean of the best turn, after an untimed first round."""
    for program in programs.load(folder / "constrained/sequences"):
        rounds = [
            {key: rows[k] for key, rows in program.moving.items()} for k in range(len(program))
        ]
        start, settings = np.zeros(program.x.shape[1]), tuning.stored()[f"{program.name}: DAQP"]
        live = tv.Live(
            program.tracker(), program.loss, start, like=rounds[0], constraints=program.limits
        )
        means: list[list[float]] = [[], []]
        for _ in range(15):
            ours = functools.partial(_tick, live, rounds)
            for step, found in zip(
                [ours, PEERS["DAQP"].set_up(program, **settings)], means, strict=True
            ):
                seconds, answers = _timed(step, range(len(program)))
                found.append(np.mean(seconds[1:]))
                assert all(tuning.is_solved(program, k, x) for k, x in enumerate(answers))
        newton, daqp = 1e6 * np.min(means, axis=1)
        yield f"| {program.label} | {newton:.1f} | {daqp:.1f} | {newton / daqp:.1f} |"


def _tick(live: tv.Live, rounds: list[Any], k: int) -> np.ndarray:
    return live.update(rounds[k]).solution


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


def _shown(table: dict[str, list[float]]) -> Iterator[str]:
    for name, times in table.items():
        yield f"| {name} | {' | '.join(f'{1e6 * seconds:,.1f}' for seconds in times)} |"


def _timed(step: Step, ticks: range) -> tuple[list[float], np.ndarray]:
    seconds, answers = [], []
    for k in ticks:
        began = time.perf_counter()
        answer = step(k)
        seconds.append(time.perf_counter() - began)
        answers.append(np.array(answer))
    return seconds, np.array(answers)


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
        seconds, answers[name] = _timed(steps[name], range(turn * _TICKS, (turn + 1) * _TICKS))
        times[name] += seconds * (turn > 0)
    for name in ("tvopt", "TVPG, `Live`", "TVPG, `update`"):
        np.testing.assert_allclose(answers[name], answers["jaxopt, jitted"], atol=1e-9)
    return {name: [np.mean(s), *np.percentile(s, [50, 99])] for name, s in times.items()}


def _mpc() -> dict[str, list[float]]:
    """The best turn's mean, and the slowest round once each has its least time over the turns."""
    problem = tv.problems.mpc(0)
    program, live = examples.posed("mpc", problem), controller(problem)
    plants = list(zip(*jax.device_get(problem.track(tv.Newton(problem.g)).plants), strict=True))
    settings = {name: tuning.stored()[f"mpc: {name}"] for name in ("OSQP", "DAQP")}

    def set_up(name: str) -> Step:
        if name == "Newton, `Live`":
            return lambda k: live.update(plants[k]).solution
        peer = name.removesuffix(_LAID_OUT)
        vectors = {} if name != peer else {"vectors": _from_measurement(program, plants)}
        return PEERS[peer].set_up(program, **settings[peer], **vectors)

    peers = [name + way for name in settings for way in ("", _LAID_OUT)]
    times = {name: [] for name in ("Newton, `Live`", *peers)}
    for _, name in itertools.product(range(9), times):
        with silenced():
            seconds, answers = _timed(set_up(name), range(len(plants)))
        assert all(tuning.is_solved(program, k, x.ravel()) for k, x in enumerate(answers))
        times[name].append(seconds[1:])
    return {name: [np.mean(s, axis=1).min(), np.min(s, axis=0).max()] for name, s in times.items()}


def _from_measurement(program: programs.Program, plants: list[Any]) -> Vectors:
    """A round's vectors from its plant, in as few calls of NumPy as there can be."""
    wanted = np.array([np.concatenate(vectors_of(program[k])) for k in range(len(plants))])
    measured = np.array([np.concatenate([*plant, [1]]) for plant in plants])
    matrix, one, out = np.linalg.lstsq(measured, wanted)[0], np.ones(1), np.empty(wanted.shape[1])
    np.testing.assert_allclose(measured @ matrix, wanted, atol=1e-9)
    size = program.x.shape[1]
    views = out[:size], *np.split(out[size:], 2)

    def vectors(k: int) -> tuple[np.ndarray, ...]:
        np.dot(np.concatenate((*plants[k], one)), matrix, out)
        return views

    return vectors
