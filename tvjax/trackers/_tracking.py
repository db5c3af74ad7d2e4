"""A round of `Adaptive` at a fixed cost: solve it, predict the next, and look ahead."""

import dataclasses
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from tvjax._core.points import Point, Scalar, all_finite, epsilon, flatten, select
from tvjax._core.reductions import norms, sums
from tvjax._core.tracing.kernels import kernel
from tvjax._core.types import Boolean, Integer
from tvjax.convex.base import Convex
from tvjax.objective import Objective
from tvjax.prediction.look_ahead import LEAST_BUDGET, Tilt
from tvjax.program.glance import Chord
from tvjax.solvers.quasi_newton.descent import descend, evaluate
from tvjax.solvers.quasi_newton.growth import Growth
from tvjax.solvers.quasi_newton.search import JUMP, PROBE, STEP, Search
from tvjax.solvers.quasi_newton.secant import Evaluation
from tvjax.trackers._played import Played

_FAR_OFF = 10
"""A prediction that must be corrected by this many times the last move is suspect."""


class _Descent(NamedTuple):
    """A search in progress.

    Attributes:
        first: Its first point.
        lowest: The lowest of its points on the round's own objective.
        sloped: The entries in which any gradient was not 0.
        probe: Its last probe.
    """

    search: Search
    growth: Growth
    first: Evaluation
    lowest: Evaluation
    sloped: jax.Array
    probe: Chord

    @classmethod
    def start(cls, search: Search, growth: Growth) -> Self:
        best, zeros = search.best, jnp.zeros_like(search.best.x)
        return cls(search, growth, best, best, zeros != 0, Chord.none(zeros))


@dataclasses.dataclass(frozen=True)
class Tracking:
    """The fixed parts of a round.

    Attributes:
        like: A point that gives the pytree.
        budget: The gradients.
        before: What the last round left. Its search is the start of this round's.
    """

    f: Objective
    g: Convex
    like: Point
    tolerance: Scalar
    budget: int
    before: Played

    def play(self) -> Played:
        """The round. On a set, its values and gradients are those of the root of f."""
        start = _Descent.start(self.before.search, self.before.growth)
        if self.budget < LEAST_BUDGET:
            played = self._concluded(self._descend(start, self.budget, None), np.False_)
        else:
            played = self._play_and_look_ahead(start)
        return played

    def _play_and_look_ahead(self, start: _Descent) -> Played:
        """Search f, and then f plus its drift. Both are passes of one loop, to be compiled once."""
        reserve = self.before.look_ahead.plan(self.before.predictor, self.budget)

        def conclude(descent: _Descent) -> tuple[Played, Tilt]:
            played = self._concluded(descent, reserve > 1)
            look_ahead = played.look_ahead.after(
                descent.first.gradient, played.predictor, self.before.predictor.scale
            )
            tilt = look_ahead.tilt(played.predictor, played.x)
            tilt = select(reserve > 1, tilt, Tilt.none(played.x))
            return _without_pairs(played._replace(look_ahead=look_ahead)), tilt

        def search(index: jax.Array, carry: tuple) -> tuple[_Descent, Played, Tilt]:
            descent, played, tilt = carry
            is_own = index == 0
            budget = jnp.where(is_own, self.budget - reserve, reserve)
            descent = self._descend(descent, budget, tilt)
            played, tilt = jax.lax.cond(is_own, lambda: conclude(descent), lambda: (played, tilt))
            ahead = Search.start(descent.search.model, played.x, played.search.best.x)
            return select(is_own, _Descent.start(ahead, played.growth), descent), played, tilt

        carry = start, _without_pairs(self.before), Tilt.none(start.first.x)
        (ahead, _, _, lowest, *_), played, tilt = jax.lax.fori_loop(0, 2, search, carry)
        own, scale = played.search, ahead.scale
        # With its drift, f may have no minimizer nearby.
        (apart,) = norms((ahead.best.x - played.x) / scale)
        _, pace = played.look_ahead.pace(played.predictor)
        usable = ahead.defined & (apart <= _FAR_OFF * pace)
        is_better = own.defined & ~own.converged & _is_lower(lowest, own.best)
        own = own.replace(best=select(is_better, lowest, own.best))
        model = ahead.model.replace(stop_rule=own.model.stop_rule)
        gradient = ahead.best.gradient - tilt.gradient(ahead.best.x)
        return played._replace(
            search=own.replace(model=model, steps=own.steps + ahead.steps),
            look_ahead=played.look_ahead.measured(gradient, usable),
            x=jnp.where(usable, ahead.best.x, played.x),
        )

    def _descend(self, start: _Descent, budget: Integer, tilt: Tilt | None) -> _Descent:
        """Search f, or on a set its root, plus any `tilt`."""
        g, like, last = self.g, self.like, start.search.best.x
        origin = flatten(g.restore(ravel_pytree(like)[1](start.growth.origin)))
        # With two steps the origin gets no turn, but a little of it leads off a barrier at 0.
        inside = jnp.where(last == 0, epsilon(last) ** 0.5 * origin, last)

        def step(old: _Descent) -> _Descent:
            search, is_first = old.search, old.search.steps == 0
            own = evaluate(search, self.f, g, like)
            own = self.before.degree.lowered(own) if g.is_set else own
            new = own if tilt is None else tilt.added_to(own)
            lowest = select(own.value < old.lowest.value, own, old.lowest)
            growth = old.growth.after_evaluation(new, is_first, search.proposal.kind == JUMP)
            x, gradient = search.best.x, search.best.gradient
            probe = Chord(x, gradient, new.x - x, new.gradient - gradient)
            probe = select(search.proposal.kind == PROBE, probe, old.probe)
            search = descend(search, new, g, like, self.tolerance, budget, False)
            # If the prediction was bad, an earlier point is the next trial.
            search = search.redirected(is_first & self._misled(search, last), last, STEP)
            search = search.redirected(is_first & growth.is_lost(search), origin, JUMP)
            # A start outside the domain of f is only a hint too.
            if self.budget == 2:
                search = search.redirected(is_first & ~search.defined, inside, STEP)
            search = search.redirected((search.steps == 2) & ~search.defined, origin, JUMP)
            first, sloped = select(is_first, new, old.first), old.sloped | (new.gradient != 0)
            return _Descent(search, growth, first, lowest, sloped, probe)

        def unfinished(descent: _Descent) -> jax.Array:
            return descent.search.steps < budget

        return kernel(lambda: jax.lax.while_loop(unfinished, step, start))

    def _misled(self, search: Search, last: jax.Array) -> jax.Array:
        """Whether the prediction, just evaluated, is far off and F falls towards `last`."""
        proposal = search.proposal
        (slope,) = sums(proposal.mapping * (last - search.best.x))
        (pace,) = norms(self.before.predictor.last_move / search.scale)
        return (proposal.kind == STEP) & (proposal.length > _FAR_OFF * pace) & (slope < 0)

    def _concluded(self, descent: _Descent, looks_ahead: Boolean) -> Played:
        # An exact prediction has no gradient either, until a probe has moved it.
        before, search = self.before, descent.search
        flat = (search.model.scaling.probes != before.search.model.scaling.probes) & ~descent.sloped
        played = before.followed_by(search, descent.growth, flat, self.g, self.like, looks_ahead)
        played = played._replace(probe=descent.probe)
        if not self.g.is_set:
            return played
        return played._replace(degree=before.degree.after(descent.first, search.best))


def _is_lower(new: Evaluation, old: Evaluation) -> jax.Array:
    """By their values, and by their slopes too, since round-off in F can hide a whole move."""
    (rise,) = sums((new.gradient + old.gradient) / 2 * (new.x - old.x))
    return all_finite(new) & (new.value < old.value) & (rise + new.penalty < old.penalty)


def _without_pairs(played: Played) -> Played:
    """The round less its secant pairs, which would be copied at every turn of a loop."""
    search = played.search
    return played._replace(search=search.replace(model=search.model.replace(curvature=None)))
