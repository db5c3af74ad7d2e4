"""Control flow and fusion for loops whose arrays are so small that overhead is most of the time."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata

from tvjax._core.points import Tree


def when(condition: jax.Array, change: Callable[[Tree], Tree], tree: Tree) -> Tree:
    """`change(tree)` if the condition holds. Unlike `cond`, it copies nothing if not."""

    def once(carry: tuple[jax.Array, Tree]) -> tuple[jax.Array, Tree]:
        return jnp.asarray(False), change(carry[1])

    return jax.lax.while_loop(lambda carry: carry[0], once, (condition, tree))[1]


def by_rows(matrix: jax.Array) -> jax.Array:
    """The matrix, stored row by row. A loop would carry LAPACK's layout, and convert it each time."""
    return jax.lax.optimization_barrier(matrix.ravel()).reshape(matrix.shape)


def in_one_kernel(compute: Callable[[], Tree]) -> Tree:
    """`compute()`, which XLA compiles as one function on the CPU instead of one an operation.

    It must hold no sort, scatter, FFT, factorization or product of two matrices, for which that
    compilation fails. So it must never run a user's function, and never be batched.
    """
    if jax.default_backend() != "cpu":
        return compute()
    return set_xla_metadata(jax.jit(compute)(), xla_cpu_small_call="true", inlineable="false")
