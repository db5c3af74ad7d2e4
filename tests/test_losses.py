import jax
import numpy as np
import pytest

from tvjax import losses

REGRESSION = [losses.squared, losses.huber, losses.pseudo_huber]


@pytest.mark.parametrize(
    ("dtype", "huge", "rtol"), [("float32", 1e20, 1e-5), ("float64", 1e200, 1e-12)]
)
def test_pseudo_huber_at_the_extremes(dtype, huge, rtol):
    r = np.array([0, 1e-9, 1e-4, huge, -huge], dtype)
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(losses.pseudo_huber)))(r)
    assert values.dtype == dtype
    np.testing.assert_allclose(values, [0, 5e-19, 4.999999987500001e-9, huge, huge], rtol)
    np.testing.assert_allclose(slopes, [0, 1e-9, 9.999999950000001e-5, 1, -1], rtol)


def test_values_and_curvature():
    assert losses.pseudo_huber(5.0, 1.0, kappa=3) == pytest.approx(6)
    assert jax.hessian(lambda r: losses.pseudo_huber(r, kappa=3))(4.0) == pytest.approx(0.216)
    assert losses.huber(5, 1, kappa=3) == 7.5
    assert losses.squared(5, 1) == 8
    np.testing.assert_allclose(
        losses.logistic(np.array([0, -800]), np.array([1, 1])), [np.log(2), 800]
    )
    assert jax.grad(losses.logistic)(0.0, True) == -0.5


@pytest.mark.parametrize("loss", [*REGRESSION, losses.logistic])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_column_against_a_vector_is_refused(loss, dtype):
    with pytest.raises(ValueError, match=r"shape \(2, 1\) and targets \(2,\)"):
        loss(np.ones((2, 1), dtype), np.ones(2, dtype))


def test_wrong_labels_and_scales():
    labels = np.array([1, -1])
    with pytest.raises(ValueError, match="not -1"):
        losses.logistic(np.zeros(2), labels)
    assert np.isnan(jax.jit(losses.logistic)(np.zeros(2), labels)).tolist() == [False, True]
    with pytest.raises(ValueError, match="kappa"):
        losses.pseudo_huber(1.0, kappa=0)


def test_logistic_at_infinite_scores():
    scores, labels = np.repeat([np.inf, -np.inf], 3), np.tile([1, 0, 0.5], 2)
    values, slopes = jax.vmap(jax.value_and_grad(losses.logistic))(scores, labels)
    np.testing.assert_array_equal(values, [0, np.inf, np.inf, np.inf, 0, np.inf])
    np.testing.assert_array_equal(slopes, [0, 1, 0.5, -1, 0, -0.5])
