"""Which of its arguments a traced function reads."""

from typing import Any

import jax

from tvjax._core.tracing.programs import Program
from tvjax.problems.problem import Problem


def reads(program: Program) -> tuple[Any, ...]:
    """The program's arguments, with each leaf replaced by whether anything in it uses that leaf."""
    jaxpr = program.code.jaxpr
    used = {id(atom) for equation in jaxpr.eqns for atom in equation.invars}
    used |= set(map(id, jaxpr.outvars))
    arguments = jaxpr.invars[len(program.constants) :]
    return jax.tree.unflatten(program.code.signature[0], [id(a) in used for a in arguments])


def g_follows_solution(problem: Problem) -> bool:
    """Whether a traced problem's g depends on the last solution."""
    g = problem.moving_g
    return isinstance(g, Program) and any(jax.tree.leaves(reads(g)[0]))


def is_reactive(problem: Problem) -> bool:
    """Whether decisions shape the later rounds of a traced problem."""
    return problem.dynamics is not None or g_follows_solution(problem)
