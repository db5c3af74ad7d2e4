"""Patterns from the trace, against the Jacobians of the same functions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO, BCSR

from tvjax._core.tracing.sparsity import LinearMap, TooDenseError

RNG = np.random.default_rng(0)
SQUARE, TAIL, HEAD = RNG.normal(size=(3, 3)), *RNG.integers(-12, 12, (2, 20))
THIN = RNG.normal(size=(7, 12)) * (RNG.random((7, 12)) < 0.3)
BY_PAIRS, BY_ROWS = BCOO.fromdense(THIN, nse=40), BCSR.fromdense(THIN)


def stages(x):
    return x.reshape(4, 3)


EXACT = {
    "slices": lambda x: jnp.concatenate([x[::-2] * x[:6], jnp.diff(x), jnp.roll(x, 5)]),
    "padding": lambda x: jnp.pad(stages(x).T, 1) + jnp.tile(x[:2], (5, 3)),
    "stages": lambda x: jax.vmap(lambda s: jnp.sin(SQUARE @ s) * s[0])(stages(x)),
    "products": lambda x: jnp.einsum("ki,kj->kij", stages(x), stages(x) @ SQUARE).sum(1),
    "solves": lambda x: jax.vmap(lambda s: jnp.linalg.solve(SQUARE + s, s))(stages(x)),
    "edges": lambda x: jax.ops.segment_sum(x[TAIL] ** 2, HEAD, 9),
    "out of range": lambda x: x.at[2 * TAIL].get(mode="fill", fill_value=0.0),
    "updates": lambda x: x.at[np.array([1, 4])].set(x[-2:] ** 2).at[3].add(x[0]),
    "masks": lambda x: jnp.where(np.arange(12) % 3 == 0, x, x[::-1] ** 2) + jnp.diag(x)[2],
    "a budget": lambda x: jnp.append(x**2, x.sum()),
    "a rollout": lambda x: jax.lax.scan(lambda s, u: (s * u, s), x[:3], stages(x))[1],
    "a counted loop": lambda x: jax.lax.map(lambda k: x[k] * x[k + 2], jnp.arange(10)),
    "BCOO": lambda x: jnp.append(BY_PAIRS @ x, x[:7] @ BY_PAIRS),
    "a transposed BCOO": lambda x: jnp.append(BY_PAIRS.T @ x[:7], x @ BY_PAIRS.T),
    "BCSR": lambda x: BY_ROWS @ jnp.stack([x, x[::-1]], 1),
    "nothing": lambda x: jnp.ones(3),
}
COVERED = {
    "a choice": lambda x: jnp.where(x > 0, x, x[::-1]),
    "a branch": lambda x: jax.lax.cond(x[0] > 0, lambda: x[:4], lambda: x[4:8]),
    "a sort": jnp.sort,
    "a traced index": lambda x: x[jnp.argmax(x)],
    "running sums": lambda x: jnp.cumsum(stages(x), 0),
    "a transform": lambda x: jnp.fft.rfft(x).real,
    "a weight of 0": lambda x: np.zeros(12) * x,
}


def pattern_of(function, most=10**6, size=12):
    def product(v, x):
        return [jax.jvp(function, (x,), (v,))[1].ravel()]

    return LinearMap(product, np.ones(size), np.ones(size)).pattern(most).toarray()


def sampled(function):
    jacobian = jax.jit(jax.jacfwd(lambda x: function(x).ravel()))
    return np.any([jacobian(x) for x in np.random.default_rng(1).normal(size=(10, 12))], axis=0)


@pytest.mark.parametrize("name", EXACT)
def test_the_pattern_is_that_of_the_jacobian(name):
    np.testing.assert_array_equal(pattern_of(EXACT[name]), sampled(EXACT[name]))


@pytest.mark.parametrize("name", COVERED)
def test_where_values_decide_it_has_all_that_they_could_give(name):
    pattern = pattern_of(COVERED[name])
    assert pattern.any(axis=1).all()
    assert np.all(pattern >= sampled(COVERED[name]))


def test_a_dense_one_is_refused_before_it_is_made_and_its_line_is_named():
    with pytest.raises(TooDenseError, match=r"test_sparsity\.py:\d+"):
        pattern_of(lambda x: x - x.mean(), size=10**6, most=10**7)
