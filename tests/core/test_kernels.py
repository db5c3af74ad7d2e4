"""Runs of small operations as single kernels. A wrong mark can abort the process."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tvjax as tv
from tvjax._core.tracing import kernels
from tvjax._core.tracing.kernels import fused

pytestmark = pytest.mark.rounding
RNG = np.random.default_rng(0)
X, SQUARE, TALL = RNG.normal(size=8), RNG.normal(size=(8, 8)), RNG.normal(size=(600, 8))
CAN_MARK = jax.default_backend() == "cpu" and jax.__version_info__[:3] <= kernels._NEWEST_JAX


def chain(x):
    for _ in range(8):
        x = jnp.tanh(x) + x.sum() / 100
    return x


def compiled(function, *arguments):
    """The result, and the number of marked calls."""
    program = jax.jit(function).lower(*arguments).compile()
    return program(*arguments), len(re.findall(r" call\(.*inlineable=", program.as_text()))


SAFE = {
    "a matrix times a vector": lambda x: SQUARE @ x,
    "a loop": lambda x: jax.lax.fori_loop(0, 3, lambda i, x: x + x[i], x),
    "a branch": lambda x: jax.lax.cond(x[0] > 0, jnp.sin, jnp.cumsum, x),
}
UNSAFE = {
    "sort": jnp.sort,
    "scatter": lambda x: x.at[jnp.argsort(x)[:3]].add(1),
    "FFT": lambda x: jnp.fft.irfft(jnp.fft.rfft(x) ** 2) / 10,
    "LAPACK": lambda x: jnp.linalg.solve(SQUARE + jnp.diag(x), x),
    "a product of matrices": lambda x: ((TALL * x).T @ TALL)[0] / 600,
    "a long sum": lambda x: jnp.mean(jnp.sin(TALL * x), axis=0),
    "a long inner product": lambda x: x * jnp.vdot(TALL * x, TALL) / 4800,
    "bfloat16": lambda x: (jnp.bfloat16(SQUARE > 0) @ jnp.bfloat16(x > 0)).astype(float),
    "no entries": lambda x: jnp.concatenate([x, x[:0]]) + jnp.sum(x[:0]),
    "random numbers": lambda x: x + jax.random.normal(jax.random.key(jnp.argmax(x)), x.shape),
}


@pytest.mark.parametrize("name", [*SAFE, *UNSAFE])
def test_only_safe_operations_share_a_kernel(name):
    def compute(x):
        return jax.lax.fori_loop(0, 2, lambda _, x: chain((SAFE | UNSAFE)[name](chain(x))), x)

    result, count = compiled(lambda x: fused(lambda: compute(x)), X)
    np.testing.assert_allclose(result, jax.jit(compute)(X), rtol=1e-9, atol=1e-12)
    assert count == CAN_MARK * (1 if name in SAFE else 2)


def test_arguments_that_the_compiler_finds_unused_or_constant():
    def compute(x, ignored):
        weights = jnp.arange(8.0)
        return fused(lambda: chain(weights * jnp.where(jnp.zeros((), bool), ignored, x)))

    result, count = compiled(compute, X, X)
    np.testing.assert_allclose(result, chain(np.arange(8) * X))
    assert count == CAN_MARK


def test_a_result_that_is_an_argument_does_not_mark_its_source():
    def compute(x):
        ordered = jax.jit(jnp.sort)(x)
        return fused(lambda: (ordered, chain(ordered)))

    (ordered, _), count = compiled(compute, X)
    np.testing.assert_array_equal(ordered, np.sort(X))
    assert count == CAN_MARK


def test_an_export_has_no_mark():
    exported = jax.export.export(jax.jit(lambda x: fused(lambda: chain(x))))(X)
    assert compiled(exported.call, X)[1] == 0


def test_a_batch_has_no_mark():
    result, count = compiled(jax.vmap(lambda x: fused(lambda: chain(SQUARE @ x))), TALL)
    np.testing.assert_allclose(result[7], chain(SQUARE @ TALL[7]))
    assert count == 0


@pytest.mark.thorough
@pytest.mark.parametrize(
    "tracker", [tv.Adaptive(tv.Box(-1, 1), steps=30), tv.Newton(tv.Box(-1, 1))]
)
def test_a_users_loss_may_hold_anything(tracker):
    def loss(x, target):
        error = x - target
        spectrum, largest = jnp.fft.fft(error), jnp.sort(error**2)
        return jnp.mean((TALL * error) ** 2) + (spectrum @ spectrum.conj()).real + largest.sum()

    run, count = compiled(lambda data: tv.track(tracker, loss, np.zeros(8), data), SQUARE)
    np.testing.assert_allclose(run.solution, SQUARE.clip(-1, 1), atol=1e-6)
    assert (count > 0) == CAN_MARK
