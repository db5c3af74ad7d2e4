"""The next round's minimizer, from how the answers and the subgradients of g have moved."""

from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax._core.memory import WorkingMemory
from tvjax._core.module import Module
from tvjax._core.points import all_finite, divide, epsilon
from tvjax._core.reductions import matmul, norms, sums
from tvjax._core.tracing.derivatives import with_derivative_of, without_derivative
from tvjax._core.types import Point
from tvjax.convex.base import Convex
from tvjax.prediction.extrapolation import TERMS, Extrapolator, differenced
from tvjax.prediction.leak import Leak
from tvjax.program.proximal import Proximal

_FORGETTING = 0.95
"""Some twenty rounds show how far the solver's untried moves can be believed."""
_NOISE = 0.8
"""A move below this power of the precision, relative to each entry, is the jitter of a rest."""


class Estimate(NamedTuple):
    """What a solver has found out about a round's minimizer, in flat vectors.

    Attributes:
        x: The estimate of the minimizer.
        is_exact: Whether it keeps next to nothing of the prediction's error.
        trusted: The entries whose move to `x` is evidence of a trend.
        untried: A further move towards it, which nothing has checked.
        subgradient: One of g at `x`.
        scale: The unit of each entry.
        step: A step that fits the curvature in those units.
        to_boundary: How much of the way to the edge of the domain a prediction may go.
    """

    x: jax.Array
    is_exact: jax.Array
    trusted: jax.Array
    untried: jax.Array
    subgradient: jax.Array
    scale: jax.Array
    step: jax.Array
    to_boundary: jax.Array


class _Untried(Module):
    """The solver's next move, and how much of such moves the following rounds have borne out.

    Attributes:
        power: The fading sum of their squares, each over that of its round's move.
        agreement: That of their products with what the extrapolation then missed.
    """

    move: jax.Array
    power: jax.Array
    agreement: jax.Array

    @property
    def expected(self) -> jax.Array:
        return jnp.clip(divide(self.agreement, self.power), 0, 1) * self.move

    def after(self, found: Estimate, length: jax.Array, move: jax.Array, missed: jax.Array) -> Self:
        """`length` is that of the next untried move, in units of the scale."""
        old, missed = self.move / found.scale, missed / found.scale
        pace, before = norms(move / found.scale, old)
        old, missed = (divide(v, jnp.maximum(pace, before)) for v in (old, missed))
        power, agreement = sums(old * old, old * missed)
        return type(self)(
            found.untried * jnp.minimum(divide(pace, length), 1),
            _FORGETTING * self.power + power,
            _FORGETTING * self.agreement + agreement,
        )


class Predictor(WorkingMemory):
    """Extrapolates the path of the minimizers, and takes the result into the domain of g.

    A path has a kink where it meets or leaves a limit, but the point before the prox has next to
    none. So the prediction is the prox of the extrapolated point plus a step along the
    extrapolated subgradient, which holds an entry on its limit for as long as it presses there.

    Attributes:
        path: The moves of the minimizer.
        untried: The move that the solver had no evaluation left to try.
        leak: What holds x back along flat directions, if the solver starts from the prediction.
        exactness: The share of recent estimates that were exact.
        anchor: The last estimate. A moving g leaves it where it is, so that a move counts in full.
        subgradient: The one of g there.
        pressure: Its last change and the differences of that, to which the path's rule applies too.
        pull: The step along the next subgradient.
        clipped: What g took off the extrapolated point.
        scale: That of the last `Estimate`, as `step` and `to_boundary` are.
    """

    path: Extrapolator
    untried: _Untried
    leak: Leak | None
    exactness: jax.Array
    anchor: jax.Array
    subgradient: jax.Array
    pressure: jax.Array
    pull: jax.Array
    clipped: jax.Array
    scale: jax.Array
    step: jax.Array
    to_boundary: jax.Array

    version: ClassVar[int] = 4
    unversioned_fields: ClassVar[tuple[str, ...]] = ("predictor",)

    @classmethod
    def start(cls, x: jax.Array, *, feeds_back: bool) -> Self:
        """A predictor `feeds_back` if the solver starts from its predictions."""
        zeros, zero, one = jnp.zeros_like(x), jnp.zeros((), x.dtype), jnp.ones((), x.dtype)
        path = Extrapolator.start(x)
        return cls(
            path=path,
            untried=_Untried(zeros, zero, zero),
            leak=Leak.start(x) if feeds_back else None,
            exactness=one / 2,
            anchor=x,
            subgradient=zeros,
            pressure=path.differences,
            pull=zeros,
            clipped=zeros,
            scale=zeros + 1,
            step=one,
            to_boundary=one,
        )

    def migrated(self, version: int, solution: jax.Array, old: Mapping[str, jax.Array]) -> Self:
        """Earlier releases had other rules. These take six rounds to learn a path."""
        return self.start(solution, feeds_back=self.leak is not None)

    def after(self, found: Estimate, g: Convex, like: Point) -> tuple[Self, jax.Array]:
        """The predictor after a round, and its prediction. `like` gives the pytree."""
        move = jnp.where(found.trusted, found.x - self.anchor, 0)
        move *= jnp.any(jnp.abs(move) > epsilon(move) ** _NOISE * jnp.abs(found.x))
        (error,) = norms(found.untried / found.scale)
        exactness = self.exactness + (1 - _FORGETTING) * (found.is_exact - self.exactness)
        missed = move - self.path.next_change
        # A rule of high order would feed on the error that inexact estimates keep.
        path = self.path.after(move, found.scale, jnp.where(exactness > 1 / 2, TERMS, 1))
        pressure = differenced(self.pressure, found.subgradient - self.subgradient)[:-1]
        trend = matmul(path.weights, pressure)
        after = self.replace(
            path=path,
            untried=self.untried.after(found, error, move, missed),
            leak=self.leak and self.leak.after(path, found.x, found.scale),
            exactness=exactness,
            anchor=found.x,
            subgradient=found.subgradient,
            pressure=pressure,
            pull=found.step * found.scale * found.scale * (found.subgradient + trend),
            scale=found.scale,
            step=found.step,
            to_boundary=found.to_boundary,
        )
        return after, after._placed(after._ahead, g, like)

    def again(self, x: jax.Array, g: Convex, like: Point) -> tuple[Self, jax.Array]:
        """The prediction that x was, for another g."""
        ahead = x + self.clipped
        x = without_derivative(lambda: self._placed(ahead, g, like))
        return self._as_projection(x, ahead, g, like)

    def shifted(self, move: Callable[[jax.Array], jax.Array]) -> Self:
        """The predictor in the coordinates to which `move` takes a point."""
        anchor = move(self.anchor)

        def moved(offset: jax.Array) -> jax.Array:
            return move(self.anchor + offset) - anchor

        return self.replace(
            path=self.path.replace(differences=jnp.stack([*map(moved, self.path.differences)])),
            untried=self.untried.replace(move=moved(self.untried.move)),
            leak=self.leak and self.leak.replace(pull=moved(self.leak.pull)),
            anchor=anchor,
            pull=jnp.zeros_like(self.pull),
            clipped=moved(self.clipped),
        )

    def with_derivative(
        self, x: jax.Array, before: Self, solution: jax.Array, g: Convex, like: Point
    ) -> tuple[Self, jax.Array]:
        """This predictor and its prediction x, as functions of the solutions, by a fixed rule."""
        anchor = self.anchor + (solution - jax.lax.stop_gradient(solution))
        differences = with_derivative_of(
            lambda: differenced(before.path.differences, anchor - before.anchor)[:-1],
            self.path.differences,
        )
        after = self.replace(anchor=anchor, path=self.path.replace(differences=differences))
        return after._as_projection(x, after._ahead, g, like)

    @property
    def _ahead(self) -> jax.Array:
        pull = 0 if self.leak is None else self.leak.pull
        return self.anchor + (self.path.next_change + self.untried.expected + pull)

    def _placed(self, ahead: jax.Array, g: Convex, like: Point) -> jax.Array:
        operators = self._proximal(g, like)
        projected, held = operators.project(ahead), operators.prox(ahead + self.pull, self.step)
        # A shift of more than twice the move is no kink's doing.
        shift, length = norms((held - projected) / self.scale, self.path.next_change / self.scale)
        return jnp.where(all_finite(held) & (shift < 2 * length), held, projected)

    def _as_projection(
        self, x: jax.Array, ahead: jax.Array, g: Convex, like: Point
    ) -> tuple[Self, jax.Array]:
        """Note that x stands for `ahead`, and give it the derivative of its projection."""
        x = with_derivative_of(lambda: self._proximal(g, like).project(ahead), x)
        return self.replace(clipped=ahead - x), x

    def _proximal(self, g: Convex, like: Point) -> Proximal:
        return Proximal(g, like, self.scale, self.anchor, self.to_boundary)
