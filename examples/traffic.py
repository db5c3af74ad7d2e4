"""Run the paper's eight trackers on an autoregression: python traffic.py TABLE

TABLE holds numbers separated by spaces, with a row for each hour and a column for each series.
"""

import sys

import jax
import numpy as np

import tvjax as tv

if len(sys.argv) != 2:
    sys.exit(__doc__)
jax.config.update("jax_enable_x64", True)

problem = tv.problems.autoregression(np.loadtxt(sys.argv[1]))
last = problem.rounds[-1]
best = tv.minimize(problem.objective(last), problem.g, problem.x0, tolerance=1e-10).value
print(f"{len(problem.rounds)} rounds, R = {problem.g.radius:.5f}, L = {problem.smoothness:.3f}")
print(f"The gap in round {last}, whose minimum is {best:.10f}:")

for label, tracker in tv.problems.paper_trackers(problem).items():
    run = problem.track(tracker, every=168).check()
    print(f"{label:8} {run.loss[-1] - best:.3e}", flush=True)
