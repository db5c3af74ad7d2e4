"""Closed loops whose plans hold the states too, and so are sparse."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np

import tvjax as tv
from tvjax.problems import Problem

ROUNDS = 60
RECEDING = {"shift": tv.recede, "shift_dual": tv.recede}


def control(path: Path, stages: int) -> Problem:
    """A linear plant with noise in each round, and a gust in every tenth."""
    model = dict(np.load(path))
    A, B, Q, R = (model[name] for name in "ABQR")
    last, (n, m) = model.get("Q_end", Q), B.shape
    plan = {"inputs": np.zeros((stages, m)), "states": np.zeros((stages, n))}
    boxes = [(model[f"{name}_lower"], model[f"{name}_upper"]) for name in "ux"]
    g = tv.Product({name: tv.Box(*box) for name, box in zip(plan, boxes, strict=True)})
    noise, gusts = np.random.default_rng(0).normal(size=(2, ROUNDS, m))
    pushes = 0.02 * noise + 0.3 * gusts * (np.arange(ROUNDS)[:, None] % 10 == 9)

    def cost(plan, _):
        errors, inputs = plan["states"] - model["x_ref"], plan["inputs"]
        running = jnp.sum(errors[:-1] @ Q * errors[:-1]) + jnp.sum(inputs @ R * inputs)
        return (running + errors[-1] @ last @ errors[-1]) / 2

    def motion(plan, now):
        before = jnp.vstack([now[0], plan["states"][:-1]])
        return tv.equal(plan["states"], before @ A.T + plan["inputs"] @ B.T)

    def dynamics(state, plan, push):
        return A @ state + B @ (plan["inputs"][0] + push)

    loop = {"plant": model["x0"], "dynamics": dynamics, **RECEDING}
    return Problem(cost, plan, pushes, g, constraints=motion, **loop)


def battery(stages: int = 672) -> Problem:
    """A week in quarters of an hour, a linear program."""
    rng, hours = np.random.default_rng(0), np.arange(stages + ROUNDS - 1) / 4
    prices = 60 + 25 * np.cos(np.pi * (hours - 19) / 6) + 8 * rng.normal(size=hours.size)
    plan = dict.fromkeys(["charge", "discharge", "level"], np.zeros(stages))
    most, gain, loss = {"charge": 1.0, "discharge": 1.0, "level": 4.0}, 0.95 / 4, 1 / 0.95 / 4
    g = tv.Product({name: tv.Box(0, limit) for name, limit in most.items()})

    def cost(plan, now):
        return now[1] @ (plan["charge"] - plan["discharge"]) + 5 * plan["discharge"].sum()

    def storage(plan, now):
        change = jnp.diff(plan["level"], prepend=now[0][None])
        return tv.equal(change, gain * plan["charge"] - loss * plan["discharge"])

    weeks = np.lib.stride_tricks.sliding_window_view(prices, stages)
    loop = {"plant": 2.0, "dynamics": lambda level, plan, _: plan["level"][0], **RECEDING}
    return Problem(cost, plan, weeks, g, constraints=storage, **loop)


def rocket(path: Path, stages: int) -> Problem:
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


def quadruped(stages: int) -> Problem:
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


def _loop(model, boxes, aims, tops, cones, noise) -> Problem:
    """Each round has `aims` for inputs and states, and `tops` for the inputs.

    A cone is given by its first place in a stage's inputs and states, and by its slope.
    """
    A, B, Q, R, f = (model[name] for name in "ABQRf")
    (n, m), stages = B.shape, tops.shape[1]
    plan = {"inputs": np.zeros((stages, m)), "states": np.zeros((stages, n))}
    firsts, slopes = map(np.array, zip(*cones, strict=True))
    entries = firsts[:, None] + np.arange(3)
    pushes = noise * np.random.default_rng(0).normal(size=(ROUNDS, m))
    data = {"aims": tv.problems.stack(aims), "top": tops, "push": pushes}

    def cost(plan, now):
        inputs, states = plan["inputs"] - now[1]["aims"][0], plan["states"] - now[1]["aims"][1]
        return (jnp.sum(inputs @ R * inputs) + jnp.sum(states @ Q * states)) / 2

    def g(_, now):
        inputs = tv.Box(boxes[0][0], now[1]["top"])
        return tv.Product({"inputs": inputs, "states": tv.Box(*boxes[1])})

    def limits(plan, now):
        before = jnp.vstack([now[0], plan["states"][:-1]])
        vectors = jnp.hstack([plan["inputs"], plan["states"]])[:, entries]
        return (
            tv.equal(plan["states"], before @ A.T + plan["inputs"] @ B.T + f),
            tv.norm_at_most(vectors[..., :2], slopes * vectors[..., 2]),
        )

    def dynamics(state, plan, now):
        return A @ state + B @ (plan["inputs"][0] + now["push"]) + f

    loop = {"plant": model["x0"], "dynamics": dynamics, **RECEDING}
    return Problem(cost, plan, data, moving_g=g, constraints=limits, **loop)
