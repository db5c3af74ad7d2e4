"""A search that takes a fixed number of gradients, and falls back on the origin if it is lost."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from tvjax._core.points import epsilon, select
from tvjax._core.tracing.kernels import kernel
from tvjax._core.types import Integer
from tvjax.program.check import default_tolerance
from tvjax.program.composite import Composite
from tvjax.program.glance import Chord
from tvjax.solvers.quasi_newton.descent import descend, evaluate
from tvjax.solvers.quasi_newton.growth import Growth
from tvjax.solvers.quasi_newton.search import JUMP, PROBE, STEP, Search
from tvjax.solvers.quasi_newton.secant import Evaluation


class Found(NamedTuple):
    """The end of the search.

    Attributes:
        first: Its first evaluation.
        sloped: The entries in which any gradient was not 0.
        probe: Its last probe.
    """

    search: Search
    growth: Growth
    first: Evaluation
    sloped: jax.Array
    probe: Chord

    @property
    def flat(self) -> jax.Array:
        """The entries without a slope. An exact prediction has none either, until it is probed."""
        return self.probe.move.any() & ~self.sloped


def search_at_fixed_cost(
    problem: Composite,
    search: Search,
    growth: Growth,
    budget: Integer,
) -> Found:
    """Take `budget` gradients, from a search that has only begun."""
    f, g, like = problem.f, problem.g, problem.like
    origin, last = problem.restore(growth.origin), search.best.x
    # With two steps the origin gets no turn, but a little of it leads off a barrier at 0.
    inside = jnp.where((last == 0) & (budget == 2), epsilon(last) ** 0.5 * origin, last)

    def step(old: Found) -> Found:
        search, best, is_first = old.search, old.search.best, old.search.steps == 0
        new = evaluate(search, f, g, like)
        growth = old.growth.after_evaluation(new, is_first, search.proposal.kind == JUMP)
        probe = Chord(best.x, best.gradient, new.x - best.x, new.gradient - best.gradient)
        probe = select(search.proposal.kind == PROBE, probe, old.probe)
        search = descend(search, new, g, like, default_tolerance(last), budget, False)
        search = search.redirected(is_first & growth.is_lost(search), origin, JUMP)
        # A start outside the domain of f is only a hint.
        search = search.redirected(is_first & ~search.defined, inside, STEP)
        search = search.redirected((search.steps == 2) & ~search.defined, origin, JUMP)
        first, sloped = select(is_first, new, old.first), old.sloped | (new.gradient != 0)
        return Found(search, growth, first, sloped, probe)

    start = Found(search, growth, search.best, jnp.zeros(last.shape, bool), Chord.none(last))
    return kernel(lambda: jax.lax.while_loop(lambda now: now.search.steps < budget, step, start))
