"""The state of a descent on one objective, and what carries over to the next."""

from typing import Self

import jax
import jax.numpy as jnp

from tvjax._core.module import Module
from tvjax._core.points import Point, select
from tvjax.convex.base import Convex
from tvjax.program.proximal import Proximal
from tvjax.solvers.quasi_newton.curvature import Curvature
from tvjax.solvers.quasi_newton.scaling import Scaling
from tvjax.solvers.quasi_newton.secant import Evaluation
from tvjax.solvers.quasi_newton.step_control import StepControl
from tvjax.solvers.quasi_newton.stop_rule import StopRule

STEP, PROBE, JUMP = range(3)
"""The kinds of trial: a step of the descent, a probe of the scale, and a far point to compare."""


class Model(Module):
    """All that a search learns, which carries over from one objective to the next."""

    scaling: Scaling
    curvature: Curvature
    control: StepControl
    stop_rule: StopRule

    @classmethod
    def start(cls, pairs: int, x: jax.Array) -> Self:
        # Twice as many pairs as entries already hold all that there is to know.
        curvature = Curvature.empty(min(pairs, 2 * x.size), x)
        return cls(Scaling.start(x), curvature, StepControl.start(x), StopRule.start(x))

    @classmethod
    def for_one_objective(cls, x: jax.Array) -> Self:
        """With more secant pairs than a tracker keeps, since they never go out of date."""
        return cls.start(100, x)

    def forgotten(self) -> Self:
        """A model of the same shapes that has learned nothing."""
        curvature = self.curvature.forget(jnp.asarray(True))
        return self.start(1, jnp.zeros_like(self.scaling.scale)).replace(curvature=curvature)


class Proposal(Module):
    """The next point to evaluate, and how it was found from the best one.

    Attributes:
        trial: The point.
        kind: `STEP`, `PROBE` or `JUMP`.
        step: The step of the prox that gave it.
        subgradient: A subgradient of g there.
        plain: The proximal gradient step from the best point, without the quasi-Newton correction.
        mapping: The gradient mapping at the best point.
        length: The scaled length of the move, before the trust radius limited it.
        size: The scaled size of x, for a probe.
        decrease: Twice the fall in F that the model expects from a full move.
    """

    trial: jax.Array
    kind: jax.Array
    step: jax.Array
    subgradient: jax.Array
    plain: jax.Array
    mapping: jax.Array
    length: jax.Array
    size: jax.Array
    decrease: jax.Array


class Search(Module):
    """The descent on one objective, in flat vectors.

    Attributes:
        best: The best point so far. Its value is infinite before any.
        residual: That of `best`.
        confirmed: Whether a probe of this objective has confirmed the scale.
        stalled: Whether the last step differed from the best point by round-off alone.
        gained: The scaled length of the last accepted move.
        steps: The evaluations so far.
    """

    model: Model
    best: Evaluation
    proposal: Proposal
    residual: jax.Array
    confirmed: jax.Array
    stalled: jax.Array
    gained: jax.Array
    steps: jax.Array

    @classmethod
    def start(cls, model: Model, trial: jax.Array, fallback: jax.Array) -> Self:
        """Begin at `trial`, or at `fallback` if f is not finite there."""
        zeros, zero, no = jnp.zeros_like(trial), jnp.zeros((), trial.dtype), jnp.zeros((), bool)
        best, step = Evaluation(fallback, zero + jnp.inf, zero, zeros), model.control.step
        first = Proposal(trial, jnp.int32(STEP), step, zeros, fallback, zeros, zero, zero, zero)
        return cls(model, best, first, zero + jnp.inf, no, no, zero, jnp.int32(0))

    @property
    def defined(self) -> jax.Array:
        """Whether F and the gradient were finite at any point."""
        return self.best.value < jnp.inf

    @property
    def converged(self) -> jax.Array:
        """Whether the search believes so. Only the check can say that it is."""
        return self.confirmed & self.model.stop_rule.holds

    @property
    def scale(self) -> jax.Array:
        return self.model.scaling.scale

    def proximal(self, g: Convex, like: Point, center: jax.Array) -> Proximal:
        """The operators of g near `center`, in this search's scale."""
        return Proximal(g, like, self.scale, center, self.model.control.to_boundary)

    def ended_at(self, x: jax.Array, is_solved: jax.Array) -> Self:
        """The search with x as its best point, and no move left to make if that `is_solved`."""
        old, zero = self.proposal, jnp.zeros_like(self.residual)
        is_new = is_solved | jnp.any(x != self.best.x)
        proposal = select(is_new, old.replace(trial=x, plain=x, length=zero), old)
        residual = jnp.where(is_solved, zero, self.residual)
        return self.replace(best=self.best.replace(x=x), proposal=proposal, residual=residual)

    def redirected(self, condition: jax.Array, trial: jax.Array, kind: int) -> Self:
        """The search with another point to evaluate next, if `condition` holds."""
        old = self.proposal
        trial, chosen = select(condition, (trial, jnp.int32(kind)), (old.trial, old.kind))
        return self.replace(proposal=old.replace(trial=trial, kind=chosen))
