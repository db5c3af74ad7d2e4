"""The search for a program's active rows: by a first guess, or else from the interior."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from tvjax._core.loops import when
from tvjax._core.points import select
from tvjax.solvers.sqp.sparse.active_set import Guess, Scaled, settled
from tvjax.solvers.sqp.sparse.interior import Interior, Iterate
from tvjax.solvers.sqp.sparse.model import SparseModel, System

_FIRST_GUESS, _NEXT_GUESS = 1e-11, 1e-2
"""The interior's error at which its active rows are tried, and the factor until the next try."""
_NEAR = 1e-6
"""An error that the interior reaches with cones too, at whose boundaries it loses half its digits.

They get their first guess there. If all guesses fail, a point this near is itself the step.
"""


class Progress(NamedTuple):
    """How far the interior has come.

    Attributes:
        tolerance: Its error at the next guess.
        capped: The `ranks` up to which rows have their caps.
        is_begun: Whether the last active rows have been tried.
    """

    interior: Iterate
    tolerance: jax.Array
    capped: jax.Array
    is_begun: jax.Array

    @classmethod
    def none(cls, model: SparseModel, capped: jax.Array | int = 0) -> Self:
        blank, no = Iterate.blank(model), jnp.asarray(False)
        tolerance = _NEAR if model.structure.cones else _FIRST_GUESS
        return cls(blank, jnp.asarray(tolerance), jnp.int32(capped), no)


class Search(NamedTuple):
    guess: Guess
    progress: Progress
    is_solved: jax.Array
    is_over: jax.Array


def searched(
    qp: Scaled, first: Guess, progress: Progress, ranks: jax.Array, most: jax.Array
) -> Search:
    """The solution within `most` factorizations.

    Rows get their caps in the order of their `ranks`, for as long as the search fails.
    """

    def from_the_interior(search: Search) -> Search:
        guess, progress = search[:2]
        has_failed = progress.tolerance < Progress.none(qp.model).tolerance
        method = Interior(with_caps_up_to(progress.capped, qp, ranks), has_failed)

        def goes_on(carry: tuple[Iterate, System, jax.Array]) -> jax.Array:
            at, _, count = carry
            return (at.error > progress.tolerance) & ~method.is_over(at) & (count < most)

        def step(carry: tuple[Iterate, System, jax.Array]) -> tuple[Iterate, System, jax.Array]:
            return *method.step(*carry[:2]), carry[2] + 1

        at = when(progress.interior.error == jnp.inf, lambda _: method.start(), progress.interior)
        at, system, count = jax.lax.while_loop(
            goes_on, step, (at, guess.system, guess.factorizations)
        )
        guess, progress = method.guess(at, system, count), progress._replace(interior=at)
        return Search(guess, progress, method.is_on_a_ray(at), method.is_over(at) & (count < most))

    def tried(search: Search) -> Search:
        old, progress = search[:2]
        guess, is_solved = settled(with_caps_up_to(progress.capped, qp, ranks), old, most)
        kept = old._replace(system=guess.system, factorizations=guess.factorizations)
        tolerance = jnp.minimum(progress.tolerance, progress.interior.error * _NEXT_GUESS)
        progress = progress._replace(tolerance=tolerance, is_begun=progress.is_begun | ~is_solved)
        is_near = search.is_over & (progress.interior.error < _NEAR)
        guess = select(is_solved, guess, kept)
        return Search(guess, progress, is_solved | is_near, search.is_over)

    def with_caps(search: Search) -> Search:
        capped = jnp.min(jnp.where(ranks > search.progress.capped, ranks, jnp.max(ranks)))
        progress = Progress.none(qp.model, capped)._replace(is_begun=jnp.asarray(True))
        return Search(search.guess, progress, no, no)

    def attempt(search: Search) -> Search:
        search = when(search.progress.is_begun, from_the_interior, search)
        has_next = jnp.any(ranks > search.progress.capped)
        is_lost = has_next & search.is_over & (search.progress.interior.error > _NEXT_GUESS)
        is_open = ~search.is_solved & (search.guess.factorizations < most)
        search = when(is_open & ~is_lost, tried, search)
        return when(search.is_over & ~search.is_solved & has_next, with_caps, search)

    def is_wanted(search: Search) -> jax.Array:
        return ~search.is_solved & ~search.is_over & (search.guess.factorizations < most)

    no = jnp.asarray(False)
    return jax.lax.while_loop(is_wanted, attempt, Search(first, progress, no, no))


def with_caps_up_to(rank: jax.Array, qp: Scaled, ranks: jax.Array) -> Scaled:
    cap = jnp.where(ranks > rank, jnp.inf, qp.limits.cap)
    return qp._replace(limits=qp.limits._replace(cap=cap))
