"""The promises of every set and penalty, and agreement with cvxpy."""

import functools

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from convex.instances import quick_jit
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from jax.flatten_util import ravel_pytree

import tvjax as tv

N = 6
LOW, HIGH = np.array([-1, -2, 0, 0.5, -1, -3]), np.array([1, 0.5, 2, 0.5, 3, -1])
CENTER = np.array([0.3, -2.5, 0.0, 0.1, 1.0, -0.2])
WEIGHT = np.array([0.5, 0.0, 1.0, 0.2, 2.0, 0.7])
MATRIX = np.array([[1, 2, 0, 0, 1, 0], [0, 1, 1, -1, 0, 2], [1, 3, 1, -1, 1, 2]])
GROUPS = np.array([0, 0, 1, 2, 1, 2])
OPEN = np.where(np.arange(N) == 2, np.inf, HIGH)


def box(x):
    return [x >= LOW, x <= HIGH]


def turnover(x):
    return WEIGHT @ cp.abs(x - CENTER)


class Reshaped(tv.Convex):
    """A g for matrices, acting on the N entries of any point."""

    g: tv.Convex
    shapes: tuple = tv.static()

    def penalty(self, x):
        return self.g.penalty(self.split(x))

    def prox(self, v, step):
        return self.join(self.g.prox(self.split(v), step), v)

    def project(self, v):
        return self.join(self.g.project(self.split(v)), v)

    def contains(self, x):
        return self.g.contains(self.split(x))

    def linear_gap(self, x, slope):
        return self.g.linear_gap(self.split(x), self.split(slope))

    def split(self, x):
        flat = ravel_pytree(x)[0]
        return ravel_pytree([np.zeros(shape, flat.dtype) for shape in self.shapes])[1](flat)

    def join(self, parts, like):
        return ravel_pytree(like)[1](ravel_pytree(parts)[0])


def semidefinite(x):
    return [cp.abs(x[:2]) <= 1, x[3] == x[4], x[2:].reshape((2, 2), "C") >> 0]


# One line each: g, and the same in cvxpy as a penalty and constraints.
CASES = {
    "Reals": (tv.Reals(), lambda x: (0, [])),
    "Box": (tv.Box(LOW, HIGH), lambda x: (0, box(x))),
    "Ball": (tv.Ball(2, CENTER), lambda x: (0, [cp.norm(x - CENTER) <= 2])),
    "L1Ball": (tv.L1Ball(2), lambda x: (0, [cp.norm1(x) <= 2])),
    "L1Ball with a centre": (tv.L1Ball(2, CENTER), lambda x: (0, [cp.norm1(x - CENTER) <= 2])),
    "Simplex": (tv.Simplex(2), lambda x: (0, [x >= 0, cp.sum(x) == 2])),
    "BoxSum": (tv.BoxSum(LOW, HIGH, 1), lambda x: (0, [*box(x), cp.sum(x) == 1])),
    "open BoxSum": (
        tv.BoxSum(LOW, OPEN, 1),
        lambda x: (0, [x >= LOW, x <= np.minimum(OPEN, 1e3), cp.sum(x) == 1]),
    ),
    "HalfSpace": (tv.HalfSpace(CENTER, -1), lambda x: (0, [CENTER @ x <= -1])),
    "Affine": (tv.Affine(MATRIX, [1, 2, 3]), lambda x: (0, [MATRIX[:2] @ x == [1, 2]])),
    "L1": (tv.L1(WEIGHT, CENTER), lambda x: (turnover(x), [])),
    "L1 on Box": (tv.L1(WEIGHT, CENTER, tv.Box(LOW, HIGH)), lambda x: (turnover(x), box(x))),
    "L1 on Ball": (
        tv.L1(WEIGHT, CENTER, tv.Ball(1, CENTER)),
        lambda x: (turnover(x), [cp.norm(x - CENTER) <= 1]),
    ),
    "L1 on Simplex": (
        tv.L1(WEIGHT, CENTER, tv.Simplex()),
        lambda x: (turnover(x), [x >= 0, cp.sum(x) == 1]),
    ),
    "L1 on BoxSum": (
        tv.L1(WEIGHT, CENTER, tv.BoxSum(LOW, HIGH, 1)),
        lambda x: (turnover(x), [*box(x), cp.sum(x) == 1]),
    ),
    "ElasticNet": (
        tv.ElasticNet(WEIGHT, 0.6),
        lambda x: (WEIGHT @ cp.abs(x) + 0.3 * cp.sum_squares(x), []),
    ),
    "ElasticNet on Box": (
        tv.ElasticNet(WEIGHT, 0.6, tv.Box(LOW, HIGH)),
        lambda x: (WEIGHT @ cp.abs(x) + 0.3 * cp.sum_squares(x), box(x)),
    ),
    "GroupLasso": (
        tv.GroupLasso([1, 0.5, 2], GROUPS),
        lambda x: (sum(w * cp.norm(x[i == GROUPS]) for i, w in enumerate([1, 0.5, 2])), []),
    ),
    "PositiveSemidefinite": (
        Reshaped(tv.Product([tv.Box(-1, 1), tv.PositiveSemidefinite()]), ((2,), (2, 2))),
        lambda x: (0, semidefinite(x)),
    ),
    "NuclearNorm": (
        Reshaped(tv.NuclearNorm(1.5), ((2, 3),)),
        lambda x: (1.5 * cp.normNuc(x.reshape((2, 3), "C")), []),
    ),
}
each = pytest.mark.parametrize("name", CASES)
# Repeated values make ties, and knots that coincide.
vectors = arrays(
    float, N, elements=st.floats(-10, 10, allow_subnormal=False) | st.sampled_from([0, 0.5, -1])
)


@quick_jit
def everything(g, v, step, gradient):
    x = g.prox(v, step)
    return x, g(x), g.project(v), g.linear_gap(x, gradient)


@quick_jit
def prox_and_value(g, v):
    x = g.prox(v, 0.7)
    return x, g(x)


@functools.cache
def solver(name):
    x, v = cp.Variable(N), cp.Parameter(N)
    penalty, constraints = CASES[name][1](x)
    prox = cp.Problem(cp.Minimize(0.7 * penalty + cp.sum_squares(x - v) / 2), constraints)
    return x, v, prox, cp.Problem(cp.Minimize(penalty + v @ x), constraints)


@each
def test_prox_value_and_gap_match_cvxpy(name):
    g, (x, v, prox, linear) = CASES[name][0], solver(name)
    rng = np.random.default_rng(0)
    for scale in (0.1, 1, 1, 5):
        v.value = scale * rng.normal(size=N)
        ours, value, _, gap = jax.device_get(everything(g, v.value, 0.7, v.value))
        best = prox.solve(cp.CLARABEL)
        np.testing.assert_allclose(ours, x.value, atol=3e-4)
        assert 0.7 * value + np.sum((ours - v.value) ** 2) / 2 == pytest.approx(best, abs=1e-6)
        # An interior-point solver can miss that a linear program is unbounded.
        lowest = linear.solve(cp.SCIPY if linear.is_lp() else cp.CLARABEL)
        assert gap == pytest.approx(v.value @ ours + value - lowest, abs=1e-6)


@each
@given(vectors, vectors, st.floats(1e-3, 1e2))
def test_prox_is_feasible_optimal_and_firmly_nonexpansive(name, v, w, step):
    g = CASES[name][0]
    (x, value, nearest, _), (y, other, *_) = (everything(g, u, step, u) for u in (v, w))
    assert np.isfinite(value)
    assert (v - x) @ (y - x) <= step * (other - value) + 1e-10
    assert (x - y) @ (x - y) <= (x - y) @ (v - w) + 1e-10
    assert (v - nearest) @ (y - nearest) <= 1e-10
    assert np.linalg.norm(x - y) <= g.diameter(v) + 1e-12


@each
@pytest.mark.thorough
def test_pytrees_in_float32_and_derivatives(name):
    g, v = CASES[name][0], np.array([3.1, -0.4, 0.9, 2.2, -1.7, 0.05])

    def split(vector):
        return {"a": vector[:2], "b": vector[2:].reshape(2, 2)}

    nested = g if name == "Affine" else jax.tree.map(lambda p: split(p) if p.size == N else p, g)
    x, value = prox_and_value(nested, split(v.astype("float32")))
    assert {leaf.dtype for leaf in jax.tree.leaves((x, value))} == {np.dtype("float32")}
    assert np.isfinite(value)
    np.testing.assert_allclose(np.append(x["a"], x["b"]), everything(g, v, 0.7, v)[0], atol=1e-5)

    def prox(u):
        return everything(g, u, 0.7, u)[0]

    differences = [(prox(v + h) - prox(v - h)) / 2e-6 for h in 1e-6 * np.eye(N)]
    jacobian = quick_jit(jax.jacrev(lambda u: g.prox(u, 0.7)))(v)
    np.testing.assert_allclose(jacobian, np.transpose(differences), atol=1e-7)


@each
def test_nan_is_not_swallowed(name):
    assert np.isnan(everything(CASES[name][0], np.array([np.nan, *range(5)]), 1.0, LOW)[0]).any()


def test_product_acts_on_each_part():
    g = tv.Product({"w": tv.L1(1, domain=tv.Box(-2, 2)), "rest": tv.Ball(5)})
    v = {"w": np.array([0.5, -4.0]), "rest": (np.array([6.0]), np.array([8.0]))}
    x = g.prox(v, 1.0)
    np.testing.assert_allclose(ravel_pytree(x)[0], [3, 4, 0, -2])
    assert g(x) == 2
    assert g(v) == np.inf
    assert g.diameter(v) == pytest.approx(np.sqrt(32 + 100))
    assert g.linear_gap(x, jax.tree.map(np.zeros_like, x)) == 2
    assert not g.is_set
    with pytest.raises(ValueError, match="give each part of x a g"):
        g.project({"w": np.zeros(2)})


def test_an_unbounded_product_keeps_float32():
    like = [np.zeros(2, "float32")] * 2
    assert tv.Product([tv.Reals(), tv.L1(1)]).diameter(like).dtype == "float32"


def test_gap_bound_is_above_the_gap_and_zero_at_the_answer():
    f, g = tv.Objective(lambda x, y: jnp.sum((x - y) ** 2) / 2, CENTER), tv.Box(LOW, HIGH)
    best = np.clip(CENTER, LOW, HIGH)
    assert tv.gap_bound(f, g, best) == 0
    assert f(HIGH) - f(best) <= tv.gap_bound(f, g, HIGH) < np.inf
    assert tv.gap_bound(f, g, HIGH + 1) == np.inf
    assert np.isnan(tv.gap_bound(tv.Objective(f.loss, CENTER * np.nan), g, best))


def test_unbounded_sets_certify_a_gradient_that_they_block():
    x = np.array([1.0, 0.0])
    assert tv.HalfSpace([1, 1], 3).linear_gap(x, np.array([-2.0, -2.0])) == pytest.approx(4)
    assert tv.Affine([[1, 1]], [1]).linear_gap(x, np.array([5.0, 5.0])) == 0


@pytest.mark.parametrize("size", [200, 5000])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_long_projections_match_sorting(size, dtype):
    v = np.random.default_rng(size).standard_cauchy(size).clip(-50, 50).astype(dtype)
    ordered = np.sort(v.astype(float))[::-1]
    level = np.max((np.cumsum(ordered) - 900) / np.arange(1, size + 1))
    x, value = prox_and_value(tv.Simplex(900), v)
    np.testing.assert_allclose(x, np.maximum(v - level, 0), atol=200 * np.finfo(dtype).eps)
    assert value == 0


def test_entries_that_do_not_trade_keep_every_bit():
    rng = np.random.default_rng(0)
    for _ in range(50):
        held = np.asarray(everything(tv.Simplex(), rng.uniform(size=N) / 3, 1.0, LOW)[0])
        g = tv.L1(np.full(N, 0.1), held, tv.Simplex())
        quiet = held + rng.uniform(-0.09, 0.09, N)
        np.testing.assert_array_equal(everything(g, quiet, 1.0, quiet)[0], held)
