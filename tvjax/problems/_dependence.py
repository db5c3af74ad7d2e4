"""Whether a problem's later rounds depend on a tracker's decisions."""

import jax

from tvjax._core.tracing.programs import Program
from tvjax.problems.problem import Problem


def g_follows_solution(problem: Problem) -> bool:
    """Whether a traced problem's g depends on the last solution."""
    g = problem.moving_g
    return isinstance(g, Program) and any(jax.tree.leaves(g.reads()[0]))


def is_reactive(problem: Problem) -> bool:
    """Whether decisions shape the later rounds of a traced problem."""
    return problem.dynamics is not None or g_follows_solution(problem)
