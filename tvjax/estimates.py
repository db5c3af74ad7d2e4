"""Estimates of L and delta by sampling.

Both constants are maxima over the whole domain, so a sample can only fall short of them. These
are lower estimates: right as TV-APGe's `delta0`, and no ground for a guarantee.
"""

import functools

import jax
import jax.numpy as jnp
import optax

from tvjax._core.compiled import compiled
from tvjax._core.parameters import require_count
from tvjax._core.points import Point, as_point, cast, divide, norm
from tvjax.convex.base import Convex, require_convex
from tvjax.objective import Objective, require_objective
from tvjax.trackers.steps import reference_point

_POWER_STEPS = 30


def estimate_smoothness(
    f: Objective, g: Convex, x0: Point, *, samples: int = 10, seed: int = 0
) -> jax.Array:
    """A lower estimate of L: the largest curvature of f at `x0` and at random points of g.

    It runs a power iteration at each point, so f must be twice differentiable by JAX.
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
    """A lower estimate of delta from two consecutive objectives, as in F.1.

    It is the largest change in `(f(x) - f(center)) / 2` over `x0` and random points x of g.
    `center` is by default the point of g nearest to 0.
    """
    require_objective(before)
    require_objective(after)
    x0 = as_point(x0, "x0")
    points = _points(g, x0, samples, seed)
    return _delta(before.traced(x0), after.traced(x0), g, points, center)


def _points(g: Convex, x0: Point, samples: int, seed: int) -> Point:
    require_convex(g)
    require_count(samples, "samples", 0)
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
