"""Sequences of sparse programs, each as JAX functions for Newton and as matrices for its peers.

A stored file holds: minimize `x'Px/2 + q'x` subject to `lower <= A x <= upper` and
`x_lower <= x <= x_upper`. P and A are the triplets `P_row`, `P_col`, `P_data` and `P_shape`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO
from scipy import sparse

import tvjax as tv

ROUNDS = 60
RECEDING = {"shift": tv.recede, "shift_dual": tv.recede}


class Vectors(NamedTuple):
    """All that changes between rounds. The limits are those of the rows, and then of x."""

    q: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


class Sequence(NamedTuple):
    """`live` makes a loop that takes each of `data`, and whose flat solution is in P's order.

    Attributes:
        shifts: On a receding horizon, the place that each unknown and row takes its start from.
        cones: The unknowns of each cone, and a factor for the last. Their product bounds the norm
            of the others.
    """

    P: Any
    A: Any
    rounds: list[Vectors]
    live: Callable[[], tv.Live]
    data: list[Any]
    shifts: tuple[np.ndarray, np.ndarray] | None = None
    cones: tuple[np.ndarray, np.ndarray] = np.zeros((0, 3), int), np.zeros(0)


def stored(path: Path, rounds: int = 1) -> Sequence:
    """With more rounds, the limits of a grid's equalities drift as loads do in five minutes."""
    file = dict(np.load(path))
    P, A = (
        sparse.csc_matrix(
            (file[f"{m}_data"], (file[f"{m}_row"], file[f"{m}_col"])), file[f"{m}_shape"]
        )
        for m in "PA"
    )
    curvature, rows, rng = (
        BCOO.from_scipy_sparse(P),
        BCOO.from_scipy_sparse(A),
        np.random.default_rng(0),
    )
    noise = 0.002 * rng.normal(size=(rounds, A.shape[0])).cumsum(axis=0)
    drift = noise - noise[0] - 0.05 * (1 - np.cos(np.arange(rounds) * np.pi / 144))[:, None]
    factors = np.where(file["lower"] == file["upper"], 1 + drift, 1)
    data = [(file["lower"] * factor, file["upper"] * factor) for factor in factors]
    box, x0 = (file["x_lower"], file["x_upper"]), np.zeros(P.shape[0])

    def loss(x, _):
        return x @ (curvature @ x / 2 + file["q"])

    def limits(x, ends):
        return tv.between(ends[0], rows @ x, ends[1])

    def live():
        tracker = tv.Newton(tv.Box(*box), algebra="sparse")
        return tv.Live(tracker, loss, x0, like=data[0], constraints=limits)

    vectors = [Vectors(file["q"], *map(np.append, ends, box)) for ends in data]
    return Sequence(P, A, vectors, live, data)


def control(path: Path, stages: int) -> Sequence:
    """A closed loop with noise in each round, and a gust in every tenth."""
    model = dict(np.load(path))
    A, B, Q, R = (model[name] for name in "ABQR")
    last, (n, m) = model.get("Q_end", Q), B.shape
    plan = {"inputs": np.zeros((stages, m)), "states": np.zeros((stages, n))}
    boxes = [(model[f"{name}_lower"], model[f"{name}_upper"]) for name in "ux"]
    g = tv.Product({name: tv.Box(*box) for name, box in zip(plan, boxes, strict=True)})

    def cost(plan, _):
        errors, inputs = plan["states"] - model["x_ref"], plan["inputs"]
        running = jnp.sum(errors[:-1] @ Q * errors[:-1]) + jnp.sum(inputs @ R * inputs)
        return (running + errors[-1] @ last @ errors[-1]) / 2

    def dynamics(plan, state):
        before = jnp.vstack([state, plan["states"][:-1]])
        return tv.equal(plan["states"], before @ A.T + plan["inputs"] @ B.T)

    def live():
        return tv.Live(tv.Newton(g), cost, plan, like=model["x0"], constraints=dynamics, **RECEDING)

    loop, rng, states = live(), np.random.default_rng(0), [model["x0"]]
    for k in range(1, ROUNDS):
        push = loop.update(states[-1]).solution["inputs"][0] + 0.02 * rng.normal(size=m)
        states.append(A @ states[-1] + B @ (push + (k % 10 == 0) * 0.3 * rng.normal(size=m)))

    weights = sparse.block_diag([R] * stages + [Q] * (stages - 1) + [last], "csc")
    of_states = sparse.eye(stages * n) - sparse.kron(sparse.eye(stages, k=-1), A)
    rows = sparse.hstack([-sparse.kron(sparse.eye(stages), B), of_states], "csc")
    q = -weights @ np.append(np.zeros(stages * m), np.tile(model["x_ref"], stages))
    ends = [np.concatenate([np.tile(box[side], stages) for box in boxes]) for side in (0, 1)]
    firsts = (np.append(A @ state, np.zeros((stages - 1) * n)) for state in states)
    vectors = [Vectors(q, *(np.append(first, end) for end in ends)) for first in firsts]
    for matrix in (weights, rows):
        matrix.eliminate_zeros()
    return Sequence(
        weights, rows, vectors, live, states, (next_stage(stages, m, n), next_stage(stages, n))
    )


def battery(stages: int = 672) -> Sequence:
    """A week in quarters of an hour, a linear program."""
    rng, hours = np.random.default_rng(0), np.arange(stages + ROUNDS) / 4
    prices = 60 + 25 * np.cos(np.pi * (hours - 19) / 6) + 8 * rng.normal(size=hours.size)
    plan = dict.fromkeys(["charge", "discharge", "level"], np.zeros(stages))
    most, gain, loss = {"charge": 1.0, "discharge": 1.0, "level": 4.0}, 0.95 / 4, 1 / 0.95 / 4
    g = tv.Product({name: tv.Box(0, limit) for name, limit in most.items()})

    def cost(plan, now):
        return now["price"] @ (plan["charge"] - plan["discharge"]) + 5 * plan["discharge"].sum()

    def storage(plan, now):
        change = jnp.diff(plan["level"], prepend=now["level"][None])
        return tv.equal(change, gain * plan["charge"] - loss * plan["discharge"])

    data = [{"price": prices[:stages], "level": 2.0}]

    def live():
        return tv.Live(tv.Newton(g), cost, plan, like=data[0], constraints=storage, **RECEDING)

    loop = live()
    for k in range(1, ROUNDS):
        level = loop.update(data[-1]).solution["level"][0]
        data.append({"price": prices[k : k + stages], "level": level})

    eye, zeros, tops = sparse.eye(stages), np.zeros(stages), np.repeat([*most.values()], stages)
    rows = sparse.hstack([-gain * eye, loss * eye, eye - sparse.eye(stages, k=-1)], "csc")
    vectors = []
    for now in data:
        q, first = (
            np.concatenate([now["price"], 5 - now["price"], zeros]),
            np.append(now["level"], zeros[1:]),
        )
        vectors.append(Vectors(q, np.append(first, 0 * tops), np.append(first, tops)))
    shifts = next_stage(stages, 1, 1, 1), next_stage(stages, 1)
    return Sequence(sparse.csc_matrix((3 * stages,) * 2), rows, vectors, live, data, shifts)


def flat(solution: Any) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(solution)])


def next_stage(stages: int, *widths: int) -> np.ndarray:
    """For arrays of these widths, the place of each entry's successor."""
    parts = np.split(np.arange(stages * sum(widths)), stages * np.cumsum(widths[:-1], dtype=int))
    return flat(tv.recede([part.reshape(stages, -1) for part in parts]))
