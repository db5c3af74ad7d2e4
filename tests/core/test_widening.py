"""A function that was written in float32 gives the results of float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import special

from tvjax._core.tracing.precision import in_float64, packed, unpacked
from tvjax._core.tracing.widening import has_forward_derivative, widened

X = np.float32([0.25, 0.75, 0.5, 0.125])


def square(x):
    return jnp.outer(x, x) + jnp.diag(x)


def loops(x):
    total = jax.lax.scan(lambda s, u: (s * u + 1, s), jnp.zeros((), x.dtype), x)[1].sum()
    return jax.lax.cond(total > 0, jax.checkpoint(jnp.sin), jnp.cos, total)


FUNCTIONS = {
    "loops": loops,
    "order": lambda x: jnp.sort(x) @ x + x[jnp.argmax(x)] ** 2 + jax.lax.top_k(x, 2)[0].sum(),
    "sums": lambda x: jnp.cumsum(x) @ jnp.cumprod(x) + x.at[jnp.array([0, 0])].add(x[:2]).prod(),
    "solves": lambda x: jnp.linalg.solve(square(x), x).sum() + jnp.linalg.slogdet(square(x))[1],
    "spectra": lambda x: jnp.linalg.eigvalsh(square(x))[0] + jnp.linalg.svdvals(square(x))[0],
    "factors": lambda x: jnp.linalg.cholesky(square(x)).sum() + jnp.linalg.qr(square(x))[1][0, 1],
    "filters": lambda x: jnp.abs(jnp.fft.rfft(x)).sum() + jnp.convolve(x, x, "same") @ x,
    "special": lambda x: (
        jnp.sum(
            jax.nn.sigmoid(x) * jax.nn.softplus(x) + special.gammaln(x) + jnp.arcsin(x) + jnp.tan(x)
        )
        + special.logsumexp(x)
    ),
}


def in_both(function, lanes):
    def wide(x):
        return in_float64(lambda: packed(widened(function, x, x64=False)(x.astype(jnp.float64))))

    with jax.enable_x64(False):
        found = jax.jit(jax.vmap(wide))(lanes)
    return unpacked(found), jax.jit(jax.vmap(function))(np.float64(lanes))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients_have_the_digits_of_float64(name):
    found, exact = in_both(jax.value_and_grad(FUNCTIONS[name]), np.stack([X, X[::-1]]))
    for first, second in zip(found, exact, strict=True):
        np.testing.assert_allclose(first, second, rtol=1e-12, atol=1e-13)


def test_data_and_callbacks_keep_their_own_precision():
    def function(x):
        noise = jax.random.normal(jax.random.key(0), (4,), jnp.float32)
        index = jnp.floor(jnp.float32(0.7) * jnp.float32(10)).astype(jnp.int32)
        third = jax.pure_callback(
            lambda v: v / 3, X, x.astype(jnp.float32), vmap_method="sequential"
        )
        return noise * x + index + third

    np.testing.assert_allclose(*in_both(function, X[None]), rtol=1e-15)


def test_a_function_with_only_a_reverse_rule_is_recognized():
    opaque = jax.custom_vjp(lambda x: x @ x)
    opaque.defvjp(lambda x: (opaque(x), x), lambda x, bar: (2 * bar * x,))
    assert has_forward_derivative(jax.grad(loops), X)
    assert not has_forward_derivative(jax.value_and_grad(opaque), X)
    assert not has_forward_derivative(lambda x: jax.pure_callback(np.sin, x, x), X)
