"""The L1 penalty on a domain, and the elastic net."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from tvjax._core.parameters import Conditions, parameter
from tvjax._core.points import Point, Scalar, cast, divide, epsilon, inner, norm
from tvjax._core.reductions import sums
from tvjax.convex._flat import Flat, FlatSet, relative
from tvjax.convex._knapsack import gap_on_sum, project_on_sum
from tvjax.convex.balls import Ball, reach
from tvjax.convex.boxes import Box, Reals, box_gap, clip
from tvjax.convex.sums import FixedSum

_IDLE_ROUNDINGS = 4
"""By how many roundings a centre that was itself projected may miss the total."""


class L1(Flat):
    """`sum(weight * |x - center|)` on a domain. `weight` and `center` broadcast over x.

    The domain is `Reals`, a `Box`, a `BoxSum`, a `Simplex`, or a `Ball` about the same centre.
    An entry that the prox leaves at the centre equals it exactly.
    """

    weight: Point = parameter("non-negative", shape="point")
    center: Point = parameter(default=0.0, shape="point")
    domain: FlatSet = Reals()

    def conditions(self) -> Conditions:
        yield (
            isinstance(self.domain, (Reals, Box, FixedSum, Ball)),
            f"the domain {type(self.domain).__name__} gives no exact prox; "
            "use Reals, Box, BoxSum, Simplex, or a Ball about the same centre",
        )
        if isinstance(self.domain, Ball):
            centers = jax.tree.leaves((self.center, self.domain.center))
            if len(centers) == 2 and 0 in (centers[0].ndim, centers[1].ndim):
                yield centers[0] == centers[1], _OFF_CENTRE

    def conditions_on(self, like: Point) -> Conditions:
        bound = self._bind(like)
        if isinstance(bound.domain, Ball):
            yield bound.center == bound.domain.center, _OFF_CENTRE

    def restore(self, x: Point) -> Point:
        if isinstance(self.domain, (Reals, Box)):
            return self.project(x)
        return super().restore(x)

    def _penalty(self, x: jax.Array) -> jax.Array:
        return jnp.sum(self.weight * jnp.abs(x - self.center))

    def _prox(self, v: jax.Array, steps: Scalar) -> jax.Array:
        threshold = steps * self.weight
        if isinstance(self.domain, FixedSum):
            return self._prox_on_sum(v, threshold, relative(steps, v), *self.domain._limits())
        offset = v - self.center
        shrunk = v - jnp.sign(offset) * threshold
        shrunk = jnp.where(jnp.abs(offset) < threshold, self.center, shrunk)
        return self.domain._project(shrunk, steps)

    def _prox_on_sum(
        self, v: jax.Array, threshold: Any, steps: Any, lower: Any, upper: Any, total: Any
    ) -> jax.Array:
        """Project two copies of each entry, one held above its kink and one below."""
        kink = clip(jnp.broadcast_to(self.center, v.shape), lower, upper)

        def both(above: Any, below: Any) -> jax.Array:
            return jnp.concatenate([jnp.broadcast_to(each, v.shape) for each in (above, below)])

        copies = project_on_sum(
            both(v - threshold, v + threshold),
            both(steps, steps) if steps.ndim else steps,
            both(kink, lower),
            both(upper, kink),
            jnp.append(kink, total),
        )
        above, below = jnp.split(copies, 2)
        # At most one copy has left the kink. The other adds nothing but its derivative.
        x = jnp.where(above > kink, above + (below - kink), below + (above - kink))
        # A centre that misses the total by round-off must not set off a trade of that size.
        traded, size = sums(jnp.abs(x - kink), jnp.abs(kink))
        bought, sold = jnp.any(x > kink), jnp.any(x < kink)
        idle = (traded <= _IDLE_ROUNDINGS * epsilon(v) * size) & ~(bought & sold)
        return jnp.where(idle, stop_gradient(kink) + (x - stop_gradient(x)), x)

    def _project(self, v: jax.Array, steps: Scalar) -> jax.Array:
        return self.domain._project(v, steps)

    def _restore(self, v: jax.Array, steps: Scalar) -> jax.Array:
        return self.domain._restore(v, steps)

    def _contains(self, x: jax.Array) -> jax.Array:
        return self.domain._contains(x)

    def _diameter(self, size: int) -> Scalar:
        return self.domain._diameter(size)

    def _linear_gap(self, x: jax.Array, slope: jax.Array) -> jax.Array:
        if isinstance(self.domain, Ball):
            steepness = norm(jnp.maximum(jnp.abs(slope) - self.weight, 0))
            here = inner(slope, x - self.center) + self._penalty(x)
            return here + reach(self.domain.radius, steepness)
        rest, floor, ceiling = self._split(x)
        moves = jnp.concatenate([jnp.maximum(x - rest, 0), jnp.minimum(x - rest, 0)])
        costs = jnp.concatenate([slope + self.weight, slope - self.weight])
        gap = gap_on_sum if isinstance(self.domain, FixedSum) else box_gap
        return gap(moves, costs, floor, ceiling)

    def _split(self, x: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Write x as `rest + up + down`, in which the penalty is linear.

        Returns `rest`, the point of the box nearest the centre, and the bounds of `(up, down)`.
        """
        lower: Any = -jnp.inf
        upper: Any = jnp.inf
        if isinstance(self.domain, FixedSum):
            lower, upper, _ = self.domain._limits()
        elif isinstance(self.domain, Box):
            lower, upper = self.domain.lower, self.domain.upper
        rest = clip(jnp.broadcast_to(self.center, x.shape), lower, upper)
        zero = jnp.zeros_like(x)
        return rest, jnp.concatenate([zero, lower - rest]), jnp.concatenate([upper - rest, zero])


_OFF_CENTRE = "center differs from the Ball's, which gives no exact prox; make them equal"


class ElasticNet(Flat):
    """`sum(l1 * |x|) + l2 * |x|^2 / 2` on any domain that `L1` takes. `l1` broadcasts over x."""

    l1: Point = parameter("non-negative", shape="point")
    l2: Scalar = parameter("non-negative")
    domain: FlatSet = Reals()

    def conditions(self) -> Conditions:
        return self._lasso().conditions()

    def conditions_on(self, like: Point) -> Conditions:
        return self._lasso().conditions_on(like)

    def _penalty(self, x: jax.Array) -> jax.Array:
        return jnp.sum(self.l1 * jnp.abs(x) + self.l2 / 2 * x * x)

    def _prox(self, v: jax.Array, steps: Scalar) -> jax.Array:
        shrink = 1 + steps * self.l2
        return cast(self._lasso(), v)._prox(v / shrink, steps / shrink)

    def _project(self, v: jax.Array, steps: Scalar) -> jax.Array:
        return self.domain._project(v, steps)

    def _restore(self, v: jax.Array, steps: Scalar) -> jax.Array:
        return self.domain._restore(v, steps)

    def _contains(self, x: jax.Array) -> jax.Array:
        return self.domain._contains(x)

    def _diameter(self, size: int) -> Scalar:
        return self.domain._diameter(size)

    def _linear_gap(self, x: jax.Array, slope: jax.Array) -> jax.Array:
        lasso, step = cast(self._lasso(), x), divide(1, self.l2, 1)
        best = lasso._prox(-step * slope, step)
        curved = inner(slope, x - best) + self._penalty(x) - self._penalty(best)
        return jnp.where(self.l2 > 0, curved, lasso._linear_gap(x, slope))

    def _lasso(self) -> L1:
        return L1(0.0).replace(weight=self.l1, domain=self.domain)
