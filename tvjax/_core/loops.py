"""Control flow and layout for loops on arrays so small that overhead is most of their time."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from tvjax._core.points import Tree
from tvjax._core.types import Array, Boolean

row = functools.partial(jax.lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
with_row = functools.partial(
    jax.lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False
)


def entries_at(vector: jax.Array, places: Array) -> jax.Array:
    """`vector[places]`. Like `row` and `with_row`, it spends nothing on negative places."""
    return vector.at[places].get(mode="clip", wrap_negative_indices=False)


def when(condition: Boolean, change: Callable[[Tree], Tree], tree: Tree) -> Tree:
    """`change(tree)` if the condition holds. Unlike `cond`, it copies nothing if not."""

    def once(carry: tuple[jax.Array, Tree]) -> tuple[jax.Array, Tree]:
        return jnp.asarray(False), change(carry[1])

    return jax.lax.while_loop(lambda carry: carry[0], once, (jnp.asarray(condition), tree))[1]


def by_rows(matrix: jax.Array) -> jax.Array:
    """The matrix, stored by rows. A loop would carry LAPACK's layout, and convert it each time."""
    return jax.lax.optimization_barrier(matrix.ravel()).reshape(matrix.shape)
