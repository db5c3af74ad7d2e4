"""How constraints reach trackers, drivers and `minimize`, and what is refused."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import TRACKERS, assert_same, distance

import tvjax as tv

X0, TARGETS = np.zeros(3), np.array([[3.0, 1, 0], [0, 2, 5], [1, 1, 1], [4, 0, 0]])


def limits(x, target):
    return {"each": tv.at_most(x, 2.0), "sum": tv.at_least(x.sum(), 0.0)}


@pytest.mark.thorough
def test_every_driver_takes_them():
    tracker, shifts = tv.Newton(), {"shift": tv.recede, "shift_dual": tv.recede}
    run = tv.track(
        tracker,
        distance,
        X0,
        TARGETS,
        constraints=limits,
        record=lambda state, f: (state.dual, f.limits(state.x)["each"].violation),
        **shifts,
    )
    np.testing.assert_allclose(run.solution, np.minimum(TARGETS, 2))
    np.testing.assert_allclose(run.dual["each"], np.maximum(TARGETS - 2, 0))
    np.testing.assert_array_equal(run.x[1:], run.solution[:-1, [1, 2, 2]])
    np.testing.assert_array_equal(run.extra[0]["each"][1:], run.dual["each"][:-1, [1, 2, 2]])

    (part,) = tv.stream(tracker, distance, X0, TARGETS, constraints=limits, **shifts)
    assert_same((part.x, part.dual), (run.x, run.dual), 1e-12)
    problem = tv.problems.Problem(distance, X0, TARGETS, constraints=limits)
    assert_same(problem.track(tracker).dual, run.dual, 1e-12)
    found = tv.problems.optima(problem)
    assert_same((found.x, found.dual), (run.solution, run.dual), 1e-12)


@pytest.mark.parametrize("g", [tv.Box(-9, 9), tv.GroupLasso(0.0)])
@pytest.mark.thorough
def test_minimize_solves_or_says_that_limits_conflict(g):
    def variation(x, data):
        return [
            tv.equal(jnp.diff(x[0]), 0, price=0.5),
            tv.at_least(x[0, 0], data[1]),
            tv.at_most(x, 5),
        ]

    def solve(least, **options):
        f = tv.Objective(
            lambda x, data: distance(x, data[0]), (TARGETS[:1], least), constraints=variation
        )
        return tv.minimize(f, g, X0[None], max_steps=2000, **options)

    found = solve(0.0)
    np.testing.assert_allclose(found.x[0], [2.5, 1, 0.5], rtol=1e-6)
    np.testing.assert_allclose(found.dual[0], [-0.5, -0.5], rtol=1e-6)
    assert found.value == pytest.approx(1.25)
    assert found.mapping < 1e-6
    assert found.gap < 1e-12 or not isinstance(g, tv.Box)
    with pytest.raises(tv.ConvergenceError, match=r"violated by .* the constraints can be met"):
        solve(6.0)
    with pytest.raises(tv.ConvergenceError, match="or a constraint is not"):
        solve(np.nan)


@pytest.mark.parametrize("name", sorted(TRACKERS.keys() - {"Newton", "Adaptive", "PrimalDual"}))
def test_other_trackers_refuse_them_by_name(name):
    tracker, f = TRACKERS[name](tv.Box(-1, 1), 1.0), tv.Objective(distance, X0, constraints=limits)
    with pytest.raises(TypeError, match="takes no constraints; use Newton, Adaptive or PrimalDual"):
        tracker.init(X0, f)
    if name == "TVPG":
        with pytest.raises(TypeError, match="TVPG takes no constraints"):
            tracker.update(tracker.init(X0), f)
        with pytest.raises(TypeError, match="TVPG takes no constraints"):
            tv.track(tracker, distance, X0, TARGETS, constraints=limits)


@pytest.mark.parametrize(
    ("constraints", "error", "message"),
    [
        (lambda x, _: x <= 1, TypeError, r"write `a <= b` as tv.at_most"),
        (lambda x, _: None, TypeError, "must return tv.equal"),
        (lambda x, _: tv.equal(x <= 1, 1), TypeError, "value is a comparison"),
        (lambda x, _: tv.between(None, x, 1), TypeError, "give an infinity for no limit"),
        (lambda x, _: tv.at_most(x, np.ones(2)), ValueError, "do not broadcast"),
        (lambda x, _: tv.at_most(x, 1, price=-1), ValueError, "price must be non-negative"),
        (
            lambda x, _: tv.at_most(x, 1, price=x),
            ValueError,
            "price of a limit must not depend on x",
        ),
        (tv.at_most(0.0, 1.0), TypeError, "constraints must be a function"),
    ],
)
def test_bad_constraints_name_their_cause(constraints, error, message):
    with pytest.raises(error, match=message):
        tv.track(tv.Newton(), distance, X0, TARGETS, constraints=constraints)


def test_they_cannot_be_dropped_or_ignored_by_mistake():
    tracker, f = tv.Newton(), tv.Objective(distance, X0, constraints=limits)
    with pytest.raises(ValueError, match="but there are no constraints"):
        tracker.update(tracker.init(X0, f), tv.Objective(distance, X0))
    with pytest.raises(ValueError, match="shift_dual moves the multipliers"):
        tracker.shift(tracker.init(X0), tv.recede, tv.recede)
    with pytest.raises(TypeError, match="gap_bound takes no constraints"):
        tv.gap_bound(f, tv.Box(0, 1), X0)
    with pytest.raises(TypeError, match="f has constraints already"):
        tv.minimize(f, tv.Reals(), X0, constraints=limits)


def test_recede_only_moves_the_named_parts():
    class Plan(NamedTuple):
        inputs: jax.Array
        rest: dict

    stages, moved = np.arange(3), [1, 2, 2]
    plan = Plan(stages, {"path": (stages, stages), "start": stages, "slack": 7})
    leaves = jax.tree.leaves(tv.recede_only("inputs", "path")(plan))
    assert [np.asarray(leaf).tolist() for leaf in leaves] == [moved, moved, moved, 7, [0, 1, 2]]
    assert tv.recede(plan).rest["start"].tolist() == moved
    with pytest.raises(ValueError, match="'input' is not among"):
        tv.recede_only("input")(plan)


def test_the_violation_of_a_cone_does_not_overflow():
    limit = tv.norm_at_most(np.float32([[3e20, 4e20], [3, 4]]), np.float32(1))
    np.testing.assert_allclose(limit.violation, [5e20, 4], rtol=1e-6)
