"""The state of the method of multipliers on one objective, and when it makes an update."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax._core.module import Module
from tvjax._core.points import Scalar, divide, epsilon, inner, norm, select
from tvjax.program.flat_constraints import FlatConstraints
from tvjax.solvers.augmented.jacobian import Jacobian
from tvjax.solvers.augmented.lagrangian import Terms
from tvjax.solvers.augmented.measures import Measures
from tvjax.solvers.augmented.memory import Augmentation
from tvjax.solvers.quasi_newton.search import Search
from tvjax.solvers.quasi_newton.secant import Evaluation

_LEFT_TO_GAIN = 0.3
"""An update is due once the descent expects to gain less than this share of what it would."""
_LEFT_AT_MOST = 10.0
"""A model can be wrong, so the gain at the curvature of f alone must be within this multiple."""
_BALANCE = 1.5
"""Forces must balance to two thirds of the tolerance's digits. Penalties magnify round-off."""
_SHIFTS = 64
"""At x = 0 the descent judges its moves by the offset. With this many shifts `y / rho` in it, the
moves that come from the round-off of y are within the default tolerance.
"""
_MARGIN = 0.1
"""Updates go on until the errors are this share of the tolerance, so that they stay within it."""


class Progress(Module):
    """The method on one objective, in flat vectors.

    Attributes:
        search: The descent on the augmented Lagrangian.
        best: Its best point, with the value and gradient of `f + g` alone.
        terms: What the rows add there. Their `estimate` is the multipliers that go with the point.
        measures: The rows where the descent last stopped, which in the end is at `best`.
        multipliers: Those of the augmented Lagrangian.
        probed: Whether a probe has read the stiffness since the units were set.
        taken: The gradients of f since the descent last stopped, or -1 as it starts again.
        hopeless: Whether the multipliers have grown as far as they can, against each other.
    """

    search: Search
    best: Evaluation
    terms: Terms
    measures: Measures
    multipliers: jax.Array
    memory: Augmentation
    probed: jax.Array
    taken: jax.Array
    hopeless: jax.Array

    @property
    def error(self) -> jax.Array:
        """The worst relative error of a row."""
        return self.measures.relative(self.terms.errors).max(initial=0)

    @property
    def stationarity(self) -> jax.Array:
        """The descent's residual, or more if the forces of f, g and the rows do not balance.

        Penalties that are far too high make all steps short, which the descent may take for rest.
        """
        imbalance = divide(self._slope, self._slope + self._magnitude)
        return jnp.maximum(self.search.residual, imbalance**_BALANCE)

    @property
    def residual(self) -> jax.Array:
        return jnp.maximum(self.stationarity, self.error)

    @property
    def is_solved(self) -> jax.Array:
        """Whether the descent has come far enough for an update of the multipliers."""
        expected, terms = self.search.proposal.decrease, self.terms
        gain = inner(terms.errors, terms.estimate - self.multipliers)
        return (expected <= _LEFT_TO_GAIN * gain) & (self._slope**2 <= _LEFT_AT_MOST * gain)

    @property
    def is_swamped(self) -> jax.Array:
        """Whether the multipliers are so large that their round-off is about to drown f."""
        force = norm(self.terms.estimate * self.measures.norms)
        return epsilon(force) ** (2 / 3) * force > self._magnitude

    @property
    def _slope(self) -> jax.Array:
        """The norm of the gradient mapping, in the units in which f has a curvature of 1."""
        return norm(self.search.proposal.mapping * self.memory.units)

    @property
    def _magnitude(self) -> jax.Array:
        """The norms of x and of the gradient of f, in the same units."""
        return norm(self.best.x / self.memory.units) + norm(self.best.gradient * self.memory.units)

    def is_due(self, tolerance: Scalar) -> jax.Array:
        """Whether the descent should stop for an update."""
        due = (self.is_solved | self.search.stalled) & (self.error > _MARGIN * tolerance)
        # After a probe the rows are measured anew, since a curved one may have changed much.
        due |= self.probed & (self.residual > tolerance)
        return (due | self.memory.penalties.are_too_high) & self.search.defined & ~self.hopeless

    def updated(self, tolerance: Scalar) -> Self:
        """With multipliers and penalties revised by the descent that has just stopped, if any."""
        penalties, terms = self.memory.penalties, self.terms
        counts = (self.taken > 0) & ~self.hopeless
        solved = counts & self.is_solved
        too_high = counts & ~solved & penalties.are_too_high
        errors = self.measures.rows.cones.pooled(terms.errors)
        relative = self.measures.relative(errors)
        raised = penalties.after_update(errors, jnp.where(relative > tolerance, relative, 0))
        penalties = select(solved, raised, select(too_high, penalties.lowered(), penalties))
        moves_on = solved | (counts & self.search.stalled)
        # A warm start that would drown f comes from an f in other units.
        kept = jnp.where((self.taken == 0) & self.is_swamped, 0, self.multipliers)
        return self.doubting(too_high).replace(
            multipliers=jnp.where(moves_on, terms.estimate, kept),
            memory=self.memory.replace(penalties=penalties.with_norms(self.measures.norms)),
        )

    def doubting(self, doubt: jax.Array) -> Self:
        """If in `doubt`, probe at once, and halve the digits of the condition number seen.

        The units may be out of date. And a linear f is flat between the rows, so that number may
        be far above the present one.
        """
        model = self.search.model
        rule = model.stop_rule
        model = model.replace(
            scaling=model.scaling.replace(wait=jnp.where(doubt, 0, model.scaling.wait)),
            stop_rule=select(doubt, rule.replace(condition=jnp.sqrt(rule.condition)), rule),
        )
        return self.replace(search=self.search.replace(model=model))


class Subproblem(NamedTuple):
    """How the augmented Lagrangian is shown to the descent, between two updates.

    Attributes:
        offset: A constant for its values, as large as the terms that cancel in them. The descent
            takes the round-off of a value from its size.
        diagonal: That of the penalties' Hessian, if every row were active.
    """

    offset: jax.Array
    diagonal: jax.Array

    @classmethod
    def of(cls, progress: Progress, constraints: FlatConstraints) -> Self:
        y, rho = jnp.abs(progress.multipliers), progress.memory.penalties.values
        terms = inner(y, progress.measures.sizes + _SHIFTS * y / rho)
        offset = jnp.copysign(jnp.where(terms < jnp.inf, terms, 0), progress.best.value)
        jacobian = Jacobian.at(constraints, progress.best.x)
        return cls(offset, jacobian.column_norms(jnp.sqrt(rho)) ** 2)

    def smoothed(self, augmented: Evaluation, plain: Evaluation, progress: Progress) -> Evaluation:
        """A probe as if `diagonal` were the penalties' Hessian, and with a value that is no gain.

        The true one changes whenever a row turns on or off. With many rows every probe would then
        find a new scale, and clear the secant pairs.
        """
        best = progress.search.best
        change = plain.gradient - progress.best.gradient + self.diagonal * (plain.x - best.x)
        value = best.value + jnp.abs(augmented.value - best.value)
        return augmented.replace(value=value, gradient=best.gradient + change)
