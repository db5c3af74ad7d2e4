"""One round's smooth function."""

from collections.abc import Callable
from typing import Self, TypeAlias

import jax
import jax.numpy as jnp

from tvjax._core.inputs import own_data
from tvjax._core.module import Module, function
from tvjax._core.points import cast
from tvjax._core.tracing.programs import trace, trace_if_given
from tvjax._core.types import Point, PyTree
from tvjax.constraints import Constraints

Loss: TypeAlias = Callable[[PyTree, PyTree], jax.Array]
"""`loss(x, data)`. Each loss takes its own kind of point, so `Point` would ask too much of it."""


class Objective(Module):
    """One round's smooth convex function, `f(x) = loss(x, data)`.

    A jitted function that takes an objective, such as a tracker's `update`, compiles the loss in
    and traces the data. So define `loss` once, and put all that changes in `data`.

    Args:
        loss: A JAX function `(x, data) -> scalar`.
        data: Any pytree. NumPy and pandas arrays in it are copied, with NaN for masked entries.
        constraints: A JAX function `(x, data)` that returns any pytree of `equal`, `between`,
            `at_most`, `at_least` and `norm_at_most`. `Newton`, `Adaptive`, `PrimalDual` and
            `minimize` take them.

    Raises:
        TypeError: If `loss` or `constraints` is not callable, or `data` holds dates or text.
        ValueError: If a number in `data` is beyond the range of JAX's present precision.

    Example:
        >>> f = tv.Objective(lambda x, target: (x - target) ** 2, 3.0)
        >>> print(f(1.0), f.grad(1.0))
        4.0 -4.0
    """

    loss: Loss = function()
    data: PyTree = None
    constraints: Constraints | None = function(default=None, kw_only=True)

    def __post_init__(self) -> None:
        require_loss(self.loss)
        require_constraints(self.constraints)
        self.__dict__["data"] = own_data(self.data, "data")

    def __call__(self, x: Point) -> jax.Array:
        """The value of the loss, without g and without the prices of soft limits.

        Args:
            x: A point.

        Returns:
            A floating scalar.
        """
        value = jnp.asarray(self.loss(own_data(x), self.data))
        if value.ndim:
            raise ValueError(f"loss must return a scalar, not shape {value.shape}; sum it")
        return value if jnp.issubdtype(value.dtype, jnp.inexact) else value.astype(float)

    def value_and_grad(self, x: Point) -> tuple[jax.Array, Point]:
        """The value and the gradient, from one evaluation.

        Args:
            x: A point.

        Returns:
            The value in the dtype of x, and the gradient as `grad` gives it.
        """
        value, gradient = jax.value_and_grad(self)(own_data(x))
        marked = jax.tree.map(lambda leaf: jnp.where(jnp.isinf(leaf), jnp.nan, leaf), gradient)
        return cast(value, gradient), marked

    def grad(self, x: Point) -> Point:
        """The gradient of the loss.

        Args:
            x: A point.

        Returns:
            A pytree like x. Infinite entries become NaN, which a projection cannot clip away.
        """
        return self.value_and_grad(x)[1]

    def limits(self, x: Point) -> PyTree:
        """The constraints at a point.

        Args:
            x: A point.

        Returns:
            The pytree that `constraints` returns, which is empty without any. Each `Limit` in it
            has a `violation`.
        """
        return {} if self.constraints is None else self.constraints(own_data(x), self.data)

    def traced(self, x: Point) -> Self:
        """This objective with its loss and constraints fixed as they are now.

        A jitted function then knows the loss by what it computes, and no longer by its identity.
        The arrays that the loss closes over become data.

        Args:
            x: A point with the shapes and dtype that the objective will be given.

        Returns:
            An objective with the same values, for points like x.
        """
        return self.replace(
            loss=trace(self.loss, x, self.data),
            constraints=trace_if_given(self.constraints, x, self.data),
        )


def require_loss(loss: object) -> None:
    if not callable(loss):
        raise TypeError(f"loss must be a function (x, data) -> scalar, not {loss!r}")


def require_constraints(constraints: object) -> None:
    if constraints is not None and not callable(constraints):
        raise TypeError(
            "constraints must be a function (x, data) -> limits, such as "
            f"`lambda x, data: tv.at_most(x.sum(), 1)`, not {type(constraints).__name__}"
        )


def require_objective(f: object) -> None:
    if not isinstance(f, Objective):
        raise TypeError(
            f"f must be tv.Objective(loss, data), not {type(f).__name__}: "
            "a bare function would be compiled again for each round's data"
        )
