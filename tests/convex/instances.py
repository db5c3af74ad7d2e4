"""Random sets and penalties whose entries each have a unit of their own."""

import functools

import jax
import numpy as np

import tvjax as tv

quick_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
"""Compiles in a fraction of the time, for tests that do not turn on the last bit of a result."""

N = 6
GROUPS = np.array([0, 0, 1, 2, 1, 2])


def box(rng, unit):
    lower, upper = -unit * rng.uniform(0, 2, N), unit * rng.uniform(0, 2, N)
    return np.where(rng.random(N) < 0.2, -np.inf, lower), np.where(
        rng.random(N) < 0.2, np.inf, upper
    )


def box_sum(rng, unit):
    lower, upper = box(rng, unit)
    return tv.BoxSum(lower, upper, np.clip(unit * rng.normal(size=N), lower, upper).sum())


def affine(rng, unit):
    """Sparse rows, of which the last depends on two others. All the data is exact in float32."""
    powers = 2.0 ** np.round(np.log2(unit))
    rows = rng.integers(-3, 4, (3, N)) * (rng.random((3, N)) < 0.6)
    rows = np.vstack([rows, rows[0] - rows[1]])
    if rng.random() < 0.5:
        return tv.Affine(rows / powers, rows @ rng.integers(-2, 3, N))
    return tv.Affine(rows, rows @ rng.integers(-2, 3, N) * rng.choice(powers))


def weights(rng, unit):
    return rng.uniform(0, 1, N) / unit


def centred(rng, unit):
    center = unit * rng.normal(size=N)
    return tv.L1(weights(rng, unit), center, tv.Ball(rng.choice(unit), center))


# One line each puts a g through the tests in unlike units. Each takes (rng, unit).
BUILDERS = {
    "Reals": lambda r, u: tv.Reals(),
    "Box": lambda r, u: tv.Box(*box(r, u)),
    "Ball": lambda r, u: tv.Ball(r.choice(u), u * r.normal(size=N)),
    "L1Ball": lambda r, u: tv.L1Ball(r.choice(u), r.choice([0, 1]) * u * r.normal(size=N)),
    "Simplex": lambda r, u: tv.Simplex(r.choice(u)),
    "BoxSum": box_sum,
    "HalfSpace": lambda r, u: tv.HalfSpace(r.normal(size=N) / r.choice([u, u**0]), r.normal()),
    "Affine": affine,
    "L1 on Box": lambda r, u: tv.L1(weights(r, u), u * r.normal(size=N), tv.Box(*box(r, u))),
    "L1 on Ball": centred,
    "L1 on BoxSum": lambda r, u: tv.L1(weights(r, u), u * r.normal(size=N), box_sum(r, u)),
    "ElasticNet on Box": lambda r, u: tv.ElasticNet(
        weights(r, u), r.choice(u) ** -2, tv.Box(*box(r, u))
    ),
    "ElasticNet on Ball": lambda r, u: tv.ElasticNet(
        weights(r, u), r.choice(u) ** -2, tv.Ball(r.choice(u))
    ),
    "ElasticNet on BoxSum": lambda r, u: tv.ElasticNet(
        weights(r, u), r.choice(u) ** -2, box_sum(r, u)
    ),
    "GroupLasso": lambda r, u: tv.GroupLasso(r.uniform(0, 2, 3) / r.choice(u, 3), GROUPS),
}


def draw(name, rng, dtype):
    """A g and the units of its entries. These differ by up to 1e7 in float32 or 1e11 in float64."""
    spread = rng.choice([0, 1, 1, 1]) * (3.5 if dtype == "float32" else 5.5)
    exponents = spread * np.clip(rng.uniform(-1.5, 1.5, N), -1, 1)
    unit = 10 ** (exponents + rng.choice([-1, 0, 0, 1]) * (15 - spread))
    return BUILDERS[name](rng, unit), unit
