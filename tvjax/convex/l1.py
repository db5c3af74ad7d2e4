"""The L1 penalty on a domain, and the elastic net."""

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from tvjax._core.parameters import Conditions, parameter
from tvjax._core.points import cast, divide, epsilon, norm
from tvjax._core.reductions import sums
from tvjax._core.types import Numeric, Point, Scalar
from tvjax.convex._flat import EQUAL, Description, Entries, Flat, FlatSet, relative
from tvjax.convex._knapsack import gap_on_sum, project_on_sum, shortfall
from tvjax.convex._upward import add_up, divide_up, dot_up, exact_sum, multiply_up
from tvjax.convex.balls import Ball
from tvjax.convex.boxes import Box, Reals, box_gap, clip
from tvjax.convex.sums import FixedSum

_OFF_CENTRE = "center differs from the Ball's, which gives no exact prox; make them equal"
_IDLE_ROUNDINGS = 4
"""By how many roundings a centre that was itself projected may miss the total."""


class _OnDomain:
    """A penalty's set operations, which are those of its field `domain`."""

    domain: FlatSet

    def _project(self, v: jax.Array, steps: Scalar) -> jax.Array:
        return self.domain._project(v, steps)

    def _restore(self, v: jax.Array, steps: Scalar) -> jax.Array:
        return self.domain._restore(v, steps)

    def _contains(self, x: jax.Array) -> jax.Array:
        return self.domain._contains(x)

    def _diameter(self, size: int) -> Scalar:
        return self.domain._diameter(size)


class L1(_OnDomain, Flat):
    """A weighted L1 penalty, `sum(weight * |x - center|)`, on a domain.

    It makes x sparse, or charges for each move away from `center`, as a trading cost does. An
    entry that the prox leaves at the centre equals it exactly.

    Args:
        weight: The cost of a unit of distance. It broadcasts over x.
        center: Where the penalty is 0. It broadcasts over x.
        domain: `Reals`, a `Box`, a `BoxSum`, a `Simplex`, or a `Ball` about the same centre.

    Example:
        >>> tv.L1(1.0).prox([3.0, -0.5], step=1.0).tolist()
        [2.0, 0.0]
    """

    weight: Entries = parameter("non-negative", shape="point")
    center: Entries = parameter(default=0.0, shape="point")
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
            return self._prox_on_sum(v - threshold, v + threshold, relative(steps, v))
        offset = v - self.center
        shrunk = v - jnp.sign(offset) * threshold
        shrunk = jnp.where(jnp.abs(offset) < threshold, self.center, shrunk)
        return self.domain._project(shrunk, steps)

    def _prox_on_sum(self, above: jax.Array, below: jax.Array, steps: jax.Array) -> jax.Array:
        """Project two copies of each entry, one held above its kink and one below."""
        kink = self._kink(above)
        copies = project_on_sum(
            jnp.concatenate([above, below]),
            _both(steps, steps, kink) if steps.ndim else steps,
            *self._copy_bounds(kink),
            self._copy_total(kink),
        )
        above, below = jnp.split(copies, 2)
        # At most one copy has left the kink. The other adds nothing but its derivative.
        x = jnp.where(above > kink, above + (below - kink), below + (above - kink))
        # A centre that misses the total by round-off must not set off a trade of that size.
        traded, size = sums(jnp.abs(x - kink), jnp.abs(kink))
        bought, sold = jnp.any(x > kink), jnp.any(x < kink)
        idle = (traded <= _IDLE_ROUNDINGS * epsilon(x) * size) & ~(bought & sold)
        return jnp.where(idle, stop_gradient(kink) + (x - stop_gradient(x)), x)

    def _linear_gap(self, x: jax.Array, gradient: jax.Array) -> jax.Array:
        if isinstance(self.domain, Ball):
            offset = jnp.stack(exact_sum(x, -self.center))
            excess = jnp.maximum(add_up(jnp.abs(gradient), -self.weight), 0)
            signed = jnp.sign(offset[0]) * self.weight
            return dot_up((gradient, offset), (signed, offset), self.domain._support(excess))
        if not isinstance(self.domain, FixedSum):
            return self._gap_on_box(x, gradient)
        copies, costs, lower, upper, rounding = self._linear_copies(x, gradient)
        total = self._copy_total(self._kink(x))
        return add_up(gap_on_sum(copies, costs, lower, upper, total), rounding)

    def _gap_on_box(self, x: jax.Array, gradient: jax.Array, shift: Numeric = 0.0) -> jax.Array:
        """The linear gap for `gradient + shift`, under the bounds of the domain alone."""
        *problem, rounding = self._linear_copies(x, gradient)
        return add_up(box_gap(*problem, _both(shift, shift, x)), rounding)

    def _linear_copies(self, x: jax.Array, gradient: jax.Array) -> tuple[jax.Array, ...]:
        """Two copies of x, held above and below the kink, in which the penalty is linear.

        Returns:
            The copies, their costs, and their lower and upper bounds. The costs are rounded
            towards a smaller penalty, and the last result bounds what that leaves out at x.
        """
        kink = self._kink(x)
        lower, upper = self._copy_bounds(kink)
        copies = clip(_both(x, x, x), lower, upper)
        sides = _both(1.0, -1.0, x)
        outward, weight = sides * _both(gradient, gradient, x), _both(self.weight, self.weight, x)
        least, most = -add_up(-outward, -weight), add_up(outward, weight)
        distances = add_up(sides * copies, -sides * _both(kink, kink, x))
        return copies, sides * least, lower, upper, dot_up((most - least, distances))

    def _bounds(self) -> tuple[Numeric, Numeric]:
        if isinstance(self.domain, FixedSum):
            return self.domain._limits()[:2]
        if isinstance(self.domain, Box):
            return self.domain.lower, self.domain.upper
        return -jnp.inf, jnp.inf

    def _kink(self, like: jax.Array) -> jax.Array:
        """The point within the bounds that is nearest to the centre."""
        return clip(jnp.broadcast_to(self.center, like.shape), *self._bounds())

    def _copy_bounds(self, kink: jax.Array) -> tuple[jax.Array, jax.Array]:
        lower, upper = self._bounds()
        return _both(kink, lower, kink), _both(upper, kink, kink)

    def _copy_total(self, kink: jax.Array) -> jax.Array:
        """Terms that add up to the sum of both copies, on a domain with a fixed sum."""
        assert isinstance(self.domain, FixedSum)
        return jnp.append(kink, self.domain._limits()[2])

    def _described(self) -> Description:
        return self.domain._described()._replace(kink=(self.center, self.weight))


def _both(above: Numeric, below: Numeric, like: jax.Array) -> jax.Array:
    """A value for the copy above the kink and one for the copy below, end to end."""
    return jnp.concatenate([jnp.full_like(like, above), jnp.full_like(like, below)])


class ElasticNet(_OnDomain, Flat):
    """An L1 penalty plus a ridge penalty: `sum(l1 * |x| + l2 * x**2 / 2)` on a domain.

    Args:
        l1: The weight of the absolute values. It broadcasts over x.
        l2: The weight of the squares, a scalar.
        domain: `Reals`, a `Box`, a `BoxSum`, a `Simplex`, or a `Ball` about 0.

    Example:
        >>> tv.ElasticNet(1.0, 1.0).prox([5.0, 0.5], step=1.0).tolist()
        [2.0, 0.0]
    """

    l1: Entries = parameter("non-negative", shape="point")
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

    def _linear_gap(self, x: jax.Array, gradient: jax.Array) -> jax.Array:
        """Share the gradient between the two penalties, and add the gaps of the two.

        Any shares give a bound, and no term of it cancels. The best shares give the gap itself.
        """
        lasso, ridged = cast(self._lasso(), x), self.l2 > 0
        l2 = jnp.where(ridged, self.l2, 1)
        share, shift, tau = stop_gradient(self._best_share(lasso, gradient, l2))
        signs = jnp.array([[1], [-1]], x.dtype)
        rest = add_up(add_up(signs * gradient, -signs * share), signs * (tau - shift))
        residual = add_up(rest, multiply_up(l2, signs * x)).max(axis=0)
        of_ridge = dot_up((residual, divide_up(residual, 2 * l2)))
        if isinstance(self.domain, FixedSum):
            of_sum = shortfall(x, self.domain._limits()[2], tau)
            of_lasso = add_up(lasso._gap_on_box(x, share, shift), of_sum)
        else:
            of_lasso = lasso._linear_gap(x, share)
        # Leaving the whole gradient to the L1 part is better where l2 is next to nothing.
        square = dot_up((multiply_up(self.l2 / 2, jnp.abs(x)), jnp.abs(x)))
        unshared = add_up(lasso._linear_gap(x, gradient), square)
        return jnp.where(ridged, jnp.fmin(add_up(of_ridge, of_lasso), unshared), unshared)

    def _best_share(
        self, lasso: L1, gradient: jax.Array, l2: Scalar
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The L1 part's share in two terms, and the multiplier `tau` of a sum constraint.

        The second term is `tau` or 0 in each entry. Adding it to the first would round it away.
        """
        tau = jnp.zeros_like(l2)
        if isinstance(self.domain, Ball):
            within = jnp.clip(gradient, -self.l1, self.l1)
            beyond = jnp.maximum(1 - divide(l2 * self.domain.radius, norm(gradient - within)), 0)
            return within + beyond * (gradient - within), tau, tau
        above, below = (-gradient - self.l1) / l2, (-gradient + self.l1) / l2
        lower, upper = lasso._bounds()
        if isinstance(self.domain, FixedSum):
            best = lasso._prox_on_sum(above, below, relative(EQUAL, gradient))
        else:
            best = clip(clip(jnp.zeros_like(above), above, below), lower, upper)
        # The share is minus a subgradient at `best`. Round-off must not take it outside these.
        least = jnp.where(best >= upper, -jnp.inf, jnp.where(best < 0, self.l1, -self.l1))
        most = jnp.where(best <= lower, jnp.inf, jnp.where(best > 0, -self.l1, self.l1))
        low, high = (least - gradient) - l2 * best, (most - gradient) - l2 * best
        if isinstance(self.domain, FixedSum):
            tau = jnp.clip(tau, jnp.max(low), jnp.min(high))
        share = jnp.where(tau <= low, least, jnp.where(tau >= high, most, gradient + l2 * best))
        return share, jnp.where((low < tau) & (tau < high), tau, 0), tau

    def _lasso(self) -> L1:
        return L1(0.0).replace(weight=self.l1, domain=self.domain)

    def _described(self) -> Description:
        return self.domain._described()._replace(kink=(0.0, self.l1), ridge=self.l2)
