"""The state of a descent on one objective, and what carries over to the next."""

from typing import Self

import jax
import jax.numpy as jnp

from tvjax._core.module import Module
from tvjax._core.points import select
from tvjax.solvers.quasi_newton.curvature import Curvature
from tvjax.solvers.quasi_newton.scaling import Scaling
from tvjax.solvers.quasi_newton.secant import Evaluation
from tvjax.solvers.quasi_newton.step_control import StepControl


class Model(Module):
    """All that a search learns, which carries over from one objective to the next."""

    scaling: Scaling
    curvature: Curvature
    control: StepControl

    @classmethod
    def start(cls, x: jax.Array, pairs: int = 100) -> Self:
        # Twice as many pairs as entries already hold all that there is to know.
        curvature = Curvature.empty(min(pairs, 2 * x.size), x)
        return cls(Scaling.start(x), curvature, StepControl.start(x))

    def forgotten(self) -> Self:
        fresh = self.start(jnp.zeros_like(self.scaling.scale), 1)
        return fresh.replace(curvature=self.curvature.forget(True))


class Proposal(Module):
    """The next point to evaluate, and how it was found from the best one.

    Attributes:
        trial: The point, which either `is_probe` of the scale or a step of the descent.
        step: That of the prox which gave it.
        subgradient: One of g there.
        plain: The proximal gradient step, without the quasi-Newton correction.
        mapping: The gradient mapping at the best point.
        length: The scaled length of the move, before the trust radius limited it.
        size: The scaled size of x, for a probe.
        decrease: Twice the fall in F that the model expects from a full move.
    """

    trial: jax.Array
    is_probe: jax.Array
    step: jax.Array
    subgradient: jax.Array
    plain: jax.Array
    mapping: jax.Array
    length: jax.Array
    size: jax.Array
    decrease: jax.Array


class Search(Module):
    """The descent on one objective, in flat vectors. What it believes, only the check can confirm.

    Attributes:
        best: The best point so far. Its value is infinite before any.
        sloped: The entries in which any gradient was not 0.
        residual: The move that is left from `best`, over the size of x. It is from 0 to 1.
        converged: Whether that has stayed within the tolerance, in a scale that seems right.
        stalled: Whether the last step differed from the best point by round-off alone.
        probed: Whether any trial was a probe.
        gained: The scaled length of the last accepted move.
        steps: The evaluations so far.
    """

    model: Model
    best: Evaluation
    proposal: Proposal
    sloped: jax.Array
    residual: jax.Array
    converged: jax.Array
    stalled: jax.Array
    probed: jax.Array
    gained: jax.Array
    steps: jax.Array

    @classmethod
    def start(cls, model: Model, trial: jax.Array, fallback: jax.Array) -> Self:
        """Begin at `trial`, or at `fallback` if f is not finite there."""
        zeros, zero, no = jnp.zeros_like(trial), jnp.zeros((), trial.dtype), jnp.zeros((), bool)
        best = Evaluation(fallback, zero + jnp.inf, zero, zeros)
        first = Proposal(trial, no, model.control.step, zeros, fallback, zeros, zero, zero, zero)
        return cls(model, best, first, zeros != 0, best.value, no, no, no, zero, jnp.int32(0))

    @property
    def defined(self) -> jax.Array:
        """Whether F and the gradient were finite at any point."""
        return self.best.value < jnp.inf

    @property
    def flat(self) -> jax.Array:
        """The entries without a slope. An exact prediction has none either, until it is probed."""
        return self.probed & ~self.sloped

    @property
    def scale(self) -> jax.Array:
        return self.model.scaling.scale

    @property
    def step_sizes(self) -> jax.Array:
        """The step of each entry, in the units of x."""
        return self.proposal.step * self.scale * self.scale

    def ended_at(self, x: jax.Array, is_solved: jax.Array) -> Self:
        """The search with x as its best point, and no move left to make if that `is_solved`."""
        old, zero = self.proposal, jnp.zeros_like(self.residual)
        is_new = is_solved | jnp.any(x != self.best.x)
        proposal = select(is_new, old.replace(trial=x, plain=x, length=zero), old)
        residual = jnp.where(is_solved, zero, self.residual)
        return self.replace(best=self.best.replace(x=x), proposal=proposal, residual=residual)

    def redirected(self, condition: jax.Array, trial: jax.Array) -> Self:
        """The search with another point to evaluate next, if `condition` holds."""
        trial, old = jnp.where(condition, trial, self.proposal.trial), self.proposal
        return self.replace(proposal=old.replace(trial=trial, is_probe=old.is_probe & ~condition))
