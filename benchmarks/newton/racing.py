"""A lap of nonlinear MPC, beside CasADi.

The problem is that of `examples/racing.py`. Each solver drives its own lap, and all start each
round from their last plan and multipliers, moved on by a stage. CasADi's functions are compiled.
"""

import contextlib
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import casadi as ca
import jax.numpy as jnp
import numpy as np
from threadpoolctl import threadpool_limits

import tvjax as tv
from benchmarks.problems.staged import RECEDING
from benchmarks.tables import Rows

COLUMNS = "Stages | Solver | Lap cost | Failed rounds | Mean, ms | Slowest round | Newton / it"
START, PRICE, TURNS = np.array([0, 0, 15.0, 0]), 10.0, 2
STATES = np.array([[-np.inf, -1, 3, -0.5], [np.inf, 1, 50, 0.5]])
INPUTS = np.array([[-10, -1], [5, 1.0]])
Solve = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, Callable[[], bool]]]
"""From the car's state and the road ahead to the first inputs, and an untimed test of success."""


def stage(xp, state, inputs, road):
    """The next state, the cost and the share of the grip used. `xp` is jax.numpy or CasADi."""
    (push, turning), (length, bend) = inputs, road[:2]

    def rates(offset, heading, speed, steering):
        pace = length * (1 - bend * offset) / (speed * xp.cos(heading))
        yaw = speed * xp.tan(steering) / 2.7
        changes = speed * xp.sin(heading), yaw, push - 1e-3 * speed**2, turning
        drift, turn, *rest = (pace * change for change in changes)
        return (drift, turn - length * bend, *rest), pace, speed * yaw

    halfway = [part + rate / 2 for part, rate in zip(state, rates(*state)[0], strict=True)]
    changes, seconds, sideways = rates(*halfway)
    after = [part + change for part, change in zip(state, changes, strict=True)]
    return after, seconds + 1e-4 * push**2 + 0.1 * turning**2, (push**2 + sideways**2) / 100


def with_newton(stages: int, road: np.ndarray) -> Callable[[], Solve]:
    def path(plan, now):
        before = jnp.vstack([now[0], plan["states"][:-1]])
        return stage(jnp, before.T, plan["inputs"].T, now[1].T)

    def limits(plan, now):
        after, _, grip = path(plan, now)
        offsets, (right, left) = plan["states"][:, 0], now[1].T[2:]
        return (
            tv.equal(plan["states"], jnp.stack(after, 1)),
            tv.at_most(grip, 1),
            tv.between(right, offsets, left, price=PRICE),
        )

    def cost(plan, now):
        return path(plan, now)[1].sum()

    plan = {"states": np.tile(START, (stages, 1)), "inputs": np.zeros((stages, 2))}
    tracker = tv.Newton(tv.Product({"states": tv.Box(*STATES), "inputs": tv.Box(*INPUTS)}))

    def begin():
        like = START, road[:stages]
        live = tv.Live(tracker, cost, plan, like=like, constraints=limits, **RECEDING)

        def solve(*now):
            tick = live.update(now)
            return tick.solution["inputs"][0], lambda: tick.status == tv.Status.OK

        return solve

    return begin


def with_casadi(stages: int, name: str, options: dict) -> Callable[[], Solve]:
    """The unknowns are by stages, as Fatrop needs: a state, the inputs, and the edges' slack."""
    x, road = ca.SX.sym("x", 7 * stages + 5), ca.SX.sym("road", 4, stages)
    cost, rows, parts = 0, [], ca.vertsplit(x)
    for k in range(stages + 1):
        state, slack = parts[7 * k : 7 * k + 4], parts[7 * k + 4]
        if k < stages:
            after, own, grip = stage(
                ca, state, parts[7 * k + 5 : 7 * k + 7], [road[0, k], road[1, k]]
            )
            cost, rows = cost + own, [*rows, x[7 * k + 7 : 7 * k + 11] - ca.vertcat(*after), grip]
        cost, rows = cost + PRICE * slack, [*rows, state[0] + slack, state[0] - slack]
    low, high = np.tile(np.c_[STATES, [0, np.inf], INPUTS], stages + 1)[:, :-2]
    ends = np.tile(
        [[0, 0, 0, 0, -np.inf, -np.inf, -np.inf], [0, 0, 0, 0, 1, np.inf, np.inf]], (stages + 1)
    )
    ends = np.delete(ends, np.s_[-7:-2], axis=1).copy()
    edges = np.r_[7 * np.arange(1, stages) + 5, 7 * stages]
    options = options | {"print_time": False, "equality": (ends[0] == ends[1]).tolist()}
    options |= {
        "jit": True,
        "jit_options": {"flags": ["-O2", "-march=native"]},
        "jit_cleanup": False,
    }
    problem = {"x": x, "p": ca.vec(road), "f": cost, "g": ca.vertcat(*rows)}
    solver = ca.nlpsol("solver", name, problem, options)

    def begin():
        start = {"x0": np.tile(np.r_[START, 0, 0, 0], stages + 1)[:-2]}
        start |= {"lam_x0": np.zeros_like(low), "lam_g0": np.zeros_like(ends[0])}
        given = start | {
            "p": np.zeros(4 * stages),
            "lbx": low,
            "ubx": high,
            "lbg": ends[0],
            "ubg": ends[1],
        }
        found = {
            key: value.copy()
            for key, value in zip(["x", "lam_x", "lam_g"], start.values(), strict=True)
        }
        buffer, run = solver.buffer()
        for key, value in given.items():
            buffer.set_arg(solver.index_in(key), memoryview(value))
        for key, value in found.items():
            buffer.set_res(solver.index_out(key), memoryview(value))

        def solve(state, ahead):
            low[:4] = high[:4] = start["x0"][:4] = state
            given["p"][:], ends[0, edges], ends[1, edges + 1] = ahead.ravel(), *ahead.T[2:]
            run()
            for key, value in found.items():
                start[f"{key}0"][:-14], start[f"{key}0"][-14:] = value[7:-7], value[-14:]
            return found["x"][5:7].copy(), lambda: buffer.stats()["success"]

        return solve

    return begin


def lap(solve: Solve, road: np.ndarray, stages: int) -> tuple[float, int, np.ndarray]:
    """The cost, the failed rounds, and the time of each round but the first."""
    state, cost, failed, seconds = START, 0.0, 0, []
    for k in range(len(road)):
        ahead = road.take(range(k, k + stages), axis=0, mode="wrap")
        began = time.perf_counter()
        inputs, is_solved = solve(state, ahead)
        seconds.append(time.perf_counter() - began)
        failed += not is_solved()
        for _ in range(4):
            state, own, _ = stage(np, state, inputs, road[k] * [0.25, 1, 1, 1])
            cost += own - 0.75 * (1e-4 * inputs[0] ** 2 + 0.1 * inputs[1] ** 2)
        state = np.array(state)
        cost += PRICE * max(road[k, 2] - state[0], state[0] - road[k, 3], 0)
    return cost, failed, np.array(seconds[1:])


def _compared(road: np.ndarray, stages: int) -> list[list[object]]:
    def timed(begin):
        laps = [lap(begin(), road, stages) for _ in range(TURNS)]
        return *laps[0][:2], np.min([seconds for *_, seconds in laps], axis=0)

    results = {"Newton": timed(with_newton(stages, road))}
    cost, _, ours = results["Newton"]
    for name, settings in PEERS.items():
        tried = [timed(with_casadi(stages, name.lower(), setting)) for setting in settings]
        sound = [found for found in tried if abs(found[0] / cost - 1) <= 1e-4 and not found[1]]
        label = name if sound else f"{name}, with failures or another cost"
        results[label] = min(sound or tried, key=lambda found: found[2].mean())
    return [
        [
            stages,
            name,
            f"{cost:.4f}",
            failed,
            f"{1e3 * seconds.mean():.3g}",
            f"{1e3 * seconds.max():.3g}",
            f"{ours.mean() / seconds.mean():.2g}",
        ]
        for name, (cost, failed, seconds) in results.items()
    ]


def road_of(path: Path, step: int = 5) -> np.ndarray:
    """For each stage its length, its curvature, and the least and greatest offset at its end."""
    track = {name: array[::step] for name, array in np.load(path).items()}
    points = track["centre"] @ [1, 1j]
    chords = np.roll(points, -1) - points
    bends = np.angle(np.roll(chords, -1) / np.roll(chords, 1)) / 2 / np.abs(chords)
    edges = np.roll([1 - track["width_right"], track["width_left"] - 1], -1, axis=1)
    return np.column_stack([np.abs(chords), bends, *edges])


_QUIET = {"print_level": 0, "tol": 1e-6}
_WARM = {
    "warm_start_init_point": "yes",
    "warm_start_bound_push": 1e-6,
    "warm_start_mult_bound_push": 1e-6,
    "sb": "yes",
}
PEERS = {
    "Fatrop": [
        {
            "structure_detection": "auto",
            "fatrop": _QUIET | {"mu_init": mu, "bound_push": push, "bound_frac": push},
        }
        for mu, push in [(1e-2, 1e-2), (1e-4, 1e-3), (1e-6, 1e-4)]
    ],
    "IPOPT": [{"ipopt": _QUIET | _WARM | {"mu_init": mu}} for mu in (1e-4, 1e-6)],
}
"""Each has its fastest setting whose lap has no failure, and Newton's cost to 1e-4."""


def rows(data: Path, stages: tuple[int, ...] = (40,)) -> Rows:
    """A lap of a real track.

    Args:
        data: The folder with sparse.
        stages: The lengths of the plans.
    """
    yield COLUMNS
    road = road_of(data / "sparse/models/race_track.npz")
    # CasADi writes its C into the current folder.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), threadpool_limits(1):
        for count in stages:
            yield from _compared(road, count)
