"""A warm start is only a hint. If it leads nowhere, the round starts again from a sound point."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.points import select
from tvjax._core.types import Boolean
from tvjax.program.check import Verdict
from tvjax.status import Status

Memory = TypeVar("Memory")

_LOST = 0.1
"""An attempt that has no digit of the answer after half of the budget is leading nowhere."""
LEAST_BUDGET = 32
"""Half of a smaller budget is too little for a cold start."""
RUNAWAY = 1e3
"""An x that has grown by this factor may be on a ray along which F falls."""


class Attempt(NamedTuple):
    """How a search from one start ended.

    Attributes:
        verdict: That of its last point.
        y: The multipliers there.
        steps: The gradients of the round so far.
    """

    verdict: Verdict
    y: jax.Array
    steps: jax.Array


class Allowance(NamedTuple):
    """The gradients that an attempt may take.

    Attributes:
        is_cold: Whether it starts from the origin, with no multipliers and nothing learned.
        spent: Those of the round so far.
        review: Those by which it must have made headway.
        budget: Those of the whole round.
    """

    is_cold: jax.Array
    spent: jax.Array
    review: jax.Array
    budget: int

    def is_over(self, steps: jax.Array, residual: jax.Array) -> jax.Array:
        """Whether to give up after these steps of the round, at this estimate of the residual."""
        return (steps >= self.budget) | ((steps >= self.review) & ~(residual < _LOST))


class _Carry(NamedTuple, Generic[Memory]):
    best: Attempt
    memory: Memory
    tries: jax.Array


def recovered(
    attempt: Callable[[Memory, Allowance], tuple[Attempt, Memory]],
    memory: Memory,
    nothing: Attempt,
    is_warm: jax.Array,
    is_affine: bool,
    budget: int,
    has_time: Callable[[Memory], Boolean] = lambda _: np.True_,
) -> tuple[Attempt, Memory]:
    """The better of a warm attempt and, if that fails with gradients to spare, a cold one.

    Args:
        attempt: Searches until the check gives a status, or the allowance `is_over`.
        nothing: The warm start, as an attempt that has found nothing finite.
        is_warm: Whether it differs from a cold one.
        is_affine: Whether the rows are. Curved ones may conflict only near the warm start.
        has_time: Whether any limit on other work than gradients allows another attempt.
    """

    def is_wanted(carry: _Carry) -> jax.Array:
        says = carry.best.verdict.says
        failed = says(Status.NOT_CONVERGED) | says(Status.NONFINITE) | says(Status.UNBOUNDED)
        failed |= says(Status.INFEASIBLE) & (not is_affine)
        return (
            (carry.tries <= is_warm) & failed & (carry.best.steps < budget) & has_time(carry.memory)
        )

    def again(carry: _Carry) -> _Carry:
        is_cold, old = carry.tries > 0, carry.best
        may_yield = is_warm & ~is_cold & (budget >= LEAST_BUDGET)
        review = jnp.where(may_yield, budget // 2, budget).astype(jnp.int32)
        new, memory = attempt(carry.memory, Allowance(is_cold, old.steps, review, budget))
        best = select(_is_better(new.verdict, old.verdict), new, old)
        return _Carry(best._replace(steps=new.steps), memory, carry.tries + 1)

    return jax.lax.while_loop(is_wanted, again, _Carry(nothing, memory, jnp.int32(0)))[:2]


def growth(x: jax.Array, start: jax.Array) -> jax.Array:
    size = jnp.max(jnp.abs(start))
    return jnp.max(jnp.abs(x)) / jnp.where(size > 0, size, 1)


def has_gone_far(x: jax.Array, value: jax.Array, start: jax.Array) -> jax.Array:
    """Whether a falling F has led x so far that round-off hides slopes and conflicts of rows."""
    return (growth(x, start) > RUNAWAY**2) & (value < 0)


def has_run_away(verdict: Verdict, start: jax.Array, has_failed: Boolean) -> jax.Array:
    """Whether a round seems to have ended far along a flat direction, though no ray was shown.

    The next must not go on from there, or rounding x would spoil every later answer. A far
    point is taken for headway if F is not negative there, unless the search `has_failed` for good.
    """
    is_far = growth(verdict.z, start) > RUNAWAY
    return verdict.says(Status.NOT_CONVERGED) & ((verdict.value < 0) | has_failed) & is_far


def _is_better(new: Verdict, old: Verdict) -> jax.Array:
    """Between two failures, go by the violation, and then by F."""
    is_lower = jnp.where(
        new.violation == old.violation, new.value <= old.value, new.violation < old.violation
    )
    # A conflict that was shown stands, unless another start gets much nearer.
    shown = old.says(Status.INFEASIBLE)
    is_lower = jnp.where(shown, new.violation < old.violation / 2, is_lower)
    failed = new.says(Status.NOT_CONVERGED)
    failed |= shown & new.says(Status.INFEASIBLE)
    is_lower |= old.says(Status.NONFINITE)
    is_better = jnp.where(failed, is_lower, ~new.says(Status.NONFINITE))
    # Once x has drifted along a flat direction, a slope that is only rounding seems endless.
    return jnp.where(old.says(Status.UNBOUNDED), new.says(Status.OK), is_better)
