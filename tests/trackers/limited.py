"""Moving problems with limits, all of one shape so that they share compilations, and Clarabel."""

import cvxpy as cp
import jax.numpy as jnp
import numpy as np

import tvjax as tv

SIZE, ROWS, ROUNDS, INF = 8, 10, 12, np.inf


def loss(x, data):
    return x @ data["P"] @ x / 2 + data["q"] @ x


def limits(x, data):
    return {
        "rows": tv.between(data["lower"], data["A"] @ x, data["upper"], price=data["price"]),
        "ball": tv.at_most(jnp.sum((data["weights"] * x) ** 2), data["ball"]),
    }


def box(_, data):
    return tv.Box(-data["bound"], data["bound"])


def draw(seed, **changes):
    """A strictly convex problem with two equalities and a moving slope, unless parts are given."""
    random = np.random.default_rng(seed)
    root, A = random.normal(size=(SIZE, SIZE)), random.normal(size=(ROWS, SIZE))
    center, room = A @ random.uniform(-0.3, 0.3, SIZE), random.uniform(0.2, 1, (2, ROWS))
    room[:, :2] = 0
    phases = 0.1 * np.arange(ROUNDS)[:, None] + random.uniform(0, 6, SIZE)
    parts = {
        "P": (root @ root.T / SIZE + 0.1 * np.eye(SIZE), (SIZE, SIZE)),
        "q": (4 * np.sin(phases), (SIZE,)),
        "A": (A, (ROWS, SIZE)),
        "lower": (center - room[0], (ROWS,)),
        "upper": (center + room[1], (ROWS,)),
        "price": (INF, (ROWS,)),
        "weights": (1, (SIZE,)),
        "ball": (INF, ()),
        "bound": (0.8, (SIZE,)),
    }
    return {
        name: np.broadcast_to(changes.get(name, part), (ROUNDS, *shape)).astype(float)
        for name, (part, shape) in parts.items()
    }


def row(data, k):
    return {name: part[k] for name, part in data.items()}


def clarabel(data, penalty=lambda x: 0):
    """One round's minimizer and minimum."""
    x, hard = cp.Variable(SIZE), data["price"] == INF
    below, above = cp.Variable(ROWS, nonneg=True), cp.Variable(ROWS, nonneg=True)
    value = data["A"] @ x + cp.multiply(~hard, below - above)
    pairs = [(value, data["upper"]), (-value, -data["lower"]), (cp.abs(x), data["bound"])]
    rules = [
        left[right < 1e19] <= right[right < 1e19] for left, right in pairs if min(right) < 1e19
    ]
    if data["ball"] < INF:
        rules.append(cp.norm(cp.multiply(data["weights"], x)) <= data["ball"] ** 0.5)
    cost = cp.quad_form(x, cp.psd_wrap(data["P"])) / 2 + data["q"] @ x + penalty(x)
    problem = cp.Problem(
        cp.Minimize(cost + np.where(hard, 0, data["price"]) @ (below + above)), rules
    )
    problem.solve(cp.CLARABEL)
    assert problem.status == cp.OPTIMAL
    return x.value, problem.value


def violations(data, x):
    """That of the worst hard row, in each round."""
    x = np.asarray(x, float)
    values = np.einsum("kij,kj->ki", data["A"], x)
    outside = (data["lower"] - values).clip(min=0) + (values - data["upper"]).clip(min=0)
    ball = np.sum((data["weights"] * x) ** 2, axis=1) - data["ball"]
    return np.maximum(outside.max(axis=1, where=data["price"] == INF, initial=0), ball)
