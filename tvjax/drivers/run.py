"""The result of a run, and the tally of its failures."""

import dataclasses
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.callables import users_stacklevel
from tvjax._core.module import Module
from tvjax._core.tracing.values import is_traced
from tvjax._core.types import Point, PyTree
from tvjax.status import Info, Status


class TrackingError(RuntimeError):
    """Raised by `Run.check` for a run with rounds whose status was not `OK` or allowed."""


class TrackingWarning(RuntimeWarning):
    """Given once by a driver, outside `jit`, for a run with rounds whose status was not `OK`."""


_CODES = np.arange(len(Status), dtype=np.int32)


class Failures(Module):
    """The rounds whose status was not `OK`, recorded or not.

    Attributes:
        count: How many there were.
        round: The first of them, or -1.
        status: The status of that round.
        counts: How many there were with each status, by its code.
        rounds: The first with each status, or -1. In a run that 0.2.0 stored or exported, this and
            `counts` are blank.
    """

    count: jax.Array
    round: jax.Array
    status: jax.Array
    counts: jax.Array
    rounds: jax.Array

    _added_fields: ClassVar[int] = 2

    @classmethod
    def none(cls) -> Self:
        """The tally before the first round."""
        zeros = jnp.zeros_like(_CODES)
        return cls(jnp.int32(0), jnp.int32(-1), jnp.int32(0), zeros, zeros - 1)

    def including(self, round: jax.Array, status: jax.Array) -> "Failures":
        """The tally after one more round."""
        first = (self.count == 0) & (status != 0)
        hit = (status == _CODES) & (_CODES != 0)
        return Failures(
            self.count + (status != 0).astype(jnp.int32),
            jnp.where(first, round, self.round),
            jnp.where(first, status, self.status),
            self.counts + hit.astype(jnp.int32),
            jnp.where(hit & (self.counts == 0), round, self.rounds),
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
        loss: `f_k(x_k) + g(x_k)`, with the prices of any soft limits.
        solution: The solution after the update with f_k.
        status: The status of that update.
        extra: What `record(state, f)` returned before that update.
        failures: The tally of failed rounds, recorded or not.
        info: How good that update's answer is; see `Info`.
        dual: The multipliers that go with `solution`, in the tree that the constraints return.

    Example:
        >>> def loss(x, target):
        ...     return (x - target) ** 2
        >>> run = tv.track(tv.TVPG(tv.Reals(), 2.0, steps=3), loss, 0.0, [1.0, 2.0]).check()
        >>> print(run.status_names, run.status_counts, run.info.steps)
        ['OK' 'OK'] {'OK': 2} [3 3]
    """

    state: Any
    round: jax.Array
    x: Point
    loss: jax.Array
    solution: Point
    status: jax.Array
    extra: PyTree
    failures: Failures
    info: Info = dataclasses.field(default=None, kw_only=True)  # type: ignore[assignment]
    dual: PyTree = dataclasses.field(default=None, kw_only=True)

    @property
    def status_names(self) -> np.ndarray:
        """`status` in words, as a NumPy array of strings. Read it outside `jit`."""
        return np.array([status.name for status in Status])[np.asarray(self.status)]

    @property
    def status_counts(self) -> dict[str, int]:
        """How many recorded rounds have each status that occurs, by its name."""
        codes, counts = np.unique(np.asarray(self.status), return_counts=True)
        return {Status(code).name: int(count) for code, count in zip(codes, counts, strict=True)}

    def check(self, *, allow: Status | Iterable[Status] = ()) -> Self:
        """Raise if any round failed, other than in a way that is allowed.

        Args:
            allow: A `Status`, or several, that a round may have besides `OK`.

        Returns:
            This run, so that the call can be chained.

        Raises:
            TrackingError: If any round's status, recorded or not, was neither `OK` nor allowed. The
                message has the first such round with its cause, and the count of each status.
            TypeError: If it is called under `jit` or `vmap`, or `allow` holds anything else.

        Example:
            >>> def loss(x, target):
            ...     return (x - target) ** 2
            >>> play = jax.jit(lambda data: tv.track(tv.TVPG(tv.Reals(), 2.0), loss, 0.0, data))
            >>> run = play(jnp.array([1.0, jnp.nan, 3.0]))
            >>> print(run.check(allow=tv.Status.NONFINITE).solution)
            [1. 1. 3.]
        """
        allowed = _statuses(allow)
        if is_traced(self.failures):
            raise TypeError("check needs concrete values; call it outside jit and vmap")
        if message := _describe(self, allowed):
            raise TrackingError(message)
        return self


def _statuses(allow: Any) -> list[Status]:
    is_several = np.iterable(allow) and not isinstance(allow, (str, bytes))
    statuses = list(allow) if is_several else [allow]
    for status in statuses:
        if not isinstance(status, Status):
            raise TypeError(
                "allow must be a Status or several, such as tv.Status.NOT_CONVERGED, "
                f"not {status!r}"
            )
    return [status for status in statuses if status != Status.OK]


def _describe(run: Run, allowed: Sequence[Status] = ()) -> str | None:
    first = _describe_others(run, allowed) if allowed else run.failures.describe()
    if not first:
        return None
    counts = ", ".join(f"{count} {name}" for name, count in run.status_counts.items())
    return f"{first}. The recorded rounds: {counts}"


def _describe_others(run: Run, allowed: Sequence[Status]) -> str | None:
    """A sentence on the failures that are not allowed, or `None` without any."""
    counts, rounds = _by_status(run)
    unknown = np.sum(run.failures.count) - counts.sum()
    counts = np.where(np.isin(_CODES, allowed), 0, counts)
    rounds = np.where(counts > 0, rounds, np.iinfo(np.int32).max)
    others: Any = counts.sum(-1), rounds.min(-1), rounds.argmin(-1), counts, rounds
    if (first := Failures(*others).describe()) or not unknown:
        return first
    return f"{unknown} of the failed rounds went unrecorded, and 0.2.0 kept no status of those"


def _by_status(run: Run) -> tuple[np.ndarray, np.ndarray]:
    """The tally's `counts` and `rounds`. Where they are blank, all that the run shows of them."""
    tally = run.failures
    if tally.counts is not None and np.sum(tally.counts) == np.sum(tally.count):
        return np.asarray(tally.counts), np.asarray(tally.rounds)
    first, status = np.asarray(tally.round)[..., None], np.asarray(tally.status)[..., None]
    rounds = np.concatenate([first, run.round], -1)
    codes = np.concatenate([status, np.where(rounds[..., 1:] == first, 0, run.status)], -1)
    hits = (codes[..., None] == _CODES) & (_CODES != 0)
    return hits.sum(-2), np.where(hits, rounds[..., None], np.iinfo(np.int32).max).min(-2)


def warn_of(run: Run) -> bool:
    """Warn the driver's caller of any failures, unless they are traced. Returns whether it did."""
    if is_traced((run.failures, run.status)) or not (message := _describe(run)):
        return False
    warnings.warn(message, TrackingWarning, stacklevel=users_stacklevel())
    return True
