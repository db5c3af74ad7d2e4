"""Control flow and layout for loops on arrays so small that overhead is most of their time."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from tvjax._core.points import Tree
from tvjax._core.types import Boolean


def when(condition: Boolean, change: Callable[[Tree], Tree], tree: Tree) -> Tree:
    """`change(tree)` if the condition holds. Unlike `cond`, it copies nothing if not."""

    def once(carry: tuple[jax.Array, Tree]) -> tuple[jax.Array, Tree]:
        return jnp.asarray(False), change(carry[1])

    return jax.lax.while_loop(lambda carry: carry[0], once, (jnp.asarray(condition), tree))[1]


def by_rows(matrix: jax.Array) -> jax.Array:
    """The matrix, stored by rows. A loop would carry LAPACK's layout, and convert it each time."""
    return jax.lax.optimization_barrier(matrix.ravel()).reshape(matrix.shape)
