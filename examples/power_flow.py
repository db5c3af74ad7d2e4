"""Dispatch a network within its line limits, and price each bus: python power_flow.py [GRID]"""

import sys

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import tvjax as tv

problem = tv.problems.power_flow(seed=0, grid=np.load(sys.argv[1]) if sys.argv[1:] else None)
run = problem.track(tv.Newton(problem.g)).check()
grid, loads = problem.data
ptdf, rating, (c2, c1, c0) = grid["ptdf"], grid["line_limit"], grid["cost"].T
prices = -np.asarray(run.dual["balance"][:, None] + run.dual["lines"] @ ptdf)


def flows(power, load):
    return ptdf[:, grid["gen_bus"]] @ power - ptdf @ load


# Clarabel gets the load as a variable that is held fixed, so its multipliers are the prices.
power, load, demand = cp.Variable(len(c1)), cp.Variable(loads.shape[1]), cp.Parameter(len(ptdf.T))
rules = [demand == load, power.sum() == load.sum(), cp.abs(flows(power, load)) <= rating]
rules += [power >= grid["gen_lower"], power <= grid["gen_upper"]]
exact = cp.Problem(cp.Minimize(c2 @ power**2 + c1 @ power + c0.sum()), rules)
costs, exact_prices = [], []
for demand.value in loads:
    costs.append(exact.solve(cp.CLARABEL, tol_gap_rel=1e-11))
    exact_prices.append(rules[0].dual_value)
loading = np.abs(list(map(flows, np.float64(run.solution), loads))) / rating
print(f"cost at the peak: {run.info.value.max():.1f}")
print(f"largest relative error in cost: {np.abs(run.info.value / np.array(costs) - 1).max():.1e}")
print(f"largest error in a price: {np.abs(prices - exact_prices).max():.1e}")
print(f"largest flow over its limit: {loading.max():.7f}")
print(f"most lines at their limits: {np.count_nonzero(run.dual['lines'], axis=1).max()}")

hours = problem.rounds / 4
figure, (top, bottom) = plt.subplots(2, figsize=(8, 4.5), sharex=True, layout="constrained")
top.plot(hours, prices, color="#332288", linewidth=0.6, alpha=0.6)
bottom.plot(hours, 100 * loading, color="0.75", linewidth=0.5)
bottom.plot(hours, 100 * loading[:, np.any(run.dual["lines"], axis=0)], color="#CC6677")
top.set(ylabel="price at each bus, $/MWh")
bottom.set(ylabel="flow, % of limit", xlabel="hour")
figure.savefig("power_flow.png")
