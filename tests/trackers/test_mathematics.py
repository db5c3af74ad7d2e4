"""The paper's propositions, bounds and examples, on random problems."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import thorough_except

import tvjax as tv
from tvjax import guarantees

N, D = 5, 2 * np.sqrt(5)
seeds = st.integers(0, 2**32 - 1)
pg, apg1, apg2 = map(jax.jit, (tv.pg_step, tv.apg1_step, tv.apg2_step))


def loss(x, data):
    matrix, target, tilt = data
    return jnp.sum(tv.losses.pseudo_huber(matrix @ x, target)) + tilt @ x


value = jax.jit(lambda f, g, x: f(x) + g(x))
gradient = jax.jit(lambda f, x: f.grad(x))


class Case:
    """A convex, not strongly convex f with its L, an L1 penalty on a box, and feasible points."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        matrix = rng.normal(size=(3, N))
        self.f = tv.Objective(loss, (matrix, rng.normal(size=3), rng.normal(size=N)))
        self.L = np.linalg.norm(matrix, 2) ** 2
        self.weight = rng.choice([0.0, 0.3])
        self.g = tv.L1(self.weight, domain=tv.Box(-1, 1))
        self.x, self.z, self.u = rng.uniform(-1.5, 1.5, (3, N)).clip(-1, 1)

    def gap(self, x):
        return value(self.f, self.g, x) - value(self.f, self.g, self.u)

    def scaled_step(self, y, gamma):
        """(3.9): a PG step from y on (3.10), whose kink and box are drawn toward x."""
        kink = (1 - 1 / gamma) * self.x
        v = y - gradient(self.f, y) / self.L - kink
        shrunk = np.sign(v) * np.maximum(np.abs(v) - self.weight / self.L, 0)
        return kink + np.clip(shrunk, -1 / gamma, 1 / gamma)


def square(v):
    return v @ v


@given(seeds, st.floats(0, 100))
def test_proposition_3_1(seed, p):
    c = Case(seed)

    def potential(p, x):
        return p * c.gap(x) + c.L / 2 * square(x - c.u)

    assert potential(p + 1, pg(c.f, c.g, c.x, c.L)) <= potential(p, c.x) + 1e-10


@given(seeds, st.floats(0, 100))
def test_proposition_3_4(seed, gamma):
    c = Case(seed)

    def potential(x, z, gamma):
        return gamma**2 * c.gap(x) + c.L / 2 * square(z - c.u)

    before = (c.x, c.z, gamma)
    for _ in range(3):
        after = apg1(c.f, c.g, *before, c.L)
        assert potential(*after) <= potential(*before) + 1e-8
        before = after


@given(seeds)
def test_proposition_3_5(seed):
    c = Case(seed)
    previous = 2 * c.x - c.z
    beta = 1 / (1 + 2 / D * np.linalg.norm(c.x - previous))
    x = c.scaled_step(c.x + beta * (c.x - previous), 2)
    np.testing.assert_allclose(apg2(c.f, c.g, c.x, c.z, c.L, D), [x, 2 * x - c.x], atol=1e-12)


@given(seeds, st.floats(5, 1000))
def test_proposition_3_6(seed, p):
    c, theta = Case(seed), (p + 1) * (p - 2) / p**2

    def potential(p, x, z):
        return p**2 * c.gap(x) + c.L / 2 * square(3 * (x - c.u) + (p - 3) * (z - x))

    after = potential(p + 1, *apg2(c.f, c.g, c.x, c.z, c.L, D))
    assert after <= theta * potential(p, c.x, c.z) + 30 * (1 - theta) * c.L * D**2


@given(seeds, st.floats(1.5, 100))
def test_proposition_d_1(seed, before):
    c, gamma = Case(seed), (1 + np.sqrt(1 + 4 * before**2)) / 2
    previous = (before * c.x - c.z) / (before - 1)
    x = c.scaled_step(c.x + (before - 1) / gamma * (c.x - previous), gamma)
    expected = [x, gamma * x - (gamma - 1) * c.x]
    np.testing.assert_allclose(apg1(c.f, c.g, c.x, c.z, before, c.L)[:2], expected, atol=1e-11)


def delta_in(state, f):
    return state.delta


def check_the_upper_bounds(seed, speed):
    c, k = Case(seed), np.arange(400)
    matrix, target, tilt = c.f.data
    tilts = tilt + np.sin(speed * np.outer(k, c.rng.uniform(0, 3, N)))
    delta = np.abs(np.diff(tilts, axis=0)).sum(axis=1).max()  # Exact, on the box.
    data = (np.tile(matrix, (400, 1, 1)), np.tile(target, (400, 1)), tilts)
    problem = tv.problems.Problem(loss, c.x, data, c.g)
    best = tv.problems.optima(problem)
    assert best.gap.max() < 1e-6

    def gaps(tracker, record=None):
        run = problem.track(tracker, record=record).check()
        return np.asarray(run.loss - best.value + best.gap), run

    known = {"smoothness": c.L, "diameter": D, "delta": delta, "steps": 3}
    assert np.all(gaps(tv.TVPG(c.g, c.L, steps=3))[0] <= guarantees.tvpg(**known, round=k))
    gap, _ = gaps(tv.TVAPG(c.g, c.L, steps=3))
    assert np.all(gap <= guarantees.tvapg(**known, round=k))
    assert gap[1] <= guarantees.apg2(smoothness=c.L, diameter=D, steps=3) + 2 * delta

    gap, _ = gaps(tv.TVAPGe(c.g, c.L, steps=3, delta0=delta), delta_in)
    assert np.all(gap <= guarantees.tvapge_known(**known, first_gap=gap[0], round=k))
    gap, run = gaps(tv.TVAPGe(c.g, c.L, steps=3, delta0=delta / 100), delta_in)
    estimates = np.minimum([*run.extra[1:], run.state.delta], delta)
    assert run.state.delta <= delta + 1e-12
    assert np.all(gap <= guarantees.tvapge(**known, estimates=estimates, first_gap=gap[0]))
    assert gap[-1] <= guarantees.tvapge_limit(**known, estimate=estimates[-1])


@pytest.mark.parametrize("examples", thorough_except([6], [6, 40]))
def test_the_upper_bounds_hold_in_every_round(examples):
    problems = given(seeds, st.sampled_from([1e-4, 1e-3, 1e-2]))
    settings(max_examples=examples)(problems(check_the_upper_bounds))()


def gaps_on(problem, tracker):
    return problem.track(tracker).check().loss - jax.vmap(problem.minimum)(problem.data)


@pytest.mark.parametrize(("L", "diameter", "delta"), [(1.0, 1.0, 1e-5), (7.0, 3.0, 2e-3)])
def test_tvpg_reaches_the_lower_bound_of_theorem_3_3(L, diameter, delta):
    known = {"smoothness": L, "diameter": diameter, "delta": delta, "steps": 10}
    problem = tv.problems.worst_case(**known, periods=2)
    assert np.abs(np.diff(problem.data[0])).max() * diameter == pytest.approx(2 * delta)
    gap = gaps_on(problem, tv.TVPG(problem.g, L))
    assert gap.min() >= -1e-15
    assert diameter / 8 * np.sqrt(L * delta / 10) <= gap[len(gap) // 2 :].max()
    assert np.all(gap <= guarantees.tvpg(**known, round=problem.rounds))


class Contrary(tv.Tracker):
    """Climbs the objective, and so ends in the worst corner."""

    def advance(self, state, f):
        return state.replace(x=self.g.project(state.x + 1e6 * f.grad(state.x)))


@pytest.mark.thorough
def test_safeguarded_keeps_its_bound_on_the_worst_case():
    known = {"smoothness": 1.0, "diameter": 1.0, "delta": 1e-7, "steps": 2}
    problem = tv.problems.worst_case(**known, periods=2)
    bound, g = guarantees.safeguarded(**known, round=problem.rounds), problem.g
    assert np.any(gaps_on(problem, Contrary(g)) > bound)
    safe = tv.TVAPG(g, 1.0, steps=2)
    for fast in (Contrary(g), tv.Adaptive(g, steps=6)):
        gap = gaps_on(problem, tv.Safeguarded(fast, safe))
        assert np.all(gap <= bound)
        assert np.all(gap <= gaps_on(problem, safe) + 4e-7 + 1e-15)


@pytest.mark.slow
def test_safeguarded_beats_tvapge_on_the_quartic():
    problem = tv.problems.quartic(0)
    ours = tv.Safeguarded(
        tv.Adaptive(problem.g, steps=6), tv.TVAPG(problem.g, problem.smoothness, steps=2)
    )
    theirs = tv.problems.paper_trackers(problem, ["TV-APGe"])["TV-APGe"]
    assert problem.track(ours).loss[250:].mean() < problem.track(theirs).loss[250:].mean() / 1e3


@given(st.floats(1e-4, 1e-1))
def test_example_b_1(h):
    # The tiny L makes each round an exact solve, and the slope changes sign after round 10.
    slopes = (np.arange(20) - 10.5) * h
    run = tv.track(tv.TVPG(tv.Box(-1, 1), 1e-12), jnp.multiply, 1.0, slopes)
    assert abs(run.x[11] + np.sign(slopes[11])) == 2
    assert np.all(run.loss + np.abs(slopes) <= 2 * h)


def escaping(x, data):
    L, delta, k = data
    return jnp.sqrt(delta**2 + (jnp.sqrt(2 * L * delta) * x - 2 * delta * k) ** 2) / 2


@given(st.floats(0.1, 10), st.floats(1e-4, 1e-1))
def test_example_c_2(L, delta):
    k = np.arange(1000.0)
    data = (np.full(1000, L), np.full(1000, delta), k)
    run = tv.track(tv.TVPG(tv.Reals(), L, steps=1), escaping, 0.0, data)
    assert np.all(run.loss - delta / 2 >= delta * (k - 1) / 2)
