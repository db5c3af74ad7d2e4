"""What all trackers share: checking, projecting, skipping a bad round and counting."""

import dataclasses
import weakref
from collections.abc import Callable, MutableMapping
from typing import Any, ClassVar, Generic, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.module import static
from tvjax._core.parameters import Parametrized, require_count
from tvjax._core.points import Point, all_finite, as_point, cast, is_traced, nan_unless, select
from tvjax.convex._flat import trusted
from tvjax.convex.base import Convex, require_convex
from tvjax.objective import Objective, require_objective
from tvjax.status import Status
from tvjax.trackers._watched import Sample, Watched
from tvjax.trackers.state import State

S = TypeVar("S", bound=State)


class Tracker(Parametrized, Generic[S]):
    """A method that follows the minimizer of `f_k + g` with `steps` gradients a round.

    A subclass declares its parameters as dataclass fields and defines `advance`, and `start` if
    it remembers more than x. In those methods every parameter already has the dtype of x,
    `self.g` is the round's g, and the stored points are feasible.
    """

    g: Convex
    steps: int = static(default=10, kw_only=True)

    least_steps: ClassVar[int] = 1
    predicts: ClassVar[bool] = False
    """Whether `advance` sets `solution` itself. Otherwise it is set to `x`."""
    checks_itself: ClassVar[bool] = False
    """Whether `advance` reports `NONFINITE` itself. Otherwise a value and the state are tested."""

    def __post_init__(self) -> None:
        require_convex(self.g)
        require_count(self.steps, f"{type(self).__name__}: steps", self.least_steps)
        super().__post_init__()

    def start(self, x: Point) -> S:
        """The first state, for a feasible x."""
        return State(x)  # type: ignore[return-value]

    def advance(self, state: S, f: Objective) -> S:
        """One round of the method."""
        raise NotImplementedError(f"{type(self).__name__} must define advance(state, f)")

    def init(self, x0: Point) -> S:
        """The state before the first round, with `x0` projected onto the domain of g."""
        x0 = as_point(x0, "x0")
        if not is_traced(x0) and not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(x0)):
            raise ValueError("x0 must be finite, but holds NaN or infinity")
        fault = self.validate(x0)
        return _init(self._sized(x0), x0, fault)

    def update(self, state: S, f: Objective, g: Convex | None = None) -> S:
        """The state after seeing `f`. If given, `g` replaces the tracker's own for this round."""
        require_objective(f)
        return _update(_on_device(self), state, f, g)

    def shift(self, state: S, move: Callable[[Point], Point]) -> S:
        """Apply `move` to every stored point, as a receding horizon needs between rounds.

        The next round projects the moved points onto its g.
        """
        return state.shifted(lambda x: cast(move(x), x))

    def with_g(self, g: Convex) -> Self:
        """This tracker with another set or penalty."""
        return self.replace(g=g)

    def _sized(self, x0: Point) -> Self:
        """A copy with any size fixed that follows from concrete parameters."""
        return self

    def _advice(self, samples: list[Sample]) -> Any:
        """A status for what the round's gradients say about the parameters."""
        return np.int32(Status.OK)

    def _start(self, x: Point) -> S:
        state = self.start(x)
        # Python numbers would give weak types, and a second compilation in the second round.
        state = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), cast(state, x))
        zero = jnp.zeros((), jnp.int32)
        return state.replace(solution=state.x, round=zero, status=zero)

    def _advance(self, state: S, f: Objective, fault: Any = 0) -> S:
        """Advance, or keep the state if the round proves bad or `fault` is a failure."""
        f = Watched.of(f)
        after = self.advance(state.replace(status=jnp.zeros_like(state.status)), f)
        status = jnp.asarray(after.status, jnp.int32)
        if not self.checks_itself:
            status = jnp.where(status == 0, self._advice(f.samples), status)
            value = f.samples[0].value if f.samples else cast(f(state.x), state.x)
            finite = all_finite((value, after.replace(solution=None)))
            status = jnp.where(finite, status, np.int32(Status.NONFINITE))
        if not self.predicts:
            after = after.replace(solution=after.x)
        status = jnp.where(fault == 0, status, fault)
        after = select(is_played(status), after, state)
        return after.replace(round=state.round + 1, status=status)


def is_played(status: jax.Array) -> jax.Array:
    """Whether a round with this status counts, and is not skipped."""
    return (status == int(Status.OK)) | (status == int(Status.SMOOTHNESS_TOO_SMALL))


@dataclasses.dataclass(frozen=True)
class Round(Generic[S]):
    """A tracker readied for a round: cast, validated, and holding that round's g."""

    tracker: Tracker[S]
    fault: Any

    @classmethod
    def open(cls, tracker: Tracker[S], state: S) -> tuple["Round[S]", S]:
        """Validate the tracker's own parameters. If they fail, the state becomes NaN."""
        if not isinstance(state, State):
            raise TypeError(f"state must come from tracker.init, not be a {type(state).__name__}")
        fault = tracker.validate(state.x)
        tracker = _ready(tracker, state.x)
        fresh = jax.eval_shape(type(tracker)._start, tracker, state.x)
        if len({jax.tree.structure(fresh), jax.tree.structure(state)}) > 1:
            raise TypeError(
                f"state was made by another kind of tracker than this {type(tracker).__name__}; "
                "to change over, start from tracker.init(state.x)"
            )
        return cls(tracker, fault), _spoil(state, fault)

    def on(self, g: Convex, like: Point) -> "Round[S]":
        """This round with `g` in place of the tracker's own."""
        require_convex(g, "the round's g")
        tracker = self.tracker.with_g(g)
        fault = jnp.where(self.fault == 0, tracker.validate(like), self.fault)
        return Round(_ready(tracker, like), fault)

    def admit(self, state: S) -> S:
        """Project the stored points, unless the round's g is unusable."""
        restore = self.tracker.g.restore
        return state.map_points(lambda x: select(self.fault == 0, restore(x), x))

    def play(self, state: S, f: Objective) -> S:
        return self.tracker._advance(state, f, self.fault)


def _spoil(state: S, fault: Any) -> S:
    """Make the stored points NaN if there is a fault, so that no later result looks plausible."""
    return state.map_points(lambda x: nan_unless(fault == 0, x))


def _ready(tracker: Tracker[S], like: Point) -> Tracker[S]:
    return trusted(cast(tracker, like))


def _on_device(tracker: Tracker[S]) -> Tracker[S]:
    """A lasting copy whose parameters need no transfer, which costs more than a small round."""
    copies = _copies.get(tracker) or _copies.setdefault(tracker, {})
    if (x64 := jax.enable_x64.value) not in copies:
        with jax.ensure_compile_time_eval():
            copies[x64] = jax.tree.map(jnp.asarray, tracker)
    return copies[x64]


_copies: MutableMapping[Any, dict[bool, Any]] = weakref.WeakKeyDictionary()


@jax.jit
def _init(tracker: Tracker[S], x0: Point, fault: Any) -> S:
    tracker = _ready(tracker, x0)
    state = tracker._start(tracker.g.restore(cast(x0, x0)))
    return _spoil(state, fault).replace(status=fault)


@jax.jit
def _update(tracker: Tracker[S], state: S, f: Objective, g: Convex | None) -> S:
    current, state = Round.open(tracker, state)
    if g is not None:
        current = current.on(g, state.x)
    return current.play(current.admit(state), f)
