"""What all trackers share: checking, projecting, skipping a bad round and counting."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.inputs import own_data
from tvjax._core.module import map_parts, static
from tvjax._core.parameters import MOST_STEPS, Parametrized, require_count
from tvjax._core.points import Tree, all_finite, as_point, cast, flatten, is_key, nan_unless, select
from tvjax._core.tracing.compiled import compiled, compiled_whole
from tvjax._core.tracing.derivatives import without_derivative
from tvjax._core.tracing.gates import with_derivative_if
from tvjax._core.tracing.values import is_traced
from tvjax._core.types import Integer, Point, PyTree, Scalar
from tvjax.convex._flat import trusted
from tvjax.convex.base import Convex, require_convex
from tvjax.objective import Objective, require_objective
from tvjax.program.flat_constraints import FlatConstraints
from tvjax.status import Info, Status, is_played
from tvjax.trackers._gradients import Sample, with_gradients
from tvjax.trackers.constrained import ConstrainedState, shift_dual_of, with_dual
from tvjax.trackers.state import State

S = TypeVar("S", bound=State)


class Tracker(Parametrized, Generic[S]):
    """A method that follows the minimizer of `f_k + g` with `steps` gradients a round.

    A subclass declares its parameters as dataclass fields and defines `advance`, and `start` if
    it remembers more than x or takes constraints. In those methods every parameter already has the
    dtype of x, `self.g` is the round's g, and the stored points are feasible. This class counts the
    gradients, projects the answer onto the domain of g, and skips a round that is not finite.

    Args:
        g: The set or penalty.
        steps: The gradients a round.

    Attributes:
        least_steps: The fewest `steps` that the method accepts.
        most_steps: The most.
        predicts: Whether `advance` sets `solution` itself. Otherwise it is set to `x`.
        checks_itself: Whether `advance` also projects its answers, sets `status` and `info` in
            full, and flags what is not finite. Then this class does none of that again.

    Example:
        >>> class SmallSteps(tv.Tracker):
        ...     def advance(self, state, f):
        ...         return state.replace(x=tv.prox_step(self.g, state.x, f.grad(state.x), 0.25))
        >>> tracker = SmallSteps(tv.Box(0, 1), steps=1)
        >>> f = tv.Objective(lambda x, target: (x - target) ** 2, 1.0)
        >>> state = tracker.update(tracker.init(0.0), f)
        >>> print(state.x, state.info.steps)
        0.5 1
    """

    g: Convex
    steps: int = static(default=10, kw_only=True)

    least_steps: ClassVar[int] = 1
    most_steps: ClassVar[int] = MOST_STEPS
    predicts: ClassVar[bool] = False
    checks_itself: ClassVar[bool] = False

    def __post_init__(self) -> None:
        require_convex(self.g)
        require_count(
            self.steps, f"{type(self).__name__}: steps", self.least_steps, self.most_steps
        )
        super().__post_init__()

    def start(self, x: Point) -> S:
        """The method's first state, for a subclass to define. Users of a tracker call `init`.

        Args:
            x: The start, which is already feasible.

        Returns:
            A `State`, or a subclass of it with the method's own fields filled in. A
            `ConstrainedState` makes the tracker take constraints.
        """
        return State(x)  # type: ignore[return-value]

    def advance(self, state: S, f: Objective) -> S:
        """The state after one round of the method. Users of a tracker call `update`.

        It may set `status` and the fields of `info`. If it leaves `info.steps` at 0, its gradients
        are counted, or taken to be `steps` where their number depends on the data.

        Args:
            state: The state before the round, with its points projected onto the round's g.
            f: The round's objective.

        Returns:
            The state with a new `x`, and a new `solution` too if the class `predicts`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define advance(state, f)")

    def init(self, x0: Point, f: Objective | None = None) -> S:
        """The state before the first round, with `x0` projected onto the domain of g.

        Args:
            x0: An array, a list of numbers or a pytree of arrays. Its dtype is that of the run.
            f: An objective with the run's constraints, which gives the shapes of `state.dual`.

        Returns:
            The state to pass to the first `update`.

        Raises:
            ValueError: If `x0` is not finite, or a parameter does not suit its shape or dtype.
            TypeError: If `f` has constraints, and this tracker takes none.
        """
        x0 = as_point(x0, "x0")
        if not is_traced(x0) and not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(x0)):
            raise ValueError("x0 must be finite, but holds NaN or infinity")
        fault = self.validate(x0)
        if f is not None:
            require_objective(f)
        return _init(self.sized_for(x0), x0, fault, None if f is None else f.traced(x0))

    def update(self, state: S, f: Objective, g: Convex | None = None) -> S:
        """Play one round. A bad round raises nothing: it is skipped, and `status` says why.

        This is a jitted function. It compiles once for each loss function, and does not see later
        changes to what that function closes over, so put all that changes in the objective's data.

        Args:
            state: What `init` or the last `update` returned.
            f: The round's objective.
            g: The round's set or penalty, in place of the tracker's own.

        Returns:
            The next state, whose `solution` answers `f`.

        Raises:
            TypeError: If `f` is not an `Objective`, or `state` is another kind of tracker's.
        """
        require_objective(f)
        return _update(self._on_device(), state, f, g)

    def shift(
        self,
        state: S,
        move: Callable[[Point], Point],
        move_dual: Callable[[PyTree], PyTree] | None = None,
    ) -> S:
        """Apply `move` to every stored point, as a receding horizon needs between rounds.

        The next round projects the moved points onto its g.

        Args:
            state: The state after a round.
            move: A function from a point to a point, such as `tv.recede`.
            move_dual: The same for `state.dual`, whose rows need not be stages.

        Returns:
            The state with its points moved.
        """
        moved = own_data(state).shifted(lambda x: cast(own_data(move(x)), x))
        return shift_dual_of(moved, move_dual)

    def with_g(self, g: Convex) -> Self:
        """This tracker with another set or penalty.

        Args:
            g: The set or penalty to use from now on.

        Returns:
            A copy with all other parameters unchanged.
        """
        return self.replace(g=g)

    def first_state(self, x: Point) -> S:
        """`init` without its checks, for a `Wrapper` to call in its `start`.

        Args:
            x: The feasible start that the wrapper was given.

        Returns:
            This tracker's state before the first round.
        """
        state = self.start(x)
        # Python numbers would give weak types, and a second compilation in the second round.
        state = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), cast(state, x))
        zero = jnp.zeros((), jnp.int32)
        return state.replace(solution=state.x, round=zero, status=zero, info=_blank(state.info, x))

    def next_state(self, state: S, f: Objective) -> S:
        """`update` without its checks, for a `Wrapper` to call in its `advance`.

        Args:
            state: This tracker's state, which is a field of the wrapper's.
            f: The round's objective.

        Returns:
            The next state, with its own `status` and `info`.
        """
        state = state if f.constraints is None else self.fitted_state(state, f)
        return Round(self, np.int32(Status.OK)).play(state, f)

    def sized_for(self, x0: Point) -> Self:
        """Override this to fix a static field that follows from the values of parameters.

        Args:
            x0: The start. Outside `jit`, it and the parameters are concrete here.

        Returns:
            The tracker whose `start` is to be called.
        """
        return self

    def fitted_state(self, state: S, f: Objective) -> S:
        """Override this to give the state further arrays whose shapes follow from the objective.

        It is called before any round, and must leave a state that fits already as it is. By default
        it gives a `ConstrainedState` multipliers of 0, and refuses constraints for any other.

        Args:
            state: The state so far. A field that is filled in here has the default `None`.
            f: An objective of the run, of which only shapes may be read.

        Returns:
            The state with room for all that a round on `f` keeps.

        Raises:
            TypeError: If `f` has constraints, and this tracker takes none.
        """
        if isinstance(state, ConstrainedState):
            return with_dual(state, FlatConstraints(f, state.x).zeros())
        if f.constraints is not None:
            raise TypeError(
                f"{type(self).__name__} takes no constraints; use Newton, Adaptive or PrimalDual, "
                "or give a tracker of your own a tv.ConstrainedState"
            )
        return state

    def reviewed_state(self, state: S, samples: Sequence[Sample]) -> S:
        """Override this to judge a round by its gradients, without taking any more.

        Args:
            state: What `advance` returned.
            samples: The flat `x`, `value` and flat `gradient` of each `f.grad` or
                `f.value_and_grad` that it called outside any loop, branch or `vmap`, in order.

        Returns:
            The state with its `status` or `info` revised.
        """
        return state

    def skipped_state(self, before: S, after: S) -> S:
        """Override this to keep something of a round that is skipped. Random keys always go on.

        Args:
            before: The state before the round.
            after: What the round made of it.

        Returns:
            The state to go on from if the round is skipped.
        """
        return before

    def _advanced(self, state: S, f: Objective) -> S:
        after = self.advance(state, f)
        if not isinstance(after, State) or after.info is None:
            what = "a new state" if isinstance(after, State) else type(after).__name__
            raise TypeError(
                f"{type(self).__name__}.advance must return state.replace(...), not {what}"
            )
        for name, value in vars(after).items():
            if value is not None and getattr(state, name, value) is None:
                raise TypeError(
                    f"{type(self).__name__}.advance fills in state.{name}, which was None; give it "
                    "its shapes in start, or in fitted_state if they follow from the objective"
                )
        is_set = self.predicts and after.solution is not state.solution
        return after if is_set else after.replace(solution=after.x)

    def _attempt(self, state: S, f: Objective) -> tuple[S, jax.Array, Scalar]:
        """`advance`, whether all that it met was finite, and the gradients that it took."""
        after, gradients = with_gradients(lambda f: self._advanced(state, f), f)
        after = self.reviewed_state(after, gradients.samples)
        value = gradients.samples[0].value if gradients.samples else cast(f(state.x), state.x)
        return after, all_finite((value, after.replace(info=None))), gradients.number or self.steps


def _vetted(tracker: Tracker[S], state: S, f: Objective) -> S:
    """The state after `advance`, with feasible answers, and what can be said of them."""
    if tracker.checks_itself:
        return tracker._advanced(state, f)
    state, finite, steps = tracker._attempt(state, f)
    x, info = tracker.g.restore(state.x), state.info
    solution = tracker.g.restore(state.solution) if tracker.predicts else x
    if f.constraints is not None:
        rows = without_derivative(lambda: FlatConstraints(f, x).at(flatten(solution)))
        finite &= rows.is_defined.all()
        info = info.replace(violation=rows.worst_violation())
    return state.replace(
        x=x,
        solution=solution,
        status=jnp.where(finite, state.status, np.int32(Status.NONFINITE)),
        info=info.replace(steps=jnp.where(info.steps > 0, info.steps, steps)),
    )


def _blank(info: Info | None, like: Point) -> Info:
    """The info from before a round. It has a count of iterations if the one given has."""
    counts = info is not None and info.iterations is not None
    return Info.unknown(like).replace(iterations=jnp.int32(0) if counts else None)


def _settle(before: S, after: S, unknown: Info) -> S:
    """Count the round, and keep the state from before it if its status has it skipped."""
    status = jnp.asarray(after.status, jnp.int32)
    # A wrapper may hand on the info of `Newton`, and has no place for its iterations.
    info = after.info.replace(iterations=None) if unknown.iterations is None else after.info
    info = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), info, unknown)
    skipped = before.replace(info=unknown.replace(steps=info.steps, iterations=info.iterations))
    kept = select(is_played(status), after.replace(info=info), skipped)
    # A draw that had a round skipped must not be made again.
    kept = jax.tree.map(lambda a, b: b if is_key(a) else a, kept, after.replace(info=info))
    return kept.replace(round=before.round + 1, status=status)


@dataclasses.dataclass(frozen=True)
class Round(Generic[S]):
    """A tracker readied for a round: cast, validated, and holding that round's g."""

    tracker: Tracker[S]
    fault: Integer
    has_own_g: bool = False

    @classmethod
    def open(cls, tracker: Tracker[S], state: S) -> tuple["Round[S]", S]:
        """Validate the tracker's own parameters. If they fail, the state becomes NaN."""
        if not isinstance(state, State):
            raise TypeError(f"state must come from tracker.init, not be a {type(state).__name__}")
        fault = tracker.validate(state.x)
        tracker = _ready(tracker, state.x)
        fresh = jax.eval_shape(lambda x: tracker.first_state(x), state.x)
        if _layout(fresh) != _layout(state):
            raise TypeError(
                f"state was made by another kind of tracker than this {type(tracker).__name__}; "
                "to change over, start from tracker.init(state.x)"
            )
        return cls(tracker, fault), _invalidate(state, fault)

    def on(self, g: Convex, like: Point) -> "Round[S]":
        """This round with `g` in place of the tracker's own."""
        require_convex(g, "the round's g")
        tracker = self.tracker.with_g(g)
        fault = jnp.where(self.fault == 0, tracker.validate(like), self.fault)
        return Round(_ready(tracker, like), fault, has_own_g=True)

    def fit(self, state: S, f: Objective) -> S:
        """Give the state the shapes that this round's g and constraints call for."""
        return self.tracker.fitted_state(state, f)

    def admit(self, state: S) -> S:
        """Project the stored points, unless the round's g is unusable."""
        g, usable = self.tracker.g, self.fault == 0

        def if_usable(change: Callable[[], Tree], old: Tree) -> Tree:
            return select(usable, with_derivative_if(lambda: (change(), usable)), old)

        held = if_usable(lambda: state.predicted_in(g), state) if self.has_own_g else state
        return held.map_points(lambda x: if_usable(lambda: g.restore(x), x))

    def play(self, state: S, f: Objective) -> S:
        """The next state. The round is skipped if it proves bad, or if a parameter is."""
        blank = state.replace(status=jnp.zeros_like(state.status), info=_blank(state.info, state.x))

        def attempt() -> tuple[S, jax.Array]:
            after = _vetted(self.tracker, blank, f)
            status = jnp.where(self.fault == 0, after.status, self.fault)
            return after.replace(status=status), is_played(status)

        after = with_derivative_if(attempt)
        return _settle(self.tracker.skipped_state(state, after), after, blank.info)


def _layout(state: State) -> Any:
    """The tree of a state, less what `Round.fit` checks: what constraints add, and any list."""
    added = [field.name for field in dataclasses.fields(state) if field.default is None]
    inner = {name: _layout(one) for name, one in state._inner().items()}
    bare = map_parts(state, State, lambda _: None).replace(**dict.fromkeys(added))
    return jax.tree.structure(bare, lambda x: type(x) is list), inner


def _invalidate(state: S, fault: Integer) -> S:
    """Make the stored points NaN if there is a fault, so that no later result looks plausible."""
    return state.map_points(lambda x: nan_unless(fault == 0, x))


def _ready(tracker: Tracker[S], like: Point) -> Tracker[S]:
    return trusted(cast(tracker, like))


@compiled
def _init(tracker: Tracker[S], x0: Point, fault: Integer, f: Objective | None) -> S:
    tracker = _ready(tracker, x0)
    state = tracker.first_state(tracker.g.restore(cast(x0, x0)))
    state = state if f is None else tracker.fitted_state(state, f)
    return _invalidate(state, fault).replace(status=fault)


@compiled_whole
def _update(tracker: Tracker[S], state: S, f: Objective, g: Convex | None) -> S:
    current, state = Round.open(tracker, state)
    if g is not None:
        current = current.on(g, state.x)
    return current.play(current.admit(current.fit(state, f)), f)
