"""What happened in a round, and how good its answer is."""

import enum
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp

from tvjax._core.module import Module
from tvjax._core.points import dtype_of
from tvjax._core.types import Point


class Status(enum.IntEnum):
    """The code in a state's `status` field. `Status(code)` prints as its name.

    Attributes:
        OK: The round is solved, if the tracker is `Newton` or `Adaptive` with a `tolerance` or
            constraints. Otherwise it was played soundly, and `Info` says how good the answer is.
        NONFINITE: A value or gradient was NaN or infinite. The round is skipped.
        EMPTY_SET: No point satisfies the round's g. The round is skipped.
        INVALID_PARAMETER: A traced parameter is out of range. The round is skipped.
        SMOOTHNESS_TOO_SMALL: Two gradients prove `smoothness` too small. The round is played.
        NOT_CONVERGED: The answer could not be shown to be within the `tolerance`. The round is
            played.
        INFEASIBLE: No point of g meets the constraints. The round is played.
        UNBOUNDED: F falls without end along a ray that no limit stops. The round is skipped.

    Example:
        >>> print(tv.Status(5))
        NOT_CONVERGED
    """

    OK = 0
    NONFINITE = 1
    EMPTY_SET = 2
    INVALID_PARAMETER = 3
    SMOOTHNESS_TOO_SMALL = 4
    NOT_CONVERGED = 5
    INFEASIBLE = 6
    UNBOUNDED = 7

    def __str__(self) -> str:
        return self.name

    @property
    def cause(self) -> str:
        """The code in words, with what to do about it."""
        return _CAUSES[self]


_CAUSES = {
    Status.OK: "nothing went wrong",
    Status.NONFINITE: (
        "a value or gradient was NaN or infinite, or a limit was NaN, so the round was skipped; "
        "look at that round's data"
    ),
    Status.EMPTY_SET: "no point satisfies g, so the round was skipped; look at its bounds",
    Status.INVALID_PARAMETER: (
        "a traced parameter of the tracker or of g is out of range; "
        "pass the same values outside jit and vmap to see which"
    ),
    Status.SMOOTHNESS_TOO_SMALL: (
        "two gradients differ by more than `smoothness` allows; raise it, or use Adaptive"
    ),
    Status.NOT_CONVERGED: (
        "the answer could not be shown to be optimal and feasible within the tolerance; "
        "raise steps or tolerance, and if a constraint limits a norm, write it as tv.norm_at_most"
    ),
    Status.INFEASIBLE: "no point of g meets the round's constraints; look at their limits",
    Status.UNBOUNDED: (
        "the objective falls without end along a ray, so the round was skipped; "
        "it has no minimizer, so bound g or add a penalty"
    ),
}

_PLAYED = Status.OK, Status.SMOOTHNESS_TOO_SMALL, Status.NOT_CONVERGED, Status.INFEASIBLE


def is_played(status: jax.Array) -> jax.Array:
    """Whether a round with this status counts, and is not skipped."""
    return jnp.any(status == jnp.array(_PLAYED, jnp.int32))


class Info(Module):
    """How good the last round's answer is.

    A tracker that does not report a figure has infinity there, as has a skipped round.

    Attributes:
        steps: The gradients that the round took.
        residual: How far from optimal the answer is: 0 at a minimizer, and free of the units of f
            and x. `Adaptive` and `Newton` report it for `solution`, and the paper's trackers for
            the last point at which they took a gradient.
        value: F at `solution`, with the prices of soft limits. `Adaptive` and `Newton` report it.
        violation: That of the worst hard constraint, in its own units, and 0 without any.
        converged: Whether `solution` was checked to be optimal and feasible within the tolerance.
            It errs on the side of false. `Adaptive` and `Newton` report it.
        iterations: The models, pivots and sparse factors of `Newton`. Other trackers have `None`.
    """

    steps: jax.Array
    residual: jax.Array
    value: jax.Array
    violation: jax.Array
    converged: jax.Array
    iterations: Any = None

    _added_fields: ClassVar[int] = 1

    @classmethod
    def unknown(cls, like: Point) -> Self:
        """The info from before the first round.

        Args:
            like: A point, whose dtype the figures take.

        Returns:
            No steps, an infinite `residual` and `value`, and `converged` false.
        """
        zero = jnp.zeros((), dtype_of(like))
        return cls(jnp.int32(0), zero + jnp.inf, zero + jnp.inf, zero, jnp.zeros((), bool))
