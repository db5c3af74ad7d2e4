"""One round's smooth function."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from tvjax._core.module import Module, static
from tvjax._core.points import Point, cast

Loss: TypeAlias = Callable[[Point, Any], jax.Array]


class Objective(Module):
    """The function `f(x) = loss(x, data)`.

    `loss` is compiled in and `data` is traced, so new data costs no compilation. Define `loss`
    once: a new function each round is compiled each round.
    """

    loss: Loss = static()
    data: Any = None

    def __post_init__(self) -> None:
        if not callable(self.loss):
            raise TypeError(f"loss must be a function (x, data) -> scalar, not {self.loss!r}")

    def __call__(self, x: Point) -> jax.Array:
        value = jnp.asarray(self.loss(x, self.data))
        if value.ndim:
            raise ValueError(f"loss must return a scalar, not shape {value.shape}; sum it")
        return value if jnp.issubdtype(value.dtype, jnp.inexact) else value.astype(float)

    def value_and_grad(self, x: Point) -> tuple[jax.Array, Point]:
        """The value and gradient in the dtype of x. See `grad` for infinite entries."""
        value, gradient = jax.value_and_grad(self)(x)
        marked = jax.tree.map(lambda leaf: jnp.where(jnp.isinf(leaf), jnp.nan, leaf), gradient)
        return cast(value, x), marked

    def grad(self, x: Point) -> Point:
        """The gradient. Infinite entries come back as NaN, which a projection cannot clip away."""
        return self.value_and_grad(x)[1]


def require_objective(f: Any) -> None:
    if not isinstance(f, Objective):
        raise TypeError(
            f"f must be tv.Objective(loss, data), not {type(f).__name__}: "
            "a bare function would be compiled again for each round's data"
        )
