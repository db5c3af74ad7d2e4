"""Other libraries' solvers, warm-started from round to round.

Each takes a `Problem` and a budget, and returns its answer to every round, one a row. `warm`
has the weights of its last three answers, newest first, in the point from which a round starts.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jaxopt
import numpy as np
import optax
import scipy.optimize

import tvjax as tv
from tvjax.problems import Problem

JAXOPT_SETTINGS = {
    "backtracking": {"backtrack": True, "momentum": "restarted"},
    "backtracking, momentum kept": {"backtrack": True, "momentum": "kept"},
    "step 1/L": {"backtrack": False, "momentum": "restarted"},
    "step 1/L, no momentum": {"backtrack": False, "momentum": None},
}
EXTRAPOLATION = {1: (1.0, 0.0, 0.0), 2: (2.0, -1.0, 0.0), 3: (3.0, -3.0, 1.0)}
"""The weights of the polynomial rule of each order."""
_ADAM = optax.inject_hyperparams(optax.adam)(1.0)


def _same(x: Any) -> Any:
    return x


@functools.partial(jax.jit, static_argnames=("backtrack", "momentum", "prox", "shift"))
def jaxopt_pg(
    problem: Problem,
    steps: int,
    *,
    backtrack: bool,
    momentum: str | None,
    prox: Callable[..., Any] | None = None,
    shift: Callable[[Any], Any] = _same,
    warm: Any = None,
) -> jax.Array:
    """`steps` gradients a round, in one compiled scan. The line search's values are not counted.

    `prox(v, data_k, step)` is by default that of the problem's g.
    """
    solver = jaxopt.ProximalGradient(
        problem.loss,
        prox or (lambda v, _, step: problem.g.prox(v, step)),
        stepsize=0.0 if backtrack else lambda _: 1 / problem.smoothness,
        acceleration=momentum is not None,
        maxls=50,
    )

    def play(carry: Any, k: jax.Array) -> Any:
        (past, state), data = carry, problem.objective(k).data
        x = _start(problem.g, past, warm)
        if momentum == "kept":
            state = state._replace(velocity=state.velocity + (x - past[0]))
        if momentum == "restarted":
            state = state._replace(velocity=x, t=jnp.ones_like(state.t))
        x, state = jax.lax.fori_loop(
            0, steps, lambda _, carry: tuple(solver.update(*carry, data, data)), (x, state)
        )
        state = state._replace(velocity=momentum and shift(state.velocity))
        return ([shift(point) for point in (x, *past[:2])], state), x

    x0 = jnp.asarray(problem.x0)
    return jax.lax.scan(play, ([x0] * 3, solver.init_state(x0, None)), problem.rounds)[1]


@jax.jit
def adam(problem: Problem, steps: int, *, rate: float, warm: Any = None) -> jax.Array:
    """optax's Adam with a prox after each step. Its moments carry over between rounds."""
    tracker = tv.OptaxTracker(problem.g, _ADAM, steps=1)
    state = tracker.init(problem.x0)
    state.inner.hyperparams["learning_rate"] *= rate

    def play(carry: Any, k: jax.Array) -> Any:
        (past, state), f = carry, problem.objective(k)
        state = state.replace(x=_start(problem.g, past, warm))
        state = jax.lax.fori_loop(0, steps, lambda _, state: tracker.update(state, f), state)
        return ([state.x, *past[:2]], state), state.x

    return jax.lax.scan(play, ([state.x] * 3, state), problem.rounds)[1]


@jax.jit
def _start(g: tv.Convex, past: list[jax.Array], warm: Any) -> jax.Array:
    if warm is None:
        return past[0]
    return g.project(sum(weight * answer for weight, answer in zip(warm, past, strict=True)))


def start_from(g: tv.Convex, past: list[np.ndarray], warm: Any) -> np.ndarray:
    """Where a peer in Python starts, from its last three answers, newest first."""
    return past[0] if warm is None else np.asarray(_start(g, past, warm))


value_and_grad = jax.jit(tv.Objective.value_and_grad)
_objective = jax.jit(Problem.objective)


def lbfgsb(
    problem: Problem, steps: int, *, unit: float = 1.0, shift: Any = _same, warm: Any = None
) -> np.ndarray:
    """SciPy's L-BFGS-B, stopped after `steps` evaluations, with the best point that it saw.

    It runs on `x / unit`, which sets the length of its first step. A ball is imposed afterwards,
    and an L1 penalty on a box is split into positive and negative parts.
    """
    g, size = problem.g, problem.x0.size
    split = isinstance(g, tv.L1)
    box = g.domain if split else g if isinstance(g, tv.Box) else tv.Box(-np.inf, np.inf)
    bounds = scipy.optimize.Bounds(0 if split else box.lower / unit, box.upper / unit)
    options = {"ftol": 0, "gtol": 0, "maxcor": min(steps, 30), "maxiter": steps}
    seen: list[tuple[float, np.ndarray]] = []

    def point(u: np.ndarray) -> np.ndarray:
        return unit * (u[:size] - u[size:] if split else u)

    def evaluate(u: np.ndarray, f: tv.Objective) -> tuple[float, np.ndarray]:
        if len(seen) == steps:
            raise _Spent
        value, slope = map(np.asarray, value_and_grad(f, point(u)))
        if split:
            value, slope = value + g.weight * unit * u.sum(), np.append(slope, -slope) + g.weight
        seen.append((float(value), u.copy()))
        return seen[-1][0], unit * slope

    answers, past, objective = [], [problem.x0] * 3, objectives_of(problem)
    for k in problem.rounds:
        seen.clear()
        x = start_from(g, past, warm)
        u = (np.maximum(np.append(x, -x), 0) if split else x) / unit
        with contextlib.suppress(_Spent):
            arguments = (objective(k),)
            scipy.optimize.minimize(
                evaluate, u, arguments, "L-BFGS-B", jac=True, bounds=bounds, options=options
            )
        u = min(seen, key=lambda pair: pair[0])[1]
        if isinstance(g, tv.Ball):
            u = u / max(1, unit * np.linalg.norm(u) / g.radius)
        answers.append(point(u))
        past = list(map(shift, [answers[-1], *past[:2]]))
    return np.array(answers)


def objectives_of(problem: Problem) -> Callable[[int], tv.Objective]:
    """`problem.objective`, compiled, for a loop in Python."""
    return functools.partial(_objective, jax.device_put(problem))


def takes_lbfgsb(g: tv.Convex) -> bool:
    return (
        isinstance(g.domain, tv.Box) if isinstance(g, tv.L1) else isinstance(g, (tv.Box, tv.Ball))
    )


class _Spent(Exception):
    """The round's evaluations are used up."""
