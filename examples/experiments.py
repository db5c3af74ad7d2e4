"""Make the experiments section of a paper on a new tracker: python experiments.py"""

import numpy as np
from jax import lax

import tvjax as tv
from tvjax.study import compare, sweep


class Leap(tv.Tracker):
    """Proximal gradient steps, and then a leap along the last move of the solution."""

    step_size: float = tv.parameter("positive", default=1.0)
    leap: float = tv.parameter("non-negative", default=0.9)
    predicts = True

    def advance(self, state, f):
        def step(_, x):
            return tv.prox_step(self.g, x, f.grad(x), self.step_size)

        found = lax.fori_loop(0, self.steps, step, state.x)
        return state.replace(x=found + self.leap * (found - state.solution), solution=found)


def trackers(problem, steps=4):
    ours = {"Leap": Leap(problem.g, steps=steps), "PG": Leap(problem.g, leap=0, steps=steps)}
    return ours | tv.problems.paper_trackers(problem, ["TV-APG"], steps=steps)


grid = {"step_size": 2.0 ** np.arange(-6, 0)}
options = {"seeds": 10, "tune": {"Leap": grid, "PG": grid}, "tuning_seeds": 3}
pair = trackers, tv.problems.quartic

main = compare(*pair, metrics=["distance", "regret"], folder="seeds/main", **options)
drift = sweep(*pair, "period", [0.01, 0.03, 0.1], folder="seeds", **options)
budget = sweep(*pair, "steps", [1, 4, 16], folder="seeds", **options)

for name, result in {"main": main, "drift": drift, "budget": budget}.items():
    result.save(f"paper/{name}")  # Figures as PDF and PNG, and tables as LaTeX, Markdown and CSV.
    print(result, end="\n\n")
budget.plot(against="seconds", slopes=False).savefig("paper/time.pdf")
