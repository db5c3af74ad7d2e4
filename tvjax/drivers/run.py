"""The result of a run, and the tally of its failures."""

import warnings
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.module import Module
from tvjax._core.points import Point, is_traced
from tvjax.status import Status


class TrackingError(RuntimeError):
    """A run had rounds whose status was not `OK`."""


class TrackingWarning(RuntimeWarning):
    """A run had rounds whose status was not `OK`."""


class Failures(Module):
    """The rounds whose status was not `OK`, recorded or not.

    Attributes:
        count: How many there were.
        round: The first of them, or -1.
        status: The status of that round.
    """

    count: jax.Array
    round: jax.Array
    status: jax.Array

    @classmethod
    def none(cls) -> Self:
        return cls(jnp.int32(0), jnp.int32(-1), jnp.int32(0))

    def including(self, round: jax.Array, status: jax.Array) -> "Failures":
        first = (self.count == 0) & (status != 0)
        return Failures(
            self.count + (status != 0).astype(jnp.int32),
            jnp.where(first, round, self.round),
            jnp.where(first, status, self.status),
        )

    def describe(self) -> str | None:
        """A sentence on the failures, across all lanes of a `vmap`, or `None` without any."""
        count, rounds, statuses = map(np.asarray, (self.count, self.round, self.status))
        if not count.any():
            return None
        lane = tuple(int(i) for i in np.argwhere(count)[0]) if count.ndim else ()
        status = Status(int(statuses[lane]))
        where = f" of instance {', '.join(map(str, lane))}" if lane else ""
        return (
            f"{count.sum()} round{'s' if count.sum() > 1 else ''} failed, first round "
            f"{rounds[lane]}{where} with {status.name}: {status.cause}"
        )


class Run(Module):
    """What a driver returns. All but `state` and `failures` have a row for each recorded round k.

    Attributes:
        state: The state after the last round, from which a later call can go on.
        round: The state's count of rounds before this one.
        x: The decision x_k, chosen before f_k was seen.
        loss: `f_k(x_k) + g(x_k)`.
        solution: The solution after the update with f_k.
        status: The status of that update.
        extra: What `record(state, f)` returned before that update.
        failures: The tally of failed rounds.
    """

    state: Any
    round: jax.Array
    x: Point
    loss: jax.Array
    solution: Point
    status: jax.Array
    extra: Any
    failures: Failures

    def check(self) -> Self:
        """Return this run, or raise `TrackingError` if any round failed. Call it outside `jit`."""
        if is_traced(self.failures):
            raise TypeError("check needs concrete values; call it outside jit and vmap")
        if message := self.failures.describe():
            raise TrackingError(message)
        return self


def warn_of(failures: Failures) -> bool:
    """Warn the driver's caller of any failures, unless they are traced. Returns whether it did."""
    if is_traced(failures) or not (message := failures.describe()):
        return False
    warnings.warn(message, TrackingWarning, stacklevel=3)
    return True
