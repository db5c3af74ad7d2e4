"""One round's smooth function."""

from collections.abc import Callable
from typing import Any, Self, TypeAlias

import jax
import jax.numpy as jnp

from tvjax._core.module import Module, function
from tvjax._core.points import Point, cast
from tvjax._core.programs import trace

Loss: TypeAlias = Callable[[Point, Any], jax.Array]


class Objective(Module):
    """The function `f(x) = loss(x, data)`.

    `loss` is compiled in and `data` is traced, so new data costs no compilation. Define `loss`
    once: a new function each round is compiled each round.
    """

    loss: Loss = function()
    data: Any = None

    def __post_init__(self) -> None:
        require_loss(self.loss)

    def __call__(self, x: Point) -> jax.Array:
        value = jnp.asarray(self.loss(x, self.data))
        if value.ndim:
            raise ValueError(f"loss must return a scalar, not shape {value.shape}; sum it")
        return value if jnp.issubdtype(value.dtype, jnp.inexact) else value.astype(float)

    def traced(self, x: Point) -> Self:
        """This objective with its loss fixed as it is now, for points shaped as `x`."""
        return self.replace(loss=trace(self.loss, x, self.data))

    def value_and_grad(self, x: Point) -> tuple[jax.Array, Point]:
        """The value and gradient in the dtype of x. See `grad` for infinite entries."""
        value, gradient = jax.value_and_grad(self)(x)
        marked = jax.tree.map(lambda leaf: jnp.where(jnp.isinf(leaf), jnp.nan, leaf), gradient)
        return cast(value, x), marked

    def grad(self, x: Point) -> Point:
        """The gradient. Infinite entries come back as NaN, which a projection cannot clip away."""
        return self.value_and_grad(x)[1]


def require_loss(loss: Any) -> None:
    if not callable(loss):
        raise TypeError(f"loss must be a function (x, data) -> scalar, not {loss!r}")


def require_objective(f: Any) -> None:
    if not isinstance(f, Objective):
        raise TypeError(
            f"f must be tv.Objective(loss, data), not {type(f).__name__}: "
            "a bare function would be compiled again for each round's data"
        )
