"""Adaptive with constraints, against Clarabel. In float32 unless a test takes derivatives."""

import re

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import RELEASES, ROOT, assert_same, thorough_except
from trackers.limited import (
    INF,
    ROUNDS,
    ROWS,
    SIZE,
    box,
    clarabel,
    draw,
    limits,
    loss,
    row,
    violations,
)

import tvjax as tv
from tvjax.program.derivative import DENSE

pytestmark = pytest.mark.filterwarnings("ignore::tvjax.TrackingWarning")
OK, NOT_CONVERGED, INFEASIBLE = tv.Status.OK, tv.Status.NOT_CONVERGED, tv.Status.INFEASIBLE
X0, SOLVER = np.zeros(SIZE, "f"), tv.Adaptive(steps=2000, tolerance=1e-5)
EYE, SOME = np.eye(SIZE), np.arange(ROWS) % 2 == 0


def one_round(f, g, x0, steps):
    tracker = tv.Adaptive(g, steps=steps, memory=100)
    return tracker.update(tracker.init(x0, f), f)


def single(data):
    return jax.tree.map(np.float32, data)


@jax.jit
def _play(tracker, x0, data):
    return tv.track(tracker, loss, x0, data, g=box, constraints=limits)


def play(data, tracker=SOLVER):
    return jax.device_get(_play(tracker, X0, single(data)))


def assert_solved(run, data, rounds=(0, ROUNDS - 1), units=1.0, worth=1.0, accuracy=2e-4):
    for k in rounds:
        assert (run.status[k], run.info.converged[k]) == (OK, True)
        assert violations(data, run.solution * units)[k] < accuracy
        minimum = clarabel(row(data, k))[1]
        np.testing.assert_allclose(run.info.value[k] / worth, minimum, accuracy, accuracy)


def degenerate(seed):
    """A zero row that round-off has made false, a repeated row, a dependent one, and no limits."""
    data = draw(seed)
    A, lower, upper = data["A"], data["lower"], data["upper"]
    A[:, 2], lower[:, 2], upper[:, 2] = 0, -INF, -3e-17
    for part in (A, lower, upper):
        part[:, 3], part[:, 4] = part[:, 0], part[:, 0] + part[:, 1]
    lower[:, 5:7], upper[:, 6:8] = -1e20, INF
    return data


PROBLEMS = {
    "quadratic": draw,
    "linear": lambda seed: draw(seed, P=0),
    "linear and unbounded": lambda seed: draw(seed, P=0, bound=INF),
    "linear in a loose box": lambda seed: draw(seed, P=0, bound=500),
    "linear in a box that stands for none": lambda seed: draw(seed, P=0, bound=1e9),
    "nearly linear": lambda seed: draw(seed, P=1e-8 * EYE, bound=INF),
    "entries without a cost": lambda seed: draw(
        seed, P=np.diag(SOME[:SIZE]), q=draw(seed)["q"] * SOME[:SIZE], bound=INF
    ),
    "curved": lambda seed: draw(seed, ball=0.5),
    "linear and curved": lambda seed: draw(seed, P=0, ball=0.5, bound=INF),
    "priced": lambda seed: draw(seed, price=np.where(SOME, 0.3, INF)),
    "total variation": lambda seed: draw(
        seed, P=EYE, A=np.pad(np.diff(EYE, axis=0), [(0, 3), (0, 0)]), lower=0, upper=0, price=2
    ),
    "degenerate": degenerate,
    "solved by 0": lambda seed: draw(
        seed, q=5 + draw(seed)["q"], A=0.3 * np.eye(ROWS, SIZE), lower=0, upper=INF, bound=INF
    ),
}


@pytest.mark.parametrize("seed", thorough_except([0], range(8)))
@pytest.mark.parametrize("name", PROBLEMS)
def test_rounds_are_solved_and_the_multipliers_balance_the_gradient(name, seed):
    data = PROBLEMS[name](seed)
    run = play(data)
    assert_solved(run, data)
    x, y, last = run.solution[-1], run.dual["rows"][-1], row(data, -1)
    slope = last["P"] @ x + last["q"] + y @ last["A"] + 2 * run.dual["ball"][-1] * x
    np.testing.assert_allclose(np.clip(x - slope, -last["bound"], last["bound"]), x, atol=5e-3)
    np.testing.assert_allclose(
        (last["A"] @ x)[y > 0].clip(max=last["upper"][y > 0]), last["upper"][y > 0], atol=1e-4
    )
    np.testing.assert_allclose(
        (last["A"] @ x)[y < 0].clip(min=last["lower"][y < 0]), last["lower"][y < 0], atol=1e-4
    )
    assert np.all(np.abs(y) <= np.float32(last["price"]))


@pytest.mark.parametrize("worth", [1e-8, 1e8])
@pytest.mark.parametrize(
    "name", ["quadratic", "linear", "linear and unbounded", "curved", "priced"]
)
@pytest.mark.rounding
def test_units_do_not_matter(name, worth):
    data, random = PROBLEMS[name](1), np.random.default_rng(0)
    units, of_rows = 10 ** random.uniform(-3, 3, SIZE), 10 ** random.uniform(-4, 4, ROWS)
    factors = {
        "P": worth * np.outer(units, units),
        "q": worth * units,
        "A": np.outer(of_rows, units),
        "lower": of_rows,
        "upper": of_rows,
        "price": worth / of_rows,
        "weights": 100 * units,
        "ball": 100**2,
        "bound": 1 / units,
    }
    run = play({name: part * factors[name] for name, part in data.items()})
    assert_solved(run, data, units=units, worth=worth)
    assert run.info.steps.sum() < 3 * play(data).info.steps.sum()


def test_a_warm_start_saves_steps_and_a_quiet_round_takes_few():
    assert np.median(play(draw(0)).info.steps) < play(draw(0)).info.steps[0] / 2
    assert play(draw(0, q=draw(0)["q"][0])).info.steps[-1] <= 4


@pytest.mark.parametrize("seed", thorough_except([0], range(8)))
@pytest.mark.parametrize("name", ["quadratic", "linear", "linear and unbounded"])
def test_the_units_of_f_may_change_between_rounds(name, seed):
    data, worth = PROBLEMS[name](seed), np.repeat([1, 1e6, 1e-6, 1], 3)
    run = play(data | {"P": data["P"] * worth[:, None, None], "q": data["q"] * worth[:, None]})
    for k in (3, 6, 9):
        assert_solved(run, data, rounds=[k], worth=worth[k])


@pytest.mark.parametrize(("angle", "rounds_lost"), [(1e-2, 0), (1e-3, 1)])
def test_nearly_parallel_rows_are_told_from_impossible_ones(angle, rounds_lost):
    data = draw(0, P=EYE, q=0, lower=-INF, upper=INF, bound=INF)
    data["A"][:, :2] = EYE[0], EYE[0] + angle * EYE[1]
    data["lower"][:, :2] = data["upper"][:, :2] = 1, 2
    run = play(data)
    assert not run.status[rounds_lost:].any()
    np.testing.assert_allclose(
        run.solution[rounds_lost], EYE[0] + EYE[1] / angle, rtol=1e-3, atol=1e-3
    )


@pytest.mark.thorough
def test_a_row_that_turns_far_steeper():
    def rules(x, rates):
        return tv.at_most(jnp.exp(rates * x).sum(), 10)

    rates = np.float32([[1, 2, 3], [10, 20, 3]])
    run = tv.track(SOLVER, lambda x, _: -x.sum(), X0[:3], rates, constraints=rules).check()
    multipliers = np.sum(1 / rates, axis=1, keepdims=True) / 10
    np.testing.assert_allclose(run.solution, -np.log(multipliers * rates) / rates, atol=1e-3)


@pytest.mark.thorough
def test_limits_that_move_with_a_pytree():
    def cost(x, target):
        return jnp.sum((x["a"] - target) ** 2) + x["b"] ** 2

    def rules(x, _):
        return tv.between(-x["b"], x["a"], x["b"])

    start, targets = {"a": X0[:2], "b": X0[0]}, np.float32([[4, -1], [1, -6]])
    run = tv.track(SOLVER, cost, start, targets, constraints=rules).check()
    assert_same((run.solution["b"], run.dual), (np.array([2, 3]), np.diag([4, -6])), 1e-3)


def spoil(data, kind, rounds):
    data = {name: part.copy() for name, part in data.items()}
    if kind == "crossed limits":
        data["lower"][rounds, 5] = data["upper"][rounds, 5] + 1
    elif kind == "a false zero row":
        data["A"][rounds, 5], data["lower"][rounds, 5], data["upper"][rounds, 5] = 0, 1, 2
    elif kind == "beyond g":
        data["bound"][rounds] = 1e-3
    else:
        data["A"][rounds, 5], data["upper"][rounds, 5] = data["A"][rounds, 0], INF
        data["lower"][rounds, 5] = data["upper"][rounds, 0] + kind
    return data


@pytest.mark.parametrize("kind", ["crossed limits", "a false zero row", "beyond g", 1e-2, 1.0, 1e6])
@pytest.mark.parametrize("name", ["quadratic", "linear"])
@pytest.mark.parametrize("first", thorough_except([2], [0, 2]))
def test_impossible_rounds_are_flagged_and_leave_nothing_behind(name, kind, first):
    sound = PROBLEMS[name](2)
    data = spoil(sound, kind, slice(first, 8))
    run = play(data)
    allowed = (
        {INFEASIBLE}
        if kind in ("crossed limits", "a false zero row")
        else {INFEASIBLE, NOT_CONVERGED}
    )
    assert set(run.status[first:8].tolist()) <= allowed
    assert not run.info.converged[first:8].any()
    np.testing.assert_allclose(run.info.violation, violations(data, run.solution), 1e-4, 1e-6)
    assert_solved(run, sound, rounds=[8])
    assert run.info.steps[8] < 3 * play(sound).info.steps[0]


@pytest.mark.parametrize("part", ["q", "A", "lower", "upper", "price", "ball"])
@pytest.mark.parametrize("k", [0, 4])
def test_nan_skips_the_round(part, k):
    clean = draw(3)
    data = {name: np.insert(rows, k, rows[k], axis=0)[:-1] for name, rows in clean.items()}
    data[part].reshape(ROUNDS, -1)[k, -1] = np.nan
    run, expected = play(data), play(clean)
    assert run.status[k] == tv.Status.NONFINITE
    np.testing.assert_array_equal(np.delete(run.solution, k, axis=0), expected.solution[:-1])


def test_a_round_without_a_minimizer_is_flagged_and_spoils_nothing():
    """Whether its ray is confirmed turns on round-off, and about half are."""
    statuses = []
    for seed in range(20):
        data = draw(seed, P=0, bound=INF)
        data["lower"][3], data["upper"][3, 2:] = -INF, INF
        statuses.append(int((run := play(data)).status[3]))
        assert_solved(run, data, rounds=[4])
    assert set(statuses) <= {tv.Status.UNBOUNDED, tv.Status.NOT_CONVERGED}
    assert statuses.count(tv.Status.UNBOUNDED) >= 5


LIVE = tv.Adaptive(tv.Box(-0.8, 0.8), steps=12)


def objective(data, k):
    return tv.Objective(loss, single(row(data, k)), constraints=limits)


def live(state, data, rounds):
    states = []
    for k in rounds:
        states.append(state := LIVE.update(state, objective(data, k)))
    return jax.device_get(states)


def test_a_small_budget_is_kept_and_ok_means_converged():
    data = draw(0)
    states = live(LIVE.init(X0, objective(data, 0)), data, [0] * 25)
    assert max(state.info.steps for state in states) == 12
    assert states[-1].status == OK
    for state in states:
        violation = violations(data, np.tile(state.solution, (ROUNDS, 1)))[0]
        assert (state.status == OK) == state.info.converged
        assert violation < 2e-6 or state.status != OK
    np.testing.assert_allclose(states[-1].solution, clarabel(row(data, 0))[0], atol=1e-4)


@pytest.mark.parametrize("rounds", thorough_except([3, 50], [3, 50, 1000]))
def test_a_small_budget_recovers_from_an_impossible_spell(rounds):
    data = spoil(draw(0), 0.1, 1)
    states = live(LIVE.init(X0, objective(data, 0)), data, [0] * 5 + [1] * rounds + [0] * 30)
    assert {state.status.item() for state in states[5:-30]} <= {NOT_CONVERGED, INFEASIBLE}
    assert states[-1].info.converged


def test_the_multipliers_in_the_state_are_the_warm_start():
    data = draw(0)
    solved = live(LIVE.init(X0, objective(data, 0)), data, [0] * 25)[-1]
    reset = solved.replace(dual=jax.tree.map(np.zeros_like, solved.dual))
    warm, cold = (live(state, data, [0])[0].info.steps for state in (solved, reset))
    assert warm <= 4 < cold == 12


def test_a_checkpoint_resumes_bit_for_bit(tmp_path):
    data = draw(0)
    fresh = LIVE.init(X0, objective(data, 0))
    states = live(fresh, data, range(6))
    tv.save(tmp_path / "state", states[2])
    assert_same(live(tv.load(tmp_path / "state", like=fresh), data, range(3, 6)), states[3:])
    for release in RELEASES:
        stored = tv.load(ROOT / f"tests/stored/{release}/Adaptive-constrained.npz", like=fresh)
        assert live(stored, data, [2] * 25)[-1].info.converged


def test_constraints_cannot_be_dropped():
    state = LIVE.init(X0, objective(draw(0), 0))
    with pytest.raises(ValueError, match="there are no constraints"):
        LIVE.update(state, tv.Objective(loss, row(draw(0), 0)))


@pytest.mark.thorough
def test_memory_grows_with_variables_plus_rows():
    def largest(size):
        def rules(x, target):
            return tv.between(-0.1, jnp.diff(x), 0.1), tv.at_most(x @ x, target.sum())

        def answer(target):
            f = tv.Objective(lambda x, y: jnp.sum((x - y) ** 2), target, constraints=rules)
            return LIVE.update(LIVE.init(0 * target, f), f).solution.sum()

        program = str(jax.make_jaxpr(jax.grad(answer))(jnp.ones(size, "f")))
        shapes = set(re.findall(r"\w\[([\d,]+)\]", program))
        return max(np.prod([int(n) for n in shape.split(",")]) for shape in shapes)

    assert largest(5000) <= (LIVE.memory + 1) * 5000


class OwnL1(tv.Convex):
    def penalty(self, x):
        return jnp.abs(x).sum()

    def prox(self, v, step):
        return jnp.sign(v) * jnp.maximum(jnp.abs(v) - step, 0)


@pytest.mark.parametrize("name", thorough_except(["own"], ["own", "ball", "simplex"]))
@pytest.mark.thorough
def test_any_g_under_vmap(name):
    g, penalty = {
        "own": (OwnL1(), cp.norm1),
        "ball": (tv.Ball(0.7), lambda x: cp.transforms.indicator([cp.norm(x) <= 0.7])),
        "simplex": (tv.Simplex(), lambda x: cp.transforms.indicator([x >= 0, cp.sum(x) == 1])),
    }[name]
    data = draw(4, bound=INF, **({"lower": -0.3, "upper": 0.5} if name == "simplex" else {}))

    def solve(data):
        return one_round(tv.Objective(loss, data, constraints=limits), g, X0 + 1 / SIZE, 3000)

    found = jax.jit(jax.vmap(solve))(single(data))
    assert found.info.converged.all()
    for k in (0, -1):
        np.testing.assert_allclose(found.solution[k], clarabel(row(data, k), penalty)[0], atol=5e-4)


@pytest.mark.thorough
def test_grad_through_a_closed_loop():
    def cost(plan, data):
        level, (_, weight, _, _) = data
        return jnp.sum((level + jnp.cumsum(plan)) ** 2) + weight * plan @ plan

    def rules(plan, data):
        level, (_, _, rate, price) = data
        return {
            "rate": tv.between(-rate, jnp.diff(plan), rate),
            "effort": tv.at_most(plan @ plan, 1.5),
            "floor": tv.at_least(level + jnp.cumsum(plan), 0.4, price=price),
        }

    def total(parameters):
        *shared, bound = parameters
        run = tv.closed_loop(
            tv.Adaptive(tv.Box(-bound, bound), steps=1000, tolerance=1e-10),
            cost,
            jnp.zeros(4),
            (jnp.array([0.3, -1.2, 0.2, 0.5]), *(jnp.full(4, each) for each in shared)),
            plant=3.0,
            dynamics=lambda level, plan, row: level + plan[0] + row[0],
            constraints=rules,
            shift=tv.recede,
        )
        figures = run.plants, run.info.value, *run.dual.values()
        return jnp.stack([jnp.sum(figure**2) for figure in figures]), run.status

    @jax.jit
    def both(parameters):
        figures, pull, status = jax.vjp(total, parameters, has_aux=True)
        return figures, jax.vmap(pull)(jnp.eye(len(figures)))[0], status

    at = np.array([0.5, 0.2, 0.7, 0.85])
    _, jacobian, status = both(at)
    assert not status.any()
    differences = [(both(at + h)[0] - both(at - h)[0]) / 2e-4 for h in 1e-4 * np.eye(4)]
    assert np.abs(jacobian).max(axis=0).min() > 0.01 < np.abs(jacobian).max(axis=1).min()
    np.testing.assert_allclose(jacobian.T, differences, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", thorough_except(["float32"], ["float32", "float64"]))
@pytest.mark.parametrize("curvature", thorough_except([1.0], [0.0, 1.0]))
@pytest.mark.thorough
def test_a_large_derivative_needs_no_matrix(curvature, dtype):
    """Each pair of entries is on a limit that is given twice, and the first may be on its bound."""
    size, random = DENSE, np.random.default_rng(0)
    units = (10 ** random.uniform(-2, 2, size)).astype(dtype)
    slopes = np.stack([random.uniform(-4, -3, size // 2), np.full(size // 2, -2.5)], axis=1)
    totals, weights = random.uniform(0, 2, size // 2), random.normal(size=(size // 2, 3))

    def cost(x, _):
        z = (x * units).reshape(-1, 2)
        return jnp.sum(curvature * z**2 / 2 + slopes.astype(dtype) * z)

    def rules(x, totals):
        return [tv.at_most((x * units).reshape(-1, 2).sum(axis=1), totals)] * 2

    def figure(totals):
        f, g = tv.Objective(cost, totals, constraints=rules), tv.Box(-2 / units, 1 / units)
        found = one_round(f, g, 0 * units, 5000)
        prices = sum(found.dual)
        parts = jnp.column_stack([(found.solution * units).reshape(-1, 2), prices])
        return jnp.sum(weights * parts), found.info.converged

    slope, converged = jax.jit(jax.grad(figure, has_aux=True))(totals.astype(dtype))
    on_bound = (totals + slopes[:, 1] - slopes[:, 0] > 2) | (curvature == 0)
    expected = np.where(on_bound[:, None], [0, 1, -curvature], [0.5, 0.5, -0.5])
    assert converged
    np.testing.assert_allclose(slope, np.sum(weights * expected, axis=1), atol=1e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tvjax.TrackingWarning")
def test_long_chains_of_active_rows_are_solved_in_float32():
    """The search stalls short of the tolerance, and the active rows depend on each other."""

    def limits(x, profile):
        return tv.between(-0.1, jnp.diff(x), 0.1), tv.equal(x.sum(), 100)

    def loss(x, profile):
        return jnp.sum((x - profile) ** 2)

    tracker, solved = tv.Adaptive(tv.Box(-1, 1), steps=1000, tolerance=1e-4), []
    for phase in np.random.default_rng(0).uniform(0, 6, 24):
        profiles = np.sin(phase + np.arange(2000) / 8 + np.linspace(0, 0.1, 5)[:, None], dtype="f")
        with jax.enable_x64(False):
            run = tv.track(tracker, loss, np.zeros(2000), profiles, constraints=limits)
        solved.append(run.info.converged)
    assert np.mean(solved) > 0.97
