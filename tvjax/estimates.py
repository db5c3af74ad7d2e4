"""Estimates by sampling of the smoothness L, and of delta, the drift between rounds.

Both constants are maxima over the whole domain, so a sample can only fall short of them. These
are lower estimates: right as `TVAPGe`'s `delta0`, and no ground for a guarantee.
"""

import functools

import jax
import jax.numpy as jnp

from tvjax._core.inputs import own_data, require_range
from tvjax._core.parameters import MOST_ROWS, require_count
from tvjax._core.points import as_point, cast, divide, norm
from tvjax._core.tracing.compiled import compiled
from tvjax._core.types import Point
from tvjax.convex.base import Convex, require_convex
from tvjax.objective import Objective, require_objective
from tvjax.trackers.steps import reference_point

_POWER_STEPS = 30
"""Enough to bring an eigenvalue 10% below the largest down to 4% of its starting weight."""


def estimate_smoothness(
    f: Objective, g: Convex, x0: Point, *, samples: int = 10, seed: int = 0
) -> jax.Array:
    """A lower estimate of L: the largest curvature of f at `x0` and at random points of g.

    It runs a power iteration at each point, so f must be twice differentiable by JAX.

    Args:
        f: A round's objective.
        g: The set or penalty, from whose domain the points are drawn.
        x0: The first point, which also gives the shape and dtype.
        samples: How many random points to add.
        seed: The seed of those points.

    Returns:
        The largest eigenvalue of the Hessian that was found. The `smoothness` of a tracker must
        be at least that.

    Example:
        >>> f = tv.Objective(lambda x, weights: weights @ x**2, jnp.array([1.0, 4.0]))
        >>> print(f"{tv.estimate_smoothness(f, tv.Box(-1, 1), jnp.zeros(2)):.2f}")
        8.00
    """
    require_objective(f)
    x0 = as_point(x0, "x0")
    return _smoothness(f.traced(x0), _points(g, x0, samples, seed), seed)


def estimate_delta(
    before: Objective,
    after: Objective,
    g: Convex,
    x0: Point,
    *,
    center: Point | None = None,
    samples: int = 10,
    seed: int = 0,
) -> jax.Array:
    """A lower estimate of delta, which bounds how much the objective changes in a round.

    `tv.guarantees` and `TVAPGe` take delta. The estimate is that of "Accelerated Proximal Gradient
    Method for Non-Strongly Convex Time-Varying Optimization", appendix F.1.

    Args:
        before: One round's objective.
        after: The next round's.
        g: The set or penalty, from whose domain the points are drawn.
        x0: The first point, which also gives the shape and dtype.
        center: The point that values are measured from, by default that of g nearest to 0.
        samples: How many random points to add.
        seed: The seed of those points.

    Returns:
        The largest change in `(f(x) - f(center)) / 2` over `x0` and the random points x.
    """
    require_objective(before)
    require_objective(after)
    x0 = as_point(x0, "x0")
    points = _points(g, x0, samples, seed)
    return _delta(before.traced(x0), after.traced(x0), g, points, own_data(center, "center"))


def _points(g: Convex, x0: Point, samples: int, seed: int) -> Point:
    require_convex(g)
    require_count(samples, "samples", 0, most=MOST_ROWS)
    require_range(seed, "seed")
    g.validate(x0)
    return _sample(g, x0, samples, seed)


@functools.partial(jax.jit, static_argnums=2)
def _sample(g: Convex, x0: Point, samples: int, seed: int) -> Point:
    g = cast(g, x0)
    drawn = jax.vmap(g.sample, (0, None))(jax.random.split(jax.random.key(seed), samples), x0)
    return jax.tree.map(lambda x, rest: jnp.concatenate([x[None], rest]), g.restore(x0), drawn)


@compiled
def _smoothness(f: Objective, points: Point, seed: int) -> jax.Array:
    def curvature(x: Point) -> jax.Array:
        _, hessian = jax.linearize(f.grad, x)

        def power_step(_: int, v: Point) -> Point:
            return hessian(jax.tree.map(lambda leaf: divide(leaf, norm(v)), v))

        import optax  # It is slow to import.

        start = optax.tree.random_like(jax.random.key(seed), x)
        return norm(jax.lax.fori_loop(0, _POWER_STEPS, power_step, start))

    return jnp.max(jax.lax.map(curvature, points))


@compiled
def _delta(
    before: Objective, after: Objective, g: Convex, points: Point, center: Point | None
) -> jax.Array:
    def change(x: Point) -> jax.Array:
        return after(x) - before(x)

    like = jax.tree.map(lambda leaf: leaf[0], points)
    middle = reference_point(cast(g, like), center, like)
    return jnp.max(jnp.abs(jax.lax.map(change, points) - change(middle))) / 2
