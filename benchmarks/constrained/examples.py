"""Small everyday problems, as fixed sequences of quadratic programs.

A closed loop's plant comes from Newton's own run, and so do the reference answers.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpy.lib.stride_tricks import sliding_window_view

import tvjax as tv
from benchmarks.constrained.programs import Program, fixed_and_moving
from tvjax._core.points import flatten
from tvjax.constraints import limits_in
from tvjax.problems import Problem

_MISSING = {"lower": -np.inf, "upper": np.inf}


def load(names: list[str] | None = None) -> list[Program]:
    """The problems, or those of them that are named."""
    builders = {"mpc": _mpc, "power_flow": _power_flow, "battery": _battery}
    return [posed(name, build()) for name, build in builders.items() if name in (names or builders)]


def posed(name: str, problem: Problem) -> Program:
    """The matrices of a problem with a quadratic loss, a box and linear constraints."""
    zero, unflatten = ravel_pytree(jax.tree.map(np.zeros_like, problem.x0))

    def matrices(_: tv.State, f: tv.Objective) -> dict[str, jax.Array]:
        def loss(x: jax.Array) -> jax.Array:
            return f(unflatten(x))

        def rows(x: jax.Array, part: str = "value") -> jax.Array:
            limits, _ = limits_in(f.limits(unflatten(x)))
            return flatten([_part(limit, part) for limit in limits])

        ends = {end: rows(zero, end) - rows(zero) for end in _MISSING}
        terms = {"P": jax.hessian(loss)(zero), "q": jax.grad(loss)(zero)}
        return terms | ends | {"A": jax.jacobian(rows)(zero)}

    run = jax.tree.map(np.array, problem.track(tv.Newton(problem.g), record=matrices).check())
    fixed, moving = fixed_and_moving(run.extra)
    fixed |= {
        f"x_{end}": getattr(problem.g, end) + 0 * np.array(zero) for end in ("lower", "upper")
    }
    x = np.array(jax.vmap(flatten)(run.solution))
    value = np.einsum("ki,kij,kj->k", x, run.extra["P"], x) / 2 + np.vecdot(run.extra["q"], x)
    program = Program(name, fixed, moving, x, value)
    if problem.shift is None:
        return program
    dual = jax.tree.map(lambda rows: rows[0], run.dual)
    shifts = _sources(problem.shift, problem.x0), _sources(problem.shift_dual, dual)
    return dataclasses.replace(program, shifts=shifts)


def _part(limit: tv.Limit, name: str) -> jax.Array:
    given = getattr(limit, name)
    return jnp.full(limit.shape, _MISSING[name] if given is None else given, float)


def _sources(shift: Callable[[Any], Any], like: Any) -> np.ndarray:
    """For each entry, the one that a shift moves there."""
    flat, unflatten = ravel_pytree(like)
    return np.array(flatten(shift(unflatten(np.arange(len(flat), dtype=float)))), int)


def _mpc() -> Problem:
    return tv.problems.mpc(0)


def _power_flow() -> Problem:
    return tv.problems.power_flow(0)


def _battery() -> Problem:
    """A site's battery of 1 MW and 4 MWh plans a day ahead for a week: a dense linear program."""
    rng, hours = np.random.default_rng(0), np.arange(7 * 24 + 23)
    price = 60 + 25 * np.cos(np.pi * (hours - 19) / 6) + 8 * rng.normal(size=hours.size)
    load = 1.2 + 0.6 * np.cos(np.pi * (hours - 17) / 12) + 0.1 * rng.normal(size=hours.size)
    days = {"price": sliding_window_view(price, 24), "load": sliding_window_view(load, 24)}

    def stored(plan):
        return 0.95 * plan["charge"] - plan["discharge"] / 0.95

    def cost(plan, now):
        return now[1]["price"] @ (plan["charge"] - plan["discharge"]) + 5 * plan["discharge"].sum()

    def limits(plan, now):
        levels = now[0] + jnp.cumsum(stored(plan))
        return {
            "level": tv.between(0, levels, 4.0),
            "grid": tv.between(0, now[1]["load"] + plan["charge"] - plan["discharge"], 1.8),
            "end": tv.at_least(levels[-1], 2.0),
        }

    def dynamics(level, plan, _):
        return level + stored(plan)[0]

    idle = {"charge": np.zeros(24), "discharge": np.zeros(24)}
    loop = {"plant": 2.0, "dynamics": dynamics, "shift": tv.recede, "shift_dual": tv.recede}
    return Problem(cost, idle, days, tv.Box(0, 1.0), constraints=limits, **loop)
