"""The check alone, on candidates that no solver made, in float32."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tvjax as tv
from tvjax._core.points import map_floats
from tvjax._core.tracing.precision import in_float64
from tvjax.program.check import Candidate, check
from tvjax.program.composite import Composite
from tvjax.program.evaluation import Evaluator

OK, NONFINITE, SHORT, INFEASIBLE, UNBOUNDED = (tv.Status(code) for code in (0, 1, 5, 6, 7))
INF, EYE = np.inf, np.eye(2)
DEFAULTS = {
    **{"root": EYE, "center": [0, 0], "slope": [0, 0], "constant": 0, "entropy": 0, "floor": -INF},
    **{"A": EYE, "lower": -INF, "upper": INF, "price": INF},
    **{"z": [0, 0], "step": [0, 0], "y": [0, 0], "lengths": [1, 1], "ray": [0, 0]},
}


def loss(x, p):
    entropy = p["entropy"] * x @ jnp.log(jnp.where(p["entropy"] > 0, x, 1))
    squares = jnp.sum((p["root"] @ (x - p["center"])) ** 2) / 2
    return squares + p["slope"] @ x + p["constant"] + entropy


@functools.partial(jax.jit, static_argnums=1)
def _judged(p, within):
    def rows(x, p):
        return tv.between(p["lower"], p["A"] @ x, p["upper"], price=p["price"], within=within)

    problem = Composite(tv.Objective(loss, p, constraints=rows), tv.Box(p["floor"], INF), p["z"])

    def run():
        evaluator, wide = Evaluator(problem), map_floats(jnp.float64, p)
        parts = (wide[name] for name in ("step", "y", "lengths", "ray"))
        verdict = check(evaluator, Candidate(evaluator.at(wide["z"]), *parts), 1e-5)
        return map_floats(jnp.float32, verdict)

    return in_float64(run)


def judged(within=None, **given):
    p = {
        name: np.broadcast_to(np.float32(given.pop(name, default)), np.shape(default))
        for name, default in (DEFAULTS | {name: [0, 0] for name in given.keys() & LIMITS}).items()
    }
    assert not given
    p |= {name: np.broadcast_to(p[name], 2) for name in LIMITS}
    with jax.enable_x64(False):
        return jax.device_get(_judged(p, within))


LIMITS = {"lower", "upper", "price"}
BOUND = {"center": [3, 1], "upper": [2, INF]}
FLAT = {"root": np.diag([1, 1e-5]), "center": [1, 1], "constant": 0}
OPPOSED = {"A": [[1, 1], [1, 1]], "lower": [-INF, 2], "upper": [1, INF]}
LINE = {"root": np.diag([0, 1]), "slope": [-1, 0]}
CASES = {
    "a minimizer": (OK, {"center": [3, 1], "z": [3, 1]}),
    "a minimizer at 0": (OK, {}),
    "on a limit": (OK, BOUND | {"z": [2, 1], "y": [1, 0]}),
    "on a bound of g": (OK, {"center": [-3, 1], "floor": 0, "z": [0, 1]}),
    "paying a price": (OK, BOUND | {"price": 0.25, "z": [2.75, 1], "y": [0.25, 0]}),
    "a step within the tolerance": (
        OK,
        {
            "center": [1, 1e-7],
            "constant": 1,
            "z": [1, 0],
            "step": [0, 1e-7],
            "root": [[1, 0], [1, 1]],
        },
    ),
    "a long step": (SHORT, {"center": [3, 1], "z": [3, 1.25], "step": [0, -0.25]}),
    "a long step that is not told": (SHORT, {"center": [3, 1], "z": [3, 1.25]}),
    "a flat direction": (SHORT, FLAT | {"z": [1, 2]}),
    "a flat direction, with its step": (SHORT, FLAT | {"z": [1, 2], "step": [0, -1]}),
    "a constant in F": (SHORT, {"center": 1, "constant": 1e9, "z": [1, 1.25], "step": [0, -0.25]}),
    "an offset": (SHORT, {"center": 1e4, "z": [1e4, 1e4 + 0.0625], "step": [0, -0.0625]}),
    "a violation at an offset": (
        SHORT,
        {"center": 1e4 + 1, "upper": 1e4, "z": 1e4 + 0.0625, "y": 0.9375},
    ),
    "a violation beside a huge limit": (SHORT, BOUND | {"lower": -1e18, "z": [3, 1]}),
    "a violation, with huge lengths": (SHORT, BOUND | {"z": [3, 1], "lengths": 1e20}),
    "a multiplier on a slack row": (SHORT, BOUND | {"z": [1, 1], "y": [2, 0]}),
    "a multiplier of the wrong sign": (SHORT, {"upper": [2, INF], "z": [2, 0], "y": [-2, 0]}),
    "a multiplier above its price": (SHORT, BOUND | {"price": 0.25, "z": [2, 1], "y": [1, 0]}),
    "wild multipliers": (
        SHORT,
        OPPOSED | {"lower": [-INF, 1], "center": [3, 0], "z": [0, 1], "y": [1e12, -1e12]},
    ),
    "beside a barrier": (
        SHORT,
        {"root": 0 * EYE, "entropy": 1, "z": [np.exp(-1), 1e-30], "step": [0, 68.0776e-30]},
    ),
    "a conflict": (INFEASIBLE, OPPOSED | {"z": 0.75, "y": [1e9, -1e9]}),
    "a conflict without evidence": (SHORT, OPPOSED | {"z": 0.75}),
    "rows that meet far away": (
        SHORT,
        OPPOSED | {"A": [[1, 1], [1, 1.001]], "z": 0.75, "y": [1e9, -1e9]},
    ),
    "a conflict with g": (INFEASIBLE, {"floor": 0, "upper": [-1, INF], "y": [1e9, 0]}),
    "limits that cross": (INFEASIBLE, {"lower": 1, "upper": -1}),
    "a false constant": (INFEASIBLE, {"A": np.diag([0, 1]), "upper": [-1e-3, 1e18], "z": [0, 1]}),
    "a ray": (UNBOUNDED, LINE | {"ray": [1, 0]}),
    "a ray with tiny lengths": (SHORT, LINE | {"ray": [1, 0], "lengths": 1e-30, "upper": 5}),
    "a ray that a huge limit stops": (SHORT, LINE | {"ray": [1, 0], "upper": 1e18}),
    "a ray that g stops": (SHORT, LINE | {"slope": [1, 0], "ray": [-1, 0], "floor": -1e18}),
    "a ray that curves": (SHORT, LINE | {"root": np.diag([1e-10, 1]), "ray": [1, 0]}),
    "a ray from an infeasible point": (SHORT, LINE | {"ray": [1, 0], "lower": [-INF, 1]}),
    "a limit that is NaN": (NONFINITE, {"upper": np.nan}),
    "a loss that is NaN": (NONFINITE, {"entropy": 1, "z": -1}),
}


@pytest.mark.parametrize("name", CASES)
def test_the_status(name):
    status, candidate = CASES[name]
    verdict = judged(**candidate)
    assert verdict.status == status
    assert (verdict.residual <= 1e-5) == (status == OK) or status == NONFINITE


def test_the_figures_are_those_of_the_point():
    verdict = judged(**BOUND, lower=[-INF, 3], price=[INF, 2], z=[2.5, 1])
    assert (verdict.value, verdict.violation) == (0.125 + 2 * 2, 0.5)


def test_the_residual_is_free_of_units():
    def residual(unit, worth):
        root, z = np.array([[1, 0.5], [0, 1]]) * worth / unit, np.array([1, 2.001]) * unit
        parts = {"center": [1, 2] * unit, "step": np.float32([1, 2] * unit) - np.float32(z)}
        return judged(root=root, z=z, lengths=unit, constant=worth**2, **parts).residual

    assert 1e-4 < (plain := residual(np.ones(2), 1)) < 1e-2
    assert residual(np.array([2.0**9, 2.0**-9]), 2.0**20) == pytest.approx(plain, rel=1e-3)


@pytest.mark.parametrize(("z", "status"), [(2.0078125, OK), (2.015625, SHORT)])
def test_within_replaces_the_tolerance_of_a_row(z, status):
    assert judged(0.01, **BOUND, z=[z, 1], y=[3 - z, 0]).status == status


@pytest.mark.parametrize(
    "rows",
    [
        lambda x, _: tv.at_least(2.0, x @ x),
        lambda x, _: tv.at_most(2.0, -x @ x),
        lambda x, _: tv.equal(2.0, x @ x),
    ],
)
def test_a_curved_bound_that_is_huge_at_one_point_is_no_impossible_limit(rows):
    z = np.full(2, 1e12)
    problem = Composite(tv.Objective(jnp.dot, z, constraints=rows), tv.Reals(), z)
    found = problem.rows(z)
    assert found.violation == pytest.approx(2e24)
    assert (found.lower < INF) & (found.upper > -INF)
