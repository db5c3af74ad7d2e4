"""How Adaptive's residual follows its true gap: python -m benchmarks.accuracy.residuals DATA_FOLDER

Each problem runs on its first seed, in both precisions, with F scaled by 1e-9, 1 and 1e9.
"""

import argparse
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.stats import spearmanr

import tvjax as tv
from benchmarks.accuracy.problems import cases
from tvjax.problems import Problem

SCALES = 1e-9, 1.0, 1e9
JUDGED = 150
"""The rounds whose optimum is found, evenly spread from the first."""
COLUMNS = (
    "Problem | Rank correlation, float32 | Converged | Largest gap if so"
    " | Rank correlation, float64 | Converged | Largest gap if so"
)


@jax.jit
def _run(problem: Problem, tracker: tv.Adaptive, scale: jax.Array) -> tuple[jax.Array, tv.Info]:
    def loss(x: jax.Array, data: Any) -> jax.Array:
        return scale * problem.loss(x, data)

    g = problem.g
    g = g.replace(weight=scale * g.weight) if isinstance(g, tv.L1) else g
    run = problem.replace(loss=loss).track(tracker.replace(g=g))
    return run.solution, run.info


@jax.jit
def _values(problem: Problem, rounds: jax.Array, points: jax.Array) -> jax.Array:
    """F in float64. An answer in float32 is feasible only to its own precision."""

    def value(row: tuple[jax.Array, jax.Array]) -> jax.Array:
        x = problem.g.project(row[1])
        return problem.objective(row[0])(x) + problem.g.penalty(x)

    return jax.lax.map(value, (rounds, points))


def row(name: str, problem: Problem, tracker: tv.Adaptive) -> str:
    """Gaps are relative to the mean gap of the start. Of the scales, the worst figure is given."""
    at = np.unique(np.linspace(0, len(problem.rounds) - 1, JUDGED).astype(int))
    rounds, starts = problem.rounds[at], np.tile(problem.x0, (len(at), 1))
    known = problem.minimum is not None
    minimum = 0.0 if known else tv.problems.optima(problem, rounds).value
    unit = np.mean(_values(problem, rounds, starts) - minimum)
    cells = [name]
    for x64 in (False, True):
        correlations, shares, worst = [], [], []
        for scale in SCALES:
            with jax.enable_x64(x64):
                host = jax.tree.map(np.asarray, problem)
                points, info = jax.device_get(_run(host, tracker, jnp.asarray(scale)))
            gaps = np.asarray(_values(problem, rounds, np.float64(points[at])) - minimum) / unit
            correlations.append(spearmanr(info.residual[at], gaps).statistic)
            shares.append(info.converged.mean())
            worst.extend(gaps[info.converged[at]])
        largest = f"{max(worst):.0e}" if worst else ""
        cells += [f"{min(correlations):.2f}", f"{min(shares):.0%}", largest]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real data")
    parser.add_argument("names", nargs="*", help="only the problems whose names start so")
    parser.add_argument("--steps", type=int, default=10, help="Adaptive's steps")
    parser.add_argument("--tolerance", type=float, help="Adaptive's tolerance")
    parser.add_argument("--rounds", type=int, help="play only this many rounds")
    args = parser.parse_args()
    tracker = tv.Adaptive(steps=args.steps, tolerance=args.tolerance)
    print(f"| {COLUMNS} |\n{'|---' * len(COLUMNS.split('|'))}|")
    for name, case in cases(args.data).items():
        if name.startswith(tuple(args.names or [""])):
            problem = case.build(0)
            problem = problem.replace(rounds=problem.rounds[: args.rounds])
            print(row(name, problem, tracker), flush=True)
