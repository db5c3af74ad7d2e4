"""A search that takes a fixed number of gradients, and falls back on the origin if it is lost."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from tvjax._core.loops import when
from tvjax._core.points import epsilon
from tvjax._core.reductions import sums
from tvjax._core.tracing.kernels import kernel
from tvjax._core.types import Integer
from tvjax.program.check import default_tolerance
from tvjax.program.composite import Composite
from tvjax.program.glance import Chord
from tvjax.solvers.growth import Growth
from tvjax.solvers.quasi_newton.descent import descend, evaluate
from tvjax.solvers.quasi_newton.search import Search
from tvjax.solvers.quasi_newton.secant import Evaluation


class Found(NamedTuple):
    """The end of the search, with its `first` evaluation and its last `probe`."""

    search: Search
    growth: Growth
    first: Evaluation
    probe: Chord


def search_at_fixed_cost(
    problem: Composite, search: Search, growth: Growth, budget: Integer
) -> Found:
    """Take `budget` gradients, from a search that has only begun."""
    origin, last = problem.restore(growth.origin), search.best.x
    # With two steps the origin gets no turn, but a little of it leads off a barrier at 0.
    inside = last + ((last == 0).any() & (budget == 2)) * epsilon(last) ** 0.5 * (origin - last)

    def step(old: Found) -> Found:
        search, best, is_first = old.search, old.search.best, old.search.steps == 0
        new = evaluate(search, problem)
        growth = old.growth.after_evaluation(new, ~is_first & jnp.all(new.x == origin))
        probe = when(search.proposal.is_probe, lambda _: _chord(best, new), old.probe)
        search = descend(search, new, problem, default_tolerance(last), budget)
        # A start outside the domain of f is only a hint.
        is_lost = jnp.where(is_first, growth.is_lost(search), ~search.defined)
        search = search.redirected(is_lost, origin).redirected(is_first & ~search.defined, inside)
        return Found(search, growth, when(is_first, lambda _: new, old.first), probe)

    start = Found(search, growth, search.best, Chord.none(last))
    return kernel(lambda: jax.lax.while_loop(lambda now: now.search.steps < budget, step, start))


def _chord(old: Evaluation, new: Evaluation) -> Chord:
    """A probe that ends on a wall shows the curvature there, and so none that counts."""
    move, change = new.x - old.x, new.gradient - old.gradient
    bend, terms = sums(move * change, jnp.abs(old.gradient * old.x))
    # On a parabola, `bend` is twice the climb above the tangent.
    is_wall = bend > jnp.abs(old.value) + terms + 4 * jnp.abs(new.value - old.value)
    return Chord(old.x, old.gradient, move, jnp.where(is_wall, 0, change))
