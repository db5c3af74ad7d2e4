"""An interior-point method, which finds the active rows of a quadratic program from any start.

Its steps are those of Mehrotra, "On the Implementation of a Primal-Dual Interior Point Method".
Each limit has a slack and a multiplier whose product tends to 0. With a cap it has a second such
pair: its violation, and what the multiplier lacks of the cap. The first pair of a cone's head
is that of the whole cone, together with its tail's slack and multipliers.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.loops import when
from tvjax._core.points import divide, select
from tvjax._core.reductions import typical
from tvjax._core.types import Scalar
from tvjax.linalg.sparse import put
from tvjax.program.round_off import LEAK
from tvjax.solvers.sqp.sparse.active_set import Guess, Scaled, largest
from tvjax.solvers.sqp.sparse.conic_pairs import ConicPairs, Vector
from tvjax.solvers.sqp.sparse.model import SparseModel, System
from tvjax.solvers.sqp.sparse.weights import Balance, Weights

_SIDES: Any = np.array([[-1.0], [1.0]])
_TO_BOUNDARY = 0.99
_PATIENCE = 12
"""A search ends after this many steps that do not halve its error."""
_RAY = 1e8
"""A step of this many sizes is taken to show that the program is unbounded."""


class Iterate(NamedTuple):
    """The pairs have the axes: slack or violation, lower or upper limit, and row.

    Attributes:
        gaps: The slacks and violations.
        duals: The multipliers, and what they lack of their caps.
        tails: The slacks of the cones' tails.
        length: The size of the point.
        force: That of the terms of the gradient.
        error: The largest relative one in the conditions of optimality.
        best: That of the rows and the pairs, at the last step which halved it.
        idle: The steps since.
    """

    d: jax.Array
    y: jax.Array
    gaps: jax.Array
    duals: jax.Array
    tails: jax.Array
    length: jax.Array
    force: jax.Array
    error: jax.Array
    best: jax.Array
    idle: jax.Array

    @classmethod
    def blank(cls, model: SparseModel) -> Self:
        (rows, size), tails = model.matrix.shape, jnp.zeros(len(model.structure.cones.tails))
        pairs, unknown = jnp.ones((2, 2, rows)), jnp.asarray(jnp.inf)
        figures = unknown, unknown, unknown, unknown
        return cls(jnp.zeros(size), jnp.zeros(rows), pairs, pairs, tails, *figures, jnp.int32(0))


class Interior:
    """The method for one program.

    Args:
        is_local: Whether each part gets the balance of its own forces. That is dearer, and finds
            the active rows in parts whose forces are lost beside the largest.
    """

    def __init__(self, qp: Scaled, is_local: jax.Array) -> None:
        self._is_local = is_local
        lower, upper, cap, self._cones = qp.limits
        self._qp, self._is_equal = qp, (lower == upper) & (cap == jnp.inf)
        limits = jnp.stack([lower, upper])
        is_limit = jnp.isfinite(limits) & (cap > 0) & ~self._is_equal
        self._limits = jnp.where(is_limit, limits, 0)
        self._is_pair = jnp.stack([is_limit, is_limit & (cap < jnp.inf)])
        self._in_tails = self._cones.each(self._cones.split(is_limit[1])[1])
        # A start that is too far inside costs less than one that is too near.
        room = jnp.where(is_limit, jnp.abs(limits - qp.value), 0)
        self._length = jnp.maximum(qp.size, typical(room))
        self._length = jnp.where(self._length > 0, self._length, 1)
        self._far = _RAY * jnp.maximum(self._length, jnp.max(room))
        force = jnp.maximum(largest(qp.gradient), qp.model.stiffest * self._length)
        self._force = jnp.where(force > 0, force, 1)
        caps = jnp.where(self._is_pair[1], cap, 0)
        self._first_force = jnp.maximum(self._force, typical(caps))
        self._most_force = _RAY * jnp.maximum(self._force, largest(caps))

    def start(self) -> Iterate:
        qp = self._qp
        blank = Iterate.blank(qp.model)._replace(tails=-self._cones.split(qp.value)[0])
        return self._centred(blank, _SIDES * (self._limits - qp.value), jnp.zeros(()))

    def is_over(self, at: Iterate) -> jax.Array:
        """Whether more steps are of no use."""
        return self.is_on_a_ray(at) | (at.idle >= _PATIENCE) | ~(at.error > LEAK**1.5)

    def is_on_a_ray(self, at: Iterate) -> jax.Array:
        """The barrier too may push a point far, but only while it outweighs the loss."""
        is_far = largest(at.d) > self._far
        return when(is_far, lambda _: -self._qp.gradient @ at.d > self._mean_product(at), is_far)

    def step(self, at: Iterate, system: System) -> tuple[Iterate, System]:
        """It takes one factorization. The error that it gives is an estimate."""
        qp, is_pair, (slack, violation), duals = self._qp, self._is_pair, at.gaps, at.duals
        force, change = qp.model.products(at.d, at.y)
        value, residual = qp.value + change, qp.gradient + force
        beyond = _SIDES * (value - self._limits) + slack - jnp.where(is_pair[1], violation, 0)
        beyond = jnp.where(is_pair[0], beyond, 0)
        unequal = jnp.where(self._is_equal, value - qp.limits.lower, 0)
        astray = jnp.where(self._in_tails, self._cones.split(value)[0] + at.tails, 0)
        balance = self._balance(at)
        firmness = balance.firmest
        inverses = jnp.where(is_pair, 1 / duals, 0)
        compliance, cones = at.gaps * inverses, self._cones
        if cones:
            of_heads = (cones.split(part)[1] for part in (is_pair[0, 1], firmness))
            conic = ConicPairs(*self._in_cones(at), *of_heads)
            compliance = self._with_heads(compliance, conic.of_cut)
        stiffness = jnp.where(is_pair[0], 1 / (compliance.sum(0) + 1 / firmness), 0)
        of_rows = jnp.where(self._is_equal, firmness, stiffness.sum(0))
        weights = conic.weights(of_rows) if cones else Weights.plain(of_rows, cones)
        system = qp.model.factored(system.factor, weights, balance.unknowns)

        def direction(target: Scalar, before: Iterate | None = None) -> Iterate:
            """Towards this product of each pair, less the product of the changes `before`."""
            targets = target - (before.gaps * before.duals if before else 0)
            lacking = targets * inverses - jnp.where(is_pair, at.gaps, 0)
            if cones:
                wanted = conic.lacking(target, before and self._in_cones(before))
                lacking = self._with_heads(lacking, wanted.head)
            pushes = stiffness * (beyond + lacking[0] - lacking[1])
            offset = pushes[1] - pushes[0] + unequal * firmness
            if cones:
                offset += weights.offset(cones, astray + wanted.tail)
            d, y, change = qp.model.solve(system, residual, offset)
            rise = stiffness * _SIDES * change + pushes
            rise = jnp.where(cones.has(len(y)) & is_pair[0], y, rise) if cones else rise
            rises = jnp.stack([rise, jnp.where(is_pair[1], -rise, 0)])
            way = at._replace(d=d, y=y, gaps=lacking - compliance * rises, duals=rises)
            if not cones:
                return way
            tail, head = conic.slack_after(y, change + beyond[1] - way.gaps[1, 1])
            return way._replace(gaps=self._with_heads(way.gaps, head), tails=tail - astray)

        def moved(way: Iterate, share: float) -> tuple[Iterate, jax.Array, jax.Array]:
            paces = [jnp.max(-way.gaps / at.gaps), jnp.max(-way.duals / duals)]
            if cones:
                of_cones = map(Vector.pace, self._in_cones(at), self._in_cones(way))
                paces = list(map(jnp.maximum, paces, of_cones))
            primal, dual = (share / jnp.maximum(pace, share) for pace in paces)
            new = at._replace(
                d=at.d + primal * way.d,
                gaps=at.gaps + primal * way.gaps,
                tails=at.tails + primal * way.tails,
                y=at.y + dual * way.y,
                duals=duals + dual * way.duals,
            )
            return new, primal, dual

        def corrected() -> Iterate:
            mean = self._mean_product(at)
            target = mean * divide(self._mean_product(moved(affine, 1)[0]), mean) ** 3
            new, primal, dual = moved(direction(target, affine), _TO_BOUNDARY)
            of_rows, of_forces = qp.sizes(new.d, new.y, force)
            of_rows = jnp.maximum(of_rows, self._length / _RAY)
            of_forces = jnp.maximum(of_forces, self._force / _RAY)
            # A far limit's slack has round-off of its own size.
            missed = largest(beyond / (1 + slack / of_rows), unequal, astray)
            errors = [
                divide((1 - primal) * missed, of_rows),
                divide((1 - dual) * largest(residual), of_forces),
                self._mean_product(new) / of_rows / of_forces,
            ]
            error = jnp.max(jnp.stack(errors))
            # With curvature, steps of two lengths leave an error in the gradient until the end.
            left = jnp.maximum(jnp.maximum(errors[0], errors[2]), LEAK**2)
            best, idle = select(left < at.best / 2, (left, 0 * at.idle), (at.best, at.idle + 1))
            new = new._replace(length=of_rows, force=of_forces, error=error, best=best, idle=idle)
            # In a conflict, multipliers grow without end, and make any error look small.
            is_lost = largest(new.y) > self._most_force
            new = new._replace(error=jnp.where(is_lost, 1, error), idle=idle + is_lost * _PATIENCE)
            return when(jnp.isnan(error), lambda _: at._replace(idle=idle + _PATIENCE), new)

        def rescaled() -> Iterate:
            """The first direction only shows how large the pairs are."""
            start = at._replace(d=affine.d, y=affine.y, tails=affine.tails, error=jnp.ones(()))
            return self._centred(start, slack + affine.gaps[0], duals[0] + affine.duals[0])

        affine = direction(jnp.zeros(()))
        return jax.lax.cond(at.error == jnp.inf, rescaled, corrected), system

    def guess(self, at: Iterate, system: System, factorizations: jax.Array) -> Guess:
        """Of each pair, the smaller is taken to be 0."""
        qp, balance = self._qp, self._balance(at)
        is_closed = self._is_pair & (at.gaps * balance.rows < at.duals)
        is_capped = self._is_pair[1] & ~is_closed[1]
        side = jnp.sum(_SIDES * jnp.where(is_closed[0] & ~is_capped, 1.0, 0.0), 0)
        is_equal = self._is_equal | jnp.all(is_closed[0] & ~is_capped, 0)
        side = jnp.where(is_capped.any(0), 0, jnp.where(is_equal, jnp.where(at.y < 0, -1, 1), side))
        capped = jnp.sum(_SIDES * jnp.where(is_capped, self._qp.limits.cap, 0), 0)
        y = jnp.where(side != 0, at.y, capped)
        if cones := self._cones:
            value = qp.value + qp.model.products(at.d, 0 * y)[1]
            y = cones.face(at.y, value, qp.limits.upper, qp.limits.cap, balance.rows).among(y)
            side = cones.merged(side, 0.0, 0.0)
        return Guess(at.d, y, side, system, balance, factorizations)

    def _balance(self, at: Iterate) -> Balance:
        model, gradient = self._qp[:2]
        even = Balance.even(at.force / at.length, model.matrix.shape)
        return when(self._is_local, lambda _: model.local_balance(gradient, at.y, at.length), even)

    def _centred(self, at: Iterate, slack: jax.Array, dual: jax.Array) -> Iterate:
        """With pairs of about these sizes, whose products are alike."""
        is_pair, cap = self._is_pair, self._qp.limits.cap
        length = jnp.maximum(self._length, jnp.max(jnp.where(is_pair[0], -slack, 0)))
        length = jnp.maximum(length, largest(jnp.where(self._in_tails, at.tails, 0)))
        force = jnp.maximum(self._first_force, largest(jnp.where(is_pair[0], dual, 0)))
        dual = jnp.minimum(length * force / jnp.maximum(slack, length), cap / 2)
        gaps = length * force / jnp.stack([dual, cap - dual])
        gaps, duals = (
            jnp.where(is_pair, part, 1) for part in (gaps, jnp.stack([dual, cap - dual]))
        )
        y = jnp.where(self._is_equal, at.y, jnp.sum(_SIDES * jnp.where(is_pair[0], dual, 0), 0))
        pairs = {"gaps": gaps, "duals": duals, "tails": jnp.zeros_like(at.tails)}
        return at._replace(y=y, length=length, force=force, **pairs)

    def _mean_product(self, at: Iterate) -> jax.Array:
        products = jnp.where(self._is_pair, at.gaps * at.duals, 0)
        total = jnp.sum(products) + jnp.sum(at.tails * self._cones.split(at.y)[0])
        return divide(total, jnp.sum(jnp.where(self._is_pair, 1.0, 0.0)))

    def _in_cones(self, at: Iterate) -> tuple[Vector, Vector]:
        """The slack and the multipliers of each."""
        cones = self._cones
        slack, dual = (cones.split(pairs[0, 1])[1] for pairs in (at.gaps, at.duals))
        return Vector(cones, at.tails, slack), Vector(cones, cones.split(at.y)[0], dual)

    def _with_heads(self, of_pairs: jax.Array, head: jax.Array) -> jax.Array:
        """With these for the first pair of each cone."""
        places = of_pairs.shape[-1] + self._cones.heads
        return put(of_pairs.ravel(), places, head).reshape(of_pairs.shape)
