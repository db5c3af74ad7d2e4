import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import distance

import tvjax as tv

X = np.zeros(3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tv.Box(1, -1), "lower exceeds upper"),
        (lambda: tv.Box(np.inf, np.inf), "empty"),
        (lambda: tv.Box(np.nan, 1), "lower must be a number"),
        (lambda: tv.Box([0, 0], [1, 1, 1]), "lower has shape"),
        (lambda: tv.Box({"a": 0, "b": 2}, 1), "lower exceeds upper"),
        (lambda: tv.Box([0, 0], 1).project(X), r"lower has shape \(2,\).*\(3,\)"),
        (lambda: tv.Box(np.zeros((3, 1)), 1).project(X), "does not broadcast"),
        (lambda: tv.Ball(-1), "radius must be non-negative"),
        (lambda: tv.Ball([1, 2, 3]).project(X), "radius must be a scalar"),
        (lambda: tv.L1Ball(-1), "radius"),
        (lambda: tv.L1Ball(1, [0, 0]).project(X), r"center has shape \(2,\)"),
        (lambda: tv.PositiveSemidefinite().project(X), r"one matrix, but has shape \(3,\)"),
        (lambda: tv.PositiveSemidefinite().project(np.eye(2, 3)), r"square.*\(2, 3\)"),
        (lambda: tv.PositiveSemidefinite().admissible_steps(X + 1), "one matrix"),
        (lambda: tv.Adaptive(tv.NuclearNorm(1)).init(np.ones((2, 2, 2))), "one matrix"),
        (lambda: tv.NuclearNorm(1).prox((np.eye(2), np.eye(2)), 1), "use a Product"),
        (lambda: tv.NuclearNorm(-1), "weight must be non-negative"),
        (lambda: tv.NuclearNorm([1, 2]).prox(np.eye(2), 1), "weight must be a scalar"),
        (lambda: tv.L1(1, domain=tv.PositiveSemidefinite()), "no exact prox"),
        (lambda: tv.Newton(tv.NuclearNorm(1)).init(np.eye(2)), "NuclearNorm; use Adaptive"),
        (lambda: tv.Newton(tv.PositiveSemidefinite()).init(np.eye(2)), "finite; use Adaptive"),
        (lambda: tv.Simplex(-1), "total"),
        (lambda: tv.BoxSum(0, 0.25, 1).project(X), r"total is above sum\(upper\)"),
        (lambda: tv.BoxSum(0, 0.25, 1).project(np.float32(X)), "empty"),
        (lambda: tv.BoxSum(1, 2, 1).project(X), r"total is below sum\(lower\)"),
        (lambda: tv.L1(-1), "weight must be non-negative"),
        (lambda: tv.L1(1).prox(X, -1), "step"),
        (lambda: tv.L1(1, domain=tv.Ball(1, center=2)), "no exact prox"),
        (lambda: tv.L1(1, [0, 0, 1], tv.Ball(1, [0, 1, 0])).project(X), "no exact prox"),
        (lambda: tv.L1(1, domain=tv.HalfSpace(1, 0)), "no exact prox"),
        (lambda: tv.L1(1, domain=tv.BoxSum(0, 0.25, 1)).project(X), "empty"),
        (lambda: tv.ElasticNet(1, 1, tv.Ball(1, center=2)), "no exact prox"),
        (lambda: tv.GroupLasso(-1), "weight"),
        (lambda: tv.GroupLasso(1, [0.5, 1, 1]), "integers"),
        (lambda: tv.GroupLasso([1, 1, 1], [0, 1, 1]).prox(X, 1), "one entry for each group"),
        (lambda: tv.HalfSpace(0, -1).project(X), "empty"),
        (lambda: tv.Affine([[1, 1, 0], [2, 2, 0]], [1, 3]).project(X), "empty"),
        (lambda: tv.Affine([[1, 1]], [1]).project(X), "3 columns"),
        (lambda: tv.Affine([[1, 1]], [1, 2]), "shape"),
    ],
)
def test_bad_values_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
    with pytest.raises(ValueError, match=message):
        jax.jit(build)()


@pytest.mark.parametrize(
    "build", [lambda: tv.Box("a", 1), lambda: tv.Box(None, 1), lambda: tv.Product([1])]
)
def test_wrong_types_are_refused(build):
    with pytest.raises(TypeError, match=r"lower|parts"):
        build()


def test_a_total_that_the_bounds_reach_only_after_rounding():
    np.testing.assert_allclose(tv.BoxSum(0, np.full(10, 0.1), 1).project(np.zeros(10)), 0.1)


def test_a_traced_bad_value_gives_nan_in_its_lane():
    x = jax.vmap(lambda cap: tv.BoxSum(0, cap, 1).project(X))(jnp.array([0.25, 0.5]))
    assert np.isnan(x[0]).all()
    np.testing.assert_allclose(x[1], 1 / 3)


class Orthant(tv.ConvexSet):
    floor: float = tv.parameter(default=0.0)

    def project(self, v):
        return jnp.where(v > self.floor, v, self.floor)  # This turns NaN into the floor.


@pytest.mark.thorough
def test_a_set_of_ones_own():
    data = np.array([[3.0, -3.0], [np.inf, 0.0], [2.0, -3.0]])
    for tracker in (tv.TVPG(Orthant(1), 1.0), tv.Adaptive(Orthant(1))):
        with pytest.warns(tv.TrackingWarning):
            run = tv.track(tracker, distance, [0, 0], data)
        np.testing.assert_allclose(run.solution, [[3, 1], [3, 1], [2, 1]])
    assert Orthant(1)([0.0]) == np.inf


def test_a_subclass_with_init_is_told_what_to_do():
    with pytest.raises(TypeError, match="declare its fields"):
        type("Mine", (tv.ConvexSet,), {"__init__": lambda self: None})
