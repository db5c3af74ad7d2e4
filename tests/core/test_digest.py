"""A program's hash tells it from every other, or the program says what the hash leaves out."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback
from jax.extend.core import Primitive

from tvjax._core.tracing.programs import trace

X = np.ones(3)


def root(equation=1.0, solution=1.0, tangent=1.0):
    return lambda x: lax.custom_root(
        lambda y: y - equation * x, x, lambda _, y: solution * y, lambda _, y: tangent * y
    )


def drawn(partitionable):
    def draw(x):
        with jax.threefry_partitionable(partitionable):
            return x + jax.random.bits(jax.random.key(0), (3,))

    return draw


def remade(gain):
    def function(x):
        with jax._src.config.remat3(True):
            return jax.checkpoint(lambda x: gain * x)(x)

    return function


FAMILIES = {
    "searchsorted": lambda other: lambda x: jnp.searchsorted(x, x, "right" if other else "left"),
    "a root's equation": lambda other: root(equation=1.0 + other),
    "a root's solver": lambda other: root(solution=1.0 + other),
    "a root's tangent": lambda other: root(tangent=1.0 + other),
    "reduce": lambda other: lambda x: lax.reduce(x, 0.0, lambda a, b: a + b + other, [0]),
    "random": drawn,
    "checkpoint": lambda other: remade(2.0 + other),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_a_hash_follows_what_is_computed(name):
    first, same, other = (trace(FAMILIES[name](flag), X).code for flag in (False, False, True))
    assert first.digest == same.digest != other.digest
    assert not first.unknown


def test_common_operations_are_all_known():
    def busy(x):
        jax.debug.print("{}", x)
        jax.debug.callback(print, x)
        matrix = jnp.diag(jax.checkpoint(jnp.sin, policy=jax.checkpoint_policies.dots_saveable)(x))
        return (
            jnp.matmul(jnp.linalg.solve(matrix, x), x, precision="highest"),
            jnp.nonzero(x, size=2),
            jnp.fft.rfft(jnp.convolve(x, x)),
            lax.scan(lambda c, row: (c.at[0].add(row), row), jnp.sort(x), jax.device_put(x)),
        )

    assert not trace(busy, X).code.unknown


_foreign = Primitive("sin")
_foreign.def_abstract_eval(lambda x: x)
UNKNOWN = {
    "pure_callback": lambda x: jax.pure_callback(np.sin, x, x),
    "io_callback": lambda x: io_callback(np.sin, x, x),
    "custom_vmap_call": jax.custom_batching.sequential_vmap(jnp.sin),
    "ffi_call": lambda x: jax.ffi.ffi_call("kernel", x)(x),
    "sin": _foreign.bind,
}


@pytest.mark.parametrize("name", UNKNOWN)
def test_what_cannot_be_hashed_is_named_from_any_depth(name):
    nested = jax.jit(lambda x: lax.cond(x[0] > 0, UNKNOWN[name], jnp.cos, x))
    assert set(trace(nested, X).code.unknown) == {name}
