"""What a round of `Adaptive` leaves, and how far its search is trusted for a prediction."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from tvjax._core.points import Point, select
from tvjax._core.reductions import norms
from tvjax._core.types import Boolean
from tvjax.convex.base import Convex
from tvjax.prediction.look_ahead import LookAhead
from tvjax.prediction.predictor import Estimate, Predictor
from tvjax.program.check import default_tolerance
from tvjax.program.glance import Chord
from tvjax.solvers.quasi_newton.degree import Degree
from tvjax.solvers.quasi_newton.growth import Growth
from tvjax.solvers.quasi_newton.search import STEP, Search
from tvjax.solvers.quasi_newton.step_control import EXPANSION, StepControl

_EXACT = 0.05
"""The highest order is stable if a search leaves up to 1 / 11 of the error, and this is less.

To leave this share of the path's turn is as good, since a lower order would miss the whole turn.
"""
_NEAR = 0.25
"""A search that leaves less than this share of its own move has made headway."""
_SHARPEST = 0.01
"""A turn counts only up to this share of the move, since more may be the search's own noise."""
_SMOOTH = 0.1
"""A path's turns are this share of its squared misses, at least, or those are the work of kinks.

A high order then gains nothing that looking ahead does not, and stirs x along flat directions.
"""
_STUCK = 0.333
"""A search that accepted no step only hands the prediction back.

Where f is no parabola, that confirms no trend if this share of the move is still to go.
"""
_IRREGULAR = 0.1
"""A search that met a wall or corner over this share of its move confirms no trend."""


class Played(NamedTuple):
    """What a round leaves, in flat vectors.

    Attributes:
        search: That of the round's own objective.
        x: The prediction of the next one's minimizer.
        probe: The search's last probe.
    """

    search: Search
    growth: Growth
    predictor: Predictor
    look_ahead: LookAhead
    degree: Degree
    x: jax.Array
    probe: Chord

    def followed_by(
        self,
        search: Search,
        growth: Growth,
        flat: jax.Array,
        g: Convex,
        like: Point,
        looks_ahead: Boolean = np.False_,
    ) -> Self:
        """The next round, whose search is finished.

        Entries in which f is `flat`, as it is for an empty window, would confirm any trend.
        The round `looks_ahead` if it keeps its share of gradients for the next.
        """
        best, proposal, scale = search.best, search.proposal, search.scale
        # One more plain step costs no evaluation. It is unchecked, so only the prediction uses it.
        extra = proposal.plain - best.x
        moves = extra, best.x - self.search.best.x, best.x - self.x, self.predictor.last_turn
        unchecked, moved, corrected, turned = norms(*(move / scale for move in moves))
        regular = search.irregular <= _IRREGULAR * moved
        is_stepping = regular & (proposal.kind == STEP)
        control = search.model.control
        # A failed trial has just measured the step, so a modest one may still be taken.
        is_modest = (control.failures > 0) & (unchecked <= moved)
        may_step = regular & (is_modest | (unchecked <= EXPANSION * search.gained))
        is_stuck = (search.gained == 0) & (proposal.length > _STUCK * moved)
        is_stuck &= control.radius < jnp.inf
        error = jnp.maximum(corrected, jnp.minimum(turned, _SHARPEST * moved))
        is_solved = search.residual <= default_tolerance(scale)
        is_kinked = looks_ahead & (turned < moved * jnp.sqrt(_SMOOTH * self.predictor.path.miss))
        found = Estimate(
            x=best.x + jnp.where(may_step, extra, 0),
            is_exact=(is_solved | (proposal.length <= _EXACT * error)) & ~is_kinked,
            is_near=is_solved | (proposal.length <= _NEAR * corrected),
            trusted=regular & ~is_stuck & ~flat,
            untried=jnp.where(is_stepping, proposal.trial - proposal.plain, 0),
            subgradient=proposal.mapping - best.gradient,
            scale=scale,
            step=proposal.step,
            to_boundary=control.to_boundary,
        )
        predictor, x = self.predictor.after(found, g, like)
        return self._replace(search=search, growth=growth, predictor=predictor, x=x)

    def unrooted(self, used: Degree) -> Self:
        """With the value of f, not of the root that was `used`. A new root is learned anew."""
        search, growth, is_new = self.search, self.growth, self.degree.current != used.current
        model = search.model.replace(
            curvature=search.model.curvature.forget(is_new),
            control=select(is_new, StepControl.start(self.x), search.model.control),
        )
        best = search.best.replace(value=used.raised(search.best.value))
        at_origin = jnp.where(is_new, self.degree.root(used.raised(growth.value)), growth.value)
        return self._replace(
            search=search.replace(model=model, best=best),
            growth=growth.replace(value=at_origin),
            look_ahead=select(is_new, LookAhead.start(self.x), self.look_ahead),
        )
