"""What `Adaptive` makes of a finished search: a prediction, which a second search may improve."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax._core.points import select
from tvjax._core.reductions import norms
from tvjax._core.tracing.kernels import kernel
from tvjax.prediction.predictor import Estimate, Predictor
from tvjax.program.check import default_tolerance
from tvjax.program.composite import Composite
from tvjax.solvers.quasi_newton.descent import descend, evaluate
from tvjax.solvers.quasi_newton.search import Search
from tvjax.trackers._learned import AdaptiveMemory

_EXACT = 0.1
"""A search that expects to leave more than this share of the error cannot steady a high order."""


class Outlook(NamedTuple):
    """What a round starts from.

    Attributes:
        x: The flat prediction.
    """

    predictor: Predictor
    learned: AdaptiveMemory
    x: jax.Array

    def after(self, problem: Composite, search: Search, flat: jax.Array) -> Self:
        """That of the next round. Entries in which f is `flat` would confirm any trend."""
        best, proposal, scale, model = search.best, search.proposal, search.scale, search.model
        # One more plain step costs no evaluation. It is unchecked, so only the prediction uses it.
        moves = proposal.plain - best.x, best.x - self.predictor.anchor, best.x - self.x
        unchecked, moved, corrected = norms(*(move / scale for move in moves))
        may_step = unchecked <= jnp.maximum(moved, model.control.factor * search.gained)
        is_solved = search.residual <= default_tolerance(scale)
        found = Estimate(
            x=jnp.where(may_step, proposal.plain, best.x),
            is_exact=is_solved | (proposal.length <= _EXACT * corrected),
            trusted=~flat,
            untried=jnp.where(proposal.is_probe, 0, proposal.trial - proposal.plain),
            subgradient=proposal.mapping - best.gradient,
            scale=scale,
            step=proposal.step,
            to_boundary=model.control.to_boundary,
        )
        predictor, x = self.predictor.after(found, problem.g, problem.like)
        return type(self)(predictor, self.learned.replace(model=model), x)

    def looked_ahead(self, problem: Composite, gradient: jax.Array, budget: jax.Array) -> Self:
        """After `budget` gradients of the expected objective.

        Args:
            gradient: That of this round's objective, at the prediction that was made for it.
        """
        predictor, learned, x = self
        look_ahead = learned.look_ahead.after(gradient, predictor.scale)
        tilt, start = look_ahead.tilt(predictor, x), Search.start(learned.model, x, x)

        def step(search: Search) -> Search:
            new = tilt.added_to(evaluate(search, problem))
            return descend(search, new, problem, default_tolerance(x), budget)

        end = kernel(lambda: jax.lax.while_loop(lambda now: now.steps < budget, step, start))
        learned = learned.replace(model=end.model, look_ahead=look_ahead.measured(end.best, tilt))
        return type(self)(predictor, learned, select(end.defined, end.best.x, x))
