"""The next round's minimizer, by extrapolation with weights fitted to how the answer has moved."""

from typing import Self

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from tvjax._core.module import Module
from tvjax._core.points import all_finite, divide, epsilon, select
from tvjax._core.reductions import norms, sums
from tvjax.solvers.proximal import Proximal
from tvjax.solvers.search import STEP, Search
from tvjax.solvers.step_control import EXPANSION

_FORGETTING = 0.95
"""The fit looks back some twenty rounds: enough to average noise, and few to follow a change."""
_LEAK = 0.999
"""Along a direction where f is flat, a prediction confirms itself. This lets it die out."""
_JUMP = 2
"""A move is extrapolated only up to this many times the one before it. The rest is a jump."""
_FAR_OFF = 10
"""A prediction that must be corrected by this many times the last move is suspect."""
_IRREGULAR = 0.1
"""A search that met a wall or corner over this share of its move confirms no trend."""


class Predictor(Module):
    """The next move as `a * move + b * untried`, by least squares with both weights in [0, 1].

    `a` goes to 1 on smooth drift and to 0 on noise. A second difference would fit smooth drift
    better, but it makes the point accelerate along flat directions.

    Attributes:
        move: The last move.
        untried: The quasi-Newton correction that there was no evaluation left to try.
        moments: Fading sums of the products of those two, with each other and with the next move.
        weights: `a` and `b`.
        pace: The scaled length of the last move, before it was limited.
    """

    move: jax.Array
    untried: jax.Array
    moments: jax.Array
    weights: jax.Array
    pace: jax.Array

    @classmethod
    def start(cls, x: jax.Array) -> Self:
        zeros = jnp.zeros_like(x)
        return cls(zeros, zeros, *(jnp.zeros(shape, x.dtype) for shape in (5, 2, ())))

    @property
    def next_move(self) -> jax.Array:
        return self.weights[0] * self.move + self.weights[1] * self.untried

    def refitted(self, move: jax.Array, untried: jax.Array, x: jax.Array, scale: jax.Array) -> Self:
        """Refit with the move that came to x, and take the features for the next."""
        pace, correction, size = norms(move / scale, untried / scale, x / scale)
        # Each round counts alike, whatever its size, so one jump cannot rule the fit.
        terms = jnp.maximum(pace, self.pace), self.move, self.untried, move
        # The direction of a move that is round-off has no derivative worth following.
        resting = terms[0] <= epsilon(x) ** 0.75 * size
        unit, *vectors = select(resting, stop_gradient(terms), terms)
        m, u, t = (divide(vector / scale, unit) for vector in vectors)
        moments = _FORGETTING * self.moments + jnp.stack(sums(m * m, m * u, u * u, m * t, u * t))
        mm, mu, uu, mt, ut = moments
        # One sweep of coordinate descent, from the last round's fit.
        a = jnp.clip(_LEAK * (mt - self.weights[1] * mu) / (mm + epsilon(x)), 0, 1)
        b = stop_gradient(jnp.clip(divide(ut - a * mu, uu), 0, 1))

        limit = jnp.minimum(pace, _JUMP * self.pace)
        move *= stop_gradient(divide(limit, pace))
        untried *= stop_gradient(jnp.minimum(divide(limit, correction), 1))
        return type(self)(move, untried, moments, jnp.stack([a, b]), pace)

    def after_round(
        self, search: Search, solution: jax.Array, x: jax.Array, last: jax.Array, anchor: jax.Array
    ) -> tuple[Self, jax.Array]:
        """The predictor after a round, and the new estimate of the minimizer to predict from.

        Args:
            solution: The search's best point, with its derivative.
            x: The prediction from which the search began.
            last: The solution before.
            anchor: The estimate before.
        """
        best, proposal, scale = search.best, search.proposal, search.scale
        # One more plain step costs no evaluation. It is unchecked, so only the prediction uses it.
        extra = proposal.plain - best.x
        unchecked, moved = norms(extra / scale, stop_gradient(best.x - last) / scale)
        irregular = search.irregular > _IRREGULAR * moved
        doubtful = irregular | (unchecked > EXPANSION * search.gained)
        estimate = solution + jnp.where(doubtful, 0, extra)
        # A flat f, such as an empty window's, would confirm any trend.
        flat = jnp.all((best.gradient == 0) & (best.x == x))
        move = jnp.where(flat | irregular, 0, estimate - anchor)
        untried = jnp.where(proposal.kind == STEP, proposal.trial - proposal.plain, 0)
        return self.refitted(move, untried, estimate, scale), estimate

    def predict(self, anchor: jax.Array, search: Search, g: Proximal) -> jax.Array:
        """The next point in the domain, stopped at any kink of g that the gradient holds it to."""
        proposal, scale, ahead = search.proposal, search.scale, anchor + self.next_move
        projected = g.project(ahead)
        held = g.prox(ahead + proposal.step * scale * scale * proposal.subgradient, proposal.step)
        # The subgradient is that at the last trial, which must be near for it to apply.
        apart, length = norms((proposal.trial - anchor) / scale, self.next_move / scale)
        usable = (apart < length) & (proposal.kind == STEP) & all_finite(held)
        chosen = stop_gradient(jnp.where(usable, held, projected))
        return chosen + (projected - stop_gradient(projected))

    def misled(self, search: Search, last: jax.Array) -> jax.Array:
        """Whether the prediction, just evaluated, is far off and F falls towards `last`."""
        proposal = search.proposal
        (slope,) = sums(proposal.mapping * (last - search.best.x))
        return (proposal.kind == STEP) & (proposal.length > _FAR_OFF * self.pace) & (slope < 0)
