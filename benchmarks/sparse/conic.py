"""Closed loops with second-order cones, in the form of `problems`."""

import itertools
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from scipy import sparse

import tvjax as tv
from benchmarks.sparse.problems import RECEDING, ROUNDS, Sequence, Vectors, next_stage


def rocket(path: Path, stages: int) -> Sequence:
    """It follows its reference to the ground, with noise in the thrust."""
    model = dict(np.load(path))
    boxes = [(model[f"{name}_lower"], model[f"{name}_upper"]) for name in "ux"]
    path_ahead = model["x_ref"][np.minimum(np.arange(1, ROUNDS + stages), 99)]
    aims = [
        (np.tile(model["u_ref"], (stages, 1)), path_ahead[k : k + stages]) for k in range(ROUNDS)
    ]
    tops = np.full((ROUNDS, stages, 3), model["u_upper"])
    cones = [(0, model["input_cone"]), (3, model["state_cone"])]
    return _loop(model, boxes, aims, tops, cones, noise=0.5)


def quadruped(stages: int) -> Sequence:
    """The body of a trotting robot, with a friction cone at each foot.

    The model is that of Di Carlo and others, "Dynamic Locomotion in the MIT Cheetah 3 Through
    Convex Model-Predictive Control": a position, angles and their rates, and a force at each foot.
    A lifted foot may press with 1 N, since 0 would leave interior-point methods no interior.
    """
    dt, mass, inertia = 0.03, 12.0, np.array([0.07, 0.26, 0.24])
    feet = np.array([[x, y, -0.3] for x in (0.19, -0.19) for y in (0.11, -0.11)])
    pushes = [
        np.vstack([np.eye(3) / mass, np.cross(foot, np.eye(3)).T / inertia[:, None]])
        for foot in feet
    ]
    integrated = np.kron([[dt * dt / 2], [dt]], np.eye(6))
    model = {
        "A": np.eye(12) + dt * np.eye(12, k=6),
        "B": integrated @ np.hstack(pushes),
        "f": -9.81 * integrated[:, 2],
        "Q": np.diag([20, 20, 200, 50, 50, 10, 4, 4, 1, 0.1, 0.1, 0.3]),
        "R": 1e-4 * np.eye(12),
        "x0": np.zeros(12),
    }
    ticks = np.arange(ROUNDS)[:, None] + np.arange(stages)
    is_down = (ticks[..., None] // 6 + np.array([0, 1, 1, 0])) % 2
    tops = np.where(is_down[..., None], [np.inf, np.inf, 150], [np.inf, np.inf, 1])
    tops = tops.reshape(ROUNDS, -1, 12)
    # It is asked to swerve harder than the friction allows.
    times = dt * (1 + ticks)
    swerve = np.zeros((ROUNDS, stages, 12))
    swerve[..., 1], swerve[..., 7] = 0.15 * (1 - np.cos(6 * times)), 0.9 * np.sin(6 * times)
    aims = [(np.zeros((stages, 12)), states) for states in swerve]
    free = np.full(12, -np.inf), np.full(12, np.inf)
    return _loop(model, [free, free], aims, tops, [(i, 0.4) for i in (0, 3, 6, 9)], noise=2.0)


def _loop(model, boxes, aims, tops, cones, noise) -> Sequence:
    """Each round has `aims` for inputs and states, and `tops` for the inputs.

    A cone is given by its first place in a stage's inputs and states, and by its slope.
    """
    A, B, Q, R, f = (model[name] for name in "ABQRf")
    (n, m), stages = B.shape, tops.shape[1]
    plan = {"inputs": np.zeros((stages, m)), "states": np.zeros((stages, n))}
    firsts, slopes = map(np.array, zip(*cones, strict=True))
    entries = firsts[:, None] + np.arange(3)

    def cost(plan, now):
        inputs, states = plan["inputs"] - now["aims"][0], plan["states"] - now["aims"][1]
        return (jnp.sum(inputs @ R * inputs) + jnp.sum(states @ Q * states)) / 2

    def g(_, now):
        return tv.Product({"inputs": tv.Box(boxes[0][0], now["top"]), "states": tv.Box(*boxes[1])})

    def limits(plan, now):
        before = jnp.vstack([now["state"], plan["states"][:-1]])
        vectors = jnp.hstack([plan["inputs"], plan["states"]])[:, entries]
        return (
            tv.equal(plan["states"], before @ A.T + plan["inputs"] @ B.T + f),
            tv.norm_at_most(vectors[..., :2], slopes * vectors[..., 2]),
        )

    data = [
        {"state": model["x0"], "aims": aim, "top": top} for aim, top in zip(aims, tops, strict=True)
    ]

    def live():
        return tv.Live(tv.Newton(), cost, plan, like=data[0], g=g, constraints=limits, **RECEDING)

    loop, rng = live(), np.random.default_rng(0)
    for now, then in itertools.pairwise(data):
        push = loop.update(now).solution["inputs"][0] + noise * rng.normal(size=m)
        then["state"] = A @ now["state"] + B @ push + f

    weights = sparse.block_diag([R] * stages + [Q] * stages, "csc")
    of_states = sparse.eye(stages * n) - sparse.kron(sparse.eye(stages, k=-1), A)
    rows = sparse.hstack([-sparse.kron(sparse.eye(stages), B), of_states], "csc")
    lows, high = [np.tile(box[0], stages) for box in boxes], np.tile(boxes[1][1], stages)
    vectors = []
    for now in data:
        drift = np.append(A @ now["state"] + f, np.tile(f, stages - 1))
        ends = np.concatenate([drift, *lows]), np.concatenate([drift, now["top"].ravel(), high])
        vectors.append(Vectors(-weights @ np.append(*now["aims"]), *ends))
    for matrix in (weights, rows):
        matrix.eliminate_zeros()
    parts = np.split(np.arange(stages * (m + n)), [stages * m])
    places = np.hstack([part.reshape(stages, -1) for part in parts])[:, entries].reshape(-1, 3)
    shifts = next_stage(stages, m, n), next_stage(stages, n)
    return Sequence(weights, rows, vectors, live, data, shifts, (places, np.tile(slopes, stages)))
