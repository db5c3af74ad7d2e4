"""The QP solvers at ever tighter settings, and the projections that jaxopt may use."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import jaxopt
import numpy as np

import tvjax as tv
from benchmarks.peers.program import Program
from benchmarks.peers.tuning import DENSE
from tvjax.convex._flat import trusted
from tvjax.problems import Problem

Ladder = Iterator[tuple[str, Callable[[], Any]]]
"""Runs of one method that are ever more exact, with their labels. Each returns its answers."""

_TOLERANCES = 10.0 ** -np.arange(0, 11, 0.5)
_ITERATIONS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)


def of_solvers(program: Program) -> Iterator[Ladder]:
    """For each setting of each solver, its tolerances. OSQP also has fixed budgets."""
    size = program.x.shape[1]

    def ladder(name: str, settings: dict[str, Any], key: str, values: Any) -> Ladder:
        for value in values:
            solve = DENSE[name].set_up(program, **settings | {key: value})

            def run(solve: Callable[[int], np.ndarray] = solve) -> np.ndarray:
                return np.array([solve(k)[:size].copy() for k in range(len(program))])

            yield f"{name}, {key.replace('_', ' ')} {value:.2g}", run

    for name, peer in DENSE.items():
        for settings in peer.settings():
            yield ladder(name, settings, "tolerance", _TOLERANCES[:: 1 if name == "OSQP" else 3])
    fixed = {"tolerance": 1e-12, "check_termination": 0, "adaptive_rho": False}
    for rho in (1.0, 0.1, 10.0, 0.3, 3.0, 0.03, 30.0):
        for start in DENSE["OSQP"].choices["start"]:
            yield ladder("OSQP", fixed | {"rho": rho, "start": start}, "max_iter", _ITERATIONS)


def proxes(problem: Problem) -> list[Callable[..., jax.Array] | None]:
    """For jaxopt: tvjax's exact operator, and its own box section at a tight tolerance."""
    if problem.moving_g is None:
        return [None]

    def exact(v: jax.Array, data: Any, step: Any) -> jax.Array:
        return trusted(problem.moving_g(None, data)).prox(v, step)

    def box_section(v: jax.Array, data: Any, _: Any) -> jax.Array:
        g = problem.moving_g(None, data)

        def moved(shift: jax.Array) -> jax.Array:
            return jnp.clip(v + shift, g.lower, g.upper)

        ends = jnp.min(g.lower - v), jnp.max(g.upper - v)
        root = jaxopt.Bisection(
            lambda shift: moved(shift).sum() - g.total, *ends, 60, 1e-11, check_bracket=False
        )
        return moved(root.run().params)

    is_section = isinstance(problem.moving_g(None, problem.objective(0).data), tv.BoxSum)
    return [exact, box_section] if is_section else [exact]
