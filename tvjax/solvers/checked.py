"""Solve a round without a matrix, until the check gives a status.

The search runs in slices, and after each it is `polished`. A slice ends when the search believes
that it is done, or is as long as all before it. A belief that fails makes it aim lower.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from tvjax._core.loops import when
from tvjax._core.points import RESOLUTION, divide, epsilon, map_floats, select
from tvjax._core.reductions import is_size
from tvjax._core.tracing.kernels import kernel
from tvjax._core.tracing.precision import in_float64
from tvjax._core.types import Scalar
from tvjax.program.check import Verdict
from tvjax.program.composite import Composite
from tvjax.program.evaluation import Evaluator
from tvjax.solvers.augmented.method import augmented_descent
from tvjax.solvers.augmented.penalties import Augmentation
from tvjax.solvers.polish import SMALL, Guess, polished
from tvjax.solvers.quasi_newton.descent import descend, evaluate
from tvjax.solvers.quasi_newton.search import Search
from tvjax.solvers.recovery import RUNAWAY, Allowance, Attempt, growth, has_gone_far, recovered
from tvjax.solvers.standing import Goal, Standing
from tvjax.solvers.vanishing import without_strays
from tvjax.status import Status

_FIRST_SLICE = 50
"""The most gradients before the first check. It comes sooner if the search believes it is done."""
_LEAST_SLICE = 20
"""The fewest before a later one, or a quarter of those so far. A search may jam for a while."""
_STRICTER = 0.1
"""The factor on the search's aim."""
_PRODUCTS = 4
"""For each gradient so far, or of the whole budget once the search believes it is done.

Before that, only a small problem gets any.
"""


def _plain_descent(problem: Composite, start: Standing, goal: Goal) -> Standing:
    def goes_on(now: Search) -> jax.Array:
        return ~goal.is_met(now, now.converged, start.search.steps + 1)

    def step(old: Search) -> Search:
        return descend(old, evaluate(old, problem), problem, goal.aim, goal.budget)

    end = kernel(lambda: jax.lax.while_loop(goes_on, step, start.search))
    return start._replace(search=end, residual=end.residual)


class _Slice(NamedTuple):
    standing: Standing
    verdict: Verdict
    y: jax.Array
    aim: jax.Array
    is_first: jax.Array
    is_over: jax.Array


def solve_checked(
    problem: Composite, warm: Standing, origin: jax.Array, tolerance: Scalar, budget: int
) -> tuple[Attempt, Standing]:
    """Solve from a search that is about to begin, or else from the flat `origin`."""
    method = _plain_descent if warm.augmentation is None else augmented_descent
    x, is_small = warm.search.proposal.trial, problem.size + problem.row_count <= SMALL
    nothing, aim = Verdict.undefined(x, x.dtype), jnp.asarray(tolerance, x.dtype)

    def attempt(last: Standing, allowance: Allowance) -> tuple[Attempt, Standing]:
        start = select(allowance.is_cold, _cold(last, origin), last)
        start = start._replace(search=start.search.replace(steps=allowance.spent))
        begun_at = start.search.proposal.trial

        def one_slice(old: _Slice) -> _Slice:
            before = old.standing.search
            length = jnp.maximum(before.steps - allowance.spent, _LEAST_SLICE)
            until = before.steps + jnp.where(old.is_first, _FIRST_SLICE, length)
            end = jnp.where(before.steps < allowance.review, allowance.review, budget)
            least = ~old.is_first * (before.steps + jnp.maximum(length // 4, _LEAST_SLICE))
            goal = Goal(old.aim, least, jnp.minimum(until, end), budget)
            now = method(problem, old.standing, goal)
            steps, x, is_near = now.search.steps, now.search.best.x, now.residual <= old.aim
            allowed = jnp.where(now.residual <= tolerance, min(budget, 2**28), steps * is_small)
            guess = _guess(now, begun_at, is_near)
            verdict, y = _judged(problem, guess, tolerance, _PRODUCTS * allowed)
            is_still = jnp.all(jnp.abs(x - before.best.x) <= RESOLUTION * epsilon(x) * jnp.abs(x))
            is_over = ~verdict.says(Status.NOT_CONVERGED) | (is_still & ~old.is_first)
            is_over |= now.is_hopeless | allowance.is_over(steps, now.residual)
            aim = jnp.where(is_near, _STRICTER, 1) * old.aim
            return _Slice(now, verdict, y, aim, jnp.asarray(False), is_over)

        first = _Slice(start, nothing, start.y, aim, jnp.asarray(True), jnp.asarray(False))
        end = jax.lax.while_loop(lambda now: ~now.is_over, one_slice, first)
        return Attempt(end.verdict, end.y, end.standing.search.steps), end.standing

    is_warm = jnp.any(x != origin) | warm.y.any() | (warm.search.model.control.step > 0)
    return recovered(attempt, warm, Attempt(nothing, warm.y, jnp.int32(0)), is_warm, True, budget)


def _cold(last: Standing, origin: jax.Array) -> Standing:
    zeros = jnp.zeros_like(last.y)
    augmentation = last.augmentation and Augmentation.start(origin, zeros)
    search = Search.start(last.search.model.forgotten(), origin, origin)
    return Standing.start(search, zeros, augmentation)


def restart_after(problem: Composite, verdict: Verdict, start: jax.Array) -> jax.Array:
    """Where the next round goes on from. After a runaway, that keeps some of the way.

    Beside an offset or an entry in larger units, only the fall of F shows how far x has gone.
    """
    is_open = verdict.says(Status.NOT_CONVERGED) & (verdict.value < 0)
    height = when(is_open, lambda _: jnp.abs(problem.loss(start)), jnp.zeros_like(verdict.value))
    grown = jnp.fmax(growth(verdict.z, start), divide(-verdict.value, height))
    nearer = start + RUNAWAY**0.5 / grown * (verdict.z - start)
    return jnp.where(is_open & (grown > RUNAWAY), nearer, verdict.z)


def _guess(now: Standing, start: jax.Array, is_near: jax.Array) -> Guess:
    search, x = now.search, now.search.best.x
    units, grown = jnp.sqrt(search.proposal.step) * search.scale, growth(x, start)
    if now.augmentation is not None:
        units = jnp.concatenate([now.augmentation.units, now.augmentation.penalties**0.5])
    units = jnp.where(is_size(units), units, 1)
    ray = jnp.where(grown > RUNAWAY, x - start, 0)
    is_far = has_gone_far(x, search.best.value, start) & ~is_near
    x = jnp.where(is_far, start + 2 * RUNAWAY / grown * ray, x)
    return Guess(x, now.y, units, start, without_strays(ray, units[: len(x)]))


def _judged(
    problem: Composite, guess: Guess, tolerance: Scalar, products: jax.Array
) -> tuple[Verdict, jax.Array]:
    def run() -> tuple[Verdict, jax.Array]:
        wide, allowed = map_floats(jnp.float64, (guess, tolerance))
        found = polished(Evaluator(problem), wide, allowed, products)
        return map_floats(lambda leaf: leaf.astype(problem.dtype), found)

    return in_float64(run)
