"""Every built-in g against exact arithmetic, with entries in unlike units."""

from decimal import Decimal

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from convex import exact
from convex.instances import BUILDERS, N, draw, quick_jit

import tvjax as tv
from tvjax.convex._flat import built_in, trusted

# The penalties on a domain add nothing to these that depends on the precision.
SEARCHES = ["Ball", "BoxSum", "Affine", "L1 on BoxSum", "GroupLasso"]


@jax.jit
def prox(g, v, steps):
    x = g.diagonal_prox(v, steps)
    return x, g.contains(x)


@pytest.mark.parametrize(
    ("name", "dtype"), [(n, "float32") for n in BUILDERS] + [(n, "float64") for n in SEARCHES]
)
@pytest.mark.rounding
def test_the_diagonal_prox_is_right_at_each_entrys_scale(name, dtype):
    rng = np.random.default_rng(0)
    for _ in range(30):
        g, unit = draw(name, rng, dtype)
        v, steps = (unit * rng.normal(size=N) * rng.choice([1, 3, 100])).astype(dtype), unit**2
        expected = exact.prox(g, v, steps.astype(dtype))
        x, feasible = jax.device_get(prox(trusted(g), v, steps.astype(dtype)))
        assert feasible
        assert x.dtype == dtype
        assert np.all(abs(x - expected) <= 32 * np.finfo(dtype).eps * (abs(v) + abs(x) + unit))
        if name != "Affine":  # Equations may give 0 or v by chance, and have no bounds.
            _, center, _, domain = exact.parts(g)
            for mark in (v, 0, center, *exact.bounds(domain)):
                mark = np.asarray(mark, dtype)
                np.testing.assert_array_equal(x[expected == mark], expected[expected == mark])


@jax.jit
def linear_gap(g, x, gradient):
    return g.linear_gap(x, gradient), g.contains(x)


@pytest.mark.parametrize("name", BUILDERS)
@pytest.mark.rounding
@pytest.mark.thorough
def test_the_gap_is_never_too_low_and_hardly_too_high(name):
    rng, eps, finite = np.random.default_rng(1), np.finfo("float32").eps, 0
    for k in range(40):
        g, unit = draw(name, rng, "float32")
        v, steps = np.float32([unit * rng.normal(size=N), unit**2])
        x = exact.prox(g, v, steps)
        # In turn, x is all but optimal, the gradient is far off, and it has a large offset.
        gradient = (x - v) / steps * [1, rng.uniform(size=N), 1][k % 3]
        gradient = np.float32(gradient + (k % 3 == 2) * 1e3 / unit.max())
        x = np.float32(x)
        # The nudge often leaves the domain by less than `contains` can tell.
        for point in (x, x * np.float32(1 + eps * rng.integers(-4, 5, N))):
            bound, feasible = jax.device_get(linear_gap(trusted(g), point, gradient))
            if not feasible:
                continue
            gap = exact.linear_gap(g, point, gradient)
            assert Decimal(float(bound)) >= gap or abs(float(gap) - float(bound)) < 1e-60
            if bound < np.inf:
                finite += 1
                weight, center, l2 = map(np.float64, exact.parts(g)[:3])
                costs = abs(gradient) + weight + l2 * abs(np.float64(x))
                # A sum's multiplier is as large as any cost, and acts on every entry.
                costs = costs.max() if "Sum" in name or name == "Simplex" else costs
                size = abs(float(gap)) + np.sum(costs * (abs(x) + abs(center)))
                assert bound - float(gap) <= 16 * eps * size
    assert finite >= (0 if name == "Affine" else 10)


def test_gap_bound_of_an_elastic_net_far_from_the_origin():
    bound = quick_jit(lambda f, x: tv.gap_bound(f, tv.ElasticNet(0, 2), x))
    rng = np.random.default_rng(0)

    def loss(x, target):
        return jnp.sum((x - target) ** 2)

    for target in np.float32(rng.uniform(1e4, 2e4, (30, 4))):
        x = np.float32(target / 2 + rng.normal(size=4))
        gap = 2 * np.sum((np.float64(x) - target / 2) ** 2)
        # The tangent leaves out half of the curvature, which doubles the gap.
        assert 1.98 * gap <= bound(tv.Objective(loss, target), x) <= 2.02 * gap


@pytest.mark.parametrize("g", [tv.HalfSpace([3, 1], 3), tv.Affine([[3, 1]], [3])])
@pytest.mark.rounding
def test_a_gradient_that_is_nearly_blocked_has_no_bound(g):
    x, gradient = np.float32([1, 0]), np.float32([-6, -2])
    assert linear_gap(trusted(g), x, gradient)[0] == 0
    assert linear_gap(trusted(g), x, np.nextafter(gradient, np.float32([0, -2])))[0] == np.inf


@pytest.mark.rounding
def test_gaps_whose_parameters_are_compiled_in():
    """The compiler may fold constants, which would undo an error-free sum."""
    g, rng = tv.Box(-np.pi, np.e), np.random.default_rng(0)
    gap = jax.jit(g.linear_gap)
    for x, gradient in np.float32(rng.uniform(-2, 2, (100, 2, 1))):
        assert Decimal(float(gap(x, gradient))) >= exact.linear_gap(g, x, gradient)


@pytest.mark.parametrize("name", [*SEARCHES, "L1Ball", "HalfSpace", "ElasticNet on Ball"])
def test_derivatives_in_every_argument(name):
    def flat_prox(g, v, steps):
        return trusted(g).diagonal_prox(v, steps)

    @quick_jit
    def both_modes(arguments, direction, cotangent):
        x, linear = jax.linearize(lambda t: flat_prox(*move(arguments, direction, t)), 0.0)
        return x, linear(1.0), jax.linear_transpose(linear, 0.0)(cotangent)[0]

    def move(tree, direction, t):
        return jax.tree.map(lambda a, d: a if d.dtype.kind == "i" else a + t * d, tree, direction)

    def noise(leaf):
        finite = np.where(np.isfinite(leaf), leaf, 0)
        return leaf if leaf.dtype.kind == "i" else finite * rng.normal(size=leaf.shape)

    rng = np.random.default_rng(2)
    for _ in range(10):
        unit = 10 ** rng.uniform(-1, 1, N)
        g = BUILDERS[name](rng, unit)
        if name == "Affine":  # Dependent rows have no derivative.
            g = tv.Affine(rng.normal(size=(3, N)), rng.normal(size=3))
        arguments = g, 2 * unit * rng.normal(size=N), unit**2
        direction, cotangent = jax.tree.map(noise, arguments), rng.normal(size=N)
        _, forward, reverse = both_modes(arguments, direction, cotangent)
        ahead, behind = (exact.prox(*move(arguments, direction, t)) for t in (1e-6, -1e-6))
        np.testing.assert_allclose(forward, (ahead - behind) / 2e-6, rtol=1e-5, atol=1e-7)
        assert reverse == pytest.approx(float(cotangent @ forward), abs=1e-10)


def test_projection_in_a_diagonal_metric_under_vmap():
    g = tv.Product({"w": tv.L1(9, domain=tv.Simplex()), "b": tv.Box(0, 1), "c": tv.Reals()})
    v = {"w": np.float32([[0.6, 0.8], [0.3, 0.7000001]]), "b": np.float32([2, 0.1]), "c": [5.0, 6]}
    v["c"] = np.float32(v["c"])
    steps = {"w": np.float32([[3, 1], [3, 1]]), "b": np.ones(2, "float32"), "c": v["c"]}
    x, taken = quick_jit(jax.vmap(lambda v, s: (g.diagonal_project(v, s), g.admissible_steps(s))))(
        v, steps
    )
    np.testing.assert_allclose(x["w"][0], [0.3, 0.7], rtol=1e-6)
    np.testing.assert_array_equal(x["w"][1], v["w"][1])
    np.testing.assert_array_equal([x["b"], x["c"]], np.float32([[1, 0.1], [5, 6]]))
    np.testing.assert_array_equal(taken["w"], steps["w"])
    assert built_in(g)


@pytest.mark.rounding
def test_a_large_entry_on_its_bound_does_not_hide_the_small_ones():
    lower, upper = np.zeros(N), np.array([2**22, 1, 1, 1, 1, 1])
    v, steps = np.float32([5e6, 0.1, 0.2, 0.3, 0, 0]), np.float32([1e6, 1, 1, 1, 1, 1])
    x, _ = prox(trusted(tv.BoxSum(lower, upper, 2**22 + 1)), v, steps)
    np.testing.assert_allclose(x, [2**22, 0.18, 0.28, 0.38, 0.08, 0.08], rtol=1e-6)


class Shrink(tv.Convex):
    def prox(self, v, step):
        return v / (1 + step)


class Halved(tv.L1):
    def prox(self, v, step):
        return super().prox(v, step / 2)


def test_a_g_of_ones_own_takes_its_smallest_step():
    g = tv.Product([Shrink(), Halved(1), tv.L1(1)])
    v, steps = [np.array([8.0, 8.0])] * 3, [np.array([1.0, 3.0]), *[np.array([4.0, 2.0])] * 2]
    np.testing.assert_array_equal(g.admissible_steps(steps), [[1, 1], [2, 2], [4, 2]])
    np.testing.assert_array_equal(g.diagonal_prox(v, steps), [[4, 4], [7, 7], [4, 6]])
    np.testing.assert_array_equal(g.diagonal_project(v, steps), v)
    assert [built_in(each) for each in (g, *g.parts)] == [False, False, False, True]


@pytest.mark.parametrize("steps", [[1, 0], [1, np.inf], [1, 1, 1]])
def test_bad_steps_are_named(steps):
    with pytest.raises(ValueError, match="steps"):
        tv.L1(1).diagonal_prox([1.0, 2.0], steps)


@pytest.mark.parametrize("name", BUILDERS)
def test_an_infinity_gives_its_limit_or_shows(name):
    rng = np.random.default_rng(3)
    for sign in (1, -1) * 5:
        g, ones = BUILDERS[name](rng, np.ones(N)), np.ones(N, "float32")
        v = np.float32([sign * np.inf, *rng.normal(size=N - 1)])
        x, feasible = prox(trusted(g), v, ones)
        if np.isfinite(x).all():
            assert feasible
            np.testing.assert_allclose(x, exact.prox(g, v.clip(-1e30, 1e30), ones), atol=1e-5)


def test_a_simplex_leaves_out_minus_infinity_and_refuses_infinity():
    g, ones = trusted(tv.Simplex()), np.ones(N, "float32")
    x, _ = prox(g, np.float32([-np.inf, 1, 1, 0, 0, 0]), ones)
    np.testing.assert_array_equal(x, [0, 0.5, 0.5, 0, 0, 0])
    for v in ([np.inf, 1, 1, 0, 0, 0], [-np.inf] * N):
        assert np.isnan(prox(g, np.float32(v), ones)[0]).all()
