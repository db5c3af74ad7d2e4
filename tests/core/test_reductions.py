"""Sums, norms and products."""

import jax
import numpy as np
import pytest

from tvjax._core.points import inner, matmul
from tvjax._core.reductions import norms, place_of_largest, sums


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_norms_and_sums_keep_to_their_own_vectors_at_any_scale(dtype):
    info, sides = np.finfo(dtype), np.array([3, -4, 0], dtype)
    units = np.array([16 * info.tiny, 1, info.max / 16], dtype)
    vectors = [*np.outer(units, sides), 0 * sides, sides + np.inf, sides + np.nan]
    lengths, totals = jax.jit(lambda *v: (norms(*v), sums(*v)))(*vectors)
    np.testing.assert_allclose(lengths, [*(5 * units), 0, np.inf, np.nan], rtol=4 * info.eps)
    np.testing.assert_allclose(totals, [*-units, 0, np.inf, np.nan], rtol=8 * info.eps)


def test_empty_vectors_have_no_length_and_sum_to_zero():
    results = jax.jit(lambda v: [*norms(v, v), *sums(v, v)])(np.zeros(0))
    np.testing.assert_array_equal(results, np.zeros(4))


@pytest.mark.parametrize(("platform", "asks"), [("cuda", True), ("cpu", False)])
def test_the_precision_of_products_follows_the_target_of_an_export(platform, asks):
    def products(x, matrix):
        return inner(x, matmul(matrix, x)) + sum(sums(x, x))

    export = jax.export.export(jax.jit(jax.value_and_grad(products)), platforms=[platform])
    text = export(np.ones(3, "f"), np.eye(3, dtype="f")).mlir_module()
    lines = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert {"HIGHEST" in line for line in lines} == {asks}


@pytest.mark.parametrize("count", [1, 2, 7, 8, 300])
def test_the_place_of_the_largest_is_its_first(count):
    rng, find = np.random.default_rng(count), jax.jit(place_of_largest)
    for _ in range(50):
        sizes = rng.choice([0, 1e-300, 0.5, 1, 1 + 1e-9, 1e300, np.inf], count)
        assert find(sizes) == (np.argmax(sizes) if sizes.any() else -1)
    assert find(np.zeros(count)) == -1
