"""A large entry or row must not excuse an error in a small one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from convex.instances import quick_jit

import tvjax as tv
from tvjax.convex._flat import trusted


@quick_jit
def restore(g, x):
    restored = trusted(g).restore(x)
    return trusted(g).contains(x), restored, trusted(g).contains(restored)


class Above(tv.ConvexSet):
    def project(self, v):
        return jnp.maximum(v, 20.7)


class Semidefinite(tv.ConvexSet):
    def project(self, v):
        values, vectors = jnp.linalg.eigh(v)
        return (vectors * jnp.maximum(values, 0)) @ vectors.T


@pytest.mark.parametrize(
    "g",
    [
        tv.Affine([[0, 1, 0], [0, 2, 0], [0, 0, 1]], [20.7, 41.4, 21]),
        tv.Ball(0.3, [2e6, 21, 21]),
        tv.HalfSpace([0, -1, 0], -20.7),
        Above(),
    ],
)
def test_a_small_entry_beside_a_large_one(g):
    inside, x, restored = restore(g, np.float32([2e6, 20.5, 21]))
    assert restored
    assert not inside
    np.testing.assert_allclose(x, [2e6, 20.7, 21], rtol=1e-6)


def test_a_projection_that_mixes_entries_accepts_its_own_results():
    rng, g = np.random.default_rng(0), Semidefinite()
    unit = 10 ** rng.uniform(-3, 3, (200, 8, 1))
    v = np.float32(unit * rng.normal(size=(200, 8, 8)) * unit.mT)
    assert quick_jit(jax.vmap(lambda v: g.contains(g.project(v))))(v + v.mT).all()


@pytest.mark.parametrize(
    ("matrix", "vector", "expected"),
    [
        # The rows are parallel but for a column in other units.
        ([[1, 1e-8, 0], [1, -1e-8, 0], [0, 0, 1]], [3, 1, 5], [2, 1e8, 5]),
        # The small row follows from the large ones, but only to their precision.
        ([[1, 1, 0], [1, 0, 1], [0, 1, -1]], [3e6 + 0.3, 3e6, 0.3], [3e6, 1.6 / 3, 0.7 / 3]),
        # All the terms of two rows vanish.
        ([[1, 1, 0], [1, -1, 0], [3, 1, 7]], [0, 0, 7], [0, 0, 1]),
    ],
)
def test_each_row_holds_to_its_own_precision(matrix, vector, expected):
    g, v = tv.Affine(matrix, vector), np.float32([3e6 - 1, 0, 0])
    _, x, inside = restore(g, v)
    assert inside
    np.testing.assert_allclose(x, expected, rtol=1e-6, atol=1e-12)
    assert np.float64(x) @ matrix[2] == pytest.approx(vector[2], rel=1e-5)


def test_a_conflict_between_small_rows_makes_the_set_empty():
    matrix, like = np.float32([[1, 0, 0], [0, 1, 0], [0, 1, 0]]), np.zeros(3, "float32")
    with pytest.raises(ValueError, match="empty"):
        tv.Affine(matrix, np.float32([2e6, 20, 20.1])).validate(like)
    status = quick_jit(lambda g: g.validate(like))
    assert status(tv.Affine(matrix, np.float32([2e6, 20, 20.1]))) == tv.Status.EMPTY_SET
    assert status(tv.Affine(matrix, np.float32([2e6, 20, 20]))) == tv.Status.OK


def test_a_matrix_that_changes_after_the_set_is_built():
    g = tv.Affine([[1, 2, 0], [0, 0, 0], [0, 0, 0]], [1, 0, 0])
    moved = g.replace(matrix=np.array([[1.0, 2, 2], [0, 0, 0], [0, 0, 0]]))
    np.testing.assert_allclose(
        restore(moved, np.zeros(3, "float32"))[1], [1 / 9, 2 / 9, 2 / 9], 1e-6
    )


def test_the_derivative_of_a_projection_in_its_matrix():
    first = quick_jit(jax.grad(lambda g: trusted(g).project(jnp.zeros(3))[0]))
    gradient = first(tv.Affine([[1.0, 2, 0]], [1.0]))
    np.testing.assert_allclose(gradient.matrix, [[3 / 25, -4 / 25, 0]], atol=1e-14)
    np.testing.assert_allclose(gradient.vector, [1 / 5])
