"""The column of gradients is a count, whatever a tracker declares."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy.sparse.linalg import cg
from support import distance

import tvjax as tv
from tvjax._core.tracing.counting import count_gradients
from tvjax.study import compare


def halve(f, x):
    return x - f.grad(x) / 2


def until_small(f, x):
    """From 8 it takes three steps to get below 1.5."""
    return lax.while_loop(lambda x: x > 1.5, lambda x: halve(f, x), x)


def after_each_row(f, x):
    def step(total, row):
        small = until_small(f, row * x)
        return 2 * total + small, small

    return lax.scan(step, x, jnp.array([1.0, 0.1, 3.0]), reverse=True)


def newton(f, x):
    return cg(lambda v: jax.jvp(f.grad, [x], [v])[1], f.grad(x))[0]


def in_a_root(f, x):
    return lax.custom_root(lambda y: y - 1, x, lambda _, y: until_small(f, y), lambda _, y: y)


METHODS = {
    "values alone": (lambda f, x: f(x), 0),
    "jax.grad": (lambda f, x: jax.grad(f)(x) + jax.value_and_grad(f)(2 * x)[1], 2),
    "the bare loss": (lambda f, x: jax.grad(f.loss)(x, f.data), 1),
    "forward mode": (lambda f, x: jax.jacfwd(f)(x), 1),
    "vmap": (lambda f, x: jax.vmap(f.grad)(x * jnp.arange(5)), 5),
    "fixed loop": (lambda f, x: lax.fori_loop(0, 7, lambda _, x: halve(f, x), x), 7),
    "while": (until_small, 3),
    "while in jit": (lambda f, x: jax.jit(lambda x: until_small(f, x))(x), 3),
    "while in checkpoint": (lambda f, x: jax.checkpoint(lambda x: until_small(f, x))(x), 3),
    "while in scan": (after_each_row, 3 + 0 + 4),
    "while in vmap": (lambda f, x: jax.vmap(lambda x: until_small(f, x))(x / jnp.array([1, 4])), 6),
    "test of a while": (lambda f, x: lax.while_loop(lambda x: f.grad(x) > 1.5, jnp.sqrt, x), 4),
    "branch taken": (lambda f, x: lax.cond(x > 0, f.grad, jnp.abs, x), 1),
    "branch not taken": (lambda f, x: lax.cond(x < 0, f.grad, jnp.abs, x), 0),
    "the solver of a root": (in_a_root, 3),
    # One gradient, and the Hessian's products with the start and with the one direction.
    "conjugate gradients": (newton, 3),
}


@pytest.mark.parametrize("name", ["jax.grad", "vmap", "while in checkpoint"])
def test_the_count_holds_with_the_next_checkpoint_of_jax(name):
    with jax._src.config.remat3(True):
        test_gradients_are_counted_and_results_unchanged(name)


@pytest.mark.parametrize("name", METHODS)
def test_gradients_are_counted_and_results_unchanged(name):
    method, expected = METHODS[name]

    def counted(x):
        return count_gradients(lambda loss: method(tv.Objective(loss, 0.0), x), distance)

    results, count = jax.jit(counted)(jnp.float64(8))
    assert count == expected
    plain = jax.jit(lambda x: method(tv.Objective(distance, 0.0), x))(jnp.float64(8))
    np.testing.assert_equal(jax.device_get(results), jax.device_get(plain))


@pytest.mark.thorough
def test_a_study_shows_the_mean_count():
    class Irregular(tv.Tracker):
        def advance(self, state, f):
            x = lax.fori_loop(0, state.round % 4, lambda _, x: x - jax.grad(f)(x) / 2, state.x)
            return state.replace(x=x)

    def problem(seed):
        return tv.problems.Problem(distance, 0.0, np.ones(8), minimum=lambda _: 0.0)

    trackers = {"own": Irregular(tv.Reals(), steps=10), "Adaptive": tv.Adaptive(steps=3)}
    result = compare(trackers, problem, 2, progress=False)
    assert result.steps == {"own": 1.5, "Adaptive": 3}
    assert result.summary()["evaluations"].tolist() == [1.5, 3]
    assert " 1.5 " in str(result)
