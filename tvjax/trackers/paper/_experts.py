"""What SWORD and SWORD++ share: optimistic gradient experts, and a weighted vote among them."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from tvjax._core.parameters import Conditions, parameter
from tvjax._core.points import divide, inner, sqrt, subtract
from tvjax._core.reductions import matmul
from tvjax._core.types import Array, Point, Scalar
from tvjax.convex.boxes import clip
from tvjax.trackers.base import S
from tvjax.trackers.paper._residual import PaperTracker
from tvjax.trackers.smooth import BoundedTracker
from tvjax.trackers.state import State, point
from tvjax.trackers.steps import prox_step


class ExpertsState(State):
    """Each expert's anchor, point and running loss; the last hint and the hints' total error."""

    anchors: Point = point(stacked=True)
    points: Point = point(stacked=True)
    losses: jax.Array
    hint: Point
    deviation: Scalar

    @staticmethod
    def initial_fields(x: Point, count: int) -> dict[str, Any]:
        copies = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (count, *leaf.shape)), x)
        hint = jax.tree.map(jnp.zeros_like, x)
        losses = jnp.zeros(count)
        return dict(x=x, anchors=copies, points=copies, losses=losses, hint=hint, deviation=0.0)  # noqa: C408

    def deviation_after(self, gradient: Point) -> Scalar:
        miss = subtract(gradient, self.hint)
        return self.deviation + inner(miss, miss)


class Experts(BoundedTracker[S], PaperTracker[S]):
    """A tracker that mixes experts with different step sizes."""

    gradient_bound: Scalar = parameter("positive", kw_only=True)
    horizon: Scalar = parameter("positive", kw_only=True)

    def conditions(self) -> Conditions:
        yield self.g.is_set, "g must be a set, since the method has no step for a penalty"

    def _move_experts(
        self, anchors: Point, gradients: Point, etas: Array, axis: int | None
    ) -> tuple[Point, Point]:
        """The new anchors and points. `axis` is 0 for a gradient each, or `None` for one."""

        def move(anchor: Point, gradient: Point, eta: Array) -> tuple[Point, Point]:
            anchor = prox_step(self.g, anchor, gradient, eta)
            return anchor, prox_step(self.g, anchor, gradient, eta)

        return jax.vmap(move, (0, axis, 0))(anchors, gradients, etas)

    def _vote(self, scores: jax.Array, deviation: Scalar, D: Scalar, c: int) -> jax.Array:
        """The weights of experts with these losses, at a rate that falls as the hints miss."""
        ceiling = divide(1, c * D * D * self.smoothness)
        rate = divide(math.sqrt(math.log(len(scores))), D * sqrt(deviation), ceiling)
        return jax.nn.softmax(-jnp.minimum(rate, ceiling) * scores)


def along(gradient: Point, points: Point) -> jax.Array:
    """`<gradient, p>` for each expert's point p."""
    return jax.vmap(inner, (None, 0))(gradient, points)


def mix(weights: jax.Array, points: Point) -> Point:
    """The weighted mean of the points, kept within their range against round-off."""

    def mean(leaf: jax.Array) -> jax.Array:
        flat = leaf.reshape(len(weights), -1)
        return clip(matmul(weights, flat), flat.min(0), flat.max(0)).reshape(leaf.shape[1:])

    return jax.tree.map(mean, points)
