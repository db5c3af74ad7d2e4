"""Colourings and sparse factors, against dense arithmetic."""

import jax
import numpy as np
import pytest
from scipy import sparse

from tvjax._core.tracing.kernels import kernel
from tvjax.linalg.colouring import Colouring
from tvjax.linalg.elimination import Elimination, TooFullError
from tvjax.linalg.ldl import Solver


def chain(stages, width, rng):
    """A symmetric matrix of dense blocks along a chain, with a full row, in a random order."""
    links = sparse.kron(sparse.eye(stages) + sparse.eye(stages, k=1), np.ones((width, width)))
    matrix = links.toarray() * rng.normal(size=links.shape)
    matrix[0] = rng.normal(size=len(matrix))
    order = rng.permutation(len(matrix))
    return (matrix + matrix.T)[order][:, order]


def test_a_few_products_give_every_entry():
    matrix = chain(100, 2, np.random.default_rng(0))[:150]
    pattern = sparse.csr_array(matrix)
    colouring = Colouring(pattern)
    entries = colouring.entries(lambda v: matrix @ v, lambda u: u @ matrix)
    np.testing.assert_array_equal(entries, pattern.data)
    assert colouring.products <= 12


@pytest.mark.parametrize(
    ("stages", "width", "block"), [(1, 1, 1), (200, 1, 1), (30, 7, 4), (6, 30, 8)]
)
def test_a_factor_solves_after_a_change_of_its_diagonal(stages, width, block):
    rng = np.random.default_rng(width)
    matrix = chain(stages, width, rng)
    lower, b = sparse.coo_array(np.tril(matrix)), rng.normal(size=len(matrix))
    first = rng.choice([-1, 1], len(b)) * 2 * np.abs(matrix).sum(axis=1)
    second = first * np.where(np.arange(len(b)) % 50 == 0, -3, 1)
    plan = Elimination.of(sparse.csr_array(matrix != 0), 10**6, [block])
    solver = Solver(plan, *lower.coords)

    def solve():
        blocks = solver.matrix(lower.data)
        factor = solver.factor(solver.blank(), blocks, first, np.sign(first))
        factor = solver.factor(factor, blocks, second, np.sign(second))
        return solver.times(blocks, b), solver.solve(factor, b), solver.pivots(factor)

    product, x, pivots = jax.jit(lambda: kernel(solve))()
    np.testing.assert_allclose(product, matrix @ b, atol=1e-12)
    np.testing.assert_allclose(matrix @ x + second * x, b, atol=1e-12)
    np.testing.assert_array_equal(np.sign(pivots), np.sign(second))


def test_a_factor_grows_as_a_chain_does_whatever_its_order():
    patterns = (sparse.csr_array(chain(n, 3, np.random.default_rng(n)) != 0) for n in (80, 800))
    short, long = (Elimination.of(pattern, 10**6).size for pattern in patterns)
    assert long < 12 * short


def test_a_factor_past_the_limit_is_refused():
    with pytest.raises(TooFullError):
        Elimination.of(sparse.csr_array(np.ones((100, 100), bool)), 5000)
