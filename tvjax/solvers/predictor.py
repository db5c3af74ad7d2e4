"""The next round's minimizer, from how the answers and the subgradients of g have moved."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax._core.derivatives import with_derivative_of, without_derivative
from tvjax._core.memory import WorkingMemory
from tvjax._core.module import Module
from tvjax._core.points import Point, all_finite, divide
from tvjax._core.reductions import norms, sums
from tvjax.convex.base import Convex
from tvjax.solvers.extrapolation import Extrapolator
from tvjax.solvers.proximal import Proximal

_FORGETTING = 0.95
"""Some twenty rounds show how far the solver's untried moves can be believed."""
_REACH = 2
"""A subgradient may shift the prediction by this many times its move. More is no kink's doing."""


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

    def after(self, found: Estimate, move: jax.Array, extrapolated: jax.Array) -> Self:
        old, missed = self.move / found.scale, (move - extrapolated) / found.scale
        pace, before, length = norms(move / found.scale, old, found.untried / found.scale)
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
        exactness: The share of recent estimates that were exact.
        untried: The move that the solver had no evaluation left to try.
        subgradient: The last one of g.
        pull: The step along the next one.
        clipped: What g took off the extrapolated point.
        scale: That of the last `Estimate`, as `step` and `to_boundary` are.
    """

    path: Extrapolator
    exactness: jax.Array
    untried: _Untried
    subgradient: jax.Array
    pull: jax.Array
    clipped: jax.Array
    scale: jax.Array
    step: jax.Array
    to_boundary: jax.Array

    version: ClassVar[int] = 1
    unversioned_fields: ClassVar[tuple[str, ...]] = ("predictor",)

    @classmethod
    def start(cls, x: jax.Array) -> Self:
        zeros, zero, one = jnp.zeros_like(x), jnp.zeros((), x.dtype), jnp.ones((), x.dtype)
        return cls(
            Extrapolator.start(x),
            one,
            _Untried(zeros, zero, zero),
            zeros,
            zeros,
            zeros,
            zeros + 1,
            one,
            one,
        )

    def migrated(self, version: int, solution: jax.Array, old: Mapping[str, jax.Array]) -> Self:
        """Version 0 kept one move, which the rules here do not fit. They learn anew."""
        return self.start(solution)

    @property
    def last_move(self) -> jax.Array:
        return self.path.differences[0]

    def after(
        self, found: Estimate, anchor: jax.Array, g: Convex, like: Point
    ) -> tuple[Self, jax.Array]:
        """The predictor after a round, and its prediction. `anchor` is the estimate before."""
        move = jnp.where(found.trusted, found.x - anchor, 0)
        exactness = _FORGETTING * self.exactness + (1 - _FORGETTING) * found.is_exact.astype(
            move.dtype
        )
        path = self.path.after(move, found.scale, found.x, exactness > 1 / 2)
        untried = self.untried.after(found, move, self.path.next_change)
        trend = jnp.clip(path.weights[0], 0, 1) * (found.subgradient - self.subgradient)
        pull = found.step * found.scale * found.scale * (found.subgradient + trend)
        after = type(self)(
            path, exactness, untried, found.subgradient, pull, self.clipped, *found[-3:]
        )
        return after, after._placed(found.x + after._move, found.x, g, like)

    def again(
        self, x: jax.Array, anchor: jax.Array, g: Convex, like: Point
    ) -> tuple[Self, jax.Array]:
        """The same prediction as x, for another g."""
        ahead = x + self.clipped
        x = without_derivative(lambda: self._placed(ahead, anchor, g, like))
        return self._derived(x, ahead, anchor, g, like)

    def interrupted(self) -> Self:
        """The predictor for a path that has changed its coordinates."""
        zeros = jnp.zeros_like(self.pull)
        untried = self.untried.replace(move=zeros)
        return self.replace(
            path=self.path.interrupted(), untried=untried, pull=zeros, clipped=zeros
        )

    def with_derivative(
        self, before: Self, move: jax.Array, anchor: jax.Array, x: jax.Array, g: Convex, like: Point
    ) -> tuple[Self, jax.Array]:
        """This predictor and its prediction x, with the derivatives of the rule that it chose."""
        known = self.path.differences
        table = with_derivative_of(lambda: before.path.differenced(move)[:-1], known)
        after = self.replace(path=self.path.replace(differences=table))
        return after._derived(x, anchor + after._move, anchor, g, like)

    @property
    def _move(self) -> jax.Array:
        return self.path.next_change + self.untried.expected

    def _placed(self, ahead: jax.Array, anchor: jax.Array, g: Convex, like: Point) -> jax.Array:
        operators = self._proximal(anchor, g, like)
        projected, held = operators.project(ahead), operators.prox(ahead + self.pull, self.step)
        shift, length = norms((held - projected) / self.scale, self.path.next_change / self.scale)
        return jnp.where(all_finite(held) & (shift < _REACH * length), held, projected)

    def _derived(
        self, x: jax.Array, ahead: jax.Array, anchor: jax.Array, g: Convex, like: Point
    ) -> tuple[Self, jax.Array]:
        x = with_derivative_of(lambda: self._proximal(anchor, g, like).project(ahead), x)
        return self.replace(clipped=ahead - x), x

    def _proximal(self, anchor: jax.Array, g: Convex, like: Point) -> Proximal:
        return Proximal(g, like, self.scale, anchor, self.to_boundary)
